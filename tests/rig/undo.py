"""Helpers that record sessions which change files, and undo their turns."""

from pathlib import Path

from rig.agent import scripted
from seamline import seamline_home
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.cli.commands.sessions import undo as command
from seamline.testing import calls


def write(path, content):
    return calls("write", path=path, content=content)


def rewrite(path, content):
    return calls("read", path=path), write(path, content)


def edit(path, old, new):
    return calls("edit", path=path, old=old, new=new)


async def record(*turns, patch=("checkpoints",), **keywords):
    """Run a session with one turn for each list of calls, and return its id."""
    harness, _ = scripted(*(reply for turn in turns for reply in (*turn, "done")), patch=patch, **keywords)
    async with harness, harness.session() as chat:
        for number in range(len(turns)):
            await chat.run(f"task {number + 1}")
    return chat.id


async def undo(id, turn=None, *, yes=True, status=0, plugins=(), **flags):
    """Run `sessions undo`, and return what it printed."""
    with open(seamline_home() / "printed", "w+", encoding="utf-8") as out:
        ended = await command.undo(compose(Flags("base", **flags), plugins), id, turn, yes, out)
        out.seek(0)
        printed = out.read()
    assert ended == status, printed
    return printed


def text(path):
    return Path(path).read_text()


def saved_copies():
    """Return the path of each file in the checkpoint store, by its content."""
    return {path.read_bytes(): path for path in (seamline_home() / "checkpoints").iterdir()}
