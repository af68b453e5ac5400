"""Undo for one turn: choosing it, saying what would happen, and doing it."""

from collections.abc import Callable, Iterable, Iterator

from seamline._util.errors import SeamlineError
from seamline._util.events import EventType
from seamline._util.secrets import Secrets
from seamline.checkpoints import store
from seamline.checkpoints.files import world_of
from seamline.checkpoints.plan import LeftAlone, Plan, plan_turn, take_step
from seamline.checkpoints.record import Change, Turn, turns_of
from seamline.fs import Fs
from seamline.sessions import Event, Session
from seamline.text import counted, inert

MOST_DIFFS = 20
MOST_NAMED = 50  # To the model.
NO_CHECKPOINTS = (
    "This session has no checkpoints. Either its file tools wrote nothing, or its profile keeps no copies, "
    "which --patch checkpoints would mend."
)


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
        text = "\n".join(map(as_line, [*self._remarks, *described(self._plan)]))
        return self._secrets.masked(text).split("\n") if text else []  # As one, since a private key has many lines.

    async def apply(self, session: Session) -> tuple[list[str], bool]:
        """Between turns. Each file is checked again. Gives a line for each, and whether the undo is complete."""
        lines, left = [], []
        steps = [(step, await world_of(step.change, self._handles, session)) for step in self._plan.steps]
        if steps:
            # Said first, since after a crash it is safer for the model to doubt a file than to trust it.
            _tell_model(session, self._plan.turn, news(self._plan))
        for step, world in steps:
            change = step.change
            try:
                await take_step(world, change)
                kept = f"What it held is in {store.path_of(change.before or '')}"
                lines.append(f"{'Removed' if step.removes else 'Restored'} {change.name}. {kept}")
            except LeftAlone as reason:
                left.append(change)
                lines.append(f"Left {change.name} alone: {reason}.")
        if left:
            _tell_model(session, self._plan.turn, f"These were left alone after all: {names(left)}.")
        await session.sync()
        if remainder := partial(self._plan, left, self._passed):
            lines.append(remainder)
        return list(map(as_line, lines)), not remainder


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
            return Undo(plan, handles, list(map(passed_over, passed)), passed, session.secrets)
        was_undone = any(undo.is_done for undo in each.undos)
        if (plan.left or plan.calls) and (turn is not None or not was_undone):
            passed.append(plan)
    nothing = "Nothing is left to undo." if turn is None else f"Nothing is left to undo in turn {turn}."
    remark = nothing if any(any(each.writes.values()) for each in turns) else NO_CHECKPOINTS
    return Undo(passed[0] if passed else Plan(turns[0], []), handles, [remark], [], session.secrets)


def _tell_model(session: Session, turn: Turn, text: str) -> None:
    for call_id in list(session.history.open_calls):  # Left by a crash. No message may part a call from its result.
        session.log_interruption(call_id)
    if session.history.messages:
        session.append(
            EventType.USER_MESSAGE, {"content": [{"type": "text", "text": f"[{text}]"}], "undo": turn.number}
        )


def described(plan: Plan) -> Iterator[str]:
    if plan.steps or plan.left or plan.calls:
        yield f"Turn {plan.turn.number}: {plan.turn.task or 'calls outside any turn'}"
    for number, step in enumerate(plan.steps):
        change = step.change
        folders = f", and {change.folders[-1]}/ if that leaves it empty" if change.folders else ""
        yield ""
        yield f"{'Remove' if step.removes else 'Restore'} {change.name}{folders}"
        if step.caveat:
            yield f"  Only in part, since {step.caveat}."
            yield from _original(plan.turn.writes[change.file][0])
        if number < MOST_DIFFS:
            yield from step.diff
    for first, reason in plan.left:
        yield ""
        yield f"Leave {first.name} alone: {reason}."
        yield from _original(first)
    if plan.calls:
        yield ""
        yield "What these calls did cannot be undone:"
        yield from (f"  {call}" for call in plan.calls)


def _original(first: Change) -> Iterator[str]:
    if first.before and store.has(first.before):
        yield f"  What it held before the turn is in {store.path_of(first.before)}"


def passed_over(plan: Plan) -> str:
    counts = [counted(len(items), noun) for items, noun in ((plan.left, "file"), (plan.calls, "call")) if items]
    number = plan.turn.number
    return f"Turn {number} is passed over: {' and '.join(counts)} cannot be undone. --turn {number} says more."


def partial(plan: Plan, left: list[Change], passed: list[Plan]) -> str:
    """What an undo has not taken back. Empty if it is complete."""
    reasons = []
    if alone := [*(first for first, _ in plan.left), *left]:
        reasons.append(f"Left alone: {names(alone)}.")
    if in_part := [step.change for step in plan.steps if step.caveat and step.change not in left]:
        reasons.append(f"Restored only in part: {names(in_part)}.")
    if plan.calls:
        tools = ", ".join(dict.fromkeys(call.name for call in plan.calls))
        reasons.append(f"Not undone: whatever {counted(len(plan.calls), 'call')} of {tools} changed.")
    if passed:
        reasons.append(f"Passed over: {', '.join(f'turn {each.turn.number}' for each in passed)}.")
    return " ".join(["The undo is only partial.", *reasons]) if reasons else ""


def news(plan: Plan) -> str:
    kinds = {
        "Restored": [step.change for step in plan.steps if not (step.removes or step.caveat)],
        "Restored in part": [step.change for step in plan.steps if step.caveat and not step.removes],
        "Removed": [step.change for step in plan.steps if step.removes],
    }
    lists = " ".join(f"{kind}: {names(changes)}." for kind, changes in kinds.items() if changes)
    advice = "Nothing else was undone. Read a file again before you rely on it."
    return f'The user undid file changes that you made for "{plan.turn.task}". {lists} {advice}'


def names(changes: list[Change]) -> str:
    named = ", ".join(as_line(change.name) for change in changes[:MOST_NAMED])
    return f"{named} and {len(changes) - MOST_NAMED:,} more" if len(changes) > MOST_NAMED else named


def as_line(text: str) -> str:
    return inert(text).replace("\n", "\\n")
