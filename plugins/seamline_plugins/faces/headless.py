"""Runs one task from the command line. The answer goes to stdout, and progress and errors go to stderr."""

import asyncio
import os
import shutil
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TextIO

from seamline import Context, Invocation, hookimpl
from seamline._util import event_types, logger
from seamline.agent import Result
from seamline.llm import Search, Text, ToolCall, Usage, format_sources
from seamline.sessions import Event, Session
from seamline.slash import Prompt
from seamline.text import inert, one_line
from seamline.user import Display

inject = ["agent", "sessions", "slash"]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.face
    async def run(invocation: Invocation) -> int:
        out = invocation.stdout
        resume = await ctx.sessions.latest(os.getcwd()) if invocation.resume_latest else invocation.resume
        task = await invocation.read_task()
        with JsonLines(out) if invocation.json else Progress() as report:
            async with ctx.sessions.open(resume=resume, fork=invocation.fork, on_event=report.on_event) as session:
                report.begin(session)
                result = await _run_task(ctx, session, task, invocation)
        if result.text and not invocation.json:
            print(inert(result.text) if out.isatty() else result.text, file=out, flush=True)
        if result.citations and not invocation.json:  # Not on stdout, where a program may expect JSON.
            print(f"\n{format_sources(result.citations)}", file=sys.stderr)
        if result.error:
            raise result.error
        return 0


async def _run_task(ctx: Context, session: Session, task: str, invocation: Invocation) -> Result:
    """Run a turn, or the command of a source, such as an MCP prompt. Piped input follows a command's prompt."""
    given = invocation.task or ""
    typed = ctx.slash.parse(session, given)
    if typed and typed.name in ctx.slash.routes:  # A script may pass on a stranger's text, which must not run /undo.
        logger.warning("/%s does not run from the command line, so the model gets the task as text.", typed.name)
        typed = None
    if not typed:
        return await ctx.agent.run(session, task, schema=invocation.schema)
    piped = task.removeprefix(given)
    if isinstance(outcome := await ctx.slash.run(typed), Prompt):
        prompt = replace(outcome, attachments=[*outcome.attachments, Text(piped)]) if piped else outcome
        return await ctx.agent.run(session, prompt.content, schema=invocation.schema)
    if piped:
        logger.warning("/%s started no turn, so the piped input was not used.", typed.name)
    if outcome:
        session.append(event_types.USER_DISPLAY, Display("markdown", str(outcome)).as_json())
    return Result.of(session, str(outcome or ""))


class JsonLines(AbstractContextManager["JsonLines"]):
    """Prints every event, exactly as it is logged."""

    def __init__(self, out: TextIO) -> None:
        self.out = out.buffer
        self.lines: list[bytes] = []
        self.turn = asyncio.current_task()
        self.write_error: OSError | None = None

    def begin(self, session: Session) -> None:
        pass

    def on_event(self, event: Event) -> None:
        if not self.lines:  # One write for all the events of a network read.
            asyncio.get_running_loop().call_soon(self._write_or_abort)
        self.lines.append(event.as_line())

    def __exit__(self, *_: object) -> None:
        if self.write_error:
            raise self.write_error
        self._write()

    def _write(self) -> None:
        lines, self.lines = self.lines, []
        self.out.writelines(lines)
        self.out.flush()

    def _write_or_abort(self) -> None:
        try:
            self._write()
        except OSError as error:  # The reader has gone, so stop spending tokens.
            if self.turn and not self.write_error:
                self.turn.cancel()
            self.write_error = error


class Progress(AbstractContextManager["Progress"]):
    """Prints a line for each tool call, failure and retry. On a terminal, also shows the model's latest text."""

    def __init__(self) -> None:
        self.session_id = ""
        self.is_terminal = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.tail = ""
        self.drawn_at = 0.0

    def begin(self, session: Session) -> None:
        self.session_id = session.id
        if session.cwd != os.getcwd():
            self._write_line(f"This session works in {session.cwd}.")

    def on_event(self, event: Event) -> None:
        data = event.data
        if not self.session_id:  # Skip the events that a fork copies.
            return
        if event.type == event_types.ASSISTANT_CHUNK:
            if data["chunk"]["type"] == "search":
                self._erase_tail()
                self._write_line(f"→ web_search {Search.from_json(data['chunk']).gist}")
            elif self.is_terminal:
                self._draw_tail(data["chunk"].get("text") or data["chunk"].get("arguments") or "")
            return
        self._erase_tail()
        if event.type == event_types.ASSISTANT_MESSAGE and data["finish"] == "tool-calls":
            self._write_line("".join(block["text"] for block in data["content"] if block["type"] == "text"))
        elif event.type == event_types.TOOL_CALL:
            self._write_line(f"→ {data['name']} {ToolCall(data['id'], data['name'], data['arguments']).gist}")
        elif event.type == event_types.TOOL_RESULT and data["is_error"]:
            self._write_line(f"✗ {_shorten(''.join(block.get('text', '') for block in data['content']))}")
        elif event.type == event_types.REQUEST_RETRY:
            retry = f"retry {data['attempt']} of {data['retries']} in {data['wait']:g} s"
            self._write_line(f"↻ {retry}. {data['error']['code']}: {data['error']['message']}")
        elif event.type.startswith("subagent/"):
            from seamline.subagents import progress_line

            if line := progress_line(event):
                sys.stderr.write(line + "\n")
        elif event.type == event_types.TURN_MODEL:
            self._write_line(f"Using {data['model']}.")
        elif event.type == event_types.TURN_END:
            usage, total = Usage.from_figures(data["usage"]), Usage.from_figures(data["session_usage"])
            if usage.total or data["outcome"] == "completed":
                self._write_line(f"session {self.session_id}{_format_usage(usage, total)}")

    def __exit__(self, *_: object) -> None:
        self._erase_tail()

    def _write_line(self, text: str) -> None:
        if line := one_line(text, 300):
            sys.stderr.write(line + "\n")

    def _draw_tail(self, text: str) -> None:
        self.tail = (self.tail + text)[-200:]
        if time.monotonic() - self.drawn_at > 0.08:
            self.drawn_at = time.monotonic()
            room = shutil.get_terminal_size().columns - 4
            # Wrapping is switched off, so that wide characters cannot push the text onto a second line.
            sys.stderr.write(f"\r\x1b[K\x1b[?7l… {one_line(self.tail[-room:])}\x1b[?7h")
            sys.stderr.flush()

    def _erase_tail(self) -> None:
        if self.drawn_at:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
            self.tail, self.drawn_at = "", 0.0


def _format_usage(usage: Usage, total: Usage) -> str:
    cost = f", ${usage.cost:.4f}" if usage.cost else ""
    cost += f" (${total.cost:.4f} in all its turns)" if total.cost and total.cost != usage.cost else ""
    return f": {usage.total - usage.output:,} tokens in, {usage.output:,} out{cost}" if usage.total else ""


def _shorten(text: str) -> str:
    """Keep the start and the end of a long text, since a failed command prints the cause last."""
    return text if len(text) < 298 else f"{text[:140]} … {text[-150:]}"
