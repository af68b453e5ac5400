"""`seamline delegate AGENT TASK`, and `seamline delegate --list`."""

import argparse
import sys
from typing import TextIO

from seamline._harness.flags import compose
from seamline._kernel.tree import Tree
from seamline._util.errors import suggest
from seamline._util.stdin import with_piped_input
from seamline.cli import process
from seamline.cli.delegate.arguments import check, folder_elsewhere, make_parser, options_of
from seamline.cli.delegate.listing import show
from seamline.cli.dump import dump
from seamline.cli.options import flags_of
from seamline.sessions import Event
from seamline.subagents import Options, Subagents, progress_line
from seamline.text import inert

_OVERLAYS = {"subagents": "tool-subagent", "skills": "skills-folders"}  # And the plugin that shows one to be there.


def main(argv: list[str]) -> int:
    parser = make_parser()
    args = parser.parse_intermixed_args(argv)
    check(parser, args)
    options = options_of(parser, args)
    with process.take_stdout() as out:
        tree = _composed(args)
        if args.dump_config:
            dump(tree, out, as_json=args.json, unfold=False)
        tree.raise_problems()
        if args.dump_config:
            return 0
        subagents: Subagents = tree.service("subagents", may_be_empty=True)
        if args.agent and args.agent not in subagents.routes:
            row = tree.profile.rows.get(args.agent)
            advice = "Its row is disabled." if row and not row.enabled else suggest(args.agent, subagents.routes)
            parser.error(f'there is no agent "{args.agent}". {advice}')
        if args.list or args.models:
            return process.run(lambda: show(tree, subagents, args, out))
        if (args.base_url or args.api_key or args.max_cost) and subagents.describe(args.agent).concern:
            parser.error(f"--base-url, --api-key and --max-cost are for agents in this process, and not {args.agent}")
        return process.run(lambda: _delegate(tree, subagents, options, args, out))


def _composed(args: argparse.Namespace) -> Tree:
    """The overlays go beneath the user's changes, and are not laid over a profile that has them."""
    is_here = args.base_url or args.api_key
    flags = flags_of(args)._replace(model=args.model if is_here else None, thinking=None)
    own = flags.read().rows.values()
    overlays = [name for name, mark in _OVERLAYS.items() if not any(row.name == mark for row in own)]
    flags = flags._replace(beneath=overlays)
    return compose(flags, cwd=folder_elsewhere(args))  # As the workspace, it needs no approval.


async def _delegate(tree: Tree, subagents: Subagents, options: Options, args: argparse.Namespace, out: TextIO) -> int:
    agent, given = args.agent, "".join(task for task in args.task if task != "-")
    task = await with_piped_input(given, "-" in args.task)

    def report(event: Event) -> None:
        if args.json:
            print(event.as_line().decode(), end="", file=out, flush=True)
        elif line := progress_line(event):
            print(line.lstrip(), file=sys.stderr)

    for line in tree.profile.notices.lines():
        print(inert(line), file=sys.stderr)
    async with tree.started(), tree.service("sessions").open(cwd=tree.cwd, on_event=report) as session:
        outcome = await subagents.run(session, agent, task, options, is_approved=True)
    if outcome.answer and not args.json:
        print(inert(outcome.answer) if out.isatty() else outcome.answer, file=out, flush=True)
    if outcome.caveat:
        print(outcome.caveat, file=sys.stderr)
    if outcome.error:
        raise outcome.error
    return 0
