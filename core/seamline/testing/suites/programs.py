"""Running programs in the world under test, and telling whether one still runs there."""

import asyncio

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
