"""Works out what a project's profile would do, without importing any file that the user has not trusted."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from seamline._harness.composing import compose
from seamline._harness.flags import Flags, Reviewed
from seamline._harness.project import Project, Untrusted, state_of
from seamline._harness.reach import reach
from seamline._harness.reach.changes import changes_to_other_faces, compare
from seamline._kernel.tree import Tree
from seamline._util import variables
from seamline._util.errors import CompositionError
from seamline._util.terminal import Colours
from seamline.cli.commands.diff.sentences import sentences
from seamline.cli.commands.diff.settings import changed_settings
from seamline.cli.dump import reach_table
from seamline.text import counted, inert

MAX_HARMLESS_LINES = 3  # Of each direction that gives the agent nothing. The others are counted.
_SIGNS = {"settings": "~", "narrower": "-", "unknown": "?", "wider": "+"}  # The last is nearest the question.


class Line(NamedTuple):
    direction: str
    text: str
    origin: str


class Review:
    """The `ProjectReview` that a face gets."""

    def __init__(self, project: Project, flags: Flags, notice: str = "") -> None:
        """Raises `CompositionError` if the project's profile has a mistake."""
        self.project, self._notice, self._has_policy = project, notice, bool(flags.policies())
        alone = flags._replace(finds_project=False, default_model="optional", reviewed=Reviewed())
        flags = alone._replace(projects=project.files)
        with variables.for_review() as self._hide_values:
            # Taken first, so that a file which changes while the user reads is not trusted.
            self._digests = {file: state_of(file) for file in project.named_in(flags.read())}
            unread = set() if self.is_trusted() else set(self._digests)
            flags = flags._replace(reviewed=Reviewed(lambda file: None if file in unread else file))
            without, tree = compose(alone, cwd=project.workspace), compose(flags, cwd=project.workspace)
            self._digests |= {file: state_of(file) for file in project.named_by_settings(tree)}
            self._powers = reach(tree)
            if tree.profile.problems and not tree.skipped:  # A skipped plugin may be the cause.
                raise CompositionError(map(self._hide_values, tree.profile.problems.lines()))
            self._changes = [
                Line(direction, self._hide_values(text), origin) for direction, text, origin in _changes(without, tree)
            ]
        self.has_skipped = bool(tree.skipped)  # The settings of a skipped plugin may name more files.
        self._was_trusted = self.is_trusted()

    def is_trusted(self) -> bool:
        try:
            self.project.check(self._digests)
        except Untrusted:
            return False
        return True

    def is_outdated(self) -> bool:
        now = Project(self.project.workspace)
        return (
            (now.files, now.gone) != (self.project.files, self.project.gone)
            or any(state_of(file) != digest for file, digest in self._digests.items())
            or self.is_trusted() != self._was_trusted
        )

    def trust(self) -> None:
        self.project.trust(self._digests)

    def as_json(self) -> dict[str, Any]:
        powers = (reach_table.as_json(power).items() for power in self._powers)
        return {
            "notice": self._notice,
            "changes": [change._asdict() for change in self._changes],
            "files": self._files_to_read(),
            "gone": self._names(self.project.gone),
            "powers": [
                {key: self._hide_values(value) if isinstance(value, str) else value for key, value in power}
                for power in powers
            ],
        }

    def as_text(self, *, is_full: bool = False) -> list[str]:
        return [inert(line).replace("\n", "\\n") for line in self._lines(is_full)]

    def _lines(self, is_full: bool) -> Iterator[str]:
        if self._notice:
            yield from (self._notice, "")
        if is_full:
            yield f"The agent will be able to do this{', as far as your policy allows' * self._has_policy}:"
            yield from map(self._hide_values, reach_table.as_text(self._powers, _no_colours()))
            yield ""
        for name in self._names(self.project.gone):
            yield f"{name} is gone. Its rules and its world no longer apply."
        if not self.project.files:
            return
        yield (
            "The project's profile makes these changes:" if self._changes else "The project's profile changes nothing."
        )
        for direction, sign in _SIGNS.items():
            lines = [f"{sign} {each.text}  ({each.origin})" for each in self._changes if each.direction == direction]
            if not is_full and direction in ("settings", "narrower") and len(lines) > MAX_HARMLESS_LINES + 1:
                lines[MAX_HARMLESS_LINES:] = [f"{sign} and {len(lines) - MAX_HARMLESS_LINES} more"]
            yield from lines
        yield from ("", "Read these files first. Their code runs with your rights:")
        names = self._files_to_read()
        yield from names if is_full else [f"  {', '.join(names)}"]
        # A long list scrolls out of view, so the last line counts it.
        if risky := sum(each.direction in ("wider", "unknown") for each in self._changes):
            yield f"{counted(risky, 'change')} above, marked + or ?, may let the agent do more."

    def _files_to_read(self) -> list[str]:
        return self._names(file for file, state in self._digests.items() if state)  # A script need not exist.

    def _names(self, files: Iterable[Path]) -> list[str]:
        return [os.path.relpath(file, self.project.workspace) for file in files]


def _no_colours() -> Colours:
    colours = Colours(io.StringIO())
    colours.enabled = False  # Despite FORCE_COLOR, since the face chooses how to show the lines.
    return colours


def _changes(old: Tree, new: Tree) -> Iterator[Line]:
    changes = [*compare(old, new), *changes_to_other_faces(old, new)]
    for direction in ("wider", "unknown", "narrower"):
        entries = sentences([each for each in changes if each.direction == direction])
        yield from (Line(direction, *entry) for entry in entries)
    yield from (Line("settings", *entry) for entry in changed_settings(old, new, changes))
