"""Runs the hooks of an event concurrently, through the row's shell, with limits on time and output."""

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
from seamline_plugins.hooks.bridges.answer import Answer, BrokenHook, CommandResult, combine_answers, parse_answer
from seamline_plugins.hooks.bridges.config import Config, Dialect, Hook

MAX_OUTPUT_BYTES = 16 << 20  # An updated input may contain an entire file.
GRACE_SECONDS = 2  # How long background hooks may keep running after the session ends.
# The first word of a command line, unless the word has a command substitution or is an assignment.
_PROGRAM = re.compile(r"""\s*((?:[\w./~$+-]|\$\{\w+}|"[^"`(\\]*"|'[^']*')+)(?:\s|$)""")


class HookRun(NamedTuple):
    hook: Hook
    fields: Json  # The event's part of the hook's input.
    translate: Callable[[Answer], Answer] = lambda answer: answer  # Maps the answer back to the tool.

    @property
    def identity(self) -> object:
        """Runs with the same identity are duplicates."""
        return self.hook.command, self.hook.args, self.hook.in_background, str(self.fields.get("tool_input"))


class SessionState:
    """What the hooks of one row keep while a session is open."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self.background: set[asyncio.Task[None]] = set()
        self.messages: list[str] = []  # What background hooks said, for the next step.
        self.halt_reasons: dict[int, str] = {}  # By turn number.


class HookRunner:
    def __init__(self, ctx: Context, config: Config, dialect: Dialect, hooks: Sequence[Hook]) -> None:
        self.ctx = ctx
        self.config = config
        self.dialect = dialect
        self.hooks = hooks

    async def state(self, session: Session) -> SessionState:
        return await session.resource(self, lambda: self._open(session))

    async def fire(self, session: Session, event: str, fields: Json, subject: str = "") -> Answer:
        """Run the hooks of an event that is not a tool event. Their matchers are tested against `subject`."""
        return await self.run_all(session, await self.state(session), self._matching_runs(event, fields, subject))

    async def run_all(self, session: Session, state: SessionState, runs: Sequence[HookRun]) -> Answer:
        if not self.dialect.runs_duplicates:
            runs = list({run.identity: run for run in runs}.values())
        for run in runs:
            if run.hook.in_background:
                task = asyncio.create_task(self._run_in_background(session, state, run))
                state.background.add(task)
                task.add_done_callback(state.background.discard)
        async with asyncio.TaskGroup() as group:
            foreground = (run for run in runs if not run.hook.in_background)
            tasks = [group.create_task(self._run_one(session, state, run)) for run in foreground]
        return combine_answers([task.result() for task in tasks])

    def warn(self, text: str) -> None:
        logger.warning("%s: %s", self.ctx.id, inert(text))

    def _matching_runs(self, event: str, fields: Json, subject: str) -> list[HookRun]:
        return [HookRun(hook, fields) for hook in self.hooks if hook.event == event and hook.matcher.search(subject)]

    async def _run_one(self, session: Session, state: SessionState, run: HookRun) -> Answer:
        hook, status = run.hook, None
        env = self.dialect.environment(self.config.file, state.workspace)
        common = {"session_id": session.id, "cwd": state.workspace, "hook_event_name": hook.event}
        stdin = to_json(common | self.dialect.fields(session) | run.fields) + b"\n"
        try:
            result = await run_command(self.ctx.shell, session, hook.command_line(env), env, stdin, hook.timeout)
            status = result.status
            answer = run.translate(parse_answer(hook, result, self.config.non_blocking))
        except (BrokenHook, SeamlineError) as failure:
            answer = self._failure_answer(hook, str(failure), status)
        if answer.notice:
            self.warn(f"{hook}: {answer.notice}")
        record = {"format": 1, "row": self.ctx.id, "event": hook.event, "command": hook.command, "status": status}
        session.append("hook/ran", record | {"decision": answer.decision, "input": answer.input})
        return answer

    def _failure_answer(self, hook: Hook, failure: str, status: int | None) -> Answer:
        if not hook.is_guard:
            return Answer(notice=failure)
        advice = "So the tool is blocked. Fix the hook"
        if status and 0 < status < 126:
            advice += f", or add {status} to {self.ctx.id}.non_blocking if that is only a warning"
        return Answer("broken", f"{hook} {failure}.", notice=f"{failure}. {advice}.")

    async def _run_in_background(self, session: Session, state: SessionState, run: HookRun) -> None:
        answer = await self._run_one(session, state, run)
        state.messages += filter(None, [answer.reason if answer.decision == "block" else "", answer.context])

    @asynccontextmanager
    async def _open(self, session: Session) -> AsyncIterator[SessionState]:
        state = SessionState((await self.ctx.fs.resolve(session, ".")).path)
        end_runs = [] if session.ancestors else self._matching_runs("SessionEnd", {"reason": "other"}, "other")
        if end_runs or any(hook.in_background for hook in self.hooks):
            # A session closes its resources in reverse order. Use the shell now, so that it outlasts the hooks.
            with suppress(BrokenHook):
                await run_command(self.ctx.shell, session, "exit", {}, b"", timeout=60)
        try:
            yield state
        finally:
            try:
                await self.run_all(session, state, end_runs)
                if state.background:
                    await asyncio.wait(state.background, timeout=GRACE_SECONDS)
            finally:
                for task in state.background:
                    task.cancel()
                await asyncio.gather(*state.background, return_exceptions=True)


async def check_programs(runner: HookRunner, session: Session) -> AsyncIterator[Finding]:
    """Check, for `seamline doctor`, that each hook's program exists. No hook is run."""
    env = runner.dialect.environment(runner.config.file, (await runner.ctx.fs.resolve(session, ".")).path)
    events = ", ".join(dict.fromkeys(hook.event for hook in runner.hooks)) or "no event"
    yield Finding("ok", f"{runner.config.file} has {counted(len(runner.hooks), 'hook')}, for {events}")
    for hook in runner.hooks:
        if program := _PROGRAM.match(hook.command_line(env)):
            try:
                if (await run_command(runner.ctx.shell, session, f"command -v -- {program[1]}", env, b"", 30)).status:
                    raise BrokenHook("names a program that is missing, or is not executable")
            except BrokenHook as failure:
                fix = "Put it where this row's commands run, and chmod +x it."
                yield Finding("problem" if hook.is_guard else "warning", f"{hook} {failure}", fix)


async def run_command(
    shell: Shell, session: Session, line: str, env: Mapping[str, str], stdin: bytes, timeout: float
) -> CommandResult:
    """Run one command, or raise `BrokenHook`. A command that does not exit by itself is killed with its children."""
    process, result = None, None
    try:
        async with asyncio.timeout(timeout) as limit:
            process = await shell.spawn(session, line, Launch(env=env, stdin=True))
            with session.waiting():
                result = await _communicate(process, stdin)
            return result
    except (OSError, ValueError) as error:  # TimeoutError is an OSError.
        cause = f"gave no answer within {timeout:g} s" if limit.expired() else f"could not be run ({error})"
        raise BrokenHook(cause) from None
    finally:
        if process and not result:
            await process.kill()


async def _communicate(process: Process, stdin: bytes) -> CommandResult:
    # Write the input in the background, because a hook may never read it.
    writer = asyncio.create_task(_write_stdin(process, stdin))
    readers = [asyncio.create_task(_read_text(stream)) for stream in (process.stdout, process.stderr)]
    try:
        stdout, stderr = await asyncio.gather(*readers)
        return CommandResult(await process.wait(), stdout, stderr)
    finally:
        for task in (writer, *readers):
            task.cancel()
        await asyncio.gather(writer, *readers, return_exceptions=True)


async def _write_stdin(process: Process, data: bytes) -> None:
    with suppress(OSError):
        await process.write(data)
        await process.close_stdin()


async def _read_text(stream: Output) -> str:
    content = bytearray()
    while data := await stream.read(1 << 16):
        content += data
        if len(content) > MAX_OUTPUT_BYTES:
            raise BrokenHook(f"printed more than {MAX_OUTPUT_BYTES >> 20} MiB")
    return content.decode("utf-8-sig", "replace").strip()
