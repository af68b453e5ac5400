"""Runs a command in a new shell, and formats a command's output and status for the model."""

import asyncio
import codecs
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from pydantic import Field

from seamline import Context
from seamline._util.screen import Screen
from seamline.fs import Fs
from seamline.sessions import Session
from seamline.tools import ToolError
from seamline_plugins._shared.result_size import max_result_characters

SHOWN_BYTES = 30_000
TAIL_BYTES = 20_000
_NOTE_BYTES = 250  # In a small window, the note on the cut and the exit status must fit too.
SAVED_BYTES = 8 << 20
MAX_COMMAND_BYTES = 120_000  # Linux limits one argument to 128 KiB.
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class Output:
    """A command's output as a terminal would show it, in bounded memory: its start, its end and its size."""

    def __init__(self) -> None:
        self.start = bytearray()
        self.tail = b""
        self.size = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")  # Other bytes are saved as they are.
        self._screen = Screen()

    def add(self, data: bytes) -> None:
        self._keep(self._screen.feed(self._decoder.decode(data)))

    def finish(self) -> None:
        """Move the lines that the command could still have overwritten into `start`, `tail` and `size`."""
        self._keep(self._screen.feed(self._decoder.decode(b"", final=True)) + self._screen.text)
        self._screen.clear()

    def take(self) -> "Output":
        """Remove and return the output so far. Half of a character or of an escape sequence stays."""
        self._keep(self._screen.text)
        self._screen.clear()
        taken = Output()
        taken.start, taken.tail, taken.size = self.start, self.tail, self.size
        self.start, self.tail, self.size = bytearray(), b"", 0
        return taken

    def recent(self) -> bytes:
        """Return the end of the output so far."""
        return self.tail + self._screen.text.encode(errors="surrogateescape")

    def text(self, limit: int, location_note: str = "") -> str:
        """Return the finished output. If it has over `limit` bytes, return its start and its end."""
        if self.size <= limit:
            return _decode(self.start)
        room = limit if limit == SHOWN_BYTES else max(limit - _NOTE_BYTES, limit // 2, 3)
        head, tail = room // 3, room - room // 3
        note = f"{self.size - room:,} bytes are left out here. {location_note}".rstrip()
        return f"{_decode(self.start[:head])}\n[{note}]\n{_decode(self.tail[-tail:])}"

    def _keep(self, text: str) -> None:
        if data := text.encode(errors="surrogateescape"):
            self.size += len(data)
            self.start += data[: SAVED_BYTES - len(self.start)]
            self.tail = (self.tail + data)[-TAIL_BYTES:]


def _decode(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "replace").removesuffix("\n")


async def run_in_new_shell(ctx: Context, session: Session, command: str, timeout: float) -> str:
    check_size(command)
    await ctx.shell.authorize(session, command)
    with attach_on_cancel(session, output := Output()):
        status = await ctx.shell.run(session, command, timeout=timeout, on_output=output.add)
    return format_result(await format_output(ctx.fs, session, output), status, timeout)


def check_size(command: str) -> None:
    if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
        raise ToolError(f"The command is over {MAX_COMMAND_BYTES:,} bytes. Write it to a file, and run that.")


@contextmanager
def attach_on_cancel(session: Session, output: Output) -> Iterator[None]:
    """If the call is cancelled, add the output so far to the exception as a note, which becomes the tool's result."""
    try:
        yield
    except asyncio.CancelledError as cancelled:
        output.finish()
        cancelled.add_note(f"Its output so far:\n{output.text(max_result_characters(session, SHOWN_BYTES))}")
        raise


async def format_output(fs: Fs, session: Session, output: Output) -> str:
    """Return the output as text. Long output is truncated, and saved to a file that the model can read."""
    output.finish()
    if output.size <= (limit := max_result_characters(session, SHOWN_BYTES)):
        return output.text(limit)
    try:
        path = f"{await fs.scratch(session)}/output-{zlib.crc32(output.start):08x}.log"  # A replay gets the same name.
        await fs.write(session, path, bytes(output.start))
    except OSError as error:  # The command has run, so a failure to save must not hide its result.
        return output.text(limit, f"They could not be saved: {error.strerror or error}.")
    saved = "All of it" if output.size <= SAVED_BYTES else f"The first {SAVED_BYTES >> 20} MiB"
    return output.text(limit, f"{saved} is in {path}")


def format_result(text: str, status: int | None, timeout: float, note: str = "") -> str:
    """Return the tool's result, or raise `ToolError` if the command failed. A status of None is a timeout."""
    if status == 0:
        return f"{text}\n[{note}]".lstrip("\n") if note else text or "[No output.]"
    timed_out = f"Stopped after {timeout:g} s. If it needs longer, raise timeout."
    remark = f"{timed_out if status is None else describe_exit(status)} {note}".rstrip()
    raise ToolError(f"{text}\n[{remark}]".lstrip("\n"))


def describe_exit(status: int) -> str:
    return f"Exit status {status}." if status >= 0 else f"Ended by signal {-status}."
