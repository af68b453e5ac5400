"""Files of the workspace that something runs later, outside the agent's limits. Writing one needs approval."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

GIT = "git may run what is written there"
SHELL = "a shell or the desktop runs it at start-up"
RUN = "it governs this run"

_HOME_FILES = re.findall(
    r"\S+",
    """.bashrc .bash_profile .bash_login .bash_logout .bash_aliases .bash_completion .bashrc.d .profile
    .zshrc .zshenv .zprofile .zlogin .zlogout .zshrc.d .oh-my-zsh .cshrc .tcshrc .login .kshrc .mkshrc
    .config/fish .config/powershell .config/nushell
    .xprofile .xinitrc .xsessionrc .config/autostart .config/environment.d .config/systemd Library/LaunchAgents""",
)
_START_UP = rf"""(?xi) /({"|".join(map(re.escape, _HOME_FILES))})(/|$)
    | ^/etc/(profile(\.d)?|bash\.bashrc|bashrc|zsh|zshrc|zshenv|zprofile|fish|environment)(/|$)"""
# A file named HEAD turns its folder into a repository, whose config git would obey.
_RUN_BY_GIT = r"""(?xi) /(\.git|\.husky|\.githooks|\.config/git)(/|$)
    | /(\.gitconfig|\.pre-commit-config\.ya?ml|\.?lefthook(-local)?\.\w+|(?-i:HEAD))$"""
# What editors, people and log rotation add to the name of a copy.
_COPY = r"([~\#] | [-._\ ]+ (bak|backup|bk|old|orig|prev|new|saved?|te?mp|copy|rej|sw[ponx]|un~|~?[0-9]+|\([0-9]+\)))*"
# Compiled on first use, which saves a run without file tools some milliseconds.
_SECRET = rf"""(?xi)
        /(?! \.env(rc)?[-._]([^/]*\.)?(example|sample|template|dist)$ | [^/]*\.pub{_COPY}$
            | [^/.]*id_(rsa|dsa|ecdsa|ed25519)[^/]*\.(py[ci]?|[jt]sx?|go|rs|[ch](pp)?|java|rb|php|sh|md|rst|html)$ )
          [.\#]{{0,2}} (copy\ of\ )?
          ( \.env(rc)?([-._\ ~\#0-9][^/]*)? | ([^/]*[-._])?id_(rsa|dsa|ecdsa|ed25519)[^/]*
          | ( [^/]+\.(env|pem|key|p8|p12|pfx|ppk|kdbx) | ssh_host_[^/]+_key | _netrc | kubeconfig
            | \.(netrc|npmrc|pypirc|pgpass|git-credentials|htpasswd|my\.cnf|s3cfg|boto|vault-token|dockercfg|dev\.vars)
            | (application_default_)?credentials(\.tfrc)?\.json | client_secret[^/]*\.json
            | \.docker/config\.json | \.(cargo|gem)/credentials(\.toml)? | \.streamlit/secrets\.toml ) {_COPY} )$
      | /\.(ssh|aws|gnupg|kube|seamline|config/(gh|gcloud)){_COPY}(/|$)"""


def is_private(path: str) -> bool:
    """Return whether a path names a file that may hold secrets, such as `/.env`. Only the name is checked.

    The path must start with "/". The path of a folder must also end with "/".
    """
    return bool(re.search(_SECRET, path))


def concern_by_name(path: str, workspace: str) -> str | None:
    """For an absolute path in any world. A workspace may itself be inside `.git`, as some tools keep worktrees."""
    if re.search(_RUN_BY_GIT, "/" + path.removeprefix(f"{workspace}/")):
        return GIT
    return SHELL if re.search(_START_UP, path) else None


def concern_here(path: str, workspace: str, sources: Iterable[Path]) -> str | None:
    """For a real path on this machine. `sources` are the files that the run was composed from."""
    from seamline._util.git import git_runs_from, trusted_git

    target, sources = Path(path), list(sources)

    def is_among(paths: Iterable[Path]) -> bool:
        return any(target.is_relative_to(os.path.realpath(each)) for each in paths)

    packages = [
        source.parent for source in (Path(__file__).parents[1] / "__init__.py", *sources) if _is_package(source)
    ]
    environment = [] if Path(workspace).is_relative_to(os.path.realpath(sys.prefix)) else [Path(sys.prefix)]
    scripts = [source for source in sources if source.suffix == ".py" and not _is_package(source)]
    if is_among([*sources, *packages, *environment]) or any(_is_imported(target, script) for script in scripts):
        return RUN
    homes = filter(None, [os.path.expanduser("~"), os.environ.get("ZDOTDIR")])
    named = [Path(file) for name in ("BASH_ENV", "ENV") if os.path.isabs(file := os.environ.get(name, ""))]
    named += (Path(home, name) for home in homes for name in _HOME_FILES)  # They may be links.
    if is_among([*named, *(sourced for file in named for sourced in _sourced_by(file))]):
        return SHELL
    folder = next(each for each in target.parents if os.path.isdir(each))
    in_a_git_folder = any(os.path.isfile(each / "HEAD") and os.path.isdir(each / "objects") for each in _up_to(folder))
    starts = {top for start in (folder, Path(workspace)) for top in _up_to(start) if os.path.lexists(top / ".git")}
    git = trusted_git(lambda program: program.is_relative_to(workspace)) if starts else None
    run_by_git = (file for top in starts for file in git_runs_from(top, git)) if git else ()
    return GIT if in_a_git_folder or is_among(run_by_git) else None


def _is_imported(target: Path, script: Path) -> bool:
    """Python looks for a module beside its script first, so a new json.py there takes the place of the real one."""
    folder = Path(os.path.realpath(script)).parent
    if target.suffix not in (".py", ".pyc", ".so") or not target.is_relative_to(folder):
        return False
    modules, files = set[str](), [script]
    for file in files:
        for first, others in re.findall(r"(?m)^\s*(?:from\s+(\w+)|import\s+([\w., ]+))", _text_of(file)):
            new = {name.split()[0].partition(".")[0] for name in (first or others).split(",") if name.strip()} - modules
            modules |= new
            files += (folder / f"{name}.py" for name in new)
    return target.relative_to(folder).parts[0].partition(".")[0] in modules | sys.stdlib_module_names


def _sourced_by(start_up_file: Path) -> Iterator[Path]:
    for path in re.findall(r"""(?m)(?:^|[\s;&])(?:source|\.)\s+["']?([~$/][^\s"';]+)""", _text_of(start_up_file)):
        yield Path(os.path.expanduser(re.sub(r"^\$\{?HOME\}?", "~", path)))


def _text_of(file: Path) -> str:
    with suppress(OSError):
        if file.is_file() and file.stat().st_size < 1 << 20:
            return file.read_text("utf-8", "replace")
    return ""


def _up_to(folder: Path) -> Iterable[Path]:
    return folder, *folder.parents


def _is_package(source: Path) -> bool:
    return source.name == "__init__.py"
