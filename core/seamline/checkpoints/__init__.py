"""Keeping what `fs` writes over, and undoing a turn with it. The plugin, the command and any face share this."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seamline._util.errors import SeamlineError
from seamline.checkpoints import store
from seamline.checkpoints.files import World
from seamline.checkpoints.record import WRITE, Change
from seamline.checkpoints.undo import Undo, plan_undo
from seamline.fs import Fs, Write

__all__ = ["Undo", "checkpoint", "plan_undo"]


@asynccontextmanager
async def checkpoint(fs: Fs, write: Write) -> AsyncIterator[None]:
    """Make the write inside this, and it can be undone. Fails if no copy can be kept."""
    place = await fs.resolve(write.session, write.path)
    if place.zone == "scratch":
        yield
        return
    session = write.session.root  # What a subagent writes is undone with the user's turn.
    change = await _save(await World.of(fs, session), place.path, write.content)
    async with change.logged(session, WRITE):
        yield


async def _save(world: World, real_path: str, content: bytes) -> Change:
    change = Change(
        turn=world.session.history.turn,
        world=world.fs.branch,
        route=world.route,
        host=world.host,
        workspace=world.workspace,
        path=world.relative(real_path),
        after=store.digest_of(content),
    )
    try:
        old = await world.content(change.path)
    except OSError as error:
        if error.errno == errno.EBUSY:  # It grew while it was read. A file tool then tries again.
            raise OSError(errno.ESTALE, "Something else is writing it", real_path) from None
        message = f"Not written, since no copy can be kept for undo ({error.strerror or error}). Move it away first"
        raise OSError(error.errno, message, real_path) from None
    if old is None:
        return change.model_copy(update={"folders": await world.missing_folders(change.path)})
    try:
        await store.keep(old)
    except SeamlineError as error:
        advice = 'The user must mend that, or disable the row "checkpoints".'
        message = f"{change.path} was not written, since its checkpoint failed: {error.message} {advice}"
        raise SeamlineError("STORAGE", message) from None
    return change.model_copy(update={"before": store.digest_of(old)})
