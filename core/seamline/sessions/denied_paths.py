"""The rules that deny access to paths, in the form in which a policy passes them to a sandbox."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple


class DeniedPath(NamedTuple):
    """One rule that denies the reading or the writing of paths."""

    action: Literal["read", "write"]
    text: str  # The rule as the user wrote it.
    globs: Sequence[str]  # Absolute. Each glob also covers everything beneath the paths that it matches.
    matches: Callable[[str], bool]  # Takes an absolute path.


class DeniedPaths(tuple[DeniedPath, ...]):
    """The path rules of one session, for a sandbox to enforce."""

    def rule(self, action: Literal["read", "write"], path: str) -> str | None:
        """Return the text of the first rule that denies `action` on an absolute path, or None."""
        return next((each.text for each in self if each.action == action and each.matches(path)), None)

    def globs(self, action: Literal["read", "write"]) -> list[str]:
        return [glob for each in self if each.action == action for glob in each.globs]
