"""`seamline sessions copy`: copies sessions between the usual store and the store of an overlay."""

import argparse
from typing import TextIO

from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline.cli.commands.partial_tree import compose_for
from seamline.cli.options import read_flags
from seamline.sessions import Sessions
from seamline.text import counted

EVENTS_PER_FLUSH = 4096


async def copy_sessions(args: argparse.Namespace, out: TextIO) -> int:
    if bool(args.ids) == args.all:
        raise SeamlineError("USAGE", "give the ids of the sessions to copy, or else --all.")
    flags, overlay = read_flags(args), args.source or args.target
    usual = compose_for(flags._replace(set=()), "sessions")  # --set is for the overlay's row, which this tree lacks.
    other = compose_for(flags._replace(patch=[*flags.patches(), overlay]), "sessions")
    async with usual.started(only="sessions"), other.started(only="sessions"):
        source, target = (tree.service("sessions") for tree in ((other, usual) if args.source else (usual, other)))
        with out:
            return await _copy_all(args.ids, source, target, out)


async def _copy_all(ids: list[str], source: Sessions, target: Sessions, out: TextIO) -> int:
    ids = ids or [summary.id async for summary in source.summaries()][::-1]  # Oldest first.
    added: list[int] = []
    for id in ids:
        try:
            added.append(await _copy_session(id, source, target))
        except SeamlineError as error:
            if len(ids) == 1 or error.code == "STORAGE":
                raise
            logger.warning("%s was not copied completely. %s", id, error)
    already = f" {added.count(0):,} had been copied already." if 0 in added else ""
    copied = counted(sum(map(bool, added)), "session")
    print(f"Copied {copied}, with {counted(sum(added), 'event')}.{already}", file=out)
    return int(len(added) < len(ids))


async def _copy_session(id: str, source: Sessions, target: Sessions) -> int:
    """Append the events that `target` lacks, and return how many there were. An interrupted copy can be repeated."""
    events = source.read(id)
    event = await anext(events, None)  # Read first, so that an unknown id creates nothing in `target`.
    try:
        log = await target.adapter().open(id)
    except SeamlineError as error:
        if error.code != "NO_SESSION":
            raise
        log = await target.adapter().create(id)
    added = 0
    try:
        async for stored in target.read(id):
            if not event:
                break
            if stored != event:
                advice = f"Both are left as they are. To give one a new id: --fork {id}"
                raise SeamlineError("USAGE", f"the two copies of {id} differ from event {stored.seq} on. {advice}")
            event = await anext(events, None)
        while event:
            log.append(event)
            if (added := added + 1) % EVENTS_PER_FLUSH == 0:
                await log.flush()
            event = await anext(events, None)
        await log.sync()
    finally:
        await log.close()
    return added
