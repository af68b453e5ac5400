"""Runs a recorded session again, with the current tools and profile, and finds the first difference."""

import os
from collections.abc import Sequence
from contextlib import AsyncExitStack, chdir
from pathlib import Path
from typing import NamedTuple, cast

from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._harness.replay.checker import Checker, find_stubbed_tools
from seamline._harness.replay.workspace import PathMap, find_repository, temporary_copy
from seamline._kernel.profile.sources import SHIPPED
from seamline._kernel.tree import Tree
from seamline._util import logger
from seamline._util.adhoc import qualify_adhoc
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
    """Replay `recorded`, which is the id of a session or the path of a log. No model is asked, and nothing is stored.

    The process changes its working directory during the replay, because a tool may use relative paths.
    """
    source = {"replay.file" if isinstance(recorded, Path) else "replay.session": str(recorded)}
    flags = flags.with_overlay(SHIPPED / "replay.yaml", source)._replace(folder=os.getcwd())
    preview = compose(flags, plugins)  # This tree's tools decide whether the replay needs a copy.
    recording = await _read_recording(recorded, preview)
    if cwd and not os.path.isdir(cwd):
        raise SeamlineError("USAGE", f"the workspace {cwd} is not a folder. Check --cwd.")
    original = recording.places[WORKSPACE][-1] if isinstance(recorded, str) else ""
    workspace = Path(cwd or (original if os.path.isdir(original) else ".")).resolve()
    stubbed = {name for name in recording.tools_called if name.startswith(find_stubbed_tools(preview, in_place))}
    tools = preview.service("tools", may_be_empty=True)
    has_side_effects = not all(map(tools.is_read_only, recording.tools_called - stubbed))
    if stubbed:
        logger.info("These tools are not run, and return their recorded results: %s.", ", ".join(sorted(stubbed)))
    if recording.turns[-1].ending == "aborted":
        logger.info("The last turn never ended, so it is compared only as far as it goes.")
    paths = PathMap(recording.places)
    async with AsyncExitStack() as stack:
        if has_side_effects and not in_place:
            root = find_repository(workspace)
            logger.info("The session's tools may change files, so the replay runs in a copy of %s.", root)
            copy = stack.enter_context(temporary_copy(root))
            inner = workspace.relative_to(root)
            paths.add_copy(root, copy, inner)
            workspace, flags = copy / inner, flags._replace(moved=(root, copy))
        paths.locate(WORKSPACE, str(workspace))
        stack.enter_context(chdir(workspace))
        tree = compose(flags, plugins)
        checker = Checker(recording, tree, paths, in_place)
        await stack.enter_async_context(tree.started())
        model = qualify_adhoc(flags.model) if flags.model and flags.base_url else flags.model
        difference = await checker.first_difference(model, cast(Thinking | None, flags.thinking))
    if difference:
        difference = "\n".join([difference, *_hints(recording, flags, has_side_effects)])
    return Outcome(len(recording.turns), len(recording.exchanges), difference)


async def _read_recording(recorded: str | Path, tree: Tree) -> Recording:
    tree.raise_problems()
    if isinstance(recorded, Path):
        recording = Recording.from_file(recorded)
    else:
        async with tree.started(only="sessions"):
            recording = await tree.service("sessions").recording(recorded)
    if not (recording.exchanges and WORKSPACE in recording.places):
        raise SeamlineError("USAGE", f"{recorded} has no request to a model, so there is nothing to replay.")
    return recording


def _hints(recording: Recording, flags: Flags, has_side_effects: bool) -> list[str]:
    hints = []
    if has_side_effects:
        hints.append("The session may have changed files. Give --cwd a folder with the files as they were before.")
    if (profile := recording.events[0].data.get("profile")) not in (os.fspath(flags.profile), "base", "headless"):
        hints.append(f"It was recorded with --profile {profile}.")
    return hints
