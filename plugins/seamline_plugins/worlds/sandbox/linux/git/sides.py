"""A real git folder and the sandbox's copy of it, with what each held when they last agreed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seamline_plugins.worlds.sandbox.linux.git.folder import GitFolder, State, Version
from seamline_plugins.worlds.sandbox.linux.git.program import Git


class Sides:
    def __init__(self, git: Git, real: GitFolder, copy: GitFolder, tell: Callable[[str], None]) -> None:
        self.git, self.real, self.copy, self.tell = git, real, copy, tell
        self.inside = copy.scan()  # As of the sync that is under way.
        self.seen_inside = dict(self.inside)
        self.seen_real: State = {name: value for name, value in self.inside.items() if isinstance(value, str)}
        self.stale: set[str] = set()  # To be copied in again, whether or not the real version has changed.
        self.waiting: dict[str, OSError] = {}  # The changes that the last attempt could not carry out.

    def agree(self, name: str, real: Version, inside: Version) -> None:
        _put(self.seen_real, name, real)
        _put(self.seen_inside, name, inside)

    def leave(self, name: str) -> None:
        """The change stays inside."""
        _put(self.seen_inside, name, self.inside.get(name))

    def undo(self, name: str, reason: str | None = None) -> None:
        """The real version takes the place of the change."""
        if reason:
            self.tell(f"the change to {name} was undone, since {reason}.")
        self.leave(name)
        self.stale.add(name)

    @contextmanager
    def retrying(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.copy.forget()
            self.waiting[name] = error


def differences(one: State, other: State) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}


def _put(seen: State, name: str, version: Version) -> None:
    if version is None:
        seen.pop(name, None)
    else:
        seen[name] = version
