"""Saves a copy of each file before `fs` overwrites it, and undoes a turn from those copies."""

import asyncio
import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seamline._util.errors import SeamlineError
from seamline.checkpoints import store
from seamline.checkpoints.files import WorkspaceFiles
from seamline.checkpoints.record import WRITE, Change
from seamline.checkpoints.undo import Undo, plan_undo
from seamline.fs import Fs, Write

__all__ = ["Undo", "checkpoint", "plan_undo"]


@asynccontextmanager
async def checkpoint(fs: Fs, write: Write) -> AsyncIterator[None]:
    """Make the write that runs inside this block undoable. Raises before the block if no copy can be saved."""
    place = await fs.resolve(write.session, write.path)
    if place.zone == "scratch":
        yield
        return
    session = write.session.root  # A subagent's writes are undone with the user's turn.
    change = await _save_old_content(await WorkspaceFiles.of(fs, session), place.path, write.content)
    async with change.log(session, WRITE):
        yield


async def _save_old_content(files: WorkspaceFiles, real_path: str, new_content: bytes) -> Change:
    change = Change(
        turn=files.session.history.turn,
        world=files.fs.branch,
        route=files.route,
        host=files.host,
        workspace=files.workspace,
        path=real_path.removeprefix(files.workspace.rstrip("/") + "/"),
        after=store.digest_of(new_content),
    )
    try:
        old = await files.read(change.path)
    except OSError as error:
        if error.errno == errno.EBUSY:  # The file grew during the read. ESTALE makes a file tool try again.
            raise OSError(errno.ESTALE, "Something else is writing it", real_path) from None
        message = f"Not written, since no copy can be kept for undo ({error.strerror or error}). Move it away first"
        raise OSError(error.errno, message, real_path) from None
    if old is None:
        return change.model_copy(update={"folders": await files.missing_folders(change.path)})
    try:
        await asyncio.to_thread(store.save, old)
    except SeamlineError as error:
        advice = 'The user must mend that, or disable the row "checkpoints".'
        message = f"{change.path} was not written, since its checkpoint failed: {error.message} {advice}"
        raise SeamlineError("STORAGE", message) from None
    return change.model_copy(update={"before": store.digest_of(old)})
