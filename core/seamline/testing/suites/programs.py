"""Running programs in the world under test, and telling whether one still runs there."""

import asyncio
import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from seamline._harness.flags import Flags, compose
from seamline.sessions import Session
from seamline.subprocess import Launch, Output, Subprocess
from seamline.testing.suites.rules import require

# A pid would mean nothing in another world, so a child shows that it lives by making a file grow. It ends by itself.
HEARTBEAT = "i=0; while [ $i -lt 200 ]; do echo . >> beats; i=$((i + 1)); sleep 0.02; done"
STARTED = "until [ -s beats ]; do sleep 0.01; done; echo started"


async def drained(output: Output) -> bytes:
    content = bytearray()
    while data := await output.read(1 << 16):
        content += data
    return bytes(content)


async def sh(subprocess: Subprocess, session: Session, script: str, launch: Launch | None = None) -> str:
    process = await subprocess.spawn(session, ["sh", "-c", script], launch)
    out, errors = await asyncio.gather(drained(process.stdout), drained(process.stderr))
    require(await process.wait() == 0, f"`{script}` failed: {errors.decode(errors='replace')}")
    return out.decode(errors="replace").strip()


async def is_beating(subprocess: Subprocess, session: Session) -> bool:
    before, after = (await sh(subprocess, session, "wc -c < beats; sleep 0.2; wc -c < beats")).split()
    return before != after


Job = Literal["list", "write", "spawn"]  # Its tools; a session; `argument`, as a script.


async def until_killed(patches: Sequence[str], job: Job, argument: str = "") -> str:
    """Do the job there, and end that process with kill -9. Gives what the job said."""
    command = sys.executable, "-c", f"import {__name__} as it; it.main()", json.dumps([patches, job, argument])
    env = os.environ | {"PYTHONHASHSEED": "random"}
    process = await asyncio.create_subprocess_exec(*command, env=env, stdout=asyncio.subprocess.PIPE, limit=1 << 26)
    try:
        assert process.stdout
        said = await process.stdout.readline()
        require(said, "a second harness failed. See the captured stderr.")
        return said.decode().strip()
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


def main() -> None:
    asyncio.run(_do(*json.loads(sys.argv[1])))


async def _do(patches: list[str], job: Job, argument: str) -> None:
    out, sys.stdout = sys.stdout, sys.stderr
    tree = compose(Flags("base", patches))
    if job == "list":  # Unstarted, since a test may have faked what the plugin would reach.
        print(json.dumps(list(map(vars, tree.service("tools", may_be_empty=True).specs()))), file=out, flush=True)
        await asyncio.sleep(60)
    async with tree.started(), tree.service("sessions").open(stored=job == "write") as session:
        if job == "write":
            await session.flush()
            said = session.id
        else:
            process = await tree.service("subprocess").spawn(session, ["sh", "-c", argument])
            said = repr(await process.stdout.read(99))
        print(said, file=out, flush=True)
        await asyncio.sleep(60)
