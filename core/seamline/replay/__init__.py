"""Runs a recorded session again, with today's tools and profile, and finds the first thing that differs. Private."""

import logging
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from seamline.errors import SeamlineError
from seamline.harness import SEAMS
from seamline.kernel.compose import compose
from seamline.kernel.flags import Flags
from seamline.kernel.sources import SHIPPED
from seamline.kernel.tree import Tree
from seamline.replay.checker import Checker
from seamline.replay.workspace import copy_of
from seamline.sessions import Recording


class Outcome(NamedTuple):
    turns: int
    requests: int
    difference: str | None


async def replay(
    recorded: str | Path,
    flags: Flags,
    *,
    cwd: str | None = None,
    in_place: bool = False,
    plugins: Sequence[object] = (),
) -> Outcome:
    """`recorded` is a session's id, or the path of a log. No model is asked, and no session is stored."""
    checker = Checker()
    source = {"replay.file" if isinstance(recorded, Path) else "replay.session": str(recorded)}
    tree = compose(flags.with_overlay(SHIPPED / "replay.yaml", source), SEAMS, [*plugins, checker], cwd)
    tree.raise_problems()
    recording = await _read(recorded, tree)
    if not recording.exchanges:
        raise SeamlineError("USAGE", f"{recorded} has no request to a model, so there is nothing to replay.")
    if isinstance(recorded, str) and not cwd and Path(recording.folders[-1]).is_dir():
        tree.cwd = recording.folders[-1]
    async with AsyncExitStack() as stack:
        if not (in_place or all(map(tree.service("tools", may_be_empty=True).is_read_only, recording.tools_called))):
            logging.getLogger("seamline").info("Its tools may change things, so it runs in a copy of %s.", tree.cwd)
            tree.cwd = stack.enter_context(copy_of(Path(tree.cwd)))
        await stack.enter_async_context(tree.started())
        difference = await checker.first_difference(recording, tree, None if flags.base_url else flags.model)
    return Outcome(len(recording.turns), len(recording.exchanges), difference)


async def _read(recorded: str | Path, tree: Tree) -> Recording:
    if isinstance(recorded, Path):
        return Recording.from_file(recorded)
    async with tree.started(only="sessions"):
        recording: Recording = await tree.service("sessions").recording(recorded)
    return recording
