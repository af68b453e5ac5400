"""Chooses the turn to undo, describes the undo to the user and to the model, and applies it."""

from collections.abc import Callable, Iterable, Iterator

from seamline._util import event_types
from seamline._util.errors import SeamlineError
from seamline._util.secrets import Secrets
from seamline.checkpoints import store
from seamline.checkpoints.files import find_files
from seamline.checkpoints.plan import CannotRestore, Plan, plan_turn, restore_file
from seamline.checkpoints.record import Change, Turn, read_turns
from seamline.fs import Fs
from seamline.sessions import Event, Session
from seamline.text import counted, inert

MAX_DIFFS = 20
MAX_NAMES = 50  # In one list of files.
NO_CHECKPOINTS = (
    "This session has no checkpoints. Either its file tools wrote nothing, or its profile keeps no copies, "
    "which --patch checkpoints would fix."
)


class Undo:
    """A planned undo, as `plan_undo` returns it. Show `preview()`, ask the user, and then call `apply`.

    Its lines have no terminal control codes, and only the lines of a diff start with +, - or @.
    """

    def __init__(self, plan: Plan, handles: list[Fs], remarks: list[str], later: list[Plan], secrets: Secrets) -> None:
        self._secrets = secrets
        self._plan = plan
        self._handles = handles
        self._remarks = remarks
        self._later = later  # The turns that were skipped, because nothing in them can be undone.

    @property
    def turn(self) -> int | None:
        """The number of the turn that `apply` undoes, or None if `apply` would change nothing."""
        return self._plan.turn.number if self._plan.restores else None

    def preview(self) -> list[str]:
        """Return lines that say what `apply` would do and what cannot be undone, with secrets masked."""
        text = "\n".join(map(_escape, [*self._remarks, *_describe_plan(self._plan)]))
        # Masked as one text, since a private key spans lines.
        return self._secrets.masked(text).split("\n") if text else []

    async def apply(self, session: Session) -> tuple[list[str], bool]:
        """Restore the files, checking each file again first. Call this only between turns.

        Returns the lines to show, and whether the undo is complete.
        """
        lines, failed = [], []
        restores = [(each, await find_files(each.change, self._handles, session)) for each in self._plan.restores]
        if restores:
            # Tell the model first. After a crash, it is safer for the model to doubt a file than to trust it.
            _tell_model(session, self._plan.turn, _notice_for_model(self._plan))
        for restore, files in restores:
            change = restore.change
            try:
                await restore_file(files, change)
                backup = f"What it held is in {store.path_of(change.before or '')}"
                lines.append(f"{'Removed' if restore.removes else 'Restored'} {change.name}. {backup}")
            except CannotRestore as reason:
                failed.append(change)
                lines.append(f"Left {change.name} alone: {reason}.")
        if failed:
            _tell_model(session, self._plan.turn, f"These were left alone after all: {_list_names(failed)}.")
        await session.sync()
        if remainder := _describe_remainder(self._plan, failed, self._later):
            lines.append(remainder)
        return list(map(_escape, lines)), not remainder


async def plan_undo(
    session: Session,
    events: Iterable[Event],
    handles: Iterable[Fs],
    is_read_only: Callable[[str], bool],
    turn: int | None = None,
) -> Undo:
    """Plan the undo of `turn`, or of the latest turn that has a file to restore. Nothing is changed yet.

    `events` is the log of `session`. `handles` has the `fs` of each branch in which the session wrote files.
    `is_read_only` says whether a tool changes nothing, as `ctx.tools.is_read_only` does.
    """
    turns, handles = read_turns(events), list(handles)
    if turn is not None and not 0 <= turn < len(turns):
        raise SeamlineError("USAGE", f"there is no turn {turn}. This session has {counted(len(turns) - 1, 'turn')}.")
    later: list[Plan] = []
    for each in reversed(turns) if turn is None else [turns[turn]]:
        plan = await plan_turn(each, session, handles, is_read_only)
        if plan.restores:
            return Undo(plan, handles, list(map(_describe_skipped_turn, later)), later, session.secrets)
        was_undone = any(undo.is_done for undo in each.undos)
        if (plan.skipped or plan.calls) and (turn is not None or not was_undone):
            later.append(plan)
    nothing = "Nothing is left to undo." if turn is None else f"Nothing is left to undo in turn {turn}."
    remark = nothing if any(any(each.writes.values()) for each in turns) else NO_CHECKPOINTS
    return Undo(later[0] if later else Plan(turns[0], []), handles, [remark], [], session.secrets)


def _tell_model(session: Session, turn: Turn, text: str) -> None:
    # A crash can leave calls open, and a message must not separate a call from its result.
    for call_id in list(session.history.open_calls):
        session.log_interruption(call_id)
    if session.history.messages:
        content = [{"type": "text", "text": f"[{text}]"}]
        session.append(event_types.USER_MESSAGE, {"content": content, "undo": turn.number})


def _describe_plan(plan: Plan) -> Iterator[str]:
    if plan.restores or plan.skipped or plan.calls:
        yield f"Turn {plan.turn.number}: {plan.turn.task or 'calls outside any turn'}"
    for number, restore in enumerate(plan.restores):
        change = restore.change
        folders = f", and {change.folders[-1]}/ if that leaves it empty" if change.folders else ""
        yield ""
        yield f"{'Remove' if restore.removes else 'Restore'} {change.name}{folders}"
        if restore.caveat:
            yield f"  Only in part, since {restore.caveat}."
            yield from _describe_original(plan.turn.writes[change.file][0])
        if number < MAX_DIFFS:
            yield from restore.diff
    for first, reason in plan.skipped:
        yield ""
        yield f"Leave {first.name} alone: {reason}."
        yield from _describe_original(first)
    if plan.calls:
        yield ""
        yield "What these calls did cannot be undone:"
        yield from (f"  {call}" for call in plan.calls)


def _describe_original(first: Change) -> Iterator[str]:
    if first.before and store.load(first.before) is not None:
        yield f"  What it held before the turn is in {store.path_of(first.before)}"


def _describe_skipped_turn(plan: Plan) -> str:
    counts = [counted(len(items), noun) for items, noun in ((plan.skipped, "file"), (plan.calls, "call")) if items]
    number = plan.turn.number
    return f"Turn {number} is skipped: {' and '.join(counts)} cannot be undone. --turn {number} says more."


def _describe_remainder(plan: Plan, failed: list[Change], later: list[Plan]) -> str:
    """Return what the undo left in place, or an empty string if the undo is complete."""
    reasons = []
    if untouched := [*(first for first, _ in plan.skipped), *failed]:
        reasons.append(f"Left alone: {_list_names(untouched)}.")
    if partial := [restore.change for restore in plan.restores if restore.caveat and restore.change not in failed]:
        reasons.append(f"Restored only in part: {_list_names(partial)}.")
    if plan.calls:
        tools = ", ".join(dict.fromkeys(call.name for call in plan.calls))
        reasons.append(f"Not undone: whatever {counted(len(plan.calls), 'call')} of {tools} changed.")
    if later:
        reasons.append(f"Skipped: {', '.join(f'turn {each.turn.number}' for each in later)}.")
    return " ".join(["The undo is only partial.", *reasons]) if reasons else ""


def _notice_for_model(plan: Plan) -> str:
    kinds = {
        "Restored": [restore.change for restore in plan.restores if not (restore.removes or restore.caveat)],
        "Restored in part": [restore.change for restore in plan.restores if restore.caveat and not restore.removes],
        "Removed": [restore.change for restore in plan.restores if restore.removes],
    }
    lists = " ".join(f"{kind}: {_list_names(changes)}." for kind, changes in kinds.items() if changes)
    advice = "Nothing else was undone. Read a file again before you rely on it."
    return f'The user undid file changes that you made for "{plan.turn.task}". {lists} {advice}'


def _list_names(changes: list[Change]) -> str:
    named = ", ".join(_escape(change.name) for change in changes[:MAX_NAMES])
    return f"{named} and {len(changes) - MAX_NAMES:,} more" if len(changes) > MAX_NAMES else named


def _escape(text: str) -> str:
    return inert(text).replace("\n", "\\n")
