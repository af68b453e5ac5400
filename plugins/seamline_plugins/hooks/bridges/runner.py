"""Runs the hooks of an event side by side, in the world of the row's shell."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from seamline import Context, Finding, SeamlineError
from seamline._util import Json, logger
from seamline.sessions import Session
from seamline.shell import Shell
from seamline.subprocess import Launch, Output, Process
from seamline.text import counted, inert, to_json
from seamline_plugins.hooks.bridges.answer import Answer, Broken, Exit, answer_of, combined
from seamline_plugins.hooks.bridges.config import Config, Dialect, Hook

GRACE_SECONDS = 2  # For hooks that are still in the background when the session ends.
# A first word with nothing in it that runs or assigns.
_PROGRAM = re.compile(r"""\s*((?:[\w./~$+-]|\$\{\w+}|"[^"`(\\]*"|'[^']*')+)(?:\s|$)""")
MAX_OUTPUT_BYTES = 16 << 20  # An updated input may hold a whole file.


class Job(NamedTuple):
    hook: Hook
    fields: Json  # Those of the event.
    translate: Callable[[Answer], Answer] = lambda answer: answer  # Into our terms. It may raise `Broken`.


class State:
    """What lasts for as long as a session is open."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self.background: set[asyncio.Task[None]] = set()
        self.news: list[str] = []  # From the background, for the next step.
        self.halts: dict[int, str] = {}  # By turn.


class Bridge:
    def __init__(self, ctx: Context, config: Config, dialect: Dialect, hooks: Sequence[Hook]) -> None:
        self.ctx = ctx
        self.config = config
        self.dialect = dialect
        self.hooks = hooks

    async def state(self, session: Session) -> State:
        return await session.resource(self, lambda: self._open(session))

    async def fire(self, session: Session, event: str, fields: Json, subject: str = "") -> Answer:
        """For an event that is not a tool's. `subject` is what its matchers look at."""
        return await self.run_all(session, await self.state(session), self._jobs(event, fields, subject))

    async def run_all(self, session: Session, state: State, jobs: Sequence[Job]) -> Answer:
        if not self.dialect.runs_duplicates:
            keys = [
                (hook.command, hook.args, hook.in_background, str(fields.get("tool_input")))
                for hook, fields, *_ in jobs
            ]
            jobs = list(dict(zip(keys, jobs, strict=True)).values())
        for job in jobs:
            if job.hook.in_background:
                task = asyncio.create_task(self._run_in_background(session, state, job))
                state.background.add(task)
                task.add_done_callback(state.background.discard)
        async with asyncio.TaskGroup() as group:
            running = [group.create_task(self._run(session, state, job)) for job in jobs if not job.hook.in_background]
        return combined([task.result() for task in running])

    def warn(self, text: str) -> None:
        logger.warning("%s: %s", self.ctx.id, inert(text))

    def _jobs(self, event: str, fields: Json, subject: str) -> list[Job]:
        return [Job(hook, fields) for hook in self.hooks if hook.event == event and hook.matcher.search(subject)]

    async def _run(self, session: Session, state: State, job: Job) -> Answer:
        hook, status = job.hook, None
        env = self.dialect.environment(self.config.file, state.workspace)
        common = {"session_id": session.id, "cwd": state.workspace, "hook_event_name": hook.event}
        stdin = to_json(common | self.dialect.fields(session) | job.fields) + b"\n"
        try:
            exit = await run(self.ctx.shell, session, hook.command_line(env), env, stdin, hook.timeout)
            status = exit.status
            answer = job.translate(answer_of(hook, exit, self.config.non_blocking))
        except (Broken, SeamlineError) as failure:
            answer = self._failed(hook, str(failure), status)
        if answer.notice:
            self.warn(f"{hook}: {answer.notice}")
        ran = {"format": 1, "row": self.ctx.id, "event": hook.event, "command": hook.command, "status": status}
        session.append("hook/ran", ran | {"decision": answer.decision, "input": answer.input})
        return answer

    def _failed(self, hook: Hook, failure: str, status: int | None) -> Answer:
        if not hook.is_guard:
            return Answer(notice=failure)
        advice = "So the tool is blocked. Mend the hook"
        if status and 0 < status < 126:
            advice += f", or add {status} to {self.ctx.id}.non_blocking if that is only a warning"
        return Answer("broken", f"{hook} {failure}.", notice=f"{failure}. {advice}.")

    async def _run_in_background(self, session: Session, state: State, job: Job) -> None:
        answer = await self._run(session, state, job)
        state.news += filter(None, [answer.reason if answer.decision == "block" else "", answer.context])

    @asynccontextmanager
    async def _open(self, session: Session) -> AsyncIterator[State]:
        state = State((await self.ctx.fs.resolve(session, ".")).path)
        endings = [] if session.ancestors else self._jobs("SessionEnd", {"reason": "other"}, "other")
        if endings or any(hook.in_background for hook in self.hooks):
            # A session's resources close in reverse, so those that a command needs must be open before this one is.
            with suppress(Broken):
                await run(self.ctx.shell, session, "exit", {}, b"", timeout=60)
        try:
            yield state
        finally:
            try:
                await self.run_all(session, state, endings)
                if state.background:
                    await asyncio.wait(state.background, timeout=GRACE_SECONDS)
            finally:
                for task in state.background:
                    task.cancel()
                await asyncio.gather(*state.background, return_exceptions=True)


async def findings(bridge: Bridge, session: Session) -> AsyncIterator[Finding]:
    env = bridge.dialect.environment(bridge.config.file, (await bridge.ctx.fs.resolve(session, ".")).path)
    events = ", ".join(dict.fromkeys(hook.event for hook in bridge.hooks)) or "no event"
    yield Finding("ok", f"{bridge.config.file} has {counted(len(bridge.hooks), 'hook')}, for {events}")
    for hook in bridge.hooks:
        if program := _PROGRAM.match(hook.command_line(env)):
            try:
                if (await run(bridge.ctx.shell, session, f"command -v -- {program[1]}", env, b"", 30)).status:
                    raise Broken("names a program that is missing, or is not executable")
            except Broken as failure:
                fix = "Put it where this row's commands run, and chmod +x it."
                yield Finding("problem" if hook.is_guard else "warning", f"{hook} {failure}", fix)


async def run(shell: Shell, session: Session, line: str, env: Mapping[str, str], stdin: bytes, timeout: float) -> Exit:
    """Raises `Broken`. Unless the command has ended by itself, it and its children are killed."""
    process, ended = None, None
    try:
        async with asyncio.timeout(timeout) as limit:
            process = await shell.spawn(session, line, Launch(env=env, stdin=True))
            with session.waiting():
                ended = await _exchange(process, stdin)
            return ended
    except (OSError, ValueError) as error:  # TimeoutError is an OSError.
        cause = f"gave no answer within {timeout:g} s" if limit.expired() else f"could not be run ({error})"
        raise Broken(cause) from None
    finally:
        if process and not ended:
            await process.kill()


async def _exchange(process: Process, stdin: bytes) -> Exit:
    # Nothing waits for the input to be read, since a hook need not read it.
    feeding = asyncio.create_task(_feed(process, stdin))
    reading = [asyncio.create_task(_text(stream)) for stream in (process.stdout, process.stderr)]
    try:
        stdout, stderr = await asyncio.gather(*reading)
        return Exit(await process.wait(), stdout, stderr)
    finally:
        for task in (feeding, *reading):
            task.cancel()
        await asyncio.gather(feeding, *reading, return_exceptions=True)


async def _feed(process: Process, data: bytes) -> None:
    with suppress(OSError):
        await process.write(data)
        await process.close_stdin()


async def _text(stream: Output) -> str:
    content = bytearray()
    while data := await stream.read(1 << 16):
        content += data
        if len(content) > MAX_OUTPUT_BYTES:
            raise Broken(f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
    return content.decode("utf-8-sig", "replace").strip()
