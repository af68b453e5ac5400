"""A plan in words, for the user and for the model."""

from collections.abc import Iterator

from seamline.checkpoints import copies
from seamline.checkpoints.changes import Change
from seamline.checkpoints.plans import Plan
from seamline.text import counted, inert

MOST_DIFFS = 20
MOST_NAMED = 50  # To the model.
NO_CHECKPOINTS = (
    "This session has no checkpoints. Either its file tools wrote nothing, or its profile keeps no copies, "
    "which --patch checkpoints would mend."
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
    if first.before and copies.has(first.before):
        yield f"  What it held before the turn is in {copies.path_of(first.before)}"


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
    named = ", ".join(line(change.name) for change in changes[:MOST_NAMED])
    return f"{named} and {len(changes) - MOST_NAMED:,} more" if len(changes) > MOST_NAMED else named


def line(text: str) -> str:
    return inert(text).replace("\n", "\\n")
