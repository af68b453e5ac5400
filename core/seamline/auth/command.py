"""A stored key that starts with "!" is a command, such as a password manager's, that prints the key."""

import asyncio
import os
import signal
from contextlib import suppress

from seamline._util.errors import LlmError
from seamline.text import one_line

SECONDS = 60
KEPT_BYTES = 64 << 10


async def output_of(command: str, route: str) -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_shell(
        command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        async with asyncio.timeout(SECONDS):
            out, errors, _ = await asyncio.gather(_start_of(process.stdout), _start_of(process.stderr), process.wait())
    except TimeoutError:
        out, errors = b"", f"It took more than {SECONDS} s.".encode()
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode or not out.strip():
        said = one_line(errors.decode(errors="replace"))
        raise LlmError("AUTH", f'the command for "{route}" in auth.json gave no key. {said}'.strip())
    return out.decode(errors="replace").strip().splitlines()[0]  # pass prints notes after the secret.


async def _start_of(stream: asyncio.StreamReader | None) -> bytes:
    kept = b""
    while stream and (data := await stream.read(KEPT_BYTES)):
        kept = (kept + data)[:KEPT_BYTES]
    return kept
