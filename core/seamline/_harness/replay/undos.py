"""Does again what the user undid between two recorded turns, since the later one saw the files that way."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from seamline._util.events import EventType
from seamline.checkpoints.steps import LeftAlone, take_step
from seamline.checkpoints.turns import Turn
from seamline.checkpoints.world import World
from seamline.fs import Fs
from seamline.sessions import Session


async def repeat_undos(turn: Turn, session: Session, handles: Sequence[Fs], may_change: Callable[[str], bool]) -> None:
    """Those that followed `turn`. A file that differs is left alone, and the next request shows if that matters."""
    for step in turn.aftermath:
        if isinstance(step, dict):
            session.append(EventType.USER_MESSAGE, step)
            continue
        for fs in (fs for fs in handles if step.is_done and fs.branch == step.world):
            world = await World.of(fs, session)
            if may_change(world.absolute(step.path)):
                with suppress(LeftAlone):
                    await take_step(world, step)
