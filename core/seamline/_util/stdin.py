"""Reads piped input, with a warning and a time limit for a pipe that stays silent."""

import asyncio
import os
import select
import stat
from contextlib import suppress

from seamline._util import logger
from seamline._util.errors import SeamlineError

NOTICE_SECONDS = 2
SILENCE_SECONDS = 60
MAX_BYTES = 16 << 20
_STDIN = 0


async def with_piped_input(given: str | None, must_wait: bool) -> str:
    """Return the task from the command line, followed by any piped input."""
    piped = ""
    if must_wait or is_piped():
        advice = 'To wait without limit, add a "-" argument. To run without input, add </dev/null.'
        content = await read_stdin(MAX_BYTES, None if must_wait else advice)
        if len(content) > MAX_BYTES:
            message = f"more than {MAX_BYTES >> 20} MiB was piped in. Name a file in the task instead."
            raise SeamlineError("USAGE", message)
        piped = _decode(content)
    task = "\n\n".join(part for part in (given, piped) if part and part.strip())
    if not task:
        chat = "The chat needs a terminal, and either no --profile or one that extends chat. See seamline --help."
        raise SeamlineError("USAGE", f'give a task, such as: seamline "Summarise README.md". {chat}')
    return task


def is_piped() -> bool:
    mode = os.fstat(_STDIN).st_mode
    return stat.S_ISFIFO(mode) or stat.S_ISREG(mode) or stat.S_ISSOCK(mode)


async def read_stdin(limit: int, advice: str | None) -> bytes:
    """Read to the end, or to just past `limit` bytes. If `advice` is given, a long silence is an error."""
    content, has_warned = bytearray(), False
    while len(content) <= limit:
        silence = 0.0
        # Poll, because the event loop cannot watch a regular file, and a blocked thread cannot be cancelled.
        while not (await asyncio.to_thread(select.select, [_STDIN], [], [], 0.1))[0]:
            silence += 0.1
            if silence >= NOTICE_SECONDS and not has_warned:
                what = "the end of stdin, which is still open" if content else "input on stdin"
                logger.warning(f"Waiting for {what}. {advice or ''}".strip())
                has_warned = True
            if advice and silence >= SILENCE_SECONDS:
                what = f"stopped after {len(content):,} bytes, and sent nothing more" if content else "sent nothing"
                raise SeamlineError("USAGE", f"stdin {what} for {SILENCE_SECONDS} s, so nothing was done. {advice}")
        if not (data := os.read(_STDIN, 1 << 20)):
            break
        content += data
    return bytes(content)


def _decode(content: bytes) -> str:
    with suppress(UnicodeError):
        if b"\0" not in content:  # UTF-16 can decode as UTF-8, but it has zero bytes.
            return content.decode("utf-8-sig")
    advice = "Convert it, as with iconv -f UTF-16 -t UTF-8 or iconv -f latin1 -t UTF-8."
    raise SeamlineError("USAGE", f"the piped input is not UTF-8 text. {advice}")
