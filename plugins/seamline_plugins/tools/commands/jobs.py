"""The job tool: commands that go on in the background, through `shell`, until they are stopped or the run ends."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from seamline import Context, hookimpl
from seamline._util.events import EventType
from seamline.sessions import Session
from seamline.subprocess import Launch, Process
from seamline.text import one_line
from seamline.tools import ToolError
from seamline_plugins.tools.commands.run import TAIL_BYTES, Output, Seconds, check_size, ending, shown

inject = ["tools", "shell", "fs"]

MAX_JOBS = 32


class Job:
    def __init__(self, id: int, command: str, process: Process) -> None:
        self.id, self.command, self.process = id, command, process
        self.unseen = Output()
        self.seen_end = b""  # What is waited for may have been shown already.
        self.status: int | None = None
        self.awaited, self.has_come = b"", False
        self.changed = asyncio.Condition()
        self.reading = asyncio.create_task(self._read())

    @property
    def state(self) -> str:
        return "is running." if self.status is None else f"has ended. {ending(self.status)}"

    async def wait(self, text: str, timeout: float) -> None:
        self.awaited = text.encode(errors="replace")
        recent = self.seen_end + self.unseen.start, self.unseen.tail
        self.has_come = bool(text) and any(self.awaited in each for each in recent)
        await self._until(lambda: self.has_come or self.status is not None, timeout)

    def take_output(self) -> Output:
        output, self.unseen = self.unseen, Output()
        self.seen_end = (self.seen_end + output.tail)[-TAIL_BYTES:]
        return output

    async def stop(self) -> None:
        await self.process.kill()
        await asyncio.wait([self.reading])

    async def _until(self, holds: Callable[[], bool], timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), self.changed:
                await self.changed.wait_for(holds)

    async def _read(self) -> None:
        while self.status is None:
            if data := await self.process.stdout.read(1 << 16):
                self.has_come |= bool(self.awaited) and self.awaited in self.unseen.tail + data
                self.unseen.add(data)
            else:
                self.status = await self.process.wait()
            async with self.changed:
                self.changed.notify_all()


class Jobs:
    """One session's."""

    def __init__(self, ctx: Context, session: Session) -> None:
        self.ctx, self.session = ctx, session
        self.jobs: dict[int, Job] = {}

    async def start(self, command: str) -> Job:
        if not command.strip():
            raise ToolError("Give the command to start.")
        if sum(job.status is None or job.unseen.is_cut for job in self.jobs.values()) >= MAX_JOBS:
            raise ToolError(f"{MAX_JOBS} jobs are running, or have much unread output. Stop or tail one first.")
        check_size(command)
        await self.ctx.shell.authorize(self.session, command)
        process = await self.ctx.shell.spawn(self.session, command, Launch(merge_stderr=True))
        id = len(self.session.history.recall(EventType.JOB_STARTED)) + 1  # So none is reused after a resume.
        self.session.append(EventType.JOB_STARTED, {"id": id})
        self.jobs[id] = Job(id, command, process)
        return self.jobs[id]

    def chosen(self, id: int | None) -> Job:
        if id in self.jobs or (id is None and len(self.jobs) == 1):
            return self.jobs[id or next(iter(self.jobs))]
        raise ToolError(f"Give the id of a job. {self.listing()}")

    def listing(self) -> str:
        lines = [f"Job {job.id}, `{one_line(job.command)}`, {job.state}" for job in self.jobs.values()]
        return "\n".join(lines) or "There are no jobs. Those of an earlier run ended with it."


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def job(
        session: Session,
        action: Literal["start", "list", "tail", "wait", "stop"],
        command: str = "",
        id: int | None = None,
        wait_for: str = "",
        timeout: Seconds = 600,
    ) -> str:
        """Run a long command, such as a server or a build, in the background. You see each part of its output once.

        wait returns when the job ends, or prints the text `wait_for`, so never poll. start can take `wait_for` too.
        """
        jobs = session.memo(ctx, lambda: Jobs(ctx, session))
        if action == "list":
            return jobs.listing()
        chosen = await jobs.start(command) if action == "start" else jobs.chosen(id)
        late = ""
        if action == "stop":
            await chosen.stop()
        elif action == "wait" or wait_for:
            await chosen.wait(wait_for, timeout)
            late = f" It has not printed {wait_for!r}." if wait_for and not chosen.has_come else ""
        output, state = chosen.take_output(), chosen.state
        return f"{await shown(ctx.fs, session, output)}\n[Job {chosen.id} {state}{late}]".lstrip("\n")
