"""Saves a copy of each file before it is written, so that `seamline sessions undo` can undo a turn."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable

from seamline import Context, Finding, SeamlineError, hookimpl, seamline_home
from seamline.checkpoints import checkpoint
from seamline.fs import Write
from seamline.sessions import Session

inject = ["fs"]

_NO_ROUTE = 'it needs exactly one fs route. Give each its own branch, with "isolate: [fs]" and a row "checkpoints".'


@hookimpl
def apply(ctx: Context) -> None:
    async def save_first(write: Write, next: Callable[[Write], Awaitable[None]]) -> None:
        if len(ctx.fs.routes) != 1:  # A write does not say which route it is for.
            raise SeamlineError("NO_ROUTE", f'Not written, since the row "{ctx.id}" failed: {_NO_ROUTE}')
        async with checkpoint(ctx.fs, write):
            await next(write)

    ctx.on("fs/write", save_first)
    ctx.warn_if(lambda: None if len(ctx.fs.routes) == 1 else _NO_ROUTE)
    ctx.doctor(_examine)


async def _examine(session: Session) -> AsyncIterator[Finding]:
    folder = seamline_home() / "checkpoints"
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK):
        size = sum(path.lstat().st_size for path in folder.glob("[!.]*"))
        yield Finding("ok", f"copies are kept in {folder}, and take {size / (1 << 20):,.1f} MiB")
    else:
        advice = "Fix that, or set SEAMLINE_HOME to a folder that you can write to."
        yield Finding("problem", f"{nearest} is not a folder that you can write to, so edits are refused.", advice)
