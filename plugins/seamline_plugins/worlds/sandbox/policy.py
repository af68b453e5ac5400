"""What one session's sandbox may reach. The file tools, and the kernel of either system, are held to this."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from seamline import Grants, PluginConfig, seamline_home
from seamline._util.git import find_trusted_git, read_config
from seamline.fs import is_private
from seamline.sessions import DeniedPaths
from seamline.world import Unreachable


class Config(PluginConfig):
    network: Annotated[bool, Grants()] = Field(
        False, description="Whether commands share this machine's network, loopback included."
    )
    read_only: Annotated[bool, Grants((True, False))] = Field(
        False, description="Whether the workspace too can only be read."
    )
    read: Annotated[list[Path], Grants()] = Field(
        [], description="More that can be read, such as a toolchain in your home."
    )
    write: Annotated[list[Path], Grants(beats="read_only")] = Field([], description="More that can be written.")
    keep_env: Annotated[list[str], Grants()] = Field([], description="More of your variables that commands may see.")


PYTHON = os.path.realpath(sys.executable)
# Commands run unasked, so they get no variable that might be a token.
_PLAIN_VARIABLE = re.compile(
    r"HOME|USER|LOGNAME|SHELL|TERM|TZ|LANG|LC_\w+|VIRTUAL_ENV|\w*PATH|\w+_(HOME|ROOT)"
    r"|EMAIL|GIT_(AUTHOR|COMMITTER)_(NAME|EMAIL)"
)
_NETWORK_VARIABLE = re.compile(r"(?i)(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|\w+_CA_(BUNDLE|CERTS)")
# What git runs, or what tells it where to find that.
RUN_BY_GIT = r"/\.git/((modules|worktrees)/.+/)?(hooks(/.*)?|config|config\.worktree|commondir)$"


class Policy:
    def __init__(self, config: Config, workspace: str, sources: Iterable[Path]) -> None:
        self.network = config.network
        self.workspace, self.home, self.state = _real([Path(workspace), Path.home(), seamline_home()])
        self.writable = _real(config.write) if config.read_only else [self.workspace, *_real(config.write)]
        self.opened = _real([*config.read, *config.write])
        self.repository = next(self._repositories(), None)  # Around the workspace. Git and AGENTS.md need it.
        python = [Path(PYTHON), Path(sys.base_prefix, "lib"), Path(sys.base_prefix, sys.platlibdir)]
        self.readable = [*_real(filter(Path.exists, python)), *filter(None, [self.repository]), *_real(config.read)]
        if config.read_only:
            self.readable.append(self.workspace)
        if shared := _shared_git_folder(self.repository or self.workspace):
            is_only_read = any(map(shared.is_relative_to, _real(config.read)))
            can_commit = self.is_writable(self.repository or self.workspace) and not is_only_read
            if not self.is_writable(shared):
                (self.writable if can_commit else self.readable).append(shared)
        self.git = find_trusted_git(self._is_reachable)
        self.denied = DeniedPaths()  # These two change while the session runs.
        self.run_by_git: set[Path] = set()
        own = [*sources, Path(sys.prefix), *map(Path, filter(None, sys.path))]
        self.own = [path for path in dict.fromkeys(_real(own)) if self._could_be_changed(path)]
        self.own_links = [link for path in own for link in links_to(path) if self.is_writable(link)]
        self.ways_in = [link for path in (Path.home(), *config.read, *config.write) for link in links_to(path)]

    def check(self) -> None:
        for path in (self.workspace, *self.writable):
            if self.home.is_relative_to(path) or path.is_relative_to(self.state):
                whose = "Seamline's home" if path.is_relative_to(self.state) else "your home"
                advice = "Run Seamline in a project's folder, and keep sandbox.write to such folders."
                raise Unreachable(f"a sandbox that holds {path} would not protect {whose}. {advice}")
        if missing := next((path for path in self.opened if not path.exists()), None):
            raise Unreachable(f"there is no {missing}. Make it, or take it out of sandbox.read and sandbox.write.")

    def hides(self, path: Path, *, is_suspect: bool = False) -> bool:
        """A suspect has a private name, or a link with one leads to it. What the profile names is never hidden."""
        root = self.root_of(path)
        if path == root or _is_certificate(path):
            return path.is_relative_to(self.state)
        inner = path.relative_to(root)
        is_named = is_private(f"/{inner}/" if os.path.isdir(path) else f"/{inner}")
        return is_named or is_suspect or path.is_relative_to(self.state)

    def denies(self, action: Literal["read", "write"], path: Path) -> str | None:
        return self.denied.rule(action, str(path))

    def root_of(self, path: Path) -> Path:
        roots = (root for root in (*self.writable, *self.readable) if path.is_relative_to(root))
        return max(roots, key=lambda root: len(root.parts), default=path)

    def shown(self, path: Path) -> str:
        return str(path.relative_to(self.workspace) if self.workspace in path.parents else path)

    def is_writable(self, path: Path) -> bool:
        return f"{path}/".startswith(tuple(f"{root}/" for root in self.writable))

    def why_not_write(self, path: Path) -> str | None:
        if path.name == ".git" or re.search(RUN_BY_GIT, str(path)) or any(map(path.is_relative_to, self.run_by_git)):
            return "git may run what is written there"
        if any(map(path.is_relative_to, self.own)):
            return "Seamline runs from it. The user can name it in sandbox.write"
        return None

    def _is_reachable(self, path: Path) -> bool:
        return any(map(self.is_writable, (*_real([path]), *links_to(path))))

    def _repositories(self) -> Iterator[Path]:
        above = () if _is_repository(self.workspace) else self.workspace.parents
        return (folder for folder in above if _is_repository(folder) and not self.home.is_relative_to(folder))

    def _could_be_changed(self, path: Path) -> bool:
        return self.is_writable(path) and path.exists() and not any(root.is_relative_to(path) for root in self.writable)


def environment(config: Config, available: Mapping[str, str]) -> dict[str, str]:
    patterns = [_PLAIN_VARIABLE, _NETWORK_VARIABLE] if config.network else [_PLAIN_VARIABLE]
    plain = {name: value for name, value in available.items() if any(each.fullmatch(name) for each in patterns)}
    return plain | {name: os.environ[name] for name in config.keep_env if name in os.environ}


def links_to(path: Path) -> Iterator[Path]:
    """Each symbolic link that is followed on the way to `path`, by where it really is."""
    for step in (path.absolute(), *path.absolute().parents):
        if os.path.islink(step) and os.path.exists(step):  # So it is no loop.
            yield (link := Path(os.path.realpath(step.parent), step.name))
            yield from links_to(link.parent / os.readlink(link))


def identity(policy: Policy) -> str:
    """A git config with the user's name and address, and nothing else of theirs."""
    settings = read_config(policy.git, policy.workspace) if policy.git else ()
    user = {key.removeprefix("user."): value for _, key, value in settings if key in ("user.name", "user.email")}
    return "".join(f"[user]\n\t{key} = {quoted(value)}\n" for key, value in user.items() if value)


def quoted(text: str) -> str:
    """For a git config."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _shared_git_folder(tree: Path) -> Path | None:
    """That of a linked worktree or a submodule. It must point back, since a `.git` file could name any folder."""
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
    """Programs need their lists of authorities, which are no secret."""
    if path.suffix == ".pem" and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            content = file.read(4 << 20)
            return b"BEGIN CERTIFICATE" in content and b"PRIVATE KEY" not in content and not file.read(1)
    return False


def _is_repository(folder: Path) -> bool:
    return os.path.isfile(folder / ".git") or os.path.exists(folder / ".git/HEAD")


def _real(paths: Iterable[Path]) -> list[Path]:
    return [Path(os.path.realpath(path)) for path in paths]
