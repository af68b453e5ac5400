"""What the model is told of a command."""

import asyncio
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from seamline import Context
from seamline.fs import Fs
from seamline.sessions import Session
from seamline.tools import ToolError

HEAD_BYTES = 10_000
TAIL_BYTES = 20_000
SAVED_BYTES = 8 << 20
MAX_COMMAND_BYTES = 120_000  # Linux limits one argument to 128 KiB.
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Output:
    """A command's output in bounded memory: its start, its end and its size."""

    def __init__(self) -> None:
        self.start = bytearray()
        self.tail = b""
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self.start += data[: SAVED_BYTES - len(self.start)]
        self.tail = (self.tail + data)[-TAIL_BYTES:]

    @property
    def is_cut(self) -> bool:
        return self.size > HEAD_BYTES + TAIL_BYTES

    def text(self, whereabouts: str = "") -> str:
        if not self.is_cut:
            return _decoded(self.start)
        note = f"{self.size - HEAD_BYTES - TAIL_BYTES:,} bytes are left out here. {whereabouts}".rstrip()
        return f"{_decoded(self.start[:HEAD_BYTES])}\n[{note}]\n{_decoded(self.tail)}"


def _decoded(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "replace").removesuffix("\n")


async def run_in_new_shell(ctx: Context, session: Session, command: str, timeout: float) -> str:
    check_size(command)
    await ctx.shell.authorize(session, command)
    with kept_if_cancelled(output := Output()):
        status = await ctx.shell.run(session, command, timeout=timeout, on_output=output.add)
    return result(await shown(ctx.fs, session, output), status, timeout)


def check_size(command: str) -> None:
    if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise ToolError(f"The command is over {MAX_COMMAND_BYTES:,} bytes. Write it to a file, and run that.")


@contextmanager
def kept_if_cancelled(output: Output) -> Iterator[None]:
    try:
        yield
    except asyncio.CancelledError as cancelled:
        cancelled.add_note(f"Its output so far:\n{output.text()}")
        raise


async def shown(fs: Fs, session: Session, output: Output) -> str:
    """A long one is cut, and saved where the model can read it."""
    if not output.is_cut:
        return output.text()
    try:
        path = f"{await fs.scratch(session)}/output-{zlib.crc32(output.start):08x}.log"  # The same in a replay.
        await fs.write(session, path, bytes(output.start))
    except OSError as error:  # The command has run, and its result matters more than this copy.
        return output.text(f"They could not be saved: {error.strerror or error}.")
    saved = "All of it" if output.size <= SAVED_BYTES else f"The first {SAVED_BYTES >> 20} MiB"
    return output.text(f"{saved} is in {path}")


def result(text: str, status: int | None, timeout: float, note: str = "") -> str:
    """Raises `ToolError` unless the command succeeded. No status means that it ran out of time."""
    if status == 0:
        return f"{text}\n[{note}]".lstrip("\n") if note else text or "[No output.]"
    late = f"Stopped after {timeout:g} s. If it needs longer, raise timeout."
    remark = f"{late if status is None else ending(status)} {note}".rstrip()
    raise ToolError(f"{text}\n[{remark}]".lstrip("\n"))


def ending(status: int) -> str:
    return f"Exit status {status}." if status >= 0 else f"Ended by signal {-status}."
