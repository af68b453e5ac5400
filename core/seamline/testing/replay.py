"""Replays a recorded session as a test."""

import os
from pathlib import Path
from typing import Any

from seamline._harness.flags import Flags, StrPath
from seamline._harness.replay import replay


async def assert_replays(log: StrPath, profile: StrPath = "headless", *, cwd: StrPath = ".", **keywords: Any) -> None:
    """Replay the session in the file `log`, and fail with a diff if the requests differ from the recorded requests.

    This does what `seamline sessions replay` does. The keywords are `in_place` and the keywords of `Harness`.
    """
    __tracebackhide__ = True
    plugins, in_place = keywords.pop("plugins", ()), keywords.pop("in_place", False)
    flags = Flags(profile, **keywords)
    outcome = await replay(Path(log).absolute(), flags, cwd=os.path.realpath(cwd), in_place=in_place, plugins=plugins)
    if outcome.difference:
        raise AssertionError(f"{os.fspath(log)} does not replay. {outcome.difference}")
