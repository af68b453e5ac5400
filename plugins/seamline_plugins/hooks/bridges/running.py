"""One run of one command, bounded in time and in output."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from seamline.sessions import Session
from seamline.shell import Shell
from seamline.subprocess import Launch, Output, Process

MAX_OUTPUT_BYTES = 16 << 20  # An updated input may hold a whole file.


class Broken(Exception):
    """A hook gave no usable answer. The message goes on from the hook's name."""


class Exit(NamedTuple):
    status: int
    stdout: str
    stderr: str


async def run(shell: Shell, session: Session, line: str, env: Mapping[str, str], stdin: bytes, timeout: float) -> Exit:
    """Raises `Broken`. Unless the command has ended by itself, it and its children are killed."""
    process, ended = None, None
    try:
        async with asyncio.timeout(timeout) as limit:
            process = await shell.spawn(session, line, Launch(env=env, stdin=True))
            with session.waiting():
                ended = await _exchange(process, stdin)
            return ended
    except (OSError, ValueError) as error:  # TimeoutError is an OSError.
        cause = f"gave no answer within {timeout:g} s" if limit.expired() else f"could not be run ({error})"
        raise Broken(cause) from None
    finally:
        if process and not ended:
            await process.kill()


async def _exchange(process: Process, stdin: bytes) -> Exit:
    # Nothing waits for the input to be read, since a hook need not read it.
    feeding = asyncio.create_task(_feed(process, stdin))
    reading = [asyncio.create_task(_text(stream)) for stream in (process.stdout, process.stderr)]
    try:
        stdout, stderr = await asyncio.gather(*reading)
        return Exit(await process.wait(), stdout, stderr)
    finally:
        for task in (feeding, *reading):
            task.cancel()
        await asyncio.gather(feeding, *reading, return_exceptions=True)


async def _feed(process: Process, data: bytes) -> None:
    with suppress(OSError):
        await process.write(data)
        await process.close_stdin()


async def _text(stream: Output) -> str:
    content = bytearray()
    while data := await stream.read(1 << 16):
        content += data
        if len(content) > MAX_OUTPUT_BYTES:
            raise Broken(f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
    return content.decode("utf-8-sig", "replace").strip()
