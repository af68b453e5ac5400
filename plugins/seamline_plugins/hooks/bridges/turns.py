"""Runs the hooks of sessions and turns. Their text reaches the model as a new message, so history only grows."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from seamline import SeamlineError
from seamline._util import event_types
from seamline.agent import Result, Step, Turn
from seamline.llm import Message, Reply, Text
from seamline.sessions import Session
from seamline.text import one_line
from seamline_plugins.hooks.bridges.answer import label_for_model
from seamline_plugins.hooks.bridges.runner import HookRunner

WITHDRAWN = "[A message from the user stood here. A hook did not let it through.]"


@dataclass
class _Progress:
    has_started: bool = False
    seqs: tuple[int, ...] = ()  # The history's `seqs`. Any change other than an append is a compaction.
    turn: int = 0  # The latest turn whose prompt the hooks have seen.
    continuations: int = 0  # How often Stop hooks have continued this turn.


class TurnHooks:
    """Middleware for turns. Subagents' sessions are skipped, because no user starts or prompts them."""

    def __init__(self, runner: HookRunner) -> None:
        self.runner = runner

    async def around_turn(self, turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        """Withdraw the prompt if the turn fails before hooks see the prompt, for example for an unknown model."""
        history, progress = turn.session.history, turn.session.memo(self, _Progress)
        previous_turn = history.turn
        try:
            return await next(turn)
        finally:
            is_unchecked = history.turn not in (previous_turn, progress.turn) and not history.has_asked_model
            has_hook = any(hook.event == "UserPromptSubmit" for hook in self.runner.hooks)
            if is_unchecked and has_hook and history.asked and not (turn.session.ancestors or history.turn_start):
                _withdraw(turn.session, history.asked[0])

    async def before_first_step(self, session: Session) -> None:
        """Run the SessionStart and UserPromptSubmit hooks."""
        history, progress = session.history, session.memo(self, _Progress)
        if session.ancestors or not (history.turn_start and history.asked):
            return
        prompt, progress.turn = history.asked[0], history.turn
        try:
            if not progress.has_started:
                await self._run_start_hooks(session, "resume" if history.turn > 1 else "startup")
            progress.has_started, progress.seqs, progress.continuations = True, tuple(history.seqs), 0
            if history.has_asked_model:  # The turn moved here from a process that already checked its prompt.
                return
            context = await self._check_prompt(session, prompt.text)
        except BaseException:  # Cancellation too, or the next turn would send an unchecked prompt.
            _withdraw(session, prompt)
            raise
        _add_message(session, context)

    async def around_steer(self, turn: Turn, next: Callable[[Turn], Awaitable[None]]) -> None:
        context = await self._check_prompt(turn.session, Message("user", turn.content).text)
        await next(turn)
        _add_message(turn.session, context)

    async def around_step(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        session = step.session
        progress, state = session.memo(self, _Progress), await self.runner.state(session)
        await self._check_compaction(session, progress)
        while state.messages:
            _add_message(session, state.messages.pop(0))
        reply = await next(step)
        await self._check_compaction(session, progress)  # The compaction row may be before or after this row.
        if halt := state.halt_reasons.get(session.history.turn):
            raise self._denial("ended the turn", halt)
        if reply.finish != "stop" or session.ancestors or not await self._should_continue(session, progress, reply):
            return reply
        return replace(reply, finish="tool-calls")  # This makes the loop take another step.

    async def _check_prompt(self, session: Session, prompt: str) -> str:
        """Run the UserPromptSubmit hooks, and return the context that they add. Raises if a hook blocks the prompt."""
        answer = await self.runner.fire(session, "UserPromptSubmit", {"prompt": prompt})
        if answer.decision == "block" or answer.halt:
            raise self._denial("blocked the prompt", answer.halt or answer.reason)
        return answer.context

    async def _run_start_hooks(self, session: Session, source: str) -> None:
        answer = await self.runner.fire(session, "SessionStart", {"source": source}, source)
        if answer.halt and self.runner.dialect.start_can_halt:
            raise self._denial("ended the turn", answer.halt)
        texts = (message.text for message in session.history.messages)
        if answer.context and label_for_model(answer.context) not in texts:
            _add_message(session, answer.context)

    async def _check_compaction(self, session: Session, progress: _Progress) -> None:
        before, progress.seqs = progress.seqs, tuple(session.history.seqs)
        if session.ancestors or progress.seqs[: len(before)] == before:
            return
        # The last message that compaction added.
        summary = session.history.messages[progress.seqs.count(progress.seqs[0]) - 1]
        fields = {"trigger": "auto", "compact_summary": summary.text}
        if halt := (await self.runner.fire(session, "PostCompact", fields, "auto")).halt:
            raise self._denial("ended the turn", halt)
        await self._run_start_hooks(session, "compact")

    async def _should_continue(self, session: Session, progress: _Progress, reply: Reply) -> bool:
        fields = {"stop_hook_active": progress.continuations > 0, "last_assistant_message": reply.message.text}
        answer = await self.runner.fire(session, "Stop", fields)
        if answer.halt or not (answer.decision == "block" or answer.context):
            return False
        if progress.continuations >= self.runner.dialect.max_continuations:
            self.runner.warn(f"a Stop hook still objects after {progress.continuations} tries: {answer.reason}")
            return False
        progress.continuations += 1
        _add_message(session, "\n\n".join(filter(None, [answer.reason, answer.context])) or "Do not stop yet.")
        return True

    def _denial(self, action: str, reason: str) -> SeamlineError:
        return SeamlineError("DENIED", f'a hook of "{self.runner.ctx.id}" {action}. {one_line(reason, 2000)}'.rstrip())


def _add_message(session: Session, text: str) -> None:
    if text:
        session.append(event_types.USER_MESSAGE, {"content": [Text(label_for_model(text)).as_json()]})


def _withdraw(session: Session, prompt: Message) -> None:
    """Replace the prompt in the history. No request has included the prompt yet, so no cache is invalidated."""
    history = session.history
    seqs = (seq for seq, message in zip(history.seqs, history.messages, strict=True) if message is prompt)
    if (seq := next(seqs, None)) is None:  # Another hooks row, or a worker, already withdrew the prompt.
        return
    messages = [Message("user", (Text(WITHDRAWN),)).as_json()]
    session.append(event_types.HISTORY_REPLACE, {"start": seq, "end": seq, "reason": "hook", "messages": messages})
