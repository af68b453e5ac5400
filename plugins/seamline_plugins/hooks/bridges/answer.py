"""Turns a hook's exit status and output into an answer, and combines the answers of several hooks."""

import re
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from seamline._util import Json
from seamline.text import from_json, one_line, well_formed
from seamline_plugins.hooks.bridges.config import Hook

MAX_CHARACTERS = 10_000  # The limit for each text that the model receives.

Decision = Literal["allow", "ask", "block", "broken"]
T = TypeVar("T")

_BY_STRICTNESS: tuple[Decision | None, ...] = (None, "allow", "ask", "broken", "block")
_DECISIONS: dict[str, Decision] = {"allow": "allow", "ask": "ask", "deny": "block"}
# Neither agent accepts "allow" or "deny" in the older `decision` field, but hooks print them. "allow" grants nothing.
_LEGACY_DECISIONS: dict[str, Decision | None] = {"approve": "allow", "block": "block", "allow": None, "deny": "block"}
_PLAIN_TEXT_EVENTS = ("SessionStart", "UserPromptSubmit")  # For these events, plain output is context.
_MISSING_SCRIPT = re.compile(r"\S*python[\d.]*: can't open file ")  # Python then exits with 2, as a denial does.
_DECISION_KEY = re.compile(r'"(decision|permissionDecision)"\s*:')


class BrokenHook(Exception):
    """A hook gave no usable answer. The message completes a sentence that starts with the hook's name."""


class CommandResult(NamedTuple):
    status: int
    stdout: str
    stderr: str


class Answer(NamedTuple):
    decision: Decision | None = None
    reason: str = ""
    context: str = ""  # For the model.
    notice: str = ""  # For the user.
    halt: str = ""  # The reason to end the turn, if the hook ends it.
    input: Json | None = None  # Replaces the tool's input.
    output: Any = None  # Replaces the tool's output.


def parse_answer(hook: Hook, result: CommandResult, non_blocking: Sequence[int]) -> Answer:
    """Return the answer of a hook that has exited. Raises `BrokenHook` if there is no usable answer."""
    if result.status == 0:
        return _parse_stdout(hook, result.stdout)
    try:
        printed = _parse_stdout(hook, result.stdout)
    except BrokenHook:
        printed = Answer()
    if printed.decision == "block":
        return printed
    if result.status == 2 and not _MISSING_SCRIPT.match(result.stderr):
        return Answer("block", _truncate(result.stderr))
    failure = f"was ended by signal {-result.status}" if result.status < 0 else f"exited with status {result.status}"
    if result.stderr:
        failure += f" ({one_line(result.stderr.splitlines()[-1])})"
    if result.status in non_blocking:
        return Answer(notice=failure)
    raise BrokenHook(failure)


def combine_answers(answers: Sequence[Answer]) -> Answer:
    """Merge answers. The strictest decision wins, and so does the last replacement of the input or output."""
    decision = max((answer.decision for answer in answers), key=_BY_STRICTNESS.index, default=None)
    return Answer(
        decision,
        reason="\n".join(answer.reason for answer in answers if answer.decision == decision and answer.reason),
        context="\n\n".join(answer.context for answer in answers if answer.context),
        halt="\n".join(answer.halt for answer in answers if answer.halt),
        input=next((answer.input for answer in reversed(answers) if answer.input is not None), None),
        output=next((answer.output for answer in reversed(answers) if answer.output is not None), None),
    )


def label_for_model(text: str) -> str:
    return f"[From a hook]\n{text}"


def _parse_stdout(hook: Hook, stdout: str) -> Answer:
    if not stdout.startswith("{"):
        if hook.is_guard and _DECISION_KEY.search(stdout):
            raise BrokenHook("printed something else before its JSON")
        return Answer(context=_truncate(stdout) if hook.event in _PLAIN_TEXT_EVENTS else "")
    try:
        return _parse_fields(from_json(stdout))
    except ValueError as error:
        raise BrokenHook(f"printed broken JSON ({one_line(str(error))})") from None


def _parse_fields(fields: Json) -> Answer:
    specific = _field(fields, "hookSpecificOutput", dict) or {}
    request = _field(specific, "decision", dict) or {}  # PermissionRequest nests its answer here.
    decisions = [
        _choice_field(request, "behavior", _DECISIONS),
        _choice_field(specific, "permissionDecision", _DECISIONS),
        _choice_field(fields, "decision", _LEGACY_DECISIONS),
    ]
    reason = (
        _text_field(request, "message")
        or _text_field(specific, "permissionDecisionReason")
        or _text_field(fields, "reason")
    )
    should_halt = _field(fields, "continue", bool) is False or _field(request, "interrupt", bool)
    return Answer(
        max(decisions, key=_BY_STRICTNESS.index),
        reason,
        context=_text_field(specific, "additionalContext"),
        notice=_text_field(fields, "systemMessage"),
        halt=(_text_field(fields, "stopReason") or reason or "It gave no reason.") if should_halt else "",
        input=_field(request or specific, "updatedInput", dict),
        output=specific.get("updatedToolOutput", specific.get("updatedMCPToolOutput")),
    )


def _field(fields: Json, name: str, kind: type[T]) -> T | None:
    value = fields.get(name)
    if value is None or isinstance(value, kind):
        return value
    raise ValueError(f'"{name}" has the wrong type')


def _text_field(fields: Json, name: str) -> str:
    return _truncate(_field(fields, name, str) or "")


def _choice_field(fields: Json, name: str, meanings: dict[str, T]) -> T | None:
    if (word := _field(fields, name, str)) and word not in meanings:
        raise ValueError(f'"{name}" cannot be "{word}"')
    return meanings.get(word or "")


def _truncate(text: str) -> str:
    note = f"\n[Cut short. The hook gave {len(text):,} characters.]" if len(text) > MAX_CHARACTERS else ""
    return well_formed(text[:MAX_CHARACTERS]) + note
