"""A row's settings as they may be shown: with defaults filled in, origins attached and secrets masked."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from seamline._kernel.plugins import Plugin
from seamline._kernel.profile import additions
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node, Problems, entries_of
from seamline._kernel.tree import Tree, route_settings
from seamline._util import secrets, variables
from seamline._util.errors import SeamlineError
from seamline._util.secrets import detection

Keys = tuple[str | int, ...]
DEFAULT = str(additions.DEFAULT)
_PYDANTIC_MASK = "**********"


@dataclass
class Setting:
    """One value of a config, with its origin. A mapping also has a `Setting` for each key."""

    value: Any  # Plain data. A list is one value, whose origin names each layer that added to it.
    origin: str
    children: dict[str, Setting]
    is_secret: bool = False

    @property
    def is_implicit(self) -> bool:
        """Whether this is a default that a profile cannot write out, because it is null or masked."""
        return self.origin == DEFAULT and (self.value is None or secrets.MASK in str(self.value))

    def at(self, keys: Keys) -> Setting | None:
        """Return the setting at a path below this setting, or None if there is none."""
        if not keys:
            return self
        if self.origin == DEFAULT and isinstance(self.value, dict) and keys[0] in self.value:
            return Setting(self.value[keys[0]], DEFAULT, {}).at(keys[1:])
        child = self.children.get(str(keys[0]))
        return child.at(keys[1:]) if child else None


def effective_config(row: Row, tree: Tree) -> Setting:
    """Return the row's settings after all layers are merged."""
    is_pending = row.has_plus_keys and row not in tree.plugins  # Composing makes the additions of enabled rows only.
    config = additions.config_of(row, config_type(row, tree), Problems()) if is_pending else row.config
    return describe_config(config or Node({}, row.origin), row, tree)


def config_type(row: Row, tree: Tree) -> ExpectedType:
    plugin = _plugin_of(row, tree)
    return ExpectedType(plugin.config) if plugin else ExpectedType()


def describe_config(node: Node, row: Row, tree: Tree) -> Setting:
    """Describe `node`, which is the row's merged config or one layer's part of it."""
    plugin, entries = _plugin_of(row, tree), entries_of(node)
    tree.secrets._refresh()
    config = _describe(node, config_type(row, tree), tree)
    for key in entries.keys() & route_settings(plugin, tree.seams) if plugin else ():
        config.children[key] = _describe(entries[key], ExpectedType(str), tree, path=(key,))
        config.value[key] = config.children[key].value
    return config


def _plugin_of(row: Row, tree: Tree) -> Plugin | None:
    """Return the row's plugin. A third-party plugin of a disabled row is not imported, so its values are masked."""
    if row.name and row.config and tree.loader.is_shipped(row.name):
        with suppress(SeamlineError):
            tree.loader.load(row.name)
    return tree.loader.loaded.get(row.name or "") if row.enabled or row.config else None


def _describe(node: Node, expected: ExpectedType, tree: Tree, masked: bool = False, path: Keys = ()) -> Setting:
    masked = masked or expected.is_secret or not expected.options
    if isinstance(node.value, dict):
        children = {
            name: _describe(child, expected.at(name), tree, masked or _is_sensitive(name, child), (*path, name))
            for name, child in node.value.items()
        }
        for name, field in expected.fields.items():
            if name not in children and not field.is_required():
                children[name] = Setting(masked_default(field, (*path, name)), DEFAULT, {})
        return Setting({name: child.value for name, child in children.items()}, str(node.origin), children)
    value: Any = None
    if isinstance(node.value, list):
        words = [str(item.value) for item in node.value] if path[-1] in secrets.ARGUMENT_SETTINGS else []
        secret_at = dict(detection.find_in_arguments(words))
        value = [
            _describe(item, expected.at(index), tree, masked or index in secret_at, (*path, index)).value
            for index, item in enumerate(node.value)
        ]
    elif node.value is not None and (masked := masked or _holds_secret(node, expected, tree, path)):
        value = secrets.mask_setting(node.value)
    elif node.value and expected.is_path and not node.value.startswith("${") and node.origin != additions.DEFAULT:
        value = tree.profile.sources.absolute(node.value, node.origin)  # A dump may be saved in any folder.
    elif node.value is not None:
        text = secrets.mask_in_url(node.value)
        takes_text = str in expected.classes or Any in expected.classes  # Otherwise "5" is 5, even in quotes.
        value = text if node.style != "plain" and takes_text else expected.read(text)
    return Setting(value, str(node.origin), {}, is_secret=masked)


def _is_sensitive(key: str, node: Node) -> bool:
    is_pasted_key = key.endswith("key_env") and not re.fullmatch(r"[A-Z0-9_]+|\$\{.*\}", str(node.value))
    return key in ("headers", "env") or is_pasted_key


def _holds_secret(node: Node, expected: ExpectedType, tree: Tree, path: Keys) -> bool:
    """Whether the value has a secret. A secret inside a URL does not count, because it is masked in place."""
    text = secrets.mask_in_url(str(node.value))
    if expected.is_path or not isinstance(expected.read(text), str):
        return bool(re.fullmatch(r"\d{4,}", text)) and detection.classify_name(str(path[-1])) == "secret"  # A PIN.
    inner = (each for each in detection.find_in_text(text) if secrets.MASK not in each)
    return secrets.is_secret_setting(path, text) or any(inner) or tree.secrets.masked(text) != text


def masked_default(field: FieldInfo, path: Keys) -> Any:
    default = default_of(field)
    return secrets.MASK if isinstance(default, str) and secrets.is_secret_setting(path, default) else default


def default_of(field: FieldInfo) -> Any:
    if field.default_factory_takes_validated_data:
        return None
    default = field.get_default(call_default_factory=True)
    return _escape_default(to_jsonable_python(default, by_alias=True, fallback=str))


def _escape_default(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_default(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_escape_default, value))
    if isinstance(value, str):
        return secrets.MASK if value == _PYDANTIC_MASK else variables.escape(value)
    return value
