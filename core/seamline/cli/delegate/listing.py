"""`--list` and `--models`."""

import argparse
import json
from collections.abc import Iterator
from typing import Any, TextIO, get_args

from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline._util.terminal import Colours, Line, table
from seamline.cli.delegate.arguments import flag_of
from seamline.sessions import Session
from seamline.subagents import Option, Subagents
from seamline.text import one_line

COLUMNS = [name for name in get_args(Option) if name not in ("cwd", "timeout")]  # Every shipped agent has those two.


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
