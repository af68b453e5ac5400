"""The command line."""

import argparse
import os
import shlex
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seamline._util.stdin import is_piped
from seamline.cli.options import Parser
from seamline.subagents import Options

_FLAGS = {"extra_args": "--arg", "mcp_servers": "--mcp", "skills": "--skill"}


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
