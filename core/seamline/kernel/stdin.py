"""The task: the argument, and whatever is piped in."""

import asyncio
import logging
import os
import select
import stat

from seamline.kernel.errors import SeamlineError

PATIENCE_SECONDS = 2
MAX_BYTES = 16 << 20
_STDIN = 0


async def with_piped_input(given: str | None, must_wait: bool) -> str:
    piped = ""
    if must_wait or is_piped():
        waits = must_wait or not given
        if waits or await _readable(PATIENCE_SECONDS):
            piped = await _read_all()
        else:
            note = 'Nothing came on stdin in %s s, so the run starts without it. To wait for it, add a "-" argument.'
            logging.getLogger("seamline").warning(note, PATIENCE_SECONDS)
    task = "\n\n".join(part for part in (given, piped) if part and part.strip())
    if not task:
        chat = "The chat needs a terminal, and either no --profile or one that extends chat. See seamline --help."
        raise SeamlineError("USAGE", f'give a task, such as: seamline "Summarise README.md". {chat}')
    return task


def is_piped() -> bool:
    mode = os.fstat(_STDIN).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)


async def _readable(seconds: float) -> bool:
    # The event loop cannot watch a regular file, and a blocked thread could not be cancelled. So, short waits.
    for _ in range(round(seconds * 10)):
        if (await asyncio.to_thread(select.select, [_STDIN], [], [], 0.1))[0]:
            return True
    return False


async def _read_all() -> str:
    content, has_said = bytearray(), False
    while True:
        if not await _readable(PATIENCE_SECONDS):
            if content and not has_said:
                logging.getLogger("seamline").warning("Waiting for the end of stdin, which is still open.")
                has_said = True
            continue
        if not (data := os.read(_STDIN, 1 << 20)):
            return content.decode("utf-8-sig", "replace")
        content += data
        if len(content) > MAX_BYTES:
            raise SeamlineError(
                "USAGE", f"more than {MAX_BYTES >> 20} MiB was piped in. Name a file in the task instead."
            )
