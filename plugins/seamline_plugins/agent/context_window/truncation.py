"""Notices that a server has cut a prompt in silence, as Ollama does, and turns the cut into `CONTEXT_OVERFLOW`.

The evidence is the server's count of the prompt's tokens. The reply to a cut prompt is dropped, and runs no tool.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace

from seamline import Context, hookimpl
from seamline._util import logger
from seamline.agent import Step
from seamline.llm import Llm, LlmError, Message, Reasoning, Reply, Request, ToolResult, Usage
from seamline.sessions import Session
from seamline.tools import Call
from seamline_plugins._shared.window import (
    SMALL_WINDOW,
    cautious_tokens,
    drop_last_reply,
    known_window,
    latest_window_event,
    texts_of,
)
from seamline_plugins.agent.context_window.tracker import WindowTracker

inject = ["agent", "llm", "tools"]

MIN_COUNT = 16  # A lower count is a placeholder.
MIN_UNCACHED_COUNT = 256  # A lower count may be the remainder of a cached prompt.
MIN_WINDOW = 2048  # No server has a smaller default.
ADVICE = "To get a larger window from Ollama, start it with OLLAMA_CONTEXT_LENGTH=16384."
_AT_LEAST_A_TOKEN = re.compile(r"[^\W\d_]+|\d+")


def _min_tokens(texts: Iterable[str]) -> int:
    """Return a count that no tokenizer stays below. An estimate could be too high, as for a long run of spaces."""
    return sum(len(_AT_LEAST_A_TOKEN.findall(text)) for text in texts) * 9 // 10


def _after_last_reply(messages: Sequence[Message]) -> Sequence[Message]:
    return messages[next((at + 1 for at in reversed(range(len(messages))) if messages[at].role == "assistant"), 0) :]


def _has_reasoning(message: Message) -> bool:
    return message.replay is not None or any(isinstance(block, Reasoning) for block in message.content)


class PromptCounts:
    """Compares the server's count of each prompt with what was sent, and with the count of the prompt before."""

    def __init__(self) -> None:
        self.request = Request(route="", model="")
        self.read = 0  # The server's count of `request`.
        self.minimum = 0  # The fewest tokens that `request` can have.
        self.largest = 0  # The highest count of a prompt that was not cut.

    def shows_cut(self, request: Request, read: int, window: int | None, counts_cache: bool) -> bool:
        """`counts_cache` says that the server is known to count cached tokens too, which some servers do not."""
        last, last_read, done = self.request, self.read, len(self.request.messages)
        is_same_model = (request.route, request.model) == (last.route, last.model)
        is_same_start = is_same_model and (request.system, request.tools) == (last.system, last.tools)
        if not (is_same_start and request.messages[:done] == last.messages):
            done, last_read, self.minimum = 0, 0, _min_tokens([request.system])
        added = _min_tokens(texts_of(request.messages[done:]))
        self.request, self.read, self.minimum = request, read, self.minimum + added
        # A chat template may leave out earlier reasoning, and then a longer history has fewer tokens.
        is_low = read < self.minimum or (read < last_read + added and not any(map(_has_reasoning, request.messages)))
        if window and window - 2 <= read <= window:
            is_cut = True
        elif not is_low:
            is_cut = False
        elif counts_cache:
            is_cut = _may_overflow(request, window or MIN_WINDOW)
        elif read < MIN_UNCACHED_COUNT:
            is_cut = False
        else:
            # No cache has the new messages. So a count without the cache is neither below them nor far above them.
            new = list(texts_of(_after_last_reply(request.messages)))
            has_stalled = last_read >= read * 3 // 4 and 1024 + 2 * cautious_tokens(new) < read <= SMALL_WINDOW
            is_cut = (has_stalled or read < _min_tokens(new)) and _may_overflow(request, max(read, MIN_WINDOW))
        self.largest = max(self.largest if is_same_model else 0, 0 if is_cut else read)
        return is_cut


def _may_overflow(request: Request, window: int) -> bool:
    tools = replace(request, system="", messages=()).rough_tokens()
    cautious = tools + cautious_tokens([request.system, *texts_of(request.messages)])
    return max(cautious, request.rough_tokens()) > window * 3 // 4


class SessionCheck:
    """Judges each reply of one session once: before the reply's first call runs, or else when the step ends."""

    def __init__(self, llm: Llm, session: Session) -> None:
        self.llm = llm
        self.session = session
        self.tracker = WindowTracker.of(llm, session)
        self.counts = PromptCounts()
        self.can_be_cut: dict[tuple[str, str], bool] = {}
        self.sent: tuple[Request, Usage] | None = None  # The unjudged request, and the session's usage before it.
        self.template: Request | None = None  # None outside a step that is checked.
        self.is_cut = False
        self.lock = asyncio.Lock()  # Calls may run together.

    def begin(self, template: Request) -> None:
        self.sent, self.is_cut = None, False
        if (key := (template.route, template.model)) not in self.can_be_cut:
            # A vendor, which has a price, refuses a prompt that is too long. So does a model in this process.
            is_server = template.route in self.llm.routes and self.llm.describe(template.route).base_url
            self.can_be_cut[key] = self.tracker.is_replay or bool(is_server and not self.llm.model(*key).cost)
        self.template = template if self.can_be_cut[key] else None

    async def judge(self) -> bool:
        if self.sent or self.lock.locked():
            async with self.lock:
                if self.sent and self.template:
                    (request, before), self.sent = self.sent, None
                    self.is_cut = await self._find_cut(self.template, request, before)
        return self.is_cut

    async def _find_cut(self, template: Request, request: Request, before: Usage) -> bool:
        if self.tracker.is_replay:
            return self.tracker.repeat_events(template, with_cut=True)
        history = self.session.history
        total = history.usage.total - before.total
        read = total - (history.usage.output - before.output)
        if read < MIN_COUNT or (request.route, request.model) != (template.route, template.model):
            return False
        await self.tracker.after_reply()
        window, logged = known_window(self.llm, history, request), latest_window_event(history)
        is_told = logged.get("source") == "server" and logged["tokens"] == window
        if self.counts.shows_cut(request, read, window, counts_cache=is_told):
            await self.tracker.learn_from_cut(request, read, max(read, self.counts.largest, MIN_WINDOW))
            return True
        if is_told and window and read < window < total - 1:
            self.tracker.note_long_reply(request, window, read, total - read)
            return True
        return False


class TruncationCheck:
    def __init__(self, llm: Llm) -> None:
        self.llm = llm

    def of(self, session: Session) -> SessionCheck:
        return session.memo(self, lambda: SessionCheck(self.llm, session))

    def note_request(self, request: Request) -> Request:
        """Keep the request as the adapter gets it, since middleware may have changed the step's request."""
        if request.is_step and isinstance(request.session, Session) and (check := self.of(request.session)).template:
            check.sent = request, request.session.history.usage
        return request

    async def check_call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        if await self.of(call.session).judge():
            return call.result("Not run, since the server had cut the prompt.", is_error=True)
        return await next(call)

    async def check_step(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        check = self.of(step.session)
        check.begin(step.template)
        try:
            reply = await next(step)
            if not await check.judge():
                return reply
        except LlmError as error:  # This row is inside compaction, which needs the window before it summarises.
            if error.code == "CONTEXT_OVERFLOW":
                check.tracker.learn_from_refusal(step.template, error)
            raise
        finally:
            check.template, check.sent, check.is_cut = None, None, False
        drop_last_reply(step.session)
        logged = latest_window_event(step.session.history)
        read, window = logged["read"], logged["tokens"]
        cause = f"the server cut the prompt to {read:,} tokens, to fit a context window of about {window:,}"
        if "written" in logged:
            cause = f"the reply outgrew the context window of {window:,} tokens, so the model lost the prompt's start"
        logger.warning("The reply does not count: %s. %s", cause, ADVICE)
        raise LlmError("CONTEXT_OVERFLOW", f"{cause}.")


@hookimpl
def apply(ctx: Context) -> None:
    check = TruncationCheck(ctx.llm)
    ctx.llm.before_sending(check.note_request)
    ctx.on("agent/step", check.check_step)
    ctx.on("tools/call", check.check_call)
