"""A stored key that starts with "!" is a command, such as a password manager's, that prints the key."""

import asyncio
import os
import signal
from contextlib import suppress

from seamline.llm import LlmError
from seamline.text import one_line

SECONDS = 60


async def output_of(command: str, route: str) -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_shell(
        command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        out, errors = await asyncio.wait_for(process.communicate(), SECONDS)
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
