"""`seamline trust`, which shows what a project's profile lets the agent do, and records that the user trusts it."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from seamline._harness.flags import Flags, compose
from seamline._harness.project import FILE, Project
from seamline._harness.reach import reach
from seamline._harness.reach.changes import compare
from seamline._util.errors import CompositionError, SeamlineError
from seamline._util.storage import digest_of
from seamline._util.terminal import Colours
from seamline.cli import process
from seamline.cli.commands.diff.report import Report
from seamline.cli.dump import reach_table
from seamline.cli.options import Parser, read_flags
from seamline.cli.review import is_installed, unset_variables_as_names


class ProjectReview:
    """What a project's profile would do. None of the project's code is imported before `trust`."""

    def __init__(self, project: Project, flags: Flags) -> None:
        """Raises `CompositionError` if the project's profile has a mistake."""
        self.project = project
        alone = flags._replace(finds_project=False, default_model="optional", may_import=lambda plugin: True)
        self._flags = alone._replace(projects=project.files)
        with unset_variables_as_names(self._flags):
            # Taken first, so that a file which changes while the user reads is not trusted.
            self._digests = {file: digest_of(file) for file in project.named_in(self._flags.read())}
            without = compose(alone, cwd=project.workspace)
            self._tree = compose(self._flags._replace(may_import=self._may_import), cwd=project.workspace)
            self._digests |= {file: digest_of(file) for file in project.named_by_settings(self._tree)}
            self.powers = reach(self._tree)
            if self._tree.profile.problems and not self._tree.skipped:  # A skipped plugin may be the cause.
                raise CompositionError(self._tree.profile.problems.lines())
            self.report = Report(compare(without, self._tree), without, self._tree)

    @property
    def files(self) -> list[str]:
        """The files that would be trusted, relative to the workspace."""
        return [os.path.relpath(file, self.project.workspace) for file in self._digests]

    def lines(self, colours: Colours) -> Iterator[str]:
        for file in self.project.gone:
            yield colours(f"{os.path.relpath(file)} is gone. Its rules and its world no longer apply.", "warning")
        yield colours("The agent will be able to do this:", "name")
        yield from reach_table.as_text(self.powers, colours)
        if self.project.files:
            yield from ("", colours("The project's profile makes these changes:", "name"))
            yield from self.report.as_text(colours)
            yield from ("", colours("Read these files first. Their code runs with your rights:", "name"))
            yield from (colours(file, "value") for file in self.files)

    def trust(self) -> None:
        """Record the files. The project's plugins are then imported, since their settings may name more files."""
        self.project.trust(self._digests)
        if self._tree.skipped and all(digest_of(file) == digest for file, digest in self._digests.items()):
            with unset_variables_as_names(self._flags):
                named = self.project.named_by_settings(compose(self._flags, cwd=self.project.workspace))
            self.project.trust({file: digest_of(file) for file in named} | self._digests)

    def _may_import(self, plugin: str) -> bool:
        return is_installed(plugin) or Path(plugin) not in self._digests


def ask(review: ProjectReview, out: TextIO) -> bool:
    """Show the review on the terminal, and record the user's trust if the user gives it."""
    print(*review.lines(Colours(out)), "", sep="\n", file=out)
    question = "Trust this project's profile?" if review.project.files else "Go on without it from now on?"
    print(f"{question} [y/N] ", end="", file=out, flush=True)
    if is_trusted := sys.stdin.readline().strip().lower() in ("y", "yes"):
        review.trust()
    return is_trusted


def main(argv: list[str]) -> int:
    parser = Parser("seamline trust", f"Review the project's {FILE}, and let runs in this project use it.")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--yes", "-y", action="store_true", help="do not ask")
    choice.add_argument("--revoke", action="store_true", help="stop trusting it")
    parser.add_profile_flags(default="chat")
    args = parser.parse_args(argv)
    if not (project := Project(os.getcwd())):
        raise SeamlineError("USAGE", f"there is no {FILE} here, or at the root of the repository. Write one first.")
    with process.take_stdout() as out:
        if args.revoke:
            project.forget([*project.files, *project.gone])
            print("The project's profile is no longer trusted.", file=out)
            return 0
        review = ProjectReview(project, read_flags(args))
        if not args.yes and os.isatty(0):
            is_trusted = ask(review, out)
        else:
            print(*review.lines(Colours(out)), "", sep="\n", file=out, flush=True)
            if not (is_trusted := args.yes):
                raise SeamlineError("USAGE", "there is no terminal to ask on. To trust the profile, add --yes.")
            review.trust()
        done = "Trusted, until one of those files changes." if project.files else "Runs go on without the profile."
        print(done if is_trusted else "Not trusted.", file=out)
    return 0 if is_trusted else 1
