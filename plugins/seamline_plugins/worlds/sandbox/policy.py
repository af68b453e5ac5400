"""What the sandbox's settings let a session reach. The file tools and the kernel both enforce this."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Literal

from seamline import seamline_home
from seamline._util.git import find_trusted_git, read_config
from seamline._util.powers import VARIABLE_NAMES, Region
from seamline._util.protected_files import GIT, is_private
from seamline.machine import without_credentials
from seamline.sessions import DeniedPaths
from seamline.world import Unreachable
from seamline_plugins.worlds.sandbox.config import Config

Kind = Literal["sandbox", "container"]
PYTHON = os.path.realpath(sys.executable)
# Linux mounts only these and not all of /, since a socket such as Docker's still works through a read-only mount.
SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix/store", "/gnu/store")
# The files that git runs, and the files that tell git what to run.
RUN_BY_GIT = r"/\.git/((modules|worktrees)/.+/)?(hooks(/.*)?|config|config\.worktree|commondir)$"
_AT_ANY_DEPTH = r"\*\*/.+|[^/~][^/]*/?"  # A rule that matches a name wherever the name is.


class Policy:
    """The paths that one session may read and write. All of them are real paths, apart from the lists of links."""

    def __init__(self, config: Config, workspace: str, sources: Iterable[Path], kind: Kind = "sandbox") -> None:
        self.kind, self.has_whole_network = kind, config.network is True
        self.system = [*map(Path, SYSTEM)] if kind == "sandbox" else []  # A container has its image's system.
        self.workspace, self.home, self.seamline_home = map(real_path, (Path(workspace), Path.home(), seamline_home()))
        read, write = [*map(real_path, config.read)], [*map(real_path, config.write)]
        self.configured = [*read, *write]
        self.writable = write if config.read_only else [self.workspace, *write]
        self.repository = self._find_outer_repository()  # Git and AGENTS.md need to read it.
        self.python = python_folders() if kind == "sandbox" else []  # The host server runs on these.
        self.readable = [*self.python, *filter(None, [self.repository]), *read]
        if config.read_only:
            self.readable.append(self.workspace)
        tree = self.repository or self.workspace
        if (shared := _find_shared_git_folder(tree)) and not self.is_writable(shared):
            can_commit = self.is_writable(tree) and not any(map(shared.is_relative_to, read))
            (self.writable if can_commit else self.readable).append(shared)
        self.git = find_trusted_git(self._can_be_replaced)
        self.denied = DeniedPaths()  # `denied` and `run_by_git` change while the session runs.
        self.run_by_git: set[Path] = set()
        seamline_files = [*sources, Path(sys.prefix), *map(Path, filter(os.path.exists, sys.path))]
        self.seamline_files = list(filter(self._needs_protection, dict.fromkeys(map(real_path, seamline_files))))
        self.missing_files = [path for path in self.seamline_files if not path.exists()]  # A later run would read them.
        self.seamline_links = [link for path in seamline_files for link in links_to(path) if self.is_writable(link)]
        named = Path.home(), *config.read, *config.write
        self.links_to_recreate = [link for path in named for link in links_to(path)]

    def validate(self) -> None:
        for path in (self.workspace, *self.writable):
            if self.home.is_relative_to(path) or path.is_relative_to(self.seamline_home):
                whose = "Seamline's home" if path.is_relative_to(self.seamline_home) else "your home"
                advice = f"Run Seamline in a project's folder, and keep {self.kind}.write to such folders."
                raise Unreachable(f"a {self.kind} that holds {path} would not protect {whose}. {advice}")
        if missing := next((path for path in self.configured if not path.exists()), None):
            raise Unreachable(f"there is no {missing}. Make it, or take it out of {self.path_settings}.")

    @property
    def path_settings(self) -> str:
        return f"{self.kind}.read and {self.kind}.write"

    def outside_environment(self) -> dict[str, str]:
        return without_credentials(os.environ) | {"PATH": self.trusted_path()}

    def trusted_path(self) -> str:
        """Return PATH without the folders that the agent can write, such as `.venv/bin`, for programs outside."""
        folders = (each for each in os.get_exec_path() if os.path.isabs(each))
        return os.pathsep.join(each for each in folders if not self._can_be_replaced(Path(each)))

    def is_hidden(self, path: Path, *, has_private_name: bool = False) -> bool:
        """Return whether the sandbox hides a path. A private file is visible if `read` or `write` names it.

        Pass `has_private_name` if the path was reached through a link with a private name.
        """
        root = self.find_root(path)
        if path == root or _is_certificate(path):
            return path.is_relative_to(self.seamline_home)
        inner = path.relative_to(root)
        is_named = is_private(f"/{inner}/" if os.path.isdir(path) else f"/{inner}")
        return is_named or has_private_name or path.is_relative_to(self.seamline_home)

    def find_deny_rule(self, action: Literal["read", "write"], path: Path) -> str | None:
        return self.denied.rule(action, str(path))

    def is_exempt_python(self, path: Path) -> bool:
        """Return whether a path is part of Python, and stays visible although a rule such as `lib/` matches its name.

        Python is like the system's folders, unless the user's own folders contain it, or a rule spells out its path.
        """
        users = (self.workspace, *filter(None, [self.repository]), *self.configured)
        if not any(map(path.is_relative_to, self.python)) or any(map(path.is_relative_to, users)):
            return False
        rules = (each.text for each in self.denied if each.action == "read" and each.matches(str(path)))
        return all(re.fullmatch(_AT_ANY_DEPTH, rule) for rule in rules)

    def check_python_is_visible(self) -> None:
        for path in map(real_path, (PYTHON, os.__file__)) if self.python else ():
            if (rule := self.find_deny_rule("read", path)) and not self.is_exempt_python(path):
                cause = (
                    f'the deny.read rule "{rule}" hides {path}, which is part of the Python that the sandbox runs on.'
                )
                raise Unreachable(f"{cause} Narrow the rule, or run Seamline on a Python that is installed elsewhere.")

    def find_root(self, path: Path) -> Path:
        roots = (root for root in (*self.writable, *self.readable) if path.is_relative_to(root))
        return max(roots, key=lambda root: len(root.parts), default=path)

    def display_path(self, path: Path) -> str:
        return str(path.relative_to(self.workspace) if self.workspace in path.parents else path)

    def is_writable(self, path: Path) -> bool:
        return f"{path}/".startswith(tuple(f"{root}/" for root in self.writable))

    def read_only_reason(self, path: Path) -> str | None:
        if path.name == ".git" or re.search(RUN_BY_GIT, str(path)) or any(map(path.is_relative_to, self.run_by_git)):
            return GIT
        if any(map(path.is_relative_to, self.seamline_files)):
            return f"Seamline runs from it. The user can name it in {self.kind}.write"
        return None

    def _can_be_replaced(self, path: Path) -> bool:
        return any(map(self.is_writable, (real_path(path), *links_to(path))))

    def _find_outer_repository(self) -> Path | None:
        above = () if _is_repository(self.workspace) else self.workspace.parents
        return next((each for each in above if _is_repository(each) and not self.home.is_relative_to(each)), None)

    def _needs_protection(self, path: Path) -> bool:
        return self.is_writable(path) and not any(root.is_relative_to(path) for root in self.writable)


def python_folders() -> list[Path]:
    python = [Path(PYTHON), Path(sys.base_prefix, "lib"), Path(sys.base_prefix, sys.platlibdir)]
    return [*map(real_path, filter(Path.exists, python))]


def network_variables(config: Config) -> list[Region]:
    """With a list of hosts, programs get Seamline's proxy in place of the user's."""
    return [Region.PROXY_VARIABLES if config.network is True else Region.CERTIFICATE_VARIABLES] * bool(config.network)


def filter_environment(config: Config, available: Mapping[str, str]) -> dict[str, str]:
    """Commands run without approval, so they get no variable that might hold a token."""
    patterns = [re.compile(VARIABLE_NAMES[region]) for region in (Region.BASIC_VARIABLES, *network_variables(config))]
    safe = {name: value for name, value in available.items() if any(each.fullmatch(name) for each in patterns)}
    return without_credentials(safe) | {name: os.environ[name] for name in config.keep_env if name in os.environ}


def links_to(path: Path) -> Iterator[Path]:
    """Yield the real location of each symbolic link that is followed on the way to `path`."""
    for step in (path.absolute(), *path.absolute().parents):
        if os.path.islink(step) and os.path.exists(step):  # `exists` rules out a loop.
            yield (link := Path(os.path.realpath(step.parent), step.name))
            yield from links_to(link.parent / os.readlink(link))


def git_identity_config(policy: Policy) -> str:
    """Return a git config with the user's name and email address, and none of the user's other settings."""
    settings = read_config(policy.git, policy.workspace) if policy.git else ()
    user = {key.removeprefix("user."): value for _, key, value in settings if key in ("user.name", "user.email")}
    return "".join(f"[user]\n\t{key} = {quote_config_value(value)}\n" for key, value in user.items() if value)


def quote_config_value(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _find_shared_git_folder(tree: Path) -> Path | None:
    """Return a linked worktree's or submodule's git folder. It must point back, as `.git` could name any folder."""
    with suppress(OSError, ValueError, RuntimeError):
        if not (tree / ".git").is_file():
            return None
        folder = (tree / (tree / ".git").read_text("utf-8").removeprefix("gitdir: ").rstrip("\n")).resolve()
        if folder.parent.name == "worktrees":
            back = (folder / (folder / "gitdir").read_text("utf-8").rstrip("\n")).resolve()
            return folder.parents[1] if back == tree / ".git" else None
        named = re.search(r"(?m)^\s*worktree = (.+)$", (folder / "config").read_text("utf-8"))
        return folder if named and (folder / named[1]).resolve() == tree else None
    return None


def _is_certificate(path: Path) -> bool:
    """Return whether a .pem file holds only certificates. Programs need their CA bundles, which are not secret."""
    if path.suffix == ".pem" and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            content = file.read(4 << 20)
            return b"BEGIN CERTIFICATE" in content and b"PRIVATE KEY" not in content and not file.read(1)
    return False


def _is_repository(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.exists(folder / ".git/HEAD")


def real_path(path: Path | str) -> Path:
    return Path(os.path.realpath(path))
