"""`seamline trust`, which shows what a project's profile lets the agent do, and records that the user trusts it."""

import asyncio
import os
from typing import TextIO

from seamline._harness.flags import Flags
from seamline._harness.project import FILE, Project
from seamline._util.errors import SeamlineError
from seamline.cli import process
from seamline.cli.commands.trust.review import Review
from seamline.cli.commands.trust.terminal import print_review, read_answer
from seamline.cli.options import Parser, read_flags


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
        is_trusted = _trust(project, read_flags(args), args.yes, out)
        done = "Trusted, until one of those files changes." if project.files else "Runs go on without the profile."
        print(done if is_trusted else "Not trusted.", file=out)
    return 0 if is_trusted else 1


def _trust(project: Project, flags: Flags, is_agreed: bool, out: TextIO) -> bool:
    review = Review(project, flags)
    print_review(review, out, is_full=True)
    while is_agreed or _ask(project, out):
        review.trust()
        if review.is_trusted() and not review.has_skipped:
            return True
        review = Review(Project(project.workspace), flags, "There is more to review.")
        if review.is_trusted():
            return True
        print_review(review, out, is_full=False)
    return False


def _ask(project: Project, out: TextIO) -> bool:
    if not os.isatty(0):
        raise SeamlineError("USAGE", "there is no terminal to ask on. To trust the profile, add --yes.")
    question = "Trust this project's profile?" if project.files else "Go on without it from now on?"
    return asyncio.run(read_answer(f"{question} [y/N] ", out)) in ("y", "yes")
