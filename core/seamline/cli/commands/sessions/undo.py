"""`seamline sessions undo`."""

import asyncio
import os
import sys
import termios
from typing import TextIO

from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline._util.secrets.workspace import WorkspaceSecrets
from seamline._util.terminal import Colours, Style
from seamline.checkpoints import plan_undo
from seamline.checkpoints.record import WRITE
from seamline.fs import Fs
from seamline.sessions import History, Sessions
from seamline.text import inert

_STYLES: dict[str, Style] = {"-": "changed", "+": "value", "@": "key"}


async def undo(tree: Tree, id: str, turn: int | None, is_agreed: bool, out: TextIO) -> int:
    """The exit status is 0 only if nothing that the turn did is left."""
    tree.raise_problems()
    sessions: Sessions = tree.service("sessions")
    is_read_only = tree.service("tools", may_be_empty=True).is_read_only
    worlds = [each for each in tree.registries.values() if each.key == "fs" and len(each.routes) == 1]
    handles = [Fs(registry, registry.scope) for registry in worlds]
    async with tree.only("sessions", "fs").started():
        history = History()
        events = [event async for event in sessions.read(id, history)]
        if history.parent and not history.recall(WRITE):
            advice = f"What it wrote is undone with its caller's turn: seamline sessions undo {history.parent}"
            raise SeamlineError("USAGE", f"{id} is the session of a subagent. {advice}")
        async with sessions.open(fork=id, stored=False) as draft:  # So that a preview leaves the log as it is.
            if draft.cwd != history.cwd:
                print(inert(f"The session's folder {history.cwd} is gone, so this looks in {draft.cwd}."), file=out)
            WorkspaceSecrets(draft.secrets, draft.cwd).learn_subfolders()  # For the preview to mask.
            planned = await plan_undo(draft, events, handles, is_read_only, turn)
        _show(planned.preview(), out)
        if planned.turn is None or not (is_agreed or await _agrees(planned.turn, out)):
            return 1
        async with sessions.open(resume=id) as session:
            lines, is_complete = await planned.apply(session)
    _show(["", *lines], out)
    return int(not is_complete)


def _show(lines: list[str], out: TextIO) -> None:
    paint = Colours(out)
    for line in lines:
        print(paint(line, _STYLES[line[0]]) if line[:1] in _STYLES else line, file=out, flush=True)


async def _agrees(turn: int, out: TextIO) -> bool:
    if not (sys.stdin.isatty() and out.isatty()):
        print(f"\nNothing was changed. To do this, add: --turn {turn} --yes", file=out)
        return False
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # What was typed before the question is no answer to it.
    print(f"\nUndo turn {turn}? [y/N] ", end="", file=out, flush=True)
    if (await _typed_line()).strip().lower() in (b"y", b"yes"):
        return True
    print("Nothing was changed.", file=out)
    return False


async def _typed_line() -> bytes:
    """Not `input`, which would stop the loop, and with it signals and the connection to another machine."""
    loop, is_typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, is_typed.set)
    try:
        await is_typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 4096)
