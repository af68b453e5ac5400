"""Copies a session from one store to another, under its own id."""

from seamline._util.errors import SeamlineError
from seamline.sessions.seam import Sessions

EVENTS_AT_ONCE = 4096


async def copy_session(id: str, source: Sessions, target: Sessions) -> int:
    """Adds the events that `target` lacks, and gives their number. So a copy that was cut short can be made again."""
    events = source.read(id)
    event = await anext(events, None)  # Before anything is made for an id that is not there.
    try:
        log = await target.adapter().open(id)
    except SeamlineError as error:
        if error.code != "NO_SESSION":
            raise
        log = await target.adapter().create(id)
    added = 0
    try:
        async for held in target.read(id):
            if not event:
                break
            if held != event:
                advice = f"Both are left as they are. To give one a new id: --fork {id}"
                raise SeamlineError("USAGE", f"the two copies of {id} differ from event {held.seq} on. {advice}")
            event = await anext(events, None)
        while event:
            log.append(event)
            if (added := added + 1) % EVENTS_AT_ONCE == 0:
                await log.flush()
            event = await anext(events, None)
        await log.sync()
    finally:
        await log.close()
    return added
