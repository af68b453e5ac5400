"""`seamline delegate`: hands one task to a subagent, or lists the subagents or their models."""

import argparse
import copy
import json
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO, get_args

from pydantic import ValidationError

from seamline import SeamlineError, cli
from seamline._util import Json
from seamline._util.adhoc import qualify_adhoc
from seamline._util.errors import suggest
from seamline._util.stdin import is_piped, with_piped_input
from seamline._util.terminal import Colours, Line, table
from seamline.sessions import Event, Session
from seamline.subagents import Option, Options, Subagents, progress_line
from seamline.text import inert, one_line

_OVERLAYS = {"subagents": "tool-subagent", "skills": "skills-folders"}  # Each overlay, and a plugin that it adds.
_FLAGS = {"extra_args": "--arg", "mcp_servers": "--mcp", "skills": "--skill"}
COLUMNS = [name for name in get_args(Option) if name not in ("cwd", "timeout")]  # All shipped agents honour those two.


def main(argv: list[str]) -> int:
    parser = _make_parser()
    args = parser.parse_intermixed_args(argv)
    _check_arguments(parser, args)
    outside = _outside_folder(args.cwd)  # It becomes the workspace, so that working there needs no approval.
    args.cwd, args.workspace = outside or args.cwd, outside or os.getcwd()
    options = _read_options(parser, args)
    with cli.take_stdout() as out:
        profile = _compose(args)
        if args.dump_config:
            profile.dump(out, as_json=args.json)
            return 0
        subagents: Subagents = profile.service("subagents", may_be_empty=True)
        if args.agent and args.agent not in subagents.routes:
            row = profile.rows.get(args.agent)
            advice = "Its row is disabled." if row and not row.enabled else suggest(args.agent, subagents.routes)
            parser.error(f'there is no agent "{args.agent}". {advice}')
        if args.list or args.models:
            return cli.run(lambda: _list(profile, subagents, args, out))
        if (args.base_url or args.api_key or args.max_cost) and subagents.describe(args.agent).concern:
            parser.error(f"--base-url, --api-key and --max-cost are for agents in this process, and not {args.agent}")
        return cli.run(lambda: _delegate(profile, subagents, options, args, out))


def _compose(args: argparse.Namespace) -> cli.Composition:
    """Compose the user's profile, with each of `_OVERLAYS` that the profile does not already have."""
    # --model and --thinking are for the subagent. The profile needs --model only with --base-url or --api-key.
    flags = copy.copy(args)
    flags.model, flags.thinking = args.model if args.base_url or args.api_key else None, None
    plugins = {row.name for row in cli.compose(flags).rows.values()}
    overlays = [overlay for overlay, plugin in _OVERLAYS.items() if plugin not in plugins]
    return cli.compose(flags, overlays=overlays, cwd=args.workspace)


async def _delegate(
    profile: cli.Composition, subagents: Subagents, options: Options, args: argparse.Namespace, out: TextIO
) -> int:
    task = await with_piped_input("".join(word for word in args.task if word != "-"), "-" in args.task)

    def report(event: Event) -> None:
        if args.json:
            print(event.as_line().decode(), end="", file=out, flush=True)
        elif line := progress_line(event):
            print(line.lstrip(), file=sys.stderr)

    for line in profile.notices:
        print(inert(line), file=sys.stderr)
    async with profile.started(), profile.service("sessions").open(cwd=args.workspace, on_event=report) as session:
        outcome = await subagents.run(session, args.agent, task, options, is_approved=True)
    if outcome.answer and not args.json:
        print(inert(outcome.answer) if out.isatty() else outcome.answer, file=out, flush=True)
    if outcome.caveat:
        print(outcome.caveat, file=sys.stderr)
    if outcome.error:
        raise outcome.error
    return 0


def _make_parser() -> cli.Parser:
    parser = cli.Parser("seamline delegate", "Hand a task to a subagent, such as claude-code or codex.")
    add = parser.add_argument
    add("agent", metavar="AGENT", nargs="?")
    add("task", metavar="TASK", nargs="*", help='in quotes; piped input is added, and "-" waits for it')
    add("--list", action="store_true", help="print the agents, and the options that each honours")
    add("--models", action="store_true", help="print the models that AGENT knows")
    add("--dump-config", action="store_true", help="print the composed profile and its seam map")
    add("--json", action="store_true", help="print events, or a list, as JSON")
    add = parser.add_argument_group("options of the task").add_argument
    add("--cwd", metavar="FOLDER", help="the folder in which the agent works")
    add("--model", metavar="MODEL", help="the model, by the agent's own name for it")
    add("--system", metavar="TEXT", help="added to the agent's system prompt")
    add("--thread-name", metavar="NAME", help="the name of this task in the agent's list of sessions")
    add("--max-turns", metavar="N", type=int, help="the most model requests that the agent may make")
    add("--timeout", metavar="SECONDS", type=float, help="a limit for the entire task")
    add("--idle-timeout", metavar="SECONDS", type=float, help="how long the agent may be silent")
    add("--resume", metavar="ID", help="continue one of the agent's sessions")
    add("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
    many: Json = {"action": "append", "default": []}
    add("--arg", dest="extra_args", metavar="WORD", **many, help="for its command line: --arg=--flag; may be repeated")
    add("--mcp", dest="mcp_servers", metavar="NAME=COMMAND|URL", **many, help="an MCP server; may be repeated")
    add("--skill", dest="skills", metavar="NAME", **many, help="a skill for the agent; may be repeated")
    add("--strict", action="store_true", help="fail if the agent cannot honour an option")
    add("--approve", metavar="ask|all|none", help="ask about, allow or refuse the agent's requests")
    parser.add_profile_flags()
    add = parser.add_argument_group("for agents in this process, as in seamline --help").add_argument
    add("--base-url", metavar="URL")
    add("--api", metavar="PROTOCOL")
    add("--api-key", metavar="KEY")
    add("--max-cost", metavar="DOLLARS", type=float)
    return parser


def _check_arguments(parser: cli.Parser, args: argparse.Namespace) -> None:
    if args.list and (args.agent or args.models):
        parser.error("--list takes no agent. For the models of one agent: seamline delegate AGENT --models")
    needs_agent = not (args.list or args.dump_config)
    lacks_task = needs_agent and not (args.models or args.task or is_piped())
    has_too_many = len([word for word in args.task if word != "-"]) > (0 if args.models else 1)
    if (needs_agent and not args.agent) or lacks_task or has_too_many:
        parser.error('give an agent and one task in quotes, as in: seamline delegate codex "Fix the tests"')


def _read_options(parser: cli.Parser, args: argparse.Namespace) -> Options:
    given = {name: getattr(args, name) for name in Options.model_fields}
    if args.base_url:
        given["model"] = args.model and qualify_adhoc(args.model)
    try:
        return Options(**given | {"mcp_servers": dict(map(_parse_server, args.mcp_servers))})
    except ValidationError as invalid:
        name, message = str(invalid.errors()[0]["loc"][0]), invalid.errors()[0]["msg"]
        parser.error(f"{_flag_name(name)}: {message.removeprefix('Value error, ')}")
    except ValueError:
        parser.error('write --mcp NAME=URL, or --mcp NAME="COMMAND ARGUMENTS"')


def _parse_server(text: str) -> tuple[str, Json]:
    name, target = text.split("=", 1)
    if target.startswith(("http://", "https://")):
        return name, {"url": target}
    command, *arguments = shlex.split(target)
    return name, {"command": command, "args": arguments}


def _outside_folder(cwd: str | None) -> str | None:
    """Return the real path of `cwd`, if it is a folder outside the working directory."""
    if not (cwd and os.path.isdir(cwd)):
        return None
    folder = Path(cwd).resolve()
    return None if folder.is_relative_to(Path.cwd()) else str(folder)


def _flag_name(option: str) -> str:
    return _FLAGS.get(option) or f"--{option.replace('_', '-')}"


async def _list(profile: cli.Composition, subagents: Subagents, args: argparse.Namespace, out: TextIO) -> int:
    async with profile.started(), profile.service("sessions").open(cwd=args.workspace, stored=False) as session:
        if args.list:
            obstacles = await subagents.obstacles(session, subagents.routes)
            entries = [
                describe_agent(subagents, agent) | {"installed": not obstacle, "obstacle": obstacle}
                for agent, obstacle in obstacles.items()
            ]
            text = json.dumps(entries, indent=2) if args.json else "\n".join(_table(entries, Colours(out)))
        else:
            models = await _list_models(subagents, session, args.agent)
            text = json.dumps(models) if args.json else "\n".join(map(one_line, models))
    print(text, file=out)
    return 0


def describe_agent(subagents: Subagents, agent: str) -> Json:
    info = subagents.describe(agent)
    levels = list(info.thinking) if "thinking" in info.honoured else []
    more = {"thinking": levels, "credentials": list(info.credentials), "tested_with": info.tested_with}
    return {"name": agent, "options": info.honoured, **more}


async def _list_models(subagents: Subagents, session: Session, agent: str) -> list[str]:
    if obstacle := await subagents.obstacle(session, agent):
        raise SeamlineError("UNAVAILABLE", obstacle)
    if (models := await subagents.list_models(session, agent)) is None:
        advice = "The agent's manual lists them." if subagents.describe(agent).concern else "Run: seamline models"
        raise SeamlineError("UNSUPPORTED", f"{agent} cannot list its models. {advice}")
    return list(models)


def _table(entries: list[Json], colours: Colours) -> Iterator[str]:
    heading = [_flag_name(name).removeprefix("--").upper() for name in COLUMNS]
    lines: list[Line] = []
    for entry in entries:
        marks = ["yes" if name in entry["options"] else "-" for name in COLUMNS]
        is_ready = entry["installed"]
        lines.append((None if is_ready else "quiet", [entry["name"], "yes" if is_ready else "no", *marks]))
    yield from table(["AGENT", "READY", *heading], lines, colours)
    yield "\nAll honour --timeout and --cwd. With --json, an agent that is not ready shows why."
