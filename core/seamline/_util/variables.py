"""`${NAME}` and `${NAME:-default}`, substituted in parsed values so that their content is never read as YAML."""

import os
import re
from collections.abc import Callable

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(?P<name>[A-Za-z_][A-Za-z0-9_]*)(?::-(?P<default>(?:(?!\$\{)[^}])*))?\})?")


class VariableError(ValueError):
    pass


def expand(text: str) -> str:
    """Raises `ValueError`, with what to do, for a variable that is unset or badly written."""
    return _REFERENCE.sub(_value, text)


def names(text: str) -> list[str]:
    return [found["name"] for found in _REFERENCE.finditer(text) if found["name"]]


def is_set(name: str) -> bool:
    """As `${NAME:-default}` sees it, so an empty one is not."""
    return bool(os.environ.get(name))


def escape(text: str) -> str:
    """What to write so that `expand` gives `text` back."""
    return text.replace("${", "$${")


def replace_literals(text: str, replace: Callable[[str], str]) -> str:
    """Rewrite all that does not come from the environment: the text around variables, and their defaults."""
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
        raise VariableError(
            '"${" must start ${NAME} or ${NAME:-default}, with no nesting. For the text itself, write "$${".'
        )
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise VariableError(f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}.")
    return os.environ[name]
