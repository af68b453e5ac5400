"""The hooks of a session and its turns. What they have for the model is one more message, so history only grows."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from seamline import SeamlineError
from seamline._util.events import EventType
from seamline.agent import Result, Step, Turn
from seamline.llm import Message, Reply, Text
from seamline.sessions import Session
from seamline.text import one_line
from seamline_plugins.hooks.bridges.answer import note
from seamline_plugins.hooks.bridges.runner import Bridge

WITHDRAWN = "[A message from the user stood here. A hook did not let it through.]"


@dataclass
class _Seen:
    has_started: bool = False
    seqs: list[int] = field(default_factory=list)  # Of the messages. Only a compaction does more than add to them.
    turn: int = 0  # The latest whose prompt went to the hooks.
    continuations: int = 0  # In this turn.


class Turns:
    """The sessions of subagents have none of these hooks, since no user starts or prompts them."""

    def __init__(self, bridge: Bridge) -> None:
        self.bridge = bridge

    async def turn(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        """A turn may fail before `begin`, as it does for an unknown model. No later turn may send its prompt."""
        history, seen = turn.session.history, turn.session.memo(self, _Seen)
        number = history.turn
        try:
            return await next(turn)
        finally:
            is_unchecked = history.turn not in (number, seen.turn) and not history.has_asked_model
            has_hook = any(hook.event == "UserPromptSubmit" for hook in self.bridge.hooks)
            if is_unchecked and has_hook and history.asked and not (turn.session.ancestors or history.turn_start):
                _withdraw(turn.session, history.asked[0])

    async def begin(self, session: Session) -> None:
        history, seen = session.history, session.memo(self, _Seen)
        if session.ancestors or not (history.turn_start and history.asked):
            return
        prompt, seen.turn = history.asked[0], history.turn
        try:
            if not seen.has_started:
                await self._start(session, "resume" if history.turn > 1 else "startup")
            seen.has_started, seen.seqs, seen.continuations = True, list(history.seqs), 0
            if history.has_asked_model:  # The turn has moved here from a process where its prompt has passed.
                return
            context = await self._submit(session, prompt.text)
        except BaseException:  # Also a cancellation, or the next turn would send what no hook has passed.
            _withdraw(session, prompt)
            raise
        _tell(session, context)

    async def steer(self, turn: Turn, next: Callable[[Turn], Awaitable[None]]) -> None:
        context = await self._submit(turn.session, Message("user", turn.content).text)
        await next(turn)
        _tell(turn.session, context)

    async def step(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        session, seen, state = step.session, step.session.memo(self, _Seen), await self.bridge.state(step.session)
        await self._follow_compaction(session, seen)
        while state.news:
            _tell(session, state.news.pop(0))
        reply = await next(step)
        await self._follow_compaction(session, seen)  # Its row may stand before this one, or after it.
        if halt := state.halts.get(session.history.turn):
            raise self._ending("ended the turn", halt)
        if reply.finish != "stop" or session.ancestors or not await self._must_go_on(session, seen, reply):
            return reply
        return replace(reply, finish="tool-calls")  # Which makes the loop take another step.

    async def _submit(self, session: Session, prompt: str) -> str:
        """Gives the context that hooks add."""
        answer = await self.bridge.fire(session, "UserPromptSubmit", {"prompt": prompt})
        if answer.decision == "block" or answer.halt:
            raise self._ending("blocked the prompt", answer.halt or answer.reason)
        return answer.context

    async def _start(self, session: Session, source: str) -> None:
        answer = await self.bridge.fire(session, "SessionStart", {"source": source}, source)
        if answer.halt and self.bridge.dialect.start_can_halt:
            raise self._ending("ended the turn", answer.halt)
        if answer.context and all(message.text != note(answer.context) for message in session.history.messages):
            _tell(session, answer.context)

    async def _follow_compaction(self, session: Session, seen: _Seen) -> None:
        before, seen.seqs = seen.seqs, list(session.history.seqs)
        if session.ancestors or seen.seqs[: len(before)] == before:
            return
        summary = session.history.messages[seen.seqs.count(seen.seqs[0]) - 1]  # The last of those that it put in.
        fields = {"trigger": "auto", "compact_summary": summary.text}
        if halt := (await self.bridge.fire(session, "PostCompact", fields, "auto")).halt:
            raise self._ending("ended the turn", halt)
        await self._start(session, "compact")

    async def _must_go_on(self, session: Session, seen: _Seen, reply: Reply) -> bool:
        fields = {"stop_hook_active": seen.continuations > 0, "last_assistant_message": reply.message.text}
        answer = await self.bridge.fire(session, "Stop", fields)
        if answer.halt or not (answer.decision == "block" or answer.context):
            return False
        if seen.continuations >= self.bridge.dialect.most_continuations:
            self.bridge.warn(f"a Stop hook still objects after {seen.continuations} tries: {answer.reason}")
            return False
        seen.continuations += 1
        _tell(session, "\n\n".join(filter(None, [answer.reason, answer.context])) or "Do not stop yet.")
        return True

    def _ending(self, deed: str, reason: str) -> SeamlineError:
        return SeamlineError("DENIED", f'a hook of "{self.bridge.ctx.id}" {deed}. {one_line(reason, 2000)}'.rstrip())


def _tell(session: Session, text: str) -> None:
    if text:
        session.append(EventType.USER_MESSAGE, {"content": [Text(note(text)).as_json()]})


def _withdraw(session: Session, prompt: Message) -> None:
    """No request has held it yet, so no cache is spoilt."""
    history = session.history
    places = (seq for seq, message in zip(history.seqs, history.messages, strict=True) if message is prompt)
    if (seq := next(places, None)) is None:  # Another row of hooks, or a worker, has withdrawn it already.
        return
    messages = [Message("user", (Text(WITHDRAWN),)).as_json()]
    session.append(EventType.HISTORY_REPLACE, {"start": seq, "end": seq, "reason": "hook", "messages": messages})
