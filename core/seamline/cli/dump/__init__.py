"""`--dump-config`: the composed tree, as a profile that composes to the same tree, or as JSON."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

import yaml

from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.sources import SHIPPED, find
from seamline._kernel.profile.yaml_nodes import Node, entries_of, merge
from seamline._kernel.tree import Tree
from seamline._util import variables
from seamline._util.terminal import Colours
from seamline.cli.dump import seam_map
from seamline.cli.dump.settings import DEFAULT, Setting, effective_config
from seamline.text import inert

COMMENT_COLUMN = 44
_WHY = "for why a setting has its value: seamline config ID.KEY"
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)\Z)[A-Za-z_/][\w./@+:-]*(?<!:)\Z")
VENDORS = "vendors"


def dump(tree: Tree, out: TextIO, *, as_json: bool, unfold: bool) -> None:
    if as_json:
        print(json.dumps(as_data(tree), indent=2), file=out, flush=True)
    else:
        print(*_Yaml(tree, Colours(out), unfold).document(), sep="\n", file=out, flush=True)


def as_data(tree: Tree) -> dict[str, Any]:
    return {
        "plugins": [_row_as_json(row, tree) for row in tree.profile.root.children],
        "seams": seam_map.as_json(tree),
        "warnings": seam_map.warnings(tree),
        "errors": tree.profile.problems.lines(),
    }


def _row_as_json(row: Row, tree: Tree) -> dict[str, Any]:
    config, shape = effective_config(row, tree), _shape_of(row)
    origin = {"row": str(row.origin), "config": dict(_origins(config, ""))}
    return {
        "id": row.id,
        "name": row.name,
        "disabled": row.disabled,
        **shape,
        "config": config.value,
        "origin": origin | {key: str(row.origins[key]) for key in shape},
        "plugins": [_row_as_json(child, tree) for child in row.children],
    }


def _origins(setting: Setting, path: str) -> Iterator[tuple[str, str]]:
    for key, child in setting.children.items():
        yield from _origins(child, f"{path}{key}.") if child.children else [(path + key, child.origin)]


def _shape_of(row: Row) -> dict[str, Any]:
    return {key: getattr(row, key) for key in ("disabled", "isolate", "prefix") if getattr(row, key)}


class _Line(NamedTuple):
    indent: str
    key: str
    value: str = ""
    comment: str = ""


class _Yaml:
    def __init__(self, tree: Tree, paint: Colours, unfold: bool) -> None:
        self.tree = tree
        self.paint = paint
        self.folded = {} if unfold else unchanged_vendor_routes(tree.profile)

    def document(self) -> Iterator[str]:
        rows = [row for row in self.tree.profile.root.children if not self.is_as_shipped(row)]
        if self.folded:
            yield self.render(_Line("", "extends", VENDORS, "the shipped protocols and routes; --all unfolds them"))
        yield self.render(_Line("", "plugins", "" if rows else "[]", _WHY))
        yield from (self.render(line) for row in rows for line in self.row(row, "  "))
        yield self.paint("# seam ← providers [routes] → consumers", "quiet")
        for line in seam_map.as_text(self.tree, self.folded, self.paint):
            yield f"{self.paint('#', 'quiet')} {line}"

    def is_as_shipped(self, row: Row) -> bool:
        if row not in self.folded or _shape_of(row) or row.children:
            return False
        config = entries_of(row.config)
        return list(config) == ["routes"] and list(entries_of(config["routes"])) == self.folded[row]

    def row(self, row: Row, indent: str) -> Iterator[_Line]:
        config, shape, inner = effective_config(row, self.tree), _shape_of(row), indent + "  "
        names = {key: variables.escape(text) for key, text in (("id", row.id), ("name", row.name)) if text}
        if row.id == row.name:
            del names["id"]
        origin = str(row.origin)
        if config.children and all(each.implicit and each.value is None for each in config.children.values()):
            origin, config.children = f"{origin}; unset: {', '.join(config.children)}", {}
        if len(names) == 2 and not (config.children or shape or row.children):
            yield _Line(f"{indent}- ", "", flow(names), origin)
            return
        if row.name and not (shape or row.children) and (defaults := _short_defaults(config)):
            yield _Line(f"{indent}- ", "", flow(names | {"config": defaults}), f"{origin}; config: {_note(config)}")
            return
        (first, text), *others = names.items()
        yield _Line(f"{indent}- ", first, flow(text), origin)
        yield from (_Line(inner, key, flow(text)) for key, text in others)
        yield from (_Line(inner, key, flow(value), str(row.origins[key])) for key, value in shape.items())
        if folded := self.folded.get(row):
            routes = config.children["routes"]
            routes.children = {name: route for name, route in routes.children.items() if name not in folded}
            routes.value, routes.origin = {}, f"shipped: {len(folded)} more, folded"
        if config.children:
            yield from self.setting("config", config, inner)
        if row.children or not row.name:
            yield _Line(inner, "plugins", "" if row.children else "[]")
            yield from (line for child in row.children for line in self.row(child, inner + "  "))

    def setting(self, key: str, setting: Setting, indent: str) -> Iterator[_Line]:
        if not setting.children:
            yield _Line(indent, key, flow(setting.value), setting.origin)
            return
        if defaults := _short_defaults(setting):
            yield _Line(indent, key, flow(defaults), _note(setting))
            return
        written = {name: child for name, child in setting.children.items() if not child.implicit}
        yield _Line(indent, key, "" if written else "{}", _unset(setting))
        for name, child in written.items():
            yield from self.setting(name, child, indent + "  ")

    def render(self, line: _Line) -> str:
        key = f"{flow(line.key)}:" if line.key else ""
        if key and line.value:
            key += " "
        is_name = line.indent.endswith("- ")
        text = line.indent + self.paint(key, "key") + self.paint(line.value, "name" if is_name else "value")
        if not line.comment:
            return text
        padding = " " * max(2, COMMENT_COLUMN - len(line.indent + key + line.value))
        is_ours = line.comment.startswith((DEFAULT, "unset: ", "shipped/", "shipped: ", "the shipped ", _WHY))
        return text + padding + self.paint(f"# {line.comment}", "quiet" if is_ours else "changed")


def _short_defaults(setting: Setting) -> dict[str, Any] | None:
    """What it holds, if that is all defaults, and fits on its own line."""
    written = {name: child.value for name, child in setting.children.items() if not child.implicit}
    are_defaults = all(child.origin == DEFAULT for child in setting.children.values())
    return written if are_defaults and len(flow(written)) <= COMMENT_COLUMN else None


def _note(defaults: Setting) -> str:
    return "; ".join(filter(None, [DEFAULT, _unset(defaults)]))


def _unset(setting: Setting) -> str:
    implicit = {name: child for name, child in setting.children.items() if child.implicit}
    names = [name if child.value is None else f"{name} (a secret default)" for name, child in implicit.items()]
    return f"unset: {', '.join(names)}" if names else ""


def flow(value: Any) -> str:
    """`value` as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.match(value):
        return value
    quoted = yaml.dump(value, default_style='"', allow_unicode=True, width=math.inf)
    return inert(quoted.rstrip("\n"))  # Its escapes are YAML's too.


def unchanged_vendor_routes(profile: Profile) -> dict[Row, list[str]]:
    """The routes of each row that are exactly as shipped. Empty if extending `vendors` would give another tree."""
    layers, shipped = profile.sources.layers, SHIPPED / f"{VENDORS}.yaml"
    if not layers or layers[0].file != shipped or find(VENDORS) != shipped:
        return {}
    folded = {}
    for node in layers[0].rows:
        entries = entries_of(node)
        row = profile.rows[str(entries["name"].value)]
        original = merge(None, entries["config"])
        if row.name != row.id or _lost_a_key(original, row.config):
            return {}
        routes = entries_of(entries_of(row.config)["routes"])
        folded[row] = [
            name for name, route in entries_of(entries_of(original)["routes"]).items() if routes[name] == route
        ]
    return folded


def _lost_a_key(original: Node, now: Node | None) -> bool:
    return now is None or any(_lost_a_key(old, entries_of(now).get(key)) for key, old in entries_of(original).items())
