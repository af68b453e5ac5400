"""A second harness in its own process, for the rules about crashes and restarts."""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.testing.suites.suite import require

Action = Literal["list", "write", "spawn"]  # List the tools, write a session, or run `argument` as a script.


async def run_then_kill(patches: Sequence[str], action: Action, argument: str = "") -> str:
    """Do the action in a second harness, end that process with kill -9, and return the line that it printed."""
    command = sys.executable, "-c", f"import {__name__} as it; it.main()", json.dumps([patches, action, argument])
    env = os.environ | {"PYTHONHASHSEED": "random"}
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE, limit=1 << 26)
    try:
        assert process.stdout
        output = await process.stdout.readline()
        require(output, "a second harness failed. See the captured stderr.")
        return output.decode().strip()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def main() -> None:
    asyncio.run(_act(*json.loads(sys.argv[1])))


async def _act(patches: list[str], action: Action, argument: str) -> None:
    out, sys.stdout = sys.stdout, sys.stderr
    tree = compose(Flags("base", patches))
    if action == "list":  # Without a start, because the test may have faked a service that the plugin uses.
        print(json.dumps(list(map(vars, tree.service("tools", may_be_empty=True).specs()))), file=out, flush=True)
        await asyncio.sleep(60)
    async with tree.started(), tree.service("sessions").open(stored=action == "write") as session:
        if action == "write":
            await session.flush()
            output = session.id
        else:
            process = await tree.service("subprocess").spawn(session, ["sh", "-c", argument])
            output = repr(await process.stdout.read(99))
        print(output, file=out, flush=True)
        await asyncio.sleep(60)
