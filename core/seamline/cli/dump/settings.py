"""A row's effective config as it may be shown: defaults filled in, origins attached and secrets masked."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from seamline._kernel.plugins import Plugin
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node
from seamline._kernel.tree import Tree, route_settings
from seamline._util import secrets, variables
from seamline._util.errors import SeamlineError
from seamline._util.secrets import detection

Keys = tuple[str | int, ...]
DEFAULT = "default"
_PYDANTIC_MASK = "**********"


@dataclass
class Setting:
    value: Any  # Plain data. A list is one value, since a later layer replaces it whole.
    origin: str
    children: dict[str, Setting]
    is_secret: bool = False

    @property
    def implicit(self) -> bool:
        """A default that a profile cannot spell out: it is null, or masked."""
        return self.origin == DEFAULT and (self.value is None or secrets.MASK in str(self.value))


def effective_config(row: Row, tree: Tree) -> Setting:
    return shown_config(row.config or Node({}, row.origin), row, tree)


def config_shape(row: Row, tree: Tree) -> ExpectedType:
    plugin = _plugin_of(row, tree)
    return ExpectedType(plugin.config) if plugin else ExpectedType()


def shown_config(node: Node, row: Row, tree: Tree) -> Setting:
    """`node` is the row's config, or what one layer gave of it."""
    plugin = _plugin_of(row, tree)
    tree.secrets._refresh()
    if plugin is None:
        return _setting(node, ExpectedType(), tree)
    config = _setting(node, ExpectedType(plugin.config), tree)
    assert isinstance(node.value, dict)
    for key in set(route_settings(plugin, tree.seams)).intersection(node.value):
        config.children[key] = _setting(node.value[key], ExpectedType(str), tree, path=(key,))
        config.value[key] = config.children[key].value
    return config


def _plugin_of(row: Row, tree: Tree) -> Plugin | None:
    """Someone else's plugin is not imported for a disabled row. Any of its values may then be a secret."""
    if row.name and row.config and tree.loader.is_shipped(row.name):
        with suppress(SeamlineError):
            tree.loader.load(row.name)
    return tree.loader.loaded.get(row.name or "") if row.enabled or row.config else None


def _setting(node: Node, shape: ExpectedType, tree: Tree, masked: bool = False, path: Keys = ()) -> Setting:
    masked = masked or shape.secret or not shape.options
    if isinstance(node.value, dict):
        children = {
            name: _setting(child, shape.at(name), tree, masked or _is_sensitive(name, child), (*path, name))
            for name, child in node.value.items()
        }
        for name, field in shape.fields.items():
            if name not in children and not field.is_required():
                children[name] = Setting(shown_default(field, (*path, name)), DEFAULT, {})
        return Setting({name: child.value for name, child in children.items()}, str(node.origin), children)
    value: Any = None
    if isinstance(node.value, list):
        words = [str(item.value) for item in node.value] if path[-1] in secrets.ARGUMENT_SETTINGS else []
        secret = dict(detection.find_in_arguments(words))
        value = [
            _setting(item, shape.at(at), tree, masked or at in secret, (*path, at)).value
            for at, item in enumerate(node.value)
        ]
    elif node.value is not None and (masked := masked or _holds_secret(node, shape, tree, path)):
        value = secrets.mask_setting(node.value)
    elif node.value and shape.is_path and not node.value.startswith("${"):  # The dump may be saved anywhere.
        value = tree.profile.sources.absolute(node.value, node.origin)
    elif node.value is not None:
        text = secrets.mask_in_url(node.value)
        takes_text = str in shape.classes or Any in shape.classes  # Otherwise "5" is 5, even in quotes.
        value = text if node.style != "plain" and takes_text else shape.read(text)
    return Setting(value, str(node.origin), {}, is_secret=masked)


def _is_sensitive(key: str, node: Node) -> bool:
    is_pasted_key = key.endswith("key_env") and not re.fullmatch(r"[A-Z0-9_]+|\$\{.*\}", str(node.value))
    return key in ("headers", "env") or is_pasted_key


def _holds_secret(node: Node, shape: ExpectedType, tree: Tree, path: Keys) -> bool:
    """Apart from a URL's, which is masked where it stands."""
    text = secrets.mask_in_url(str(node.value))
    if shape.is_path or not isinstance(shape.read(text), str):
        return bool(re.fullmatch(r"\d{4,}", text)) and detection.classify_name(str(path[-1])) == "secret"  # A PIN.
    inner = (each for each in detection.find_in_text(text) if secrets.MASK not in each)
    return secrets.is_secret_setting(path, text) or any(inner) or tree.secrets.masked(text) != text


def shown_default(field: FieldInfo, path: Keys) -> Any:
    default = default_of(field)
    return secrets.MASK if isinstance(default, str) and secrets.is_secret_setting(path, default) else default


def default_of(field: FieldInfo) -> Any:
    if field.default_factory_takes_validated_data:
        return None
    return _as_written(to_jsonable_python(field.get_default(call_default_factory=True), by_alias=True, fallback=str))


def _as_written(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_written(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_written, value))
    if isinstance(value, str):
        return secrets.MASK if value == _PYDANTIC_MASK else variables.escape(value)
    return value
