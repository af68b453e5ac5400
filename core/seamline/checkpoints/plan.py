"""Works out how far each file of a turn can be restored, given its current content, and restores one file."""

import asyncio
import errno
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from seamline._util.errors import SeamlineError
from seamline.checkpoints import store
from seamline.checkpoints.files import WorkspaceFiles, find_files
from seamline.checkpoints.record import UNDO, Call, Change, Turn
from seamline.diffs import diff
from seamline.fs import Fs
from seamline.sessions import Session


class CannotRestore(Exception):
    """A file must be left as it is. The message says why."""


@dataclass
class FileRestore:
    change: Change
    caveat: str = ""  # Why the file can be restored only in part.
    diff: list[str] = field(default_factory=list)

    @property
    def removes(self) -> bool:
        return self.change.after is None


@dataclass
class Plan:
    """What can be undone of one turn."""

    turn: Turn
    calls: list[Call]  # The calls whose effects cannot be undone.
    restores: list[FileRestore] = field(default_factory=list)
    skipped: list[tuple[Change, str]] = field(default_factory=list)  # The first write to a file, and the reason.


async def plan_turn(turn: Turn, session: Session, handles: list[Fs], is_read_only: Callable[[str], bool]) -> Plan:
    plan = Plan(turn, turn.irreversible_calls(is_read_only))
    created = {(write.world, folder) for writes in turn.writes.values() for write in writes for folder in write.folders}
    for writes in turn.pending_writes():
        first = writes[0]
        try:
            restore = await _plan_restore(await find_files(first, handles, session), writes)
        except CannotRestore as reason:
            plan.skipped.append((first, str(reason)))
            continue
        if restore:
            parents = map(str, PurePosixPath(first.path).parents) if restore.removes else ()
            restore.change.folders = [folder for folder in parents if (first.world, folder) in created]
            plan.restores.append(restore)
    return plan


async def _plan_restore(files: WorkspaceFiles, writes: list[Change]) -> FileRestore | None:
    """Plan the undo of a turn's writes to one file. Return None if the file is as it was before the writes."""
    first = writes[0]
    may_have_failed = all(write.unsaved and not write.is_done for write in writes)  # Such as a write to a folder.
    try:
        content = await _read_checked(files, first.path)
    except CannotRestore:
        if may_have_failed:
            return None
        raise
    current = store.digest_of(content)
    if may_have_failed and current not in (write.after for write in writes):
        return None
    if current == first.before and not first.unsaved:
        return None
    target, obstacle = _earliest_reachable(writes, current)
    if target == current:
        raise CannotRestore(obstacle or _describe_change(content))
    old = await _load_copy(target)
    is_complete = target == first.before and not first.unsaved
    return FileRestore(
        writes[-1].model_copy(update={"before": current, "after": target, "unsaved": "", "folders": []}),
        "" if is_complete else obstacle or "something else changed it between two of the turn's writes",
        ["[not shown, since it may hold secrets]"] if await files.is_private(first.path) else diff(content, old),
    )


async def restore_file(files: WorkspaceFiles, change: Change) -> None:
    """Apply `change`, after saving a copy of the current content. Raises `CannotRestore`."""
    old = await _load_copy(change.after)
    current = await _read_unchanged(files, change)
    try:
        await asyncio.to_thread(store.save, current)
    except SeamlineError as error:
        raise CannotRestore(f"its current content could not be saved: {error.message}") from None
    try:
        async with change.log(files.session, UNDO):
            await _read_unchanged(files, change)  # A link may have appeared while the copy was being synced.
            await files.write(change.path, old, current)
    except OSError as error:
        if error.errno == errno.ESTALE:
            raise CannotRestore(_describe_change(current)) from None
        raise CannotRestore(f"it cannot be changed ({error.strerror or error})") from None
    await files.remove_if_empty(change.folders)


def _earliest_reachable(writes: list[Change], state: str | None) -> tuple[str | None, str]:
    """Follow the writes backwards from the digest `state`. Return the digest reached, and why a copy is missing."""
    for write in reversed(writes):
        if write.after == state and write.unsaved:
            return state, f"no copy of it was kept ({write.unsaved})"
        if write.after == state:
            state = write.before
        elif write.is_done:
            break
    return state, ""


async def _read_checked(files: WorkspaceFiles, path: str) -> bytes | None:
    try:
        if not await files.has_no_links(path):
            raise CannotRestore("its path now leads elsewhere, through a link")
        return await files.read(path)
    except OSError as error:
        raise CannotRestore(f"it cannot be checked ({error.strerror or error})") from None


async def _read_unchanged(files: WorkspaceFiles, change: Change) -> bytes:
    content = await _read_checked(files, change.path)
    if content is None or store.digest_of(content) != change.before:
        raise CannotRestore(_describe_change(content))
    return content


async def _load_copy(digest: str | None) -> bytes | None:
    if digest is None:
        return None
    if (content := await asyncio.to_thread(store.load, digest)) is None:
        raise CannotRestore(f"its copy is gone or damaged ({store.path_of(digest)})")
    return content


def _describe_change(content: bytes | None) -> str:
    return f"it has {'been removed' if content is None else 'changed'} since"
