"""Undo for one file: how far back it can go, and taking it there."""

import errno
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from seamline._util.errors import SeamlineError
from seamline.checkpoints import store
from seamline.checkpoints.files import World, world_of
from seamline.checkpoints.record import UNDO, Call, Change, Turn
from seamline.diffs import diff
from seamline.fs import Fs
from seamline.sessions import Session


class LeftAlone(Exception):
    """Its text says why."""


@dataclass
class Step:
    change: Change
    caveat: str = ""  # Why the file goes only a part of the way back.
    diff: list[str] = field(default_factory=list)

    @property
    def removes(self) -> bool:
        return self.change.after is None


async def plan_step(world: World, writes: list[Change]) -> Step | None:
    """For a turn's writes to one file. None if it is as it was before them. Raises `LeftAlone`."""
    first = writes[0]
    may_have_failed = all(write.unsaved and not write.is_done for write in writes)  # As a write to a folder does.
    try:
        content = await _look(world, first.path)
    except LeftAlone:
        if may_have_failed:
            return None
        raise
    now = store.digest_of(content)
    if may_have_failed and now not in (write.after for write in writes):
        return None
    if now == first.before and not first.unsaved:
        return None
    target, obstacle = _way_back(writes, now)
    if target == now:
        raise LeftAlone(obstacle or _has_changed(content))
    old = await _copy(target)
    is_whole = target == first.before and not first.unsaved
    return Step(
        writes[-1].model_copy(update={"before": now, "after": target, "unsaved": "", "folders": []}),
        "" if is_whole else obstacle or "something else changed it between two of the turn's writes",
        ["[not shown, since it may hold secrets]"] if await world.is_private(first.path) else diff(content, old),
    )


async def take_step(world: World, change: Change) -> None:
    """Keeps a copy of what it writes over. Raises `LeftAlone`."""
    old = await _copy(change.after)
    now = await _unchanged(world, change)
    try:
        await store.keep(now)
    except SeamlineError as error:
        raise LeftAlone(f"what it holds could not be kept: {error.message}") from None
    try:
        async with change.logged(world.session, UNDO):
            await _unchanged(world, change)  # Again, since a link may have come while we waited for the disk.
            await world.put(change.path, old, now)
    except OSError as error:
        is_changed = error.errno == errno.ESTALE
        raise LeftAlone(
            _has_changed(now) if is_changed else f"it cannot be changed ({error.strerror or error})"
        ) from None
    await world.remove_if_empty(change.folders)


def _way_back(writes: list[Change], state: str | None) -> tuple[str | None, str]:
    """The earliest content from which the writes alone led to `state`, and, if it stops for want of a copy, why."""
    for write in reversed(writes):
        if write.after == state and write.unsaved:
            return state, f"no copy of it was kept ({write.unsaved})"
        if write.after == state:
            state = write.before
        elif write.is_done:
            break
    return state, ""


async def _look(world: World, path: str) -> bytes | None:
    try:
        if not await world.is_direct(path):
            raise LeftAlone("its path now leads elsewhere, through a link")
        return await world.content(path)
    except OSError as error:
        raise LeftAlone(f"it cannot be checked ({error.strerror or error})") from None


async def _unchanged(world: World, change: Change) -> bytes:
    content = await _look(world, change.path)
    if content is None or store.digest_of(content) != change.before:
        raise LeftAlone(_has_changed(content))
    return content


async def _copy(digest: str | None) -> bytes | None:
    if digest is None:
        return None
    if (content := await store.load(digest)) is None:
        raise LeftAlone(f"its copy is gone or damaged ({store.path_of(digest)})")
    return content


def _has_changed(content: bytes | None) -> str:
    return f"it has {'been removed' if content is None else 'changed'} since"


@dataclass
class Plan:
    turn: Turn
    calls: list[Call]  # Those whose effects stay.
    steps: list[Step] = field(default_factory=list)
    left: list[tuple[Change, str]] = field(default_factory=list)  # The first write to a file, and why it stays.


async def plan_turn(turn: Turn, session: Session, handles: list[Fs], is_read_only: Callable[[str], bool]) -> Plan:
    plan = Plan(turn, turn.other_calls(is_read_only))
    made = {(write.world, folder) for writes in turn.writes.values() for write in writes for folder in write.folders}
    for writes in turn.changes_left():
        first = writes[0]
        try:
            step = await plan_step(await world_of(first, handles, session), writes)
        except LeftAlone as reason:
            plan.left.append((first, str(reason)))
            continue
        if step:
            above = map(str, PurePosixPath(first.path).parents) if step.removes else ()
            step.change.folders = [folder for folder in above if (first.world, folder) in made]
            plan.steps.append(step)
    return plan
