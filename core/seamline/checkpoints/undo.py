"""Undo for one turn: choosing it, saying what would happen, and doing it."""

from collections.abc import Callable, Iterable

from seamline._util.errors import SeamlineError
from seamline._util.events import EventType
from seamline._util.secrets import Secrets
from seamline.checkpoints import copies, wording
from seamline.checkpoints.plans import Plan, plan_turn
from seamline.checkpoints.steps import LeftAlone, take_step
from seamline.checkpoints.turns import Turn, turns_of
from seamline.checkpoints.world import world_of
from seamline.fs import Fs
from seamline.sessions import Event, Session
from seamline.text import counted


class Undo:
    """What `plan_undo` gives. Every line of its text is inert, and only a line of a diff starts with + - or @."""

    def __init__(self, plan: Plan, handles: list[Fs], remarks: list[str], passed: list[Plan], secrets: Secrets) -> None:
        self._secrets = secrets
        self._plan = plan
        self._handles = handles
        self._remarks = remarks
        self._passed = passed  # Later turns, of which nothing can be undone.

    @property
    def turn(self) -> int | None:
        """The turn that `apply` takes back. None if it would change nothing."""
        return self._plan.turn.number if self._plan.steps else None

    def preview(self) -> list[str]:
        text = "\n".join(map(wording.line, [*self._remarks, *wording.described(self._plan)]))
        return self._secrets.masked(text).split("\n") if text else []  # As one, since a private key has many lines.

    async def apply(self, session: Session) -> tuple[list[str], bool]:
        """Between turns. Each file is checked again. Gives a line for each, and whether the undo is complete."""
        lines, left = [], []
        steps = [(step, await world_of(step.change, self._handles, session)) for step in self._plan.steps]
        if steps:
            # Said first, since after a crash it is safer for the model to doubt a file than to trust it.
            _tell_model(session, self._plan.turn, wording.news(self._plan))
        for step, world in steps:
            change = step.change
            try:
                await take_step(world, change)
                kept = f"What it held is in {copies.path_of(change.before or '')}"
                lines.append(f"{'Removed' if step.removes else 'Restored'} {change.name}. {kept}")
            except LeftAlone as reason:
                left.append(change)
                lines.append(f"Left {change.name} alone: {reason}.")
        if left:
            _tell_model(session, self._plan.turn, f"These were left alone after all: {wording.names(left)}.")
        await session.sync()
        if partial := wording.partial(self._plan, left, self._passed):
            lines.append(partial)
        return list(map(wording.line, lines)), not partial


async def plan_undo(
    session: Session,
    events: Iterable[Event],
    handles: Iterable[Fs],
    is_read_only: Callable[[str], bool],
    turn: int | None = None,
) -> Undo:
    """For `turn`, or else the latest that has a file to restore. It only reads. Give a handle for each branch."""
    turns, handles = turns_of(events), list(handles)
    if turn is not None and not 0 <= turn < len(turns):
        raise SeamlineError("USAGE", f"there is no turn {turn}. This session has {counted(len(turns) - 1, 'turn')}.")
    passed: list[Plan] = []
    for each in reversed(turns) if turn is None else [turns[turn]]:
        plan = await plan_turn(each, session, handles, is_read_only)
        if plan.steps:
            return Undo(plan, handles, list(map(wording.passed_over, passed)), passed, session.secrets)
        was_undone = any(undo.is_done for undo in each.undos)
        if (plan.left or plan.calls) and (turn is not None or not was_undone):
            passed.append(plan)
    nothing = "Nothing is left to undo." if turn is None else f"Nothing is left to undo in turn {turn}."
    remark = nothing if any(any(each.writes.values()) for each in turns) else wording.NO_CHECKPOINTS
    return Undo(passed[0] if passed else Plan(turns[0], []), handles, [remark], [], session.secrets)


def _tell_model(session: Session, turn: Turn, text: str) -> None:
    for call_id in list(session.history.open_calls):  # Left by a crash. No message may part a call from its result.
        session.log_interruption(call_id)
    if session.history.messages:
        session.append(
            EventType.USER_MESSAGE, {"content": [{"type": "text", "text": f"[{text}]"}], "undo": turn.number}
        )
