"""Expands `${NAME}` and `${NAME:-default}` in parsed values, so that a variable is never read as YAML."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?")
_read_in_review: ContextVar[set[str] | None] = ContextVar("read_in_review", default=None)
MIN_HIDDEN = 4  # A shorter value, such as 1, is too common to replace in text.


class VariableError(ValueError):
    """A variable is unset, or its reference is malformed."""


def expand(text: str) -> str:
    """Replace `${NAME}` and `${NAME:-default}` from the environment. Raise `ValueError` if a variable is unset."""
    return _REFERENCE.sub(_value, text)


@contextmanager
def for_review() -> Iterator[Callable[[str], str]]:
    """Let each unset variable stand for itself, since a reviewer need not have the keys that a profile reads.

    Yields a function that replaces the value of each variable that was read with the variable's name.
    """

    def hide_values(text: str) -> str:
        for name in sorted(read, key=lambda name: -len(os.environ.get(name, ""))):
            if len(value := os.environ.get(name, "")) >= MIN_HIDDEN:
                text = re.sub(re.escape(value), f"${{{name}}}", text, flags=re.IGNORECASE)  # A host is in lower case.
        return text

    token = _read_in_review.set(read := set[str]())
    try:
        yield hide_values
    finally:
        _read_in_review.reset(token)


def is_stand_in(written: str, expanded: str) -> bool:
    """Whether a value starts with a variable that stands for itself, as in `for_review`."""
    return bool((first := _REFERENCE.match(written)) and first["name"] and expanded.startswith(first[0]))


def names(text: str) -> list[str]:
    return [found["name"] for found in _REFERENCE.finditer(text) if found["name"]]


def escape(text: str) -> str:
    """Escape `text`, so that `expand` returns it unchanged."""
    return text.replace("${", "$${")


def replace_literals(text: str, replace: Callable[[str], str]) -> str:
    """Apply `replace` to the text around variables and to the variables' defaults."""
    result, done = "", 0
    for found in _REFERENCE.finditer(text):
        if found["name"]:
            default = "" if found["default"] is None else f":-{replace(found['default'])}"
            result += f"{replace(text[done : found.start()])}${{{found['name']}{default}}}"
            done = found.end()
    return result + replace(text[done:])


def _value(found: re.Match[str]) -> str:
    name, default = found["name"], found["default"]
    if found[0] == "$${":
        return "${"
    if name is None:
        advice = 'For the text itself, write "$${".'
        raise VariableError('"${" must start ${NAME} or ${NAME:-default}, with no nesting. ' + advice)
    if (read := _read_in_review.get()) is not None:
        read.add(name)
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ and read is not None:
        return found[0]
    if name not in os.environ:
        raise VariableError(f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}.")
    return os.environ[name]
