"""The rules that deny access to paths, in the form in which a policy passes them to a sandbox."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple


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
