"""`seamline diff`, which says how a change of a profile changes what the agent can do."""

import argparse
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seamline._harness.composing import compose
from seamline._harness.flags import Reviewed
from seamline._harness.reach.changes import Change, changes_to_other_faces, compare
from seamline._kernel.profile.sources import is_path
from seamline._kernel.tree import Tree
from seamline._util import logger, variables
from seamline._util.errors import CompositionError
from seamline._util.storage import digest_of
from seamline._util.terminal import Colours
from seamline.cli import process
from seamline.cli.commands.diff import sides
from seamline.cli.commands.diff.git_files import GitFiles
from seamline.cli.commands.diff.report import Report
from seamline.cli.commands.diff.sentences import Entry
from seamline.cli.commands.diff.settings import changed_settings
from seamline.cli.commands.diff.used_files import changed_importable_code, changes_to_used_files, unknown_file
from seamline.cli.options import Parser

_KEPT_VARIABLES = "HOME", "SEAMLINE_HOME", "SEAMLINE_POLICY"


def main(argv: list[str]) -> int:
    args = _parse_arguments(argv)
    with process.take_stdout() as out:
        colours = Colours(out)
        with tempfile.TemporaryDirectory(prefix="seamline-") as copies:
            past = GitFiles(args.ref, _repository_folder(args.profiles), Path(copies)) if args.ref else None
            with _without_variables(), variables.for_review():
                report = _compare_all(args, past)
        if args.json:
            print(json.dumps(report.as_json(), indent=2), file=out)
        else:
            print(*(report.as_markdown() if args.markdown else report.as_text(colours)), sep="\n", file=out)
    return 1 if report.is_wider else 0


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    description = "Say what a change of a profile lets the agent do. Exits 1 if the agent can do more, or may."
    parser = Parser("seamline diff", description)
    add = parser.add_argument
    profiles = "the old and the new profile; with --from, one file, or none for the project's profiles"
    add("profiles", metavar="NAME|FILE", nargs="*", help=profiles)
    add("--from", dest="ref", metavar="GITREF", help="compare with the past, as in --from main")
    add("--profile", metavar="NAME|FILE", help="what an overlay goes on (default: both headless and chat)")
    add("--policy", metavar="FILE", action="append", default=[], help="add a policy's deny rules to both profiles")
    add("--import-new", action="store_true", help="also import new and changed plugin files, which runs their code")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print it as JSON")
    form.add_argument("--markdown", action="store_true", help="print it as Markdown, for a pull request")
    args = parser.parse_intermixed_args(argv)
    if len(args.profiles) not in ([2] if args.ref is None else [0, 1]):
        parser.error("give two profiles, as in old.yaml new.yaml, or one file and --from, as in team.yaml --from main")
    if args.ref is not None and not (args.ref and all(map(is_path, args.profiles))):
        parser.error("--from takes a commit or a branch, and goes with the path of a file, such as ./team.yaml")
    return args


@contextmanager
def _without_variables() -> Iterator[None]:
    """Hide the environment, so that every machine gets the same result and no profile can print a secret."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name not in _KEPT_VARIABLES}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _repository_folder(profiles: list[str]) -> Path:
    """Prefer the working directory's repository, since a change can link a file's folder to another repository."""
    here, file = Path.cwd(), Path(os.path.abspath(os.path.expanduser(profiles[0] if profiles else "any")))
    root = next((folder for folder in (here, *here.parents) if os.path.lexists(folder / ".git")), None)
    return here if root and file.is_relative_to(root) else next(filter(Path.is_dir, file.parents))


def _compare_all(args: argparse.Namespace, past: GitFiles | None) -> Report:
    if not past:
        pairs = sides.of_two(args.profiles[0], args.profiles[1], args.profile)
    elif args.profiles:
        pairs = sides.of_file(args.profiles[0], past, args.profile)
    else:
        pairs = sides.of_repository(past, args.profile)
    report = Report(clean := past.real_paths if past else str)
    importable = changed_importable_code(past) if past else None
    accepted = Reviewed(past.locate_plugin, past.locate, args.import_new or not importable) if past else Reviewed()
    policies = list(_accepted_policies(args.policy, past, report))
    unchecked: dict[tuple[str, str], Change | None] = {}  # By workspace and row. None if some face has the row.
    refusals: dict[str, None] = {}
    for pair in pairs:
        old, new = _compose_both(pair, accepted, policies, args.import_new)
        is_broken = old.profile.problems or new.profile.problems
        changes = [] if is_broken else compare(old, new)
        in_files = list(changes_to_used_files(old, new, past, importable)) if past and not is_broken else []
        if problems := [*_problems(old, new, f"at {args.ref}: " if past else "")]:
            raise CompositionError(map(clean, problems))
        report.add([*changes, *in_files], changed_settings(old, new, changes))
        refusals |= dict.fromkeys(filter(None, new.skipped.values()))
        unchecked = {(pair.workspace, each.power.target): each for each in changes_to_other_faces(old, new)} | unchecked
        unchecked |= {(pair.workspace, id): None for id in old.profile.rows.keys() & new.profile.rows}
    report.add(filter(None, unchecked.values()), [])
    for refusal in refusals:
        logger.warning("%s", refusal)
    return report


def _accepted_policies(names: list[str], past: GitFiles | None, report: Report) -> Iterator[str]:
    """Yield the policies whose old content applies to both sides. A change's own rules could hide what it opens."""
    for name in names:
        file = Path(os.path.abspath(os.path.expanduser(name)))
        old, new = digest_of(past.locate(file) if past else file), digest_of(file)
        if new and old != new:
            compose(sides.PLAIN._replace(policy=name, reviewed=Reviewed())).raise_problems()
        if old and old != new:
            report.add([unknown_file(name, "the policy has changed, and only its old rules were applied")], [])
        elif old != new:
            report.add([], [Entry("the policy is new, and was not applied", name)])
        if old or not new:  # A policy that neither side has is reported when it is read.
            yield name


def _compose_both(pair: sides.Sides, accepted: Reviewed, policy: list[str], imports_new: bool) -> tuple[Tree, Tree]:
    """The old profile's code has been reviewed. A plugin file that is new, or has changed, has not."""
    old = compose(pair.old._replace(reviewed=accepted, policy=policy), cwd=pair.workspace)
    by_digest = {digest_of(copy): copy for copy in old.loader.copies.values()}

    def locate(file: Path) -> Path | None:
        """An unchanged plugin runs from its old copy, since the files beside it may have changed."""
        return file if imports_new or not os.path.lexists(file) else by_digest.get(digest_of(file))

    return old, compose(pair.new._replace(reviewed=accepted._replace(plugin=locate), policy=policy), cwd=pair.workspace)


def _problems(old: Tree, new: Tree, old_prefix: str) -> Iterator[str]:
    """A problem of both sides is given once, for the old side, since no change can mend it there."""
    before, after = (
        [line.removeprefix("--profile: ") for line in tree.profile.problems.lines()] for tree in (old, new)
    )
    yield from (old_prefix + line for line in before)
    yield from (line for line in after if line not in before)
    broken = [tree for tree in (old, new) if tree.profile.problems]
    if any(tree.profile.sources.unknown and tree.profile.sources.requires for tree in broken):
        advice = "Install the reviewed packages first: run seamline plugins install in a checkout of the old side."
        yield f"A profile that comes from a package can be compared only if it is installed. {advice}"
    elif any("" in tree.skipped.values() for tree in broken):
        advice = "To import the new plugin files, which runs their code, add --import-new."
        yield f"Some plugins were not imported, which may be the cause. {advice}"
