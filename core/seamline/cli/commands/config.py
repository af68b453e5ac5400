"""`seamline config`: lists the settings, or shows the value that each layer gave one setting."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import reduce

from seamline._harness.flags import split_path
from seamline._kernel.profile import additions
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node, Problems, entries_of
from seamline._kernel.tree import Tree
from seamline._util import variables
from seamline._util.errors import SeamlineError, suggest
from seamline._util.secrets import without_secrets
from seamline._util.terminal import Colours, table
from seamline.cli import process
from seamline.cli.dump import to_yaml
from seamline.cli.dump.settings import DEFAULT, Setting, config_type, describe_config, effective_config, masked_default
from seamline.cli.options import Parser, compose_tree
from seamline.text import inert

Keys = tuple[str, ...]
_IGNORED = "ignored, since it would loosen a guard"
_MAY_BE_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL", re.IGNORECASE)


def main(argv: list[str]) -> int:
    parser = Parser("seamline config", "Show the settings with their origins, or why one of them has its value.")
    parser.add_argument("name", metavar="ID[.KEY]", nargs="?", help="a row, or a setting such as agent-loop.model")
    parser.add_profile_flags()
    parser.add_model_flags()
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        tree = compose_tree(args)
        if tree.profile.sources.complete:
            print(*_describe(args.name, tree, Colours(out)), sep="\n", file=out)
    tree.raise_problems()
    return 0


def _describe(name: str | None, tree: Tree, colours: Colours) -> Iterable[str]:
    if not name:
        return _table((line for row in tree.profile.root.descendants() for line in _row_lines(row, tree)), colours)
    row, keys = _find_row(name, tree)
    if keys == ("disabled",) and row.enabled:
        return _table([[f"{row.id}.disabled", "false", str(row.origins.get("disabled", DEFAULT))]], colours)
    if keys in ((), ("disabled",)) or (keys == ("name",) and "name" not in config_type(row, tree).fields):
        return _table(_row_lines(row, tree), colours)
    if added := reduce(ExpectedType.at, keys[:-1], config_type(row, tree)).added_key(keys[-1]):
        keys = (*keys[:-1], added)
    setting = effective_config(row, tree).at(keys)
    if setting and setting.children:
        return _table(_setting_lines(row, setting, keys), colours)
    return _explain(row, keys, setting, tree, colours)


def _find_row(name: str, tree: Tree) -> tuple[Row, Keys]:
    row, keys = tree.profile.row_at(split_path(name))
    if row is None:
        id = name.partition(".")[0]
        owners = [f"{each.id}.{id}" for each in tree.plugins if id in config_type(each, tree).fields]
        advice = f"Write {' or '.join(owners)}." if owners else suggest(id, tree.profile.rows)
        raise SeamlineError("USAGE", f'there is no row "{id}". {advice}')
    return row, tuple(keys)


def _table(lines: Iterable[list[str]], colours: Colours) -> Iterator[str]:
    return table(["SETTING", "VALUE", "ORIGIN"], [(None, cells) for cells in lines], colours)


def _row_lines(row: Row, tree: Tree) -> Iterator[list[str]]:
    yield [row.id, row.name or "(a branch)", str(row.origin)]
    if not row.enabled:
        yield [f"{row.id}.disabled", "true", str(row.nearest_disabled.origins["disabled"])]
    yield from _setting_lines(row, effective_config(row, tree), ())


def _setting_lines(row: Row, setting: Setting, keys: Keys) -> Iterator[list[str]]:
    for key, child in setting.children.items():
        if child.children:
            yield from _setting_lines(row, child, (*keys, key))
        else:
            yield [_dotted_name(row, (*keys, key)), _format_value(child), child.origin]


def _explain(row: Row, keys: Keys, setting: Setting | None, tree: Tree, colours: Colours) -> Iterator[str]:
    parent_type = reduce(ExpectedType.at, keys[:-1], config_type(row, tree))
    layers, field = list(_layer_lines(row, keys, parent_type, tree)), parent_type.fields.get(keys[-1])
    name = _dotted_name(row, keys)
    if not (setting or layers):
        known = [cells[0] for cells in _setting_lines(row, effective_config(row, tree), ())]
        raise SeamlineError("USAGE", f"there is no setting {name}. {suggest(name, known)}")
    if field and not field.is_required():
        layers.insert(0, [DEFAULT, _format_value(Setting(masked_default(field, keys), DEFAULT, {})), ""])
    yield inert(f"{name} = {_format_value(setting)}")
    if field and field.description:
        yield inert(field.description)
    if not row.enabled:
        yield inert(f"Its row is disabled, by {row.nearest_disabled.origins['disabled']}.")
    yield ""
    yield from table(["LAYER (the last wins)", "VALUE", ""], [(None, cells) for cells in layers], colours)


def _layer_lines(row: Row, keys: Keys, parent_type: ExpectedType, tree: Tree) -> Iterator[list[str]]:
    """Yield the origin, the value and a remark for each layer that set, added to or deleted the setting."""
    spellings = [(*keys[:-1], key) for key in parent_type.spellings(keys[-1])]
    is_set = False
    for count, edit in enumerate(row.edits, 1):
        for spelling in spellings:
            node = _node_at(edit, spelling)
            if node and node.value is not None:
                setting = describe_config(edit, row, tree).at(spelling)
                is_ignored = (keys[0], node.origin.source) in row.ignored
                remark = _IGNORED if is_ignored else _describe_variables(node, setting, tree)
                yield [str(node.origin), _format_value(setting), remark]
                is_set = True
            elif node and is_set:
                yield [str(node.origin), "deleted", "" if edit.value else "with all the row's settings"]
                is_set = False
        for plus_key in (f"{spelling[-1]}+" for spelling in spellings):
            node = _node_at(edit, (*keys[:-1], plus_key))
            if node and isinstance(node.value, list) and parent_type.added_key(plus_key):
                items = _last_items(len(node.value), row.edits[:count], spellings, row, tree)
                remarks = filter(None, ["added to the list", _describe_variables(node, None, tree)])
                is_ignored = (keys[0], node.origin.source) in row.ignored
                yield [str(node.origin), items, _IGNORED if is_ignored else "; ".join(remarks)]
                is_set = True


def _last_items(count: int, edits: list[Node], spellings: list[Keys], row: Row, tree: Tree) -> str:
    """Format the end of the list that `edits` give. The whole list is masked, as `--token` may precede the end."""
    merged = additions.merge_edits(row.id, edits, config_type(row, tree), Problems())
    for spelling in spellings:
        if merged and _node_at(merged, spelling):
            setting = describe_config(merged, row, tree).at(spelling)
            if setting and isinstance(setting.value, list):
                return to_yaml(setting.value[len(setting.value) - count :])
    return "invalid"


def _node_at(node: Node, keys: Keys) -> Node | None:
    """Return the node at `keys`, or the null that deletes that node or one of its parents."""
    for key in keys:
        if node.value is None:
            break
        if key not in entries_of(node):
            return None
        node = entries_of(node)[key]
    return node


def _describe_variables(node: Node, setting: Setting | None, tree: Tree) -> str:
    """Say whether each variable is set, and show the expanded value unless it may be a secret."""
    items = node.value if isinstance(node.value, list) else [node]
    names = [name for item in items if isinstance(item.value, str) for name in variables.names(item.value)]
    states = ", ".join(f"{name} is {'set' if os.environ.get(name) else 'not set'}" for name in dict.fromkeys(names))
    is_secret = any(name in tree.secrets._hidden_variables or _MAY_BE_SECRET.search(name) for name in names)
    if not (names and isinstance(node.value, str) and setting) or setting.is_secret or is_secret:
        return states
    try:
        value = variables.expand(node.value)
    except variables.VariableError:
        return states
    if "://" in value or without_secrets(value) != value:  # Any part of a URL may be a secret.
        return states
    return f"{states}, so it is {value}"


def _format_value(setting: Setting | None) -> str:
    return "unset" if setting is None or setting.value is None else to_yaml(setting.value)


def _dotted_name(row: Row, keys: Keys) -> str:
    return ".".join([row.id, *(f'"{key}"' if "." in key else key for key in keys)])
