"""Notices a model that goes in circles, tells the model, and then ends the turn."""

import re
from collections import Counter
from collections.abc import Sequence

from seamline import SeamlineError
from seamline._util import logger
from seamline.llm import Message, ToolCall, ToolResult
from seamline.sessions import Session
from seamline.text import one_line
from seamline_plugins._shared.notices import Notices

TELL_AT = 3  # A second try is common, and often right.

_WAITS = (
    r'(?i)(?:\b|\\n)(?:start-)?sleep +[-\d$]|"action": ?"wait"|"wait_for": ?"[^"]'
    r'|"name": ?"[\w-]{1,64}_(?:wait|sleep|poll)[_"-]'  # The tool that a `call_tool` carries.
)


class RepeatCounter:
    """Counts how often each call has had the same result, since the last step that brought anything new.

    That covers one repeated call, and a cycle of any length. It reads only the latest step, never the whole history.
    """

    def __init__(self) -> None:
        self.seen: set[int] = set()  # The hash of each call with its result, since the user's last message.
        self.counts: Counter[int] = Counter()
        self.told_at = 0  # The count at which the model was last told.
        self.read_until = 0  # The seq of the last message that was read.

    def check(self, session: Session, limit: int) -> None:
        """Call this before each step. Raises `REPEATED_CALL` at `limit` failures, or at twice as many successes."""
        history = session.history
        if not history.seqs or history.seqs[-1] == self.read_until:  # Middleware is trying the step again.
            return
        self.read_until = history.seqs[-1]
        if not (step := _last_step(history.messages)):
            self.seen.clear()
            return
        if (count := self._count(step)) < 2:
            return
        failed = [call for call, result in step if result.is_error]
        if len(failed) < len(step) and any(_is_waiting(call) for call, _ in step):
            self.counts.clear()  # Polling may rightly see no change for a long time.
            return
        most, call = (limit, failed[0]) if failed else (2 * limit, step[0][0])
        if count >= most:
            what = "failing call" if failed else "call, with the same result,"
            advice = "Give it a hint, in another message or with --continue."
            raise SeamlineError("REPEATED_CALL", f"the model made the same {what} {count} times. {advice}")
        if count > self.told_at and count in (TELL_AT, most - 1):
            name = one_line(call.name, 64)
            logger.info("The model has made the same call of %s %d times, and is told so.", name, count)
            Notices.of(session, "limits").add("repeats", _describe(name, count, bool(failed)))
            self.told_at, self.read_until = count, history.seqs[-1]

    def _count(self, step: Sequence[tuple[ToolCall, ToolResult]]) -> int:
        keys = {_hash(call, result) for call, result in step}
        if not keys <= self.seen:
            self.seen |= keys
            self.counts.clear()
            self.told_at = 0
        self.counts.update(keys)
        return min(self.counts[key] for key in keys)


def _last_step(messages: Sequence[Message]) -> list[tuple[ToolCall, ToolResult]]:
    """Return the calls and results that end the history. The list is empty if the user spoke last."""
    results: dict[str, ToolResult] = {}
    for message in reversed(messages):
        if message.role != "tool":
            return [(call, results[call.id]) for call in message.tool_calls if call.id in results]
        results |= {block.id: block for block in message.content if isinstance(block, ToolResult)}
    return []


def _hash(call: ToolCall, result: ToolResult) -> int:
    arguments = call.arguments if call.input is None else repr(sorted(call.input.items()))
    return hash((call.name, arguments, result.is_error, *result.content))


def _is_waiting(call: ToolCall) -> bool:
    return bool(re.search(r"(?i)(\b|_)(wait|sleep|poll)(\b|_)", call.name) or re.search(_WAITS, call.arguments))


def _describe(name: str, count: int, has_failed: bool) -> str:
    """Return the note for the model. It does not quote the arguments, since a small model copies what it last read."""
    if has_failed:
        return (
            f"The same {name} call has failed {count} times. Do not send it again. "
            "Read the error, and then use other arguments or another tool."
        )
    return (
        f"You made the same {name} call {count} times, and the result did not change. Do not send it again. "
        "Do the next part of the task. If the task is done, give your answer."
    )
