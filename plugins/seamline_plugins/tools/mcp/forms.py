"""Turns an MCP server's form, or its address to visit, into questions. Each field of a form is one question."""

import math
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import date, datetime
from string import punctuation
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from seamline._util import Json
from seamline.schemas import flaw, mismatch
from seamline.text import inert, one_line, to_json, well_formed
from seamline.user import Question

MAX_FIELDS = 100
MAX_OPTIONS = 1000
MAX_MESSAGE = 10_000
MAX_TRIES = 5
SKIP, DONE, DECLINE, CANCEL = "(skip)", "(done)", "(decline)", "(cancel)"
_INDENT = "    "  # Before each line of the server's, so that the line cannot pass for Seamline's own words.
# By format: what to call it, and a check that returns a false value or raises `ValueError`.
_FORMATS: dict[str, tuple[str, Callable[[str], object]]] = {
    "email": ("an email address", re.compile(r"[^@\s]+@[^@\s]+").fullmatch),
    "uri": ("an address such as https://example.com", re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:\S+").fullmatch),
    "date": ("a date such as 2026-03-09", lambda text: date.fromisoformat(text).isoformat() == text),
    "date-time": (
        "a time such as 2026-03-09T14:30:00Z",
        lambda text: re.match(r"[\d-]{10}T[\d:]{8}", text) and datetime.fromisoformat(text).tzinfo,
    ),
}
_TYPES = {"integer": "a whole number", "number": "a number", "array": "values with commas between them"}


class Unanswered(Exception):
    """The form ended without values. `reason` is set unless the user chose that."""

    def __init__(self, action: Literal["decline", "cancel"], reason: str = "") -> None:
        super().__init__(action, reason)
        self.action = action
        self.reason = reason


class Field:
    def __init__(self, name: str, schema: Json, is_required: bool) -> None:
        match schema:
            case {"anyOf": [dict(inner), {"type": "null"}], **outer}:
                schema = inner | outer
        self.name, self.schema, self.is_required = name, schema, is_required
        self.title = one_line(str(schema.get("title") or name), 100)
        self.kind = str(schema.get("type"))
        self.format = _FORMATS.get(str(schema.get("format")))
        self.options = _options(schema.get("items") if self.kind == "array" else schema)
        self.default = schema.get("default")
        if self.default is not None and self.problem(self.default):
            self.default = None

    def describe(self) -> list[str]:
        about = one_line(str(self.schema.get("description") or ""), 1000)
        lines = [f"{_INDENT}{self.title}: {about}" if about else _INDENT + self.title]
        if wanted := None if self.options else self.format[0] if self.format else _TYPES.get(self.kind):
            bounds = {"at least": self.schema.get("minimum"), "at most": self.schema.get("maximum")}
            limits = [f", {words} {bound}" for words, bound in bounds.items() if isinstance(bound, int | float)]
            lines.append(f"Type {wanted}{''.join(limits)}.")
        return lines

    def show(self, value: object) -> str:
        if isinstance(value, list):
            return ", ".join(map(self.show, value)) or "none"
        label = next((label for label, each in self.options.items() if each == value), None)
        return label or one_line(value if isinstance(value, str) else to_json(value).decode(), 1000)

    def parse(self, text: str) -> object:
        if self.kind == "array":
            return [item.strip() for item in text.split(",") if item.strip()]
        if self.kind in ("integer", "number"):
            with suppress(ValueError):
                return int(text)
            with suppress(ValueError):
                if math.isfinite(number := float(text)):
                    return int(number) if self.kind == "integer" and number.is_integer() else number
        return text

    def problem(self, value: object) -> str | None:
        """Return why the value does not fit. If the schema has a flaw, only the server can check the value."""
        if self.format and isinstance(value, str):
            try:
                is_valid = self.format[1](value)
            except ValueError:
                is_valid = False
            if not is_valid:
                return f"it is not {self.format[0]}"
        found = None if flaw(self.schema) else mismatch(value, self.schema)
        return found and found.removeprefix("at $, ")


class Form:
    """Every method raises `Unanswered`, or `ValueError` if the server's request cannot be shown."""

    def __init__(self, server: str, message: str, ask: Callable[[Question], Awaitable[str | None]]) -> None:
        self._heading = f'The MCP server "{one_line(server, 64)}" asks:'
        self._message = message
        self._ask_user = ask
        self._has_answers = False

    async def show_address(self, url: str) -> None:
        """Return once the user agrees. The user opens the address, which is shown in ASCII to expose look-alikes."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[@\\\s]", parts.netloc):
            raise ValueError("its address is not a plain http or https URL")
        if len(url) > MAX_MESSAGE:
            raise ValueError(f"its address has over {MAX_MESSAGE:,} characters")
        host = parts.netloc.encode("idna").decode()
        shown = quote(parts._replace(netloc=host).geturl(), safe=punctuation)
        advice = f"If you trust {one_line(host, 300)}, open this address in a browser, and then continue."
        await self._ask([advice, _INDENT + shown], ["continue"])

    async def fill(self, schema: Json) -> Json:
        properties, required = schema.get("properties") or {}, schema.get("required") or []
        if not (isinstance(properties, dict) and isinstance(required, list)) or len(properties) > MAX_FIELDS:
            raise ValueError(f"its form is not an object with up to {MAX_FIELDS} fields")
        if any(not isinstance(each, dict) or each.get("type") == "object" for each in properties.values()):
            raise ValueError("a field of its form is not text, a number, a boolean or a list of choices")
        if not (fields := [Field(name, each, name in required) for name, each in properties.items()]):
            await self._ask([], ["accept"])
        while True:
            given = {field: value for field in fields if (value := await self._read_valid(field)) is not None}
            lines = [f"{_INDENT}{field.title}: {field.show(value)}" for field, value in given.items()]
            if len(fields) < 2 or await self._ask(["Send these answers?", *lines], ["send", "change"]) == "send":
                return {field.name: value for field, value in given.items()}
            for field, value in given.items():
                field.default = value

    async def _read_valid(self, field: Field) -> Any:
        complaint: list[str] = []
        for _ in range(MAX_TRIES):
            value = await self._read(field, field.describe() + complaint)
            if not (problem := None if value is None else field.problem(value)):
                return value
            complaint = [f"That answer does not fit: {problem}."]
        raise Unanswered("cancel", f"was cancelled after {MAX_TRIES} answers that do not fit")

    async def _read(self, field: Field, lines: list[str]) -> object:
        """Return the user's value, or None if the user skips the field."""
        shortcuts = (
            {} if field.default is None else {f"(keep {one_line(field.show(field.default), 60)})": field.default}
        )
        shortcuts |= {} if field.is_required else {SKIP: None}
        if field.kind != "array" or not field.options:
            values = field.options | shortcuts
            answer = await self._ask(lines, list(values), is_open=not field.options)
            return values[answer] if answer in values else field.parse(answer)
        chosen: list[object] = []
        while left := {label: value for label, value in field.options.items() if value not in chosen}:
            advice = f"Chosen so far: {field.show(chosen)}." if chosen else "Choose one at a time."
            answer = await self._ask([*lines, advice], [*left, *(() if chosen else shortcuts), DONE])
            if answer not in left:
                return shortcuts.get(answer, chosen)
            chosen.append(left[answer])
        return chosen

    async def _ask(self, lines: Sequence[str], choices: Sequence[str], *, is_open: bool = False) -> str:
        if len(self._message) > MAX_MESSAGE:
            raise ValueError(f"its message has over {MAX_MESSAGE:,} characters")
        message = [one_line(self._message)] if self._has_answers else self._message.splitlines()
        text = well_formed(inert("\n".join([self._heading, *(_INDENT + line for line in message), *lines])))
        question = Question(text, [*choices, DECLINE, CANCEL], is_open=is_open)
        answer = await self._ask_user(question)
        if answer is None and not self._has_answers:
            raise Unanswered("decline", "was declined, because nobody answered")
        if answer == DECLINE:
            raise Unanswered("decline")
        if answer is None or answer == CANCEL or not (is_open or answer in choices):
            raise Unanswered("cancel")
        self._has_answers = True
        return answer


def _options(schema: object) -> dict[str, object]:
    """Return the values to choose from, by labels that are distinct and that cannot pass for an action."""
    pairs: list[tuple[object, object]]
    match schema:
        case {"enum": [*values], "enumNames": [*titles]} if len(titles) == len(values):
            pairs = list(zip(titles, values, strict=True))
        case {"enum": [*values]}:
            pairs = [(value, value) for value in values]
        case {"oneOf": [*parts]} | {"anyOf": [*parts]} if all(isinstance(p, dict) and "const" in p for p in parts):
            pairs = [(part.get("title") or part["const"], part["const"]) for part in parts]
        case {"type": "boolean"}:
            pairs = [("yes", True), ("no", False)]
        case _:
            pairs = []
    if len(pairs) > MAX_OPTIONS:
        raise ValueError(f"a field of its form has over {MAX_OPTIONS:,} choices")
    pairs = [(title, value) for title, value in pairs if value is not None]
    labels = [well_formed(one_line(str(title), 100)) for title, _ in pairs]
    if len(set(map(str.lower, labels))) < len(labels) or any(label[:1] in ("", "(") for label in labels):
        labels = [f"{number}: {label}".rstrip() for number, label in enumerate(labels, 1)]
    return {label: value for label, (_, value) in zip(labels, pairs, strict=True)}
