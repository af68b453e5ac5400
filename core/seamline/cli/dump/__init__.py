"""`--dump-config`: prints the composed tree as JSON, or as a profile that composes to the same tree."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

import yaml

from seamline._harness.reach import reach
from seamline._kernel import requirements
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.sources import SHIPPED, find
from seamline._kernel.profile.yaml_nodes import Node, entries_of, merge
from seamline._kernel.tree import Tree
from seamline._util import variables
from seamline._util.terminal import Colours
from seamline.cli.dump import reach_table, seam_map
from seamline.cli.dump.settings import DEFAULT, Setting, effective_config
from seamline.text import inert

COMMENT_COLUMN = 44
_CONFIG_HINT = "for why a setting has its value: seamline config ID.KEY"
_PLAIN = re.compile(r"(?!(?i:true|false|null|yes|no|on|off|y|n)\Z)[A-Za-z_/][\w./@+:-]*(?<!:)\Z")
VENDORS = "vendors"


def dump(tree: Tree, out: TextIO, *, as_json: bool, unfold: bool) -> None:
    if as_json:
        print(json.dumps(as_data(tree), indent=2), file=out, flush=True)
    else:
        print(*_YamlDump(tree, Colours(out), unfold).document(), sep="\n", file=out, flush=True)


def as_data(tree: Tree) -> dict[str, Any]:
    powers = reach(tree)
    return {
        "plugins": [_row_as_json(row, tree) for row in tree.profile.root.children],
        "seams": seam_map.as_json(tree),
        "powers": list(map(reach_table.as_json, powers)),
        "warnings": seam_map.warnings(tree),
        "errors": tree.profile.problems.lines(),
    }


def _row_as_json(row: Row, tree: Tree) -> dict[str, Any]:
    config, structure = effective_config(row, tree), _structure_of(row)
    origin = {"row": str(row.origin), "config": dict(_origins(config, ""))}
    return {
        "id": row.id,
        "name": row.name,
        **({"package": package} if (package := _package_of(row, tree)) else {}),
        "disabled": row.disabled,
        **structure,
        "config": config.value,
        "origin": origin | {key: str(row.origins[key]) for key in structure},
        "plugins": [_row_as_json(child, tree) for child in row.children],
    }


def _package_of(row: Row, tree: Tree) -> str:
    """Return the name and version of a third party's package."""
    entries = [] if tree.loader.is_shipped(name := row.name or "") else tree.loader.installed.get(name, [])
    return " or ".join(f"{entry.dist.name} {entry.dist.version}" for entry in entries if entry.dist)


def _origins(setting: Setting, path: str) -> Iterator[tuple[str, str]]:
    for key, child in setting.children.items():
        yield from _origins(child, f"{path}{key}.") if child.children else [(path + key, child.origin)]


def _structure_of(row: Row) -> dict[str, Any]:
    return {key: getattr(row, key) for key in ("disabled", "isolate", "prefix") if getattr(row, key)}


class _Line(NamedTuple):
    indent: str
    key: str
    value: str = ""
    comment: str = ""


class _YamlDump:
    def __init__(self, tree: Tree, colours: Colours, unfold: bool) -> None:
        self.tree = tree
        self.colours = colours
        self.unfold = unfold
        self.folded = {} if unfold else unchanged_vendor_routes(tree.profile)

    def document(self) -> Iterator[str]:
        rows = [row for row in self.tree.profile.root.children if not self.is_as_shipped(row)]
        if self.folded:
            yield self.render(_Line("", "extends", VENDORS, "the shipped protocols and routes; --all unfolds them"))
        for number, (spec, origin) in enumerate(requirements.parse_all(self.tree.profile).items()):
            if not number:
                yield self.render(_Line("", "requires"))
            yield self.render(_Line("  - ", "", to_yaml(variables.escape(str(spec))), str(origin)))
        yield self.render(_Line("", "plugins", "" if rows else "[]", _CONFIG_HINT))
        yield from (self.render(line) for row in rows for line in self.row(row, "  "))
        yield self.colours("# seam ← providers [routes] → consumers", "quiet")
        for line in seam_map.as_text(self.tree, self.folded, self.colours):
            yield f"{self.colours('#', 'quiet')} {line}"
        yield self.colours("# what the agent can do", "quiet")
        for line in reach_table.as_text(reach(self.tree), self.colours, unfold=self.unfold):
            yield f"{self.colours('#', 'quiet')} {line}"

    def is_as_shipped(self, row: Row) -> bool:
        if row not in self.folded or _structure_of(row) or row.children:
            return False
        config = entries_of(row.config)
        return list(config) == ["routes"] and list(entries_of(config["routes"])) == self.folded[row]

    def row(self, row: Row, indent: str) -> Iterator[_Line]:
        config, structure, inner = effective_config(row, self.tree), _structure_of(row), indent + "  "
        names = {key: variables.escape(text) for key, text in (("id", row.id), ("name", row.name)) if text}
        if row.id == row.name:
            del names["id"]
        origin = "; ".join(filter(None, [str(row.origin), _package_of(row, self.tree)]))
        if config.children and all(each.is_implicit and each.value is None for each in config.children.values()):
            origin, config.children = f"{origin}; unset: {', '.join(config.children)}", {}
        if len(names) == 2 and not (config.children or structure or row.children):
            yield _Line(f"{indent}- ", "", to_yaml(names), origin)
            return
        if row.name and not (structure or row.children) and (defaults := _short_defaults(config)):
            comment = f"{origin}; config: {_defaults_comment(config)}"
            yield _Line(f"{indent}- ", "", to_yaml(names | {"config": defaults}), comment)
            return
        (first, text), *others = names.items()
        yield _Line(f"{indent}- ", first, to_yaml(text), origin)
        yield from (_Line(inner, key, to_yaml(text)) for key, text in others)
        yield from (_Line(inner, key, to_yaml(value), str(row.origins[key])) for key, value in structure.items())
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
            yield _Line(indent, key, to_yaml(setting.value), setting.origin)
            return
        if defaults := _short_defaults(setting):
            yield _Line(indent, key, to_yaml(defaults), _defaults_comment(setting))
            return
        written = {name: child for name, child in setting.children.items() if not child.is_implicit}
        yield _Line(indent, key, "" if written else "{}", _unset_comment(setting))
        for name, child in written.items():
            yield from self.setting(name, child, indent + "  ")

    def render(self, line: _Line) -> str:
        key = f"{to_yaml(line.key)}:" if line.key else ""
        if key and line.value:
            key += " "
        is_name = line.indent.endswith("- ")
        text = line.indent + self.colours(key, "key") + self.colours(line.value, "name" if is_name else "value")
        if not line.comment:
            return text
        padding = " " * max(2, COMMENT_COLUMN - len(line.indent + key + line.value))
        is_quiet = line.comment.startswith((DEFAULT, "unset: ", "shipped/", "shipped: ", "the shipped ", _CONFIG_HINT))
        is_quiet = is_quiet and not line.comment.startswith(f"{DEFAULT}, ")  # A layer has added to the default list.
        return text + padding + self.colours(f"# {line.comment}", "quiet" if is_quiet else "changed")


def _short_defaults(setting: Setting) -> dict[str, Any] | None:
    """Return the values inside `setting`, if all of them are defaults and they fit on one line."""
    written = {name: child.value for name, child in setting.children.items() if not child.is_implicit}
    are_defaults = all(child.origin == DEFAULT for child in setting.children.values())
    return written if are_defaults and len(to_yaml(written)) <= 2 * COMMENT_COLUMN else None


def _defaults_comment(defaults: Setting) -> str:
    return "; ".join(filter(None, [DEFAULT, _unset_comment(defaults)]))


def _unset_comment(setting: Setting) -> str:
    implicit = {name: child for name, child in setting.children.items() if child.is_implicit}
    names = [name if child.value is None else f"{name} (a secret default)" for name, child in implicit.items()]
    return f"unset: {', '.join(names)}" if names else ""


def to_yaml(value: Any) -> str:
    """Return `value` as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_yaml(key)}: {to_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_yaml, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if _PLAIN.match(value):
        return value
    quoted = yaml.dump(value, default_style='"', allow_unicode=True, width=math.inf)
    return inert(quoted.rstrip("\n"))  # The escapes of `inert` are valid YAML.


def unchanged_vendor_routes(profile: Profile) -> dict[Row, list[str]]:
    """Return each row's routes that are exactly as shipped. A dump leaves them out, and extends `vendors` instead.

    The result is empty if extending `vendors` would compose to a different tree.
    """
    layers, shipped = profile.sources.layers, SHIPPED / f"{VENDORS}.yaml"
    if not layers or layers[0].file != shipped or find(VENDORS) != shipped:
        return {}
    folded = {}
    for node in layers[0].rows:
        entries = entries_of(node)
        row = profile.rows[str(entries["name"].value)]
        original = merge(None, entries["config"])
        if row.name != row.id or _has_lost_key(original, row.config):
            return {}
        before, now = (entries_of(entries_of(config)["routes"]) for config in (original, row.config))
        folded[row] = [name for name, route in before.items() if now[name] == route]
    return folded


def _has_lost_key(original: Node, current: Node | None) -> bool:
    return current is None or any(
        _has_lost_key(old, entries_of(current).get(key)) for key, old in entries_of(original).items()
    )
