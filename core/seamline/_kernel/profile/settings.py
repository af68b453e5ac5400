"""Validates a row's settings against its plugin's `Config`, and reports each error at its file and line."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import pydantic
from pydantic_core import ErrorDetails

from seamline._kernel.profile import additions, deny_lists
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.yaml_nodes import Node
from seamline._util import variables
from seamline._util.errors import suggest
from seamline._util.secrets import Secrets, is_masked

Path = tuple[str | int, ...]
_CREDENTIAL_HEADER = re.compile("auth|key|token|secret|cookie", re.IGNORECASE)


def validate(
    row: Row,
    node: Node,
    model: type[pydantic.BaseModel],
    profile: Profile,
    secrets: Secrets,
    skip: Iterable[str] = (),
    granted: Collection[str] = (),
) -> pydantic.BaseModel | None:
    """Return the plugin's config. If the settings are invalid, add to `profile.problems` and return None.

    The paths in the settings that `granted` names are for the agent to use. Other paths are inputs of the profile.
    """
    reader = _Reader(row, profile, secrets, {(key,) for key in skip}, granted)
    expected = ExpectedType(model)
    values = reader.read(node, expected, ())
    secrets.add_settings(values)
    for path, origin in row.unused_deletions.items():
        reader.check_unused_deletion(Node(None, origin), expected, path)
    try:
        config = model.model_construct() if not values and _has_plain_defaults(model) else model.model_validate(values)
    except pydantic.ValidationError as invalid:
        for error in invalid.errors(include_url=False, include_input=False):
            reader.report(error, node, expected)
        return None
    return None if reader.failed else config


def _has_plain_defaults(model: type[pydantic.BaseModel]) -> bool:
    """Tell whether the defaults can be used without a validator. Building validators is much of the start-up time."""
    checks = model.__pydantic_decorators__
    is_custom = model.__pydantic_custom_init__ or model.model_config.get("validate_default")
    has_checked_field = any(field.is_required() or field.validate_default for field in model.model_fields.values())
    return not (is_custom or checks.model_validators or checks.root_validators or has_checked_field)


def _example(stand_in: str, expected: ExpectedType, key: str) -> object:
    """Return a value of the right form for a setting whose variable is not set, so that a review can go on."""
    if str in expected.classes or expected.is_path:
        return f"https://{stand_in}" if re.search("url$|^endpoint$", key) else stand_in
    return True if bool in expected.classes else 1 if {int, float} & {*expected.classes} else stand_in


class _Reader:
    def __init__(
        self, row: Row, profile: Profile, secrets: Secrets, skipped: set[Path], granted: Collection[str]
    ) -> None:
        self.row = row
        self.profile = profile
        self.secrets = secrets
        self.skipped = skipped
        self.granted = granted
        self.failed: set[Path] = set()

    def read(self, node: Node, expected: ExpectedType, path: Path) -> Any:
        if isinstance(node.value, dict):
            self._rename(node.value, expected, path)
            return dict(self._entries(node.value, expected, path))
        if isinstance(node.value, list):
            return [self.read(item, expected.at(index), (*path, index)) for index, item in enumerate(node.value)]
        return None if node.value is None else self._scalar(node, node.value, expected, path)

    def _scalar(self, node: Node, written: str, expected: ExpectedType, path: Path) -> Any:
        if is_masked(written):
            self._fail(node, path, "this value was masked by --dump-config. Write the real value or a ${VARIABLE}.")
        try:
            text = variables.expand(written)
        except variables.VariableError as error:
            return self._fail(node, path, str(error))
        if variables.is_stand_in(written, text) and not expected.is_secret:
            return _example(text, expected, str(path[-1]))
        if expected.is_secret or (path[-2:-1] == ("headers",) and _CREDENTIAL_HEADER.search(str(path[-1]))):
            self.secrets._hidden_variables.update(variables.names(written))
            self.secrets._hide_value(text)
            if re.search(r"(^| )\$[A-Z_][A-Z0-9_]*$", written):
                self.profile.notices.add(node.origin, f"{self._name(path)} is used as typed. A variable is ${{NAME}}.")
        if text and expected.is_path and node.origin != additions.DEFAULT:
            return self.profile.sources.absolute(text, node.origin, is_input=path[0] not in self.granted)
        return expected.read(text) if node.style == "plain" and text == written else text

    def _rename(self, entries: dict[str, Node], expected: ExpectedType, path: Path) -> None:
        for old, new in getattr(expected.model, "renamed_keys", {}).items():
            if node := entries.pop(old, None):
                entries.setdefault(new, node)
                self.profile.notices.add(node.origin, f'{self._name((*path, old))} is now called "{new}".')

    def _entries(self, entries: dict[str, Node], expected: ExpectedType, path: Path) -> Iterator[tuple[str, Any]]:
        for key, node in entries.items():
            inner, here = expected.at(key), (*path, key)
            if key.endswith("+") and not self._check_plus_key(node, expected, here):
                continue
            if inner.options or not expected.model:
                yield key, self.read(node, inner, here)
            elif here not in self.skipped:
                # pydantic is not enough here, because a nested plain BaseModel silently drops a misspelt key.
                self._no_such_setting(node, expected, here)

    def _check_plus_key(self, node: Node, expected: ExpectedType, path: Path) -> bool:
        """Check a key that ends in `+` and that `additions` left alone. Return whether it is an ordinary key."""
        key = str(path[-1])
        if expected.added_key(key):
            is_deny = str(path[0]).removesuffix("+") == deny_lists.KEY
            cause = "deny lists always add up" if is_deny else "an item of a list inherits nothing"
            self._fail(node, path, f'{cause}. Write "{key[:-1]}" without the "+".')
            return False
        if isinstance(node.value, list) and expected.at(key).options and not (key in expected.fields or "++" in key):
            message = f'{self._name(path)} adds to no list. You choose the keys here, so "+" is part of this key.'
            self.profile.notices.add(node.origin, f'{message} To change "{key[:-1]}", give its whole list.')
        return True

    def check_unused_deletion(self, node: Node, expected: ExpectedType, path: Path) -> None:
        for key in path[:-1]:
            expected = expected.at(key)
        if expected.added_key(str(path[-1])):
            self._check_plus_key(node, expected, path)
        elif not expected.model:
            self.profile.warnings.add(node.origin, f"{self._name(path)}: there was nothing of this name to delete.")
        elif not expected.at(path[-1]).options and path not in self.skipped:
            self._no_such_setting(node, expected, path)

    def _no_such_setting(self, node: Node, expected: ExpectedType, path: Path) -> None:
        key = str(path[-1])
        known = [f"{name}+" for name in expected.fields if key.endswith("+") and expected.at(name).at(0).options]
        advice = suggest(key, known or expected.fields) if expected.fields else "This plugin has no settings."
        if path == ("config",):
            advice = 'Leave out "config".'
        elif node.origin.source == "--set" and key[:1].isdigit():
            advice = """Put a key that has a dot in double quotes: 'a."gpt-4.1".b=c'."""
        self._fail(node, path, f"there is no such setting. {advice}")

    def report(self, error: ErrorDetails, node: Node, expected: ExpectedType) -> None:
        """Report a pydantic error. Its location has extra steps for unions, so only steps in the YAML are followed."""
        path: Path = ()
        for step in error["loc"]:
            children: dict[Any, Node] = {}
            if isinstance(node.value, dict | list):
                children = node.value if isinstance(node.value, dict) else dict(enumerate(node.value))
            if step in children:
                node, expected, path = children[step], expected.at(step), (*path, step)
        if error["type"] == "missing":
            self._fail(node, (*path, error["loc"][-1]), "this setting is required. Add it.")
        elif error["type"] == "literal_error" and isinstance(node.value, str):
            choices = re.findall(r"'([^']*)'", error["msg"]) or re.findall(r"\d+", error["msg"])
            self._fail(node, path, f"{node.value!r} is not one of its values. {suggest(node.value, choices)}")
        elif error["type"] == "list_type":
            self._fail(node, path, "this should be a list, such as [one] or [one, two].")
        elif error["type"] in ("model_type", "dict_type"):
            self._fail(node, path, 'this should be a mapping of "key: value" lines.')
        else:
            names = variables.names(node.value) if isinstance(node.value, str) else []
            source = f" It comes from ${{{names[0]}}}." if names else ""
            self._fail(node, path, f"{error['msg'].removeprefix('Value error, ').rstrip('.')}.{source}")

    def _fail(self, node: Node, path: Path, message: str) -> None:
        if path not in self.failed:
            self.failed.add(path)
            self.profile.problems.add(node.origin, f"{self._name(path)}: {message}")

    def _name(self, path: Path) -> str:
        return ".".join(map(str, (self.row.id, *path)))
