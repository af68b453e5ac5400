"""`seamline sessions list | show | copy | repair | replay | undo`."""

import argparse
import json
import textwrap
import time
from collections.abc import Iterator
from contextlib import aclosing, suppress
from dataclasses import asdict
from pathlib import Path
from typing import TextIO

from seamline._kernel.tree import Tree
from seamline._util import event_types
from seamline._util.errors import SeamlineError
from seamline._util.terminal import print_diff
from seamline.cli import process
from seamline.cli.commands.partial_tree import compose_for
from seamline.cli.commands.sessions.copy import copy_sessions
from seamline.cli.options import Parser, read_flags
from seamline.llm import Message, format_sources
from seamline.sessions import Event, Sessions
from seamline.subagents import progress_line
from seamline.text import counted, inert, one_line, to_json


def main(argv: list[str]) -> int:
    parser = Parser("seamline sessions", "Inspect stored sessions, or undo a turn. No action deletes a session.")
    actions = parser.add_subparsers(required=True, metavar="list|show|copy|repair|replay|undo", parser_class=Parser)
    listing = actions.add_parser("list", help="the sessions, newest first")
    listing.add_argument("text", metavar="TEXT", nargs="?", default="", help="text to find in the folder or the task")
    listing.add_argument("--json", action="store_true", help="one JSON object a line")
    show = actions.add_parser("show", help="one session's conversation")
    show.add_argument("id", metavar="ID")
    show.add_argument("--json", action="store_true", help="its events, one a line")
    show.add_argument("--requests", action="store_true", help="each request, rebuilt from the log, as a line of JSON")
    show.add_argument("--follow", action="store_true", help="keep printing new events; needs a shared store")
    copy = actions.add_parser("copy", help="copy sessions to or from the store of an overlay, such as postgres")
    copy.add_argument("ids", metavar="ID", nargs="*")
    copy.add_argument("--all", action="store_true", help="every session")
    direction = copy.add_mutually_exclusive_group(required=True)
    direction.add_argument("--to", dest="target", metavar="NAME|FILE", help="the overlay of the store to copy to")
    direction.add_argument("--from", dest="source", metavar="NAME|FILE", help="the overlay of the store to copy from")
    repair = actions.add_parser("repair", help="copy what can be read of a damaged session into a new one")
    repair.add_argument("id", metavar="ID")
    replay = actions.add_parser("replay", help="run a session again with no model, and show the first difference")
    replay.add_argument("id", metavar="ID|FILE", help="a session, or a copy of its log")
    replay.add_argument("--cwd", metavar="FOLDER", help="the workspace, with its files as they were before the session")
    replay.add_argument("--in-place", action="store_true", help="let tools change the workspace, and not a copy")
    replay.add_model_flags()
    undo = actions.add_parser("undo", help="preview, then restore what the file tools changed in a turn")
    undo.add_argument("id", metavar="ID")
    undo.add_argument("--turn", metavar="N", type=int, help="default: the latest turn that has a file to restore")
    undo.add_argument("--yes", action="store_true", help="do not ask")
    handlers = {listing: _list, show: _show, copy: copy_sessions, repair: _repair, replay: _replay, undo: _undo}
    for each, action in handlers.items():
        each.add_profile_flags()
        each.set_defaults(action=action)
    args = parser.parse_args(argv)
    out = process.take_stdout()
    if args.action in (copy_sessions, _replay, _undo):  # These compose their own trees.
        return process.run(lambda: args.action(args, out))
    tree = compose_for(read_flags(args), "sessions")
    return process.run(lambda: _with_store(tree, args, out))


async def _with_store(tree: Tree, args: argparse.Namespace, out: TextIO) -> int:
    async with tree.started(only="sessions"):
        with out:
            await args.action(tree.service("sessions"), args, out)
    return 0


async def _list(sessions: Sessions, args: argparse.Namespace, out: TextIO) -> None:
    async for summary in sessions.summaries():
        summary = summary._replace(first_message=summary.first_message or await _delegated_task(sessions, summary.id))
        if args.text.lower() not in f"{summary.cwd}\n{summary.first_message}".lower():
            continue
        if args.json:
            print(json.dumps(summary._asdict()), file=out)
        else:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.updated / 1000))
            title = one_line(("↳ " if summary.parent else "") + summary.first_message, 60)
            print(summary.id, when, one_line(summary.cwd), title, sep="  ", file=out)


async def _delegated_task(sessions: Sessions, id: str) -> str:
    """Return the agent and the task of a `seamline delegate` session, or "" for any other session."""
    with suppress(SeamlineError):
        async with aclosing(sessions.read(id)) as events:
            async for event in events:
                match event.type, event.data:
                    case event_types.SUBAGENT_START, {"agent": agent, "task": str(task)}:
                        return f"{agent}: {task[:200]}"
                if event.type != event_types.SESSION_START:
                    break
    return ""


async def _show(sessions: Sessions, args: argparse.Namespace, out: TextIO) -> None:
    if args.requests:
        async for request in sessions.requests(args.id):
            data = {"route": request.route, "model": request.model, "system": request.system, **request.options}
            data["tools"] = list(map(asdict, request.tools))
            data["messages"] = [message.as_json() for message in request.messages]
            print(to_json(data).decode(), file=out)
        return
    async for event in sessions.follow(args.id) if args.follow else sessions.read(args.id):
        if args.json:
            out.write(event.as_line().decode())
        else:
            out.writelines(inert(line) + "\n" for line in _transcript(event))
        if args.follow:
            out.flush()


async def _repair(sessions: Sessions, args: argparse.Namespace, out: TextIO) -> None:
    if not (repaired := await sessions.repair(args.id)):
        print(f"{args.id} is not damaged.", file=out)
        return
    copy, lost = repaired
    out.writelines(inert(f"Left out {damage.where}: {damage.what}.\n") for damage in lost)
    print(f"The rest is in a new session. To continue it, add --resume {copy}", file=out)


async def _replay(args: argparse.Namespace, out: TextIO) -> int:
    from seamline._harness.replay import replay

    recorded = Path(args.id).absolute() if "/" in args.id or args.id.endswith((".jsonl", ".json")) else args.id
    turns, requests, difference = await replay(recorded, read_flags(args), cwd=args.cwd, in_place=args.in_place)
    report = difference or f"Nothing differs, in {counted(turns, 'turn')} and {counted(requests, 'request')}."
    print_diff(report.split("\n"), out)
    return int(bool(difference))


async def _undo(args: argparse.Namespace, out: TextIO) -> int:
    from seamline.cli.commands.sessions.undo import undo

    with out:
        return await undo(compose_for(read_flags(args), "sessions", "fs"), args.id, args.turn, args.yes, out)


def _transcript(event: Event) -> Iterator[str]:
    """Yield the lines that show one event as part of a readable conversation."""
    data = event.data
    match event.type:
        case event_types.SESSION_START | event_types.SESSION_MOVE:
            yield f"[in {data['cwd']}]" + (f" [a subagent of {data['parent']}]" if data.get("parent") else "")
        case event_types.SUBAGENT_START if "agent" in data and isinstance(data.get("task"), str):
            yield f"  {data['agent']} is given: {one_line(data['task'])}"
        case event_types.SUBAGENT_EVENT | event_types.SUBAGENT_END if line := progress_line(event):
            yield line
            if answer := data.get("answer") or (data.get("error") or {}).get("message"):
                yield textwrap.indent(answer, "    ")
        case event_types.HISTORY_REPLACE if data.get("reason") == "fork":
            pass  # These are the parent session's messages.
        case event_types.HISTORY_REPLACE if data.get("reason") == "notice":
            yield f"[the model is told] {one_line(Message.from_json(data['messages'][-1]).text)}"
        case event_types.USER_MESSAGE:
            yield "\n> " + Message.from_json(data | {"role": "user"}).text.replace("\n", "\n> ") + "\n"
        case event_types.ASSISTANT_MESSAGE:
            message = Message.from_json(data | {"role": "assistant"})
            yield from (f"→ web_search {each.gist}" for each in message.searches)
            yield from filter(None, [message.text, format_sources(message.citations)])
            yield from (f"→ {each.name} {one_line(each.arguments)}" for each in message.tool_calls)
        case event_types.TOOL_RESULT:
            text = "".join(block.get("text", "[image]") for block in data["content"])
            yield f"  {'✗' if data['is_error'] else '←'} {one_line(text)}"
        case event_types.HISTORY_REPLACE:
            yield f"[events {data['start']} to {data['end']} were replaced]"
            yield from (Message.from_json(each).text for each in data["messages"][-1:] if "reason" in data)
        case event_types.WORKER_START if "worker" in data:
            yield f"[on the worker {data['worker']}]"
        case event_types.TURN_END if isinstance(error := data.get("error"), dict):
            yield f"[{data.get('outcome')}] {error.get('code')}: {error.get('message')}"
