"""`seamline diff`, which says how a change of a profile changes what the agent can do."""

import argparse
import json
import os
from contextlib import ExitStack
from pathlib import Path

from seamline._harness.flags import Flags, compose
from seamline._harness.reach.changes import compare
from seamline._kernel.profile.sources import is_path
from seamline._kernel.profile.yaml_nodes import Origin
from seamline._kernel.tree import Tree
from seamline._util.errors import CompositionError, SeamlineError
from seamline._util.storage import digest_of
from seamline._util.terminal import Colours
from seamline.cli import process
from seamline.cli.commands.diff.git_files import GitFiles
from seamline.cli.commands.diff.report import Report
from seamline.cli.options import Parser
from seamline.cli.review import is_installed, unset_variables_as_names


def main(argv: list[str]) -> int:
    args = _parse_arguments(argv)
    with process.take_stdout() as out, ExitStack() as stack:
        past = stack.enter_context(GitFiles(args.ref, args.profiles[0])) if args.ref else None
        plain = Flags(reads_home=False, default_model="skipped")
        old, new = plain._replace(locate=past.locate) if past else plain, plain
        old, new = _with_profiles(old, new, args.profiles, args.profile)
        hide_values = stack.enter_context(unset_variables_as_names(old, new))
        # The old profile's code has been reviewed. A plugin file that is new, or has changed, has not.
        old_tree = compose(old._replace(may_import=lambda plugin: True))
        reviewed = {digest_of(old.locate(Path(row.name or ""))) for row in old_tree.plugins}

        def may_import(plugin: str) -> bool:
            return args.import_new or is_installed(plugin) or digest_of(Path(plugin)) in reviewed | {None}

        new_tree = compose(new._replace(may_import=may_import))
        changes = compare(old_tree, new_tree) if not (old_tree.profile.problems or new_tree.profile.problems) else []

        def clean(text: str) -> str:
            return hide_values(past.real_paths(text) if past else text)

        if problems := [*_problems(old_tree, f"at {args.ref}: " if past else ""), *_problems(new_tree, "")]:
            raise CompositionError(map(clean, dict.fromkeys(problems)))
        report = Report(changes, old_tree, new_tree, clean)
        if args.json:
            print(json.dumps(report.as_json(), indent=2), file=out)
        else:
            print(*(report.as_markdown() if args.markdown else report.as_text(Colours(out))), sep="\n", file=out)
    return 1 if report.is_wider else 0


def _parse_arguments(argv: list[str]) -> argparse.Namespace:
    description = "Say what a change of a profile lets the agent do. Exits 1 if the agent can do more, or may."
    parser = Parser("seamline diff", description)
    add = parser.add_argument
    add("profiles", metavar="NAME|FILE", nargs="+", help="the old and the new profile, or one file with --from")
    add("--from", dest="ref", metavar="GITREF", help="compare the file with its past, as in --from main")
    add("--profile", metavar="NAME|FILE", help="what an overlay goes on (default: the other profile, or chat)")
    add("--import-new", action="store_true", help="also import new and changed plugin files, which runs their code")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print it as JSON")
    form.add_argument("--markdown", action="store_true", help="print it as Markdown, for a pull request")
    args = parser.parse_intermixed_args(argv)
    if len(args.profiles) != (2 if args.ref is None else 1):
        parser.error("give two profiles, as in old.yaml new.yaml, or one file and --from, as in team.yaml --from main")
    if args.ref is not None and not (args.ref and is_path(args.profiles[0])):
        parser.error("--from takes a commit or a branch, and goes with the path of a file, such as ./team.yaml")
    return args


def _with_profiles(old: Flags, new: Flags, names: list[str], base: str | None) -> list[Flags]:
    """Give each side its profile. A file that the change adds or deletes counts as an empty profile or overlay."""
    sides = [old._replace(profile=names[0]), new._replace(profile=names[-1])]
    exists = [len(names) == 2 or os.path.exists(flags.locate(Path(flags.profile).absolute())) for flags in sides]
    if not any(exists):
        raise SeamlineError("USAGE", f"there is no {names[0]}, now or at that commit. Check the path.")
    overlays = [_overlay_file(flags) if is_there else None for flags, is_there in zip(sides, exists, strict=True)]
    whole = [flags.profile for flags, file in zip(sides, overlays, strict=True) if not file and len(names) == 2]
    under = base or (whole[0] if whole else "chat" if any(overlays) else "headless")
    return [
        flags if is_there and not file else flags._replace(profile=under, projects=[file] if file else [])
        for flags, is_there, file in zip(sides, exists, overlays, strict=True)
    ]


def _overlay_file(flags: Flags) -> Path | None:
    """Return the profile's file if it is an overlay, which goes in the place of a project's profile."""
    profile, path = flags.read(), Path(flags.profile)
    is_overlay = "agent-loop" not in profile.rows or (path.parent.name, path.stem) == (".seamline", "profile")
    return profile.sources.layers[-1].file if is_overlay and profile.sources.complete else None


def _problems(tree: Tree, prefix: str) -> list[str]:
    if tree.skipped and tree.profile.problems:
        advice = "To import the new plugin files, which runs their code, add --import-new."
        tree.profile.problems.add(Origin("~"), f"Some plugins were not imported, which may be the cause. {advice}")
    return [prefix + line.removeprefix("~: ") for line in tree.profile.problems.lines()]
