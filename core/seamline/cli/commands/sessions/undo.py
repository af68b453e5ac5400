"""`seamline sessions undo`: previews the undo of a turn, asks, and applies the undo."""

import asyncio
import os
import sys
import termios
from typing import TextIO

from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline._util.secrets.workspace import WorkspaceSecrets
from seamline._util.terminal import print_diff
from seamline.checkpoints import plan_undo
from seamline.checkpoints.record import WRITE
from seamline.sessions import History, Sessions
from seamline.text import inert


async def undo(tree: Tree, id: str, turn: int | None, is_confirmed: bool, out: TextIO) -> int:
    """Run the command. The exit status is 0 only if the entire turn was undone."""
    sessions: Sessions = tree.service("sessions")
    is_read_only = tree.service("tools", may_be_empty=True).is_read_only
    handles = [fs for fs in tree.handles("fs") if len(fs.routes) == 1]
    async with tree.only("sessions", "fs").started():
        history = History()
        events = [event async for event in sessions.read(id, history)]
        if history.parent and not history.recall(WRITE):
            advice = f"What it wrote is undone with its caller's turn: seamline sessions undo {history.parent}"
            raise SeamlineError("USAGE", f"{id} is the session of a subagent. {advice}")
        async with sessions.open(fork=id, stored=False) as draft:  # The preview must not change the log.
            if draft.cwd != history.cwd:
                print(inert(f"The session's folder {history.cwd} is gone, so this looks in {draft.cwd}."), file=out)
            WorkspaceSecrets(draft.secrets, draft.cwd).learn_subfolders()  # So that the preview can mask them.
            planned = await plan_undo(draft, events, handles, is_read_only, turn)
        print_diff(planned.preview(), out)
        if planned.turn is None or not (is_confirmed or await _confirm(planned.turn, out)):
            return 1
        async with sessions.open(resume=id) as session:
            lines, is_complete = await planned.apply(session)
    print_diff(["", *lines], out)
    return int(not is_complete)


async def _confirm(turn: int, out: TextIO) -> bool:
    if not (sys.stdin.isatty() and out.isatty()):
        print(f"\nNothing was changed. To do this, add: --turn {turn} --yes", file=out)
        return False
    termios.tcflush(sys.stdin, termios.TCIFLUSH)  # Text typed before the question is not an answer.
    print(f"\nUndo turn {turn}? [y/N] ", end="", file=out, flush=True)
    if (await _read_line()).strip().lower() in (b"y", b"yes"):
        return True
    print("Nothing was changed.", file=out)
    return False


async def _read_line() -> bytes:
    """Read a line without `input`, which would block the loop, and with it signals and remote connections."""
    loop, is_typed = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(sys.stdin, is_typed.set)
    try:
        await is_typed.wait()
    finally:
        loop.remove_reader(sys.stdin)
    return os.read(sys.stdin.fileno(), 4096)
