"""Reads from a plugin's `Config` what each setting expects: its type, its keys, and whether it is a secret."""

from __future__ import annotations

import dataclasses
import re
import types
import typing
from collections.abc import Collection, Iterator, Mapping
from enum import Enum
from functools import cached_property
from pathlib import PurePath
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic.fields import FieldInfo

_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,30})")
_FLOAT = re.compile(r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_BOOLEANS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}


class ExpectedType:
    """The types that one setting may have. An unknown setting, such as a misspelt key, has no types."""

    def __init__(self, *annotations: Any) -> None:
        self.options = [option for annotation in annotations for option in _alternatives(annotation)]
        self.classes = [get_origin(option) or option for option in self.options]

    @property
    def is_secret(self) -> bool:
        return bool(self._subclasses(SecretStr, SecretBytes, Secret))

    @property
    def is_path(self) -> bool:
        return bool(self._subclasses(PurePath)) and str not in self.classes

    @cached_property
    def model(self) -> type[BaseModel] | None:
        """The setting's pydantic model, if there is exactly one."""
        models = self._subclasses(BaseModel)
        return models[0] if len(models) == 1 else None

    @cached_property
    def fields(self) -> dict[str, FieldInfo]:
        return _fields(self.model) if self.model else {}

    def at(self, key: str | int) -> ExpectedType:
        """Return the expected type under a mapping's key or at a list's position."""
        return ExpectedType(*(inner for option in self.options for inner in _annotations_at(option, key)))

    def added_key(self, key: str) -> str | None:
        """Return the setting that `key+` adds to. In a mapping whose keys the user chooses, `+` is part of the key."""
        if not key.endswith("+") or self._declared_defaults(key):
            return None
        return key[:-1] if self._declared_defaults(self.spellings(key[:-1])[0]) else None

    def spellings(self, key: str) -> list[str]:
        """Return the current name of a setting, and then the names that it used to have."""
        renamed: Mapping[str, str] = getattr(self.model, "renamed_keys", {})
        current = renamed.get(key, key)
        return [current, *(old for old, new in renamed.items() if new == current)]

    def default_at(self, key: str) -> Any:
        """Return a setting's default. That is [] if the setting is required, and None if it has no one default."""
        first, *others = self._declared_defaults(key) or [None]
        return first if all(other == first for other in others) else None

    def _declared_defaults(self, key: str) -> list[Any]:
        return [default for each in self.classes if isinstance(each, type) for default in _default_in(each, key)]

    def read(self, text: str) -> str | bool | int | float:
        """Convert an unquoted scalar to a number or boolean, if it looks like one and the setting expects one."""
        anything = Any in self.classes
        if text in _BOOLEANS and (anything or bool in self.classes):
            return _BOOLEANS[text]
        if _INTEGER.fullmatch(text) and (anything or int in self.classes or float in self.classes):
            return int(text)
        if _FLOAT.fullmatch(text) and (anything or float in self.classes):
            return float(text)
        return text

    def _subclasses(self, *bases: type) -> list[Any]:
        return [each for each in self.classes if isinstance(each, type) and issubclass(each, bases)]


def _alternatives(annotation: Any) -> Iterator[Any]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        for argument in arguments:
            yield from _alternatives(argument)
    elif origin is Annotated:
        yield from _alternatives(arguments[0])
    elif origin is Literal:
        yield from map(type, arguments)
    elif isinstance(annotation, type) and issubclass(annotation, Enum):
        yield from (type(member.value) for member in annotation)
    elif hasattr(annotation, "__value__"):  # A type alias.
        yield from _alternatives(annotation.__value__)
    elif hasattr(annotation, "__supertype__"):  # A NewType.
        yield from _alternatives(annotation.__supertype__)
    else:
        yield Any if annotation is object or isinstance(annotation, typing.ForwardRef | str) else annotation


def _fields(model: type[BaseModel]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in model.model_fields.items()}


def _default_in(container: type, key: str) -> Iterator[Any]:
    """Yield the default of `key`, if `container` is a class that declares this key."""
    if issubclass(container, BaseModel):
        if field := _fields(container).get(key):
            is_computed = field.default_factory_takes_validated_data
            yield [] if field.is_required() else None if is_computed else field.get_default(call_default_factory=True)
    elif dataclasses.is_dataclass(container):
        for each in dataclasses.fields(container):
            if each.name == key and each.default_factory is not dataclasses.MISSING:
                yield each.default_factory()
            elif each.name == key:
                yield [] if each.default is dataclasses.MISSING else each.default
    elif hasattr(container, "__required_keys__") and key in typing.get_type_hints(container):  # A TypedDict.
        yield []


def _annotations_at(option: Any, key: str | int) -> list[Any]:
    container, arguments = get_origin(option) or option, get_args(option)
    if container is Any:
        return [Any]
    if not isinstance(container, type) or issubclass(container, str | bytes):
        return []
    if issubclass(container, BaseModel):
        if field := _fields(container).get(str(key)):
            return [field.annotation]
        return [Any] if container.model_config.get("extra") == "allow" else []
    if dataclasses.is_dataclass(container) or hasattr(container, "__required_keys__"):  # Or a TypedDict.
        return [hint for name, hint in typing.get_type_hints(container).items() if name == key]
    if issubclass(container, Mapping) and isinstance(key, str):
        return [arguments[-1] if arguments else Any]
    if issubclass(container, Collection) and not issubclass(container, Mapping) and isinstance(key, int):
        return [argument for argument in arguments if argument is not ...] or [Any]
    return []
