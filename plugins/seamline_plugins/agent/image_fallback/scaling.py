"""Scales and converts images. Pillow runs in its own process, since a small file can take any time and memory."""

import asyncio
import os
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from importlib import util
from pathlib import Path
from typing import NamedTuple

from seamline import SeamlineError
from seamline.llm import Image
from seamline.text import from_json, to_json

MAX_SECONDS = 60  # For one image.


class Bounds(NamedTuple):
    """What one image must fit."""

    side: int
    bytes: int
    formats: tuple[str, ...]


class Outcome(NamedTuple):
    """With no copy and no problem, the image fits, or Pillow does not know its format and the server must judge it."""

    copy: Image | None = None
    note: str = ""  # For the model, if the copy shows less than the image.
    problem: str = ""  # Why an image that does not fit has no copy.


async def scale_images(images: Sequence[Image], bounds: Bounds) -> list[Outcome]:
    """Return an outcome for each image. The same image and bounds always give the same copy."""
    outcomes: list[Outcome] = []
    while len(outcomes) < len(images):
        async with aclosing(_run_worker(images[len(outcomes) :], bounds)) as results:
            outcomes += [outcome async for outcome in results]
    return outcomes


async def _run_worker(images: Sequence[Image], bounds: Bounds) -> AsyncGenerator[Outcome, None]:
    """Yield the outcomes, up to and including that of an image which stops the worker."""
    if not ((pillow := util.find_spec("PIL")) and pillow.origin):
        raise SeamlineError("USAGE", "images need the package pillow. Install Seamline again, with its dependencies.")
    program = [sys.executable, "-I", str(Path(__file__).with_name("worker.py")), str(Path(pillow.origin).parents[1])]
    pipe, environment = asyncio.subprocess.PIPE, {k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")}
    process = await asyncio.create_subprocess_exec(
        *program,
        str(MAX_SECONDS),
        stdin=pipe,
        stdout=pipe,
        stderr=asyncio.subprocess.DEVNULL,
        env=environment,
        limit=2 * bounds.bytes + 4096,
    )
    assert process.stdin and process.stdout
    try:
        if not await process.stdout.readline():  # Otherwise a broken installation would cost every image.
            raise SeamlineError("USAGE", "the package pillow, which images need, cannot be loaded. Install it again.")
        for image in images:
            process.stdin.write(to_json(image.as_json() | bounds._asdict()) + b"\n")
            if not (line := await process.stdout.readline()):
                yield Outcome(problem="scaling it took too much time or memory")
                return
            result = from_json(line)
            copy = Image(result["media_type"], result["data"]) if "data" in result else None
            yield Outcome(copy, result.get("note", ""), result.get("problem", ""))
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()
