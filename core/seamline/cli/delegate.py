"""`seamline delegate AGENT TASK`, and `seamline delegate --list`."""

import argparse
import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO, get_args

from pydantic import ValidationError

from seamline._harness.flags import compose
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError, suggest
from seamline._util.stdin import is_piped, with_piped_input
from seamline._util.terminal import Colours, Line, table
from seamline.cli import process
from seamline.cli.dump import dump
from seamline.cli.options import Parser, flags_of
from seamline.sessions import Event, Session
from seamline.subagents import Option, Options, Subagents, progress_line
from seamline.text import inert, one_line

_OVERLAYS = {"subagents": "tool-subagent", "skills": "skills-folders"}  # And the plugin that shows one to be there.
_FLAGS = {"extra_args": "--arg", "mcp_servers": "--mcp", "skills": "--skill"}
COLUMNS = [name for name in get_args(Option) if name not in ("cwd", "timeout")]  # Every shipped agent has those two.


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


def make_parser() -> Parser:
    parser = Parser("seamline delegate", "Hand a task to a subagent, such as claude-code or codex.")
    add = parser.add_argument
    add("agent", metavar="AGENT", nargs="?")
    add("task", metavar="TASK", nargs="*", help='in quotes; piped input is added, and "-" waits for it')
    add("--list", action="store_true", help="print the agents, and the options that each honours")
    add("--models", action="store_true", help="print the models that AGENT knows")
    add("--dump-config", action="store_true", help="print the composed profile and its seam map")
    add("--json", action="store_true", help="print events, or a list, as JSON")
    add = parser.add_argument_group("options of the task").add_argument
    add("--cwd", metavar="FOLDER", help="where it works")
    add("--model", metavar="MODEL", help="by the agent's own name for it")
    add("--system", metavar="TEXT", help="added to its system prompt")
    add("--thread-name", metavar="NAME", help="what its own list of sessions calls this one")
    add("--max-turns", metavar="N", type=int, help="model requests that it may make")
    add("--timeout", metavar="SECONDS", type=float, help="for the whole task")
    add("--idle-timeout", metavar="SECONDS", type=float, help="that it may be silent")
    add("--resume", metavar="ID", help="go on with this session of the agent's")
    add("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--arg", dest="extra_args", metavar="WORD", **many, help="for its command line: --arg=--flag; may be repeated")
    add("--mcp", dest="mcp_servers", metavar="NAME=COMMAND|URL", **many, help="an MCP server; may be repeated")
    add("--skill", dest="skills", metavar="NAME", **many, help="a skill to give it; may be repeated")
    add("--strict", action="store_true", help="fail if it cannot honour one of these")
    add("--approve", metavar="ask|all|none", help="what it asks to do is asked about, allowed or refused")
    parser.add_profile_flags()
    add = parser.add_argument_group("for agents in this process, as in seamline --help").add_argument
    add("--base-url", metavar="URL")
    add("--api", metavar="PROTOCOL")
    add("--api-key", metavar="KEY")
    add("--max-cost", metavar="DOLLARS", type=float)
    return parser


def check(parser: Parser, args: argparse.Namespace) -> None:
    if args.list and (args.agent or args.models):
        parser.error("--list stands alone. For the models of one agent: seamline delegate AGENT --models")
    needs_agent = not (args.list or args.dump_config)
    lacks_task = needs_agent and not (args.models or args.task or is_piped())
    has_too_many = len([word for word in args.task if word != "-"]) > (0 if args.models else 1)
    if (needs_agent and not args.agent) or lacks_task or has_too_many:
        parser.error('give an agent and one task in quotes, as in: seamline delegate codex "Fix the tests"')


def options_of(parser: Parser, args: argparse.Namespace) -> Options:
    given = {name: getattr(args, name) for name in Options.model_fields}
    if args.base_url:
        given["model"] = args.model and f"adhoc/{args.model}"
    given["cwd"] = folder_elsewhere(args) or args.cwd
    try:
        return Options(**given | {"mcp_servers": dict(map(_server, args.mcp_servers))})
    except ValidationError as invalid:
        name, message = str(invalid.errors()[0]["loc"][0]), invalid.errors()[0]["msg"]
        parser.error(f"{flag_of(name)}: {message.removeprefix('Value error, ')}")
    except ValueError:
        parser.error('write --mcp NAME=URL, or --mcp NAME="COMMAND ARGUMENTS"')


def _server(text: str) -> tuple[str, dict[str, Any]]:
    name, target = text.split("=", 1)
    if target.startswith(("http://", "https://")):
        return name, {"url": target}
    command, *arguments = shlex.split(target)
    return name, {"command": command, "args": arguments}


def folder_elsewhere(args: argparse.Namespace) -> str | None:
    """The real path of --cwd, if that is a folder outside the working directory."""
    if not (args.cwd and os.path.isdir(args.cwd)):
        return None
    folder = Path(args.cwd).resolve()
    return None if folder.is_relative_to(Path.cwd()) else str(folder)


def flag_of(option: str) -> str:
    return _FLAGS.get(option) or f"--{option.replace('_', '-')}"


async def show(tree: Tree, subagents: Subagents, args: argparse.Namespace, out: TextIO) -> int:
    async with tree.started(), tree.service("sessions").open(cwd=tree.cwd, stored=False) as session:
        if args.list:
            entries = await _agents(subagents, session)
            text = json.dumps(entries, indent=2) if args.json else "\n".join(_table(entries, Colours(out)))
        else:
            models = await _models(subagents, session, args.agent)
            text = json.dumps(models) if args.json else "\n".join(map(one_line, models))
    print(text, file=out)
    return 0


def entry_of(subagents: Subagents, agent: str) -> dict[str, Any]:
    info = subagents.describe(agent)
    levels = list(info.thinking) if "thinking" in info.honoured else []
    more = {"thinking": levels, "credentials": list(info.credentials), "tested_with": info.tested_with}
    return {"name": agent, "options": info.honoured, **more}


async def _agents(subagents: Subagents, session: Session) -> list[dict[str, Any]]:
    obstacles = await subagents.obstacles(session, subagents.routes)
    return [
        entry_of(subagents, agent) | {"installed": not obstacle, "obstacle": obstacle}
        for agent, obstacle in obstacles.items()
    ]


async def _models(subagents: Subagents, session: Session, agent: str) -> list[str]:
    if obstacle := await subagents.obstacle(session, agent):
        raise SeamlineError("UNAVAILABLE", obstacle)
    if (models := await subagents.list_models(session, agent)) is None:
        advice = "Its own manual has them." if subagents.describe(agent).concern else "Run: seamline models"
        raise SeamlineError("UNSUPPORTED", f"{agent} cannot list its models. {advice}")
    return list(models)


def _table(entries: list[dict[str, Any]], paint: Colours) -> Iterator[str]:
    heading = [flag_of(name).removeprefix("--").upper() for name in COLUMNS]
    yield from table(["AGENT", "READY", *heading], list(map(_line, entries)), paint)
    yield "\nAll honour --timeout and --cwd. With --json, each that is not ready has the reason."


def _line(entry: dict[str, Any]) -> Line:
    marks = ["yes" if name in entry["options"] else "-" for name in COLUMNS]
    if entry["installed"]:
        return None, [entry["name"], "yes", *marks]
    return "quiet", [entry["name"], "no", *marks]
