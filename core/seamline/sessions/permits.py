from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from seamline._util.errors import SeamlineError

if TYPE_CHECKING:
    from seamline.sessions.session import Session


@dataclass(frozen=True)
class Permit:
    """Something that a tool is about to do.

    `sessions/permit` middleware decides: it returns True to grant, returns `await next(permit)` to have no opinion,
    and raises `Denied` to refuse. With no opinion at all, only what has no `concern` is granted.
    """

    action: Literal["read", "write", "command", "tool"]
    target: str  # A real, absolute path; a command line; or a tool's name.
    concern: str | None = "it needs approval"  # Why a person should look. None is routine, though a rule may deny it.
    _: KW_ONLY
    world: str | None = None  # For a path or a command: the isolated branch that it is in, if any.
    confined: bool = False  # For a command: its `subprocess` provider says that it cannot reach beyond a sandbox.
    syntax: str = "sh"  # For a command: "sh", "powershell", or "keys" for what is typed, which may be half of one.
    is_on_terminal: bool = False  # For a command: its shell may keep its folder from one line to the next.
    workspace: str | None = None  # For a path: the workspace, in the world where the path is.
    requested: str | None = None  # For a path: absolute, but before symlinks were followed.
    detail: str = ""  # Shown to whoever is asked, such as a tool's arguments. No rule looks at it.
    is_unforeseen: bool = False  # The arguments of the call do not show it, as with a redirect.
    agent: str | None = None  # The subagent that wants it, if one does.
    may_ask: bool = True  # False when a tool only wants to know, as a search does for each file.
    session: Session | None = None  # Filled in by the session.


class DeniedPath(NamedTuple):
    """One rule that denies the reading or the writing of paths."""

    action: Literal["read", "write"]
    text: str  # As the user wrote it.
    globs: Sequence[str]  # Absolute. Each stands for what it matches, and for all beneath that.
    matches: Callable[[str], bool]  # Takes an absolute path.


class DeniedPaths(tuple[DeniedPath, ...]):
    """The rules for paths that hold in one session, for a confined world to enforce."""

    def rule(self, action: Literal["read", "write"], path: str) -> str | None:
        """The text of the first rule that denies `action` on an absolute path."""
        return next((each.text for each in self if each.action == action and each.matches(path)), None)

    def globs(self, action: Literal["read", "write"]) -> list[str]:
        return [glob for each in self if each.action == action for glob in each.globs]


class Denied(SeamlineError):
    def __init__(self, message: str) -> None:
        super().__init__("DENIED", message)
