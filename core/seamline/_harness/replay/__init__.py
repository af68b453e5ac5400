"""Runs a recorded session again, with today's tools and profile, and finds the first thing that differs. Private."""

import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, chdir
from pathlib import Path
from typing import NamedTuple, cast

from seamline._harness.flags import Flags, compose
from seamline._harness.replay.checker import Checker, not_run
from seamline._harness.replay.places import Places
from seamline._harness.replay.workspace import copy_of, repository_of
from seamline._kernel.profile.sources import SHIPPED
from seamline._kernel.tree import Tree
from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline.llm import Thinking
from seamline.sessions import Recording
from seamline.sessions.recording import WORKSPACE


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
    """`recorded` is a session's id, or the path of a log. No model is asked, and no session is stored.

    The process changes its directory meanwhile, since a plugin's tool may use relative paths.
    """
    source = {"replay.file" if isinstance(recorded, Path) else "replay.session": str(recorded)}
    flags = flags.with_overlay(SHIPPED / "replay.yaml", source)._replace(folder=os.getcwd())
    preview = compose(flags, plugins)  # Its tools decide where the tree that runs is composed.
    recording = await _read(recorded, preview)
    workspace = _workspace(cwd, recording.places[WORKSPACE][-1] if isinstance(recorded, str) else "")
    elsewhere = {name for name in recording.tools_called if name.startswith(not_run(preview, in_place))}
    tools = preview.service("tools", may_be_empty=True)
    changes_things = not all(map(tools.is_read_only, recording.tools_called - elsewhere))
    if elsewhere:
        logger.info("These tools are not run, and give what they gave then: %s.", ", ".join(sorted(elsewhere)))
    if recording.turns[-1].ending == "aborted":
        logger.info("Its last turn never ended, so that is compared only as far as it goes.")
    places = Places(recording.places)
    async with AsyncExitStack() as stack:
        if changes_things and not in_place:
            root = repository_of(workspace)
            logger.info("Its tools may change things, so it runs in a copy of %s.", root)
            copy = stack.enter_context(copy_of(root))
            inner = workspace.relative_to(root)
            places.add_copy(root, copy, inner)
            workspace, flags = copy / inner, flags._replace(moved=(root, copy))
        places.settle(WORKSPACE, str(workspace))
        stack.enter_context(chdir(workspace))
        tree = compose(flags, plugins)
        checker = Checker(recording, tree, places, in_place)
        await stack.enter_async_context(tree.started())
        model = f"adhoc/{flags.model}" if flags.model and flags.base_url else flags.model
        difference = await checker.first_difference(model, cast(Thinking | None, flags.thinking))
    if difference:
        difference = "\n".join([difference, *_hints(recording, flags, changes_things)])
    return Outcome(len(recording.turns), len(recording.exchanges), difference)


async def _read(recorded: str | Path, tree: Tree) -> Recording:
    tree.raise_problems()
    if isinstance(recorded, Path):
        recording = Recording.from_file(recorded)
    else:
        async with tree.started(only="sessions"):
            recording = await tree.service("sessions").recording(recorded)
    if not (recording.exchanges and WORKSPACE in recording.places):
        raise SeamlineError("USAGE", f"{recorded} has no request to a model, so there is nothing to replay.")
    return recording


def _workspace(given: str | None, own: str) -> Path:
    if given and not os.path.isdir(given):
        raise SeamlineError("USAGE", f"the workspace {given} is not a folder. Check --cwd.")
    return Path(given or (own if os.path.isdir(own) else ".")).resolve()


def _hints(recording: Recording, flags: Flags, changes_things: bool) -> list[str]:
    hints = []
    if changes_things:
        hints.append("The session may have changed files. It needs them as they were before it; --cwd names a folder.")
    if (profile := recording.events[0].data.get("profile")) not in (os.fspath(flags.profile), "base", "headless"):
        hints.append(f"It was recorded with --profile {profile}.")
    return hints
