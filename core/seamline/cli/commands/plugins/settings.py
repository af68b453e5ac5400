"""A plugin's `Config` as a flat list of settings, such as `routes.NAME.base_url`."""

import json
import types
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from pathlib import PurePath
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel, SecretStr

from seamline._kernel.profile.config_types import ExpectedType
from seamline.cli.dump.effective import default_of

_WORDS = {bool: "boolean", int: "integer", float: "number", str: "text", SecretStr: "secret", PurePath: "path"}


class Setting(NamedTuple):
    name: str
    type: str
    default: str  # As JSON. Empty if there is none, or "required".
    description: str


def settings_of(model: type[BaseModel], path: str = "", within: tuple[type, ...] = ()) -> Iterator[Setting]:
    for key, field in ExpectedType(model).fields.items():
        inner, name = _nested(ExpectedType(field.annotation), path + key)
        if field.is_required():
            default = "required"
        elif inner or (value := default_of(field)) is None:
            default = ""
        else:
            default = json.dumps(value, ensure_ascii=False)
        yield Setting(path + key, _type(field.annotation), default, field.description or "")
        if inner and inner not in (*within, model):
            yield from settings_of(inner, f"{name}.", (*within, model))


def _nested(shape: ExpectedType, name: str) -> tuple[type[BaseModel] | None, str]:
    """The model at this place, or in its mapping or list, and what to call that."""
    choices = ((shape, name), (shape.at("NAME"), f"{name}.NAME"), (shape.at(0), f"{name}[]"))
    return next(((inner.model, called) for inner, called in choices if inner.model), (None, name))


def _type(annotation: Any) -> str:
    kind, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if kind is Annotated:
        return _type(arguments[0])
    if kind in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(_type(each) for each in arguments if each is not type(None)))
    if kind is Literal:
        return "|".join(map(str, arguments))
    if not isinstance(kind, type) or kind is Any:
        return "any"
    if issubclass(kind, Enum):
        return "|".join(str(member.value) for member in kind)
    if word := next((word for base, word in _WORDS.items() if issubclass(kind, base)), None):
        return word
    if issubclass(kind, BaseModel | Mapping):
        return "mapping"
    if issubclass(kind, Collection):
        item = _type(arguments[0]) if arguments else ""
        is_brief = 0 < len(item) < 20 and " " not in item
        return f"list of {item}" if is_brief else "list"
    return kind.__name__
