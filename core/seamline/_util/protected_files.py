"""Recognizes the files that need approval: private files, and files that run later outside the agent's limits."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

# The reasons why a write needs approval.
GIT = "git may run what is written there"
SHELL = "a shell or the desktop runs it at start-up"
RUN = "it governs this run"

_START_UP_FILES = re.findall(
    r"\S+",
    """.bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bash_completion .bashrc.d .profile
    .zshrc .zshenv .zprofile .zlogin .zlogout .zshrc.d .oh-my-zsh .cshrc .tcshrc .login .kshrc .mkshrc
    .config/fish .config/powershell .config/nushell
    .xprofile .xinitrc .xsessionrc .config/autostart .config/environment.d .config/systemd Library/LaunchAgents""",
)
_START_UP = rf"""(?xi) /({"|".join(map(re.escape, _START_UP_FILES))})(/|$)
    | ^/etc/(profile(\.d)?|bash\.bashrc|bashrc|zsh|zshrc|zshenv|zprofile|fish|environment)(/|$)"""
# A file named HEAD turns its folder into a repository, whose config git would obey.
_RUN_BY_GIT = r"""(?xi) /(\.git|\.husky|\.githooks|\.config/git)(/|$)
    | /(\.gitconfig|\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.\w+|(?-i:HEAD))$"""

# The macOS sandbox uses the patterns below too. So they have no lookahead, and no letters in brackets.
# The suffixes that editors, people and log rotation add to the name of a copy.
_COPY = r"([~#]|[-._ ]+(bak|backup|bk|old|orig|prev|new|saved?|te?mp|copy|rej|sw(p|o|n|x)|un~|~?[0-9]+|\([0-9]+\)))*"
COPY_PREFIX = r"[.#]?[.#]?(copy of )?"
_SSH_KEY = "id_(rsa|dsa|ecdsa|ed25519)[^/]*"
_KEY_FILES = (
    r"[^/]+\.(env|pem|key|p8|p12|pfx|ppk|kdbx)|ssh_host_[^/]+_key|_netrc|kubeconfig",
    r"\.(netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd|my\.cnf|s3cfg|boto|vault-token|dockercfg|dev\.vars)",
    r"(application_default_)?credentials(\.tfrc)?\.json|client_secret[^/]*\.json",
    r"\.docker/config\.json|\.(cargo|gem)/credentials(\.toml)?|\.streamlit/secrets\.toml",
)
PRIVATE_NAMES = (
    r"\.env(rc)?([-._ ~#0-9][^/]*)?",
    rf"([^/]*[-._])?{_SSH_KEY}",
    *(f"({names}){_COPY}" for names in _KEY_FILES),
)
EXEMPT_NAMES = (
    r"\.env(rc)?[-._]([^/]*\.)?(example|sample|template|dist)",
    rf"[^/]*\.pub{_COPY}",
    rf"[^/.]*{_SSH_KEY}\.(py(c|i)?|(j|t)sx?|go|rs|(c|h)(pp)?|java|rb|php|sh|md|rst|html)",
)
PYTHON_SUFFIXES = ".py", ".pyc", ".so"
PRIVATE_FOLDER = rf"/\.(ssh|aws|gnupg|kube|seamline|config/(gh|gcloud)){_COPY}"
# This is compiled on first use, which saves some milliseconds in a run without file tools.
_PRIVATE = f"(?i)/(?={COPY_PREFIX}({'|'.join(PRIVATE_NAMES)})$)(?!({'|'.join(EXEMPT_NAMES)})$)|{PRIVATE_FOLDER}(/|$)"


def is_private(path: str) -> bool:
    """Return whether a path names a file that may hold secrets, such as `/.env`. Only the name is checked.

    The path must start with "/". The path of a folder must also end with "/".
    """
    return bool(re.search(_PRIVATE, path))


def concern_by_name(path: str, workspace: str) -> str | None:
    """Return why a write to this absolute path needs approval, judged by name alone. This works in any world."""
    if re.search(_RUN_BY_GIT, "/" + path.removeprefix(f"{workspace}/")):  # A worktree may itself be inside `.git`.
        return GIT
    return SHELL if re.search(_START_UP, path) else None


def local_concern(path: str, workspace: str, sources: Iterable[Path]) -> str | None:
    """Return why a write to this real local path needs approval. `sources` are the run's profiles and plugin files."""
    from seamline._util.git import find_trusted_git, paths_run_by_git

    target, sources = Path(path), list(sources)

    def is_among(paths: Iterable[Path]) -> bool:
        return any(target.is_relative_to(os.path.realpath(each)) for each in paths)

    packages = [Path(__file__).parents[1], *(source.parent for source in sources if source.name == "__init__.py")]
    environment = [] if Path(workspace).is_relative_to(os.path.realpath(sys.prefix)) else [Path(sys.prefix)]
    scripts = [source for source in sources if source.suffix == ".py" and source.name != "__init__.py"]
    if is_among([*sources, *packages, *environment]) or any(is_imported(target, script) for script in scripts):
        return RUN
    homes = filter(None, [os.path.expanduser("~"), os.environ.get("ZDOTDIR")])
    named = [Path(file) for name in ("BASH_ENV", "ENV") if os.path.isabs(file := os.environ.get(name, ""))]
    named += (Path(home, name) for home in homes for name in _START_UP_FILES)  # They may be links.
    if is_among([*named, *(sourced for file in named for sourced in _sourced_files(file))]):
        return SHELL
    if any(os.path.isfile(each / "HEAD") and os.path.isdir(each / "objects") for each in target.parents):
        return GIT
    folders = {*target.parents, Path(workspace), *Path(workspace).parents}
    roots = [folder for folder in folders if os.path.lexists(folder / ".git")]
    git = find_trusted_git(lambda program: program.is_relative_to(workspace)) if roots else None
    run_by_git = (file for top in roots for file in paths_run_by_git(top, git)) if git else ()
    return GIT if is_among(run_by_git) else None


def is_imported(target: Path, script: Path) -> bool:
    """Return whether `script` could import `target`. A new json.py beside a script replaces the real module."""
    folder = Path(os.path.realpath(script)).parent
    if target.suffix not in PYTHON_SUFFIXES or not target.is_relative_to(folder):
        return False
    modules, files = set[str](), [script]
    for file in files:
        for first, others in re.findall(r"(?m)^\s*(?:from\s+(\w+)|import\s+([\w., ]+))", _read_text(file)):
            new = {name.split()[0].partition(".")[0] for name in (first or others).split(",") if name.strip()} - modules
            modules |= new
            files += (folder / f"{name}.py" for name in new)
    return target.relative_to(folder).parts[0].partition(".")[0] in modules | sys.stdlib_module_names


def _sourced_files(start_up_file: Path) -> Iterator[Path]:
    for path in re.findall(r"""(?m)(?:^|[\s;&])(?:source|\.)\s+["']?([~$/][^\s"';]+)""", _read_text(start_up_file)):
        yield Path(os.path.expanduser(re.sub(r"^\$\{?HOME\}?", "~", path)))


def _read_text(file: Path) -> str:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size < 1 << 20:
            return file.read_text("utf-8", "replace")
    return ""
