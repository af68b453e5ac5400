"""The job tool. It runs commands in the background, through `shell`, until they are stopped or the run ends."""

import asyncio
from contextlib import suppress
from typing import Literal

from seamline import Context, Power, hookimpl
from seamline._util import event_types
from seamline.sessions import Session
from seamline.subprocess import Launch, Process
from seamline.text import one_line
from seamline.tools import ToolError
from seamline_plugins.tools.commands.run import (
    SHOWN_BYTES,
    TAIL_BYTES,
    Output,
    Seconds,
    check_size,
    describe_exit,
    format_output,
)

inject = ["tools", "shell", "fs"]

MAX_JOBS = 32


class Job:
    def __init__(self, id: int, command: str, process: Process) -> None:
        self.id, self.command, self.process = id, command, process
        self.unread = Output()
        self.read_tail = b""  # The end of the output that was already shown, which may have the awaited text.
        self.raw_tail = b""  # The awaited text may also be in a line that has been overwritten.
        self.status: int | None = None
        self.awaited_text, self.has_printed = b"", False
        self.changed = asyncio.Condition()
        self.reader = asyncio.create_task(self._read())

    @property
    def state(self) -> str:
        return "is running." if self.status is None else f"has ended. {describe_exit(self.status)}"

    async def wait(self, text: str, timeout: float) -> None:
        self.awaited_text = text.encode(errors="replace")
        recent = self.read_tail + self.unread.start, self.read_tail + self.unread.recent(), self.raw_tail
        self.has_printed = bool(text) and any(self.awaited_text in each for each in recent)
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout), self.changed:
                await self.changed.wait_for(lambda: self.has_printed or self.status is not None)

    def take_output(self) -> Output:
        if self.status is not None:
            self.unread.finish()
        output = self.unread.take()
        self.read_tail = (self.read_tail + output.tail)[-TAIL_BYTES:]
        return output

    async def stop(self) -> None:
        await self.process.kill()
        await asyncio.wait([self.reader])

    def _add(self, data: bytes) -> None:
        self.raw_tail = self.raw_tail[-TAIL_BYTES:] + data
        for start in range(0, len(data), TAIL_BYTES // 2):  # In parts, so that `recent` covers all of the data.
            self.unread.add(data[start : start + TAIL_BYTES // 2])
            if self.awaited_text and not self.has_printed:
                self.has_printed = self.awaited_text in self.raw_tail or self.awaited_text in self.unread.recent()

    async def _read(self) -> None:
        while self.status is None:
            if data := await self.process.stdout.read(1 << 16):
                self._add(data)
            else:
                self.status = await self.process.wait()
            async with self.changed:
                self.changed.notify_all()


class Jobs:
    """The jobs of one session."""

    def __init__(self, ctx: Context, session: Session) -> None:
        self.ctx, self.session = ctx, session
        self.jobs: dict[int, Job] = {}

    async def start(self, command: str) -> Job:
        if not command.strip():
            raise ToolError("Give the command to start.")
        if sum(job.status is None or job.unread.size > SHOWN_BYTES for job in self.jobs.values()) >= MAX_JOBS:
            raise ToolError(f"{MAX_JOBS} jobs are running, or have much unread output. Stop or tail one first.")
        check_size(command)
        await self.ctx.shell.authorize(self.session, command)
        process = await self.ctx.shell.spawn(self.session, command, Launch(merge_stderr=True))
        id = len(self.session.history.recall(event_types.JOB_STARTED)) + 1  # No id is reused after a resume.
        self.session.append(event_types.JOB_STARTED, {"id": id})
        self.jobs[id] = Job(id, command, process)
        return self.jobs[id]

    def find(self, id: int | None) -> Job:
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
        selected = await jobs.start(command) if action == "start" else jobs.find(id)
        note = ""
        if action == "stop":
            await selected.stop()
        elif action == "wait" or wait_for:
            await selected.wait(wait_for, timeout)
            note = f" It has not printed {wait_for!r}." if wait_for and not selected.has_printed else ""
        output, state = selected.take_output(), selected.state
        return f"{await format_output(ctx.fs, session, output)}\n[Job {selected.id} {state}{note}]".lstrip("\n")

    ctx.declare_powers([Power("command", gate="asks", through="shell")])
