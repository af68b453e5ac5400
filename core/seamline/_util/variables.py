"""Expands `${NAME}` and `${NAME:-default}` in parsed values, so that a variable is never read as YAML."""

import os
import re
from collections.abc import Callable

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?")


class VariableError(ValueError):
    """A variable is unset, or its reference is malformed."""


def expand(text: str) -> str:
    """Replace `${NAME}` and `${NAME:-default}` from the environment. Raise `ValueError` if a variable is unset."""
    return _REFERENCE.sub(_value, text)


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
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise VariableError(f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}.")
    return os.environ[name]
