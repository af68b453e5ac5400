"""What a hook's exit status and output come to, and what those of several hooks come to together."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from seamline._util import Json
from seamline.text import from_json, one_line, well_formed
from seamline_plugins.hooks.bridges.config import Hook

MAX_CHARACTERS = 10_000  # Of each text that the model is given.

Decision = Literal["allow", "ask", "block", "broken"]
Kind = TypeVar("Kind")

_RISING: tuple[Decision | None, ...] = (None, "allow", "ask", "broken", "block")
_DECISIONS: dict[str, Decision] = {"allow": "allow", "ask": "ask", "deny": "block"}
# Neither agent knows "allow" or "deny" in the older field, though hooks do print them. The first must grant nothing.
_OLDER_DECISIONS: dict[str, Decision | None] = {"approve": "allow", "block": "block", "allow": None, "deny": "block"}
_TEXT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")
_NO_SCRIPT = re.compile(r"\S*python[\d.]*: can't open file ")  # Python exits with 2 for that too.
_BURIED_DECISION = re.compile(r'"(decision|permissionDecision)"\s*:')


class Broken(Exception):
    """A hook gave no usable answer. The message goes on from the hook's name."""


class Exit(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Answer(NamedTuple):
    decision: Decision | None = None
    reason: str = ""
    context: str = ""  # For the model.
    notice: str = ""  # For the user.
    halt: str = ""  # Why the turn must end, if it must.
    input: Json | None = None  # To take the place of the tool's.
    output: Any = None  # To take the place of the tool's.


def answer_of(hook: Hook, exit: Exit, non_blocking: Sequence[int]) -> Answer:
    """Raises `Broken`."""
    if exit.status == 0:
        return _printed(hook, exit.stdout)
    try:
        printed = _printed(hook, exit.stdout)
    except Broken:
        printed = Answer()
    if printed.decision == "block":
        return printed
    if exit.status == 2 and not _NO_SCRIPT.match(exit.stderr):
        return Answer("block", _clipped(exit.stderr))
    failure = f"was ended by signal {-exit.status}" if exit.status < 0 else f"exited with status {exit.status}"
    if exit.stderr:
        failure += f" ({one_line(exit.stderr.splitlines()[-1])})"
    if exit.status in non_blocking:
        return Answer(notice=failure)
    raise Broken(failure)


def combined(answers: Sequence[Answer]) -> Answer:
    """The strictest decision holds. Of several replacements, that of the last hook in the file does."""
    decision = max((answer.decision for answer in answers), key=_RISING.index, default=None)
    return Answer(
        decision,
        reason="\n".join(answer.reason for answer in answers if answer.decision == decision and answer.reason),
        context="\n\n".join(answer.context for answer in answers if answer.context),
        halt="\n".join(answer.halt for answer in answers if answer.halt),
        input=next((answer.input for answer in reversed(answers) if answer.input is not None), None),
        output=next((answer.output for answer in reversed(answers) if answer.output is not None), None),
    )


def note(text: str) -> str:
    """As the model is shown it."""
    return f"[From a hook]\n{text}"


def _printed(hook: Hook, stdout: str) -> Answer:
    if not stdout.startswith("{"):
        if hook.is_guard and _BURIED_DECISION.search(stdout):
            raise Broken("printed something else before its JSON")
        return Answer(context=_clipped(stdout) if hook.event in _TEXT_IS_CONTEXT else "")
    try:
        return _from_fields(from_json(stdout))
    except ValueError as error:
        raise Broken(f"printed broken JSON ({one_line(str(error))})") from None


def _from_fields(fields: Json) -> Answer:
    specific = _field(fields, "hookSpecificOutput", dict) or {}
    request = _field(specific, "decision", dict) or {}  # PermissionRequest has its answer one level down.
    decisions = [
        _choice(request, "behavior", _DECISIONS),
        _choice(specific, "permissionDecision", _DECISIONS),
        _choice(fields, "decision", _OLDER_DECISIONS),
    ]
    reason = _text(request, "message") or _text(specific, "permissionDecisionReason") or _text(fields, "reason")
    halts = _field(fields, "continue", bool) is False or _field(request, "interrupt", bool)
    return Answer(
        max(decisions, key=_RISING.index),
        reason,
        context=_text(specific, "additionalContext"),
        notice=_text(fields, "systemMessage"),
        halt=(_text(fields, "stopReason") or reason or "It gave no reason.") if halts else "",
        input=_field(request or specific, "updatedInput", dict),
        output=specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput")),
    )


def _field(fields: Json, name: str, kind: type[Kind]) -> Kind | None:
    value = fields.get(name)
    if value is None or isinstance(value, kind):
        return value
    raise ValueError(f'"{name}" has the wrong type')


def _text(fields: Json, name: str) -> str:
    return _clipped(_field(fields, name, str) or "")


def _choice(fields: Json, name: str, meanings: dict[str, Kind]) -> Kind | None:
    if (word := _field(fields, name, str)) and word not in meanings:
        raise ValueError(f'"{name}" cannot be "{word}"')
    return meanings.get(word or "")


def _clipped(text: str) -> str:
    note = f"\n[Cut short. The hook gave {len(text):,} characters.]" if len(text) > MAX_CHARACTERS else ""
    return well_formed(text[:MAX_CHARACTERS]) + note
