"""A row's effective config as it may be shown: defaults filled in, origins attached and secrets masked."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from seamline.kernel import secrets, variables
from seamline.kernel.errors import SeamlineError
from seamline.kernel.nodes import Node
from seamline.kernel.plugins import Plugin
from seamline.kernel.rows import Row
from seamline.kernel.shapes import Shape
from seamline.kernel.sources import Sources
from seamline.kernel.tree import Tree, route_settings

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


def config_shape(row: Row, tree: Tree) -> Shape:
    plugin = _plugin_of(row, tree)
    return Shape(plugin.config) if plugin else Shape()


def shown_config(node: Node, row: Row, tree: Tree) -> Setting:
    """`node` is the row's config, or what one layer gave of it."""
    plugin, sources = _plugin_of(row, tree), tree.profile.sources
    if plugin is None:
        return _setting(node, Shape(), sources)
    config = _setting(node, Shape(plugin.config), sources)
    assert isinstance(node.value, dict)
    for key in set(route_settings(plugin, tree.seams)).intersection(node.value):
        config.children[key] = _setting(node.value[key], Shape(str), sources)
        config.value[key] = config.children[key].value
    return config


def _plugin_of(row: Row, tree: Tree) -> Plugin | None:
    """Someone else's plugin is not imported for a disabled row. Any of its values may then be a secret."""
    if row.name and row.config and tree.loader.is_shipped(row.name):
        with suppress(SeamlineError):
            tree.loader.load(row.name)
    return tree.loader.loaded.get(row.name or "") if row.enabled or row.config else None


def _setting(node: Node, shape: Shape, sources: Sources, masked: bool = False, key: str = "") -> Setting:
    masked = masked or shape.secret or not shape.options
    if isinstance(node.value, dict):
        children = {
            name: _setting(child, shape.at(name), sources, masked or _is_sensitive(name, child), name)
            for name, child in node.value.items()
        }
        for name, field in shape.fields.items():
            if name not in children and not field.is_required():
                children[name] = Setting(default_of(field), DEFAULT, {})
        return Setting({name: child.value for name, child in children.items()}, str(node.origin), children)
    value: Any = None
    if isinstance(node.value, list):
        secret = _secret_arguments(node.value) if key in ("args", "extra_args", "command") else ()
        value = [
            _setting(item, shape.at(at), sources, masked or at in secret).value for at, item in enumerate(node.value)
        ]
    elif node.value is not None and masked:
        value = secrets.mask(node.value)
    elif node.value and shape.is_path and not node.value.startswith("${"):  # The dump may be saved anywhere.
        value = sources.absolute(node.value, node.origin)
    elif node.value is not None:
        text = secrets.mask_in_url(node.value)
        takes_text = str in shape.classes or Any in shape.classes  # Otherwise "5" is 5, even in quotes.
        value = text if node.style != "plain" and takes_text else shape.read(text)
    return Setting(value, str(node.origin), {}, is_secret=masked)


def _is_sensitive(key: str, node: Node) -> bool:
    is_pasted_key = key.endswith("key_env") and not re.fullmatch(r"[A-Z0-9_]+|\$\{.*\}", str(node.value))
    return key in ("headers", "env") or is_pasted_key


def _secret_arguments(nodes: list[Node]) -> list[int]:
    """As in `--token VALUE`, `--api-key=VALUE` or `Authorization: Bearer VALUE`, unless VALUE is just a variable."""
    name, words = r"(?i)(api[_-]?key|token|secret|password|authorization)", [str(node.value) for node in nodes]
    holds_one = name + r"(=|: *+|(?<=--token) )(?!(bearer |basic |token )?\$\{\w+(:-)?\})\S"
    return [
        at
        for at, (before, word) in enumerate(zip(["", *words], words, strict=False))
        if re.search(holds_one, word) or (before[:1] == "-" != word[:1] and re.search(f"{name}$", before))
    ]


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
