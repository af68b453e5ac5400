"""Logs each write's changes as an `fs/diff` event for faces to show, since a call's arguments do not reveal them."""

import asyncio
from collections.abc import Awaitable, Callable

from seamline import Context, hookimpl
from seamline._util import event_types
from seamline.diffs import before_write, diff
from seamline.fs import Write

inject = ["fs"]

MAX_LINES = 400


@hookimpl
def apply(ctx: Context) -> None:
    async def log_diff(write: Write, next: Callable[[Write], Awaitable[None]]) -> None:
        before = await before_write(ctx.fs, write) if len(ctx.fs.routes) == 1 else None
        await next(write)
        if before and before.place.zone != "scratch":  # The scratch folder only holds saved tool output.
            lines = await asyncio.to_thread(diff, before.content, write.content, MAX_LINES)
            # Mask all lines at once, since a private key spans many.
            text = write.session.secrets.masked("\n".join(lines))
            lines = text.split("\n") if lines else []
            change = {"path": before.place.shown, "is_new": before.content is None, "lines": lines}
            write.session.root.append(event_types.FS_DIFF, change)

    ctx.on("fs/write", log_diff)
