"""`seamline config`: the value of each setting, and for one setting, what every layer said of it."""

import re
from collections.abc import Iterable, Iterator
from functools import reduce

from seamline._harness.flags import split_path
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Row
from seamline._kernel.profile.yaml_nodes import Node, entries_of
from seamline._kernel.tree import Tree
from seamline._util import variables
from seamline._util.errors import SeamlineError, suggest
from seamline._util.secrets import without_secrets
from seamline._util.terminal import Colours, table
from seamline.cli import process
from seamline.cli.dump import flow
from seamline.cli.dump.settings import DEFAULT, Setting, config_shape, effective_config, shown_config, shown_default
from seamline.cli.options import Parser, composed
from seamline.text import inert

Keys = tuple[str, ...]
_MAY_BE_SECRET = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|CREDENTIAL", re.IGNORECASE)


def main(argv: list[str]) -> int:
    parser = Parser("seamline config", "Show the settings with their origins, or why one of them has its value.")
    parser.add_argument("name", metavar="ID[.KEY]", nargs="?", help="a row, or a setting such as agent-loop.model")
    parser.add_profile_flags()
    parser.add_model_flags()
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        tree = composed(args)
        if tree.profile.sources.complete:
            print(*_about(args.name, tree, Colours(out)), sep="\n", file=out)
    tree.raise_problems()
    return 0


def _about(name: str | None, tree: Tree, paint: Colours) -> Iterable[str]:
    if not name:
        return _listing((line for row in tree.profile.root.descendants() for line in _of_row(row, tree)), paint)
    row, keys = _find(name, tree)
    if keys == ("disabled",) and row.enabled:
        return _listing([[f"{row.id}.disabled", "false", str(row.origins.get("disabled", DEFAULT))]], paint)
    if keys in ((), ("disabled",)) or (keys == ("name",) and "name" not in config_shape(row, tree).fields):
        return _listing(_of_row(row, tree), paint)
    setting = _at(effective_config(row, tree), keys)
    if setting and setting.children:
        return _listing(_leaves(row, setting, keys), paint)
    return _explanation(row, keys, setting, tree, paint)


def _find(name: str, tree: Tree) -> tuple[Row, Keys]:
    row, keys = tree.profile.row_at(split_path(name))
    if row is None:
        id = name.partition(".")[0]
        owners = [f"{each.id}.{id}" for each in tree.plugins if id in config_shape(each, tree).fields]
        advice = f"Write {' or '.join(owners)}." if owners else suggest(id, tree.profile.rows)
        raise SeamlineError("USAGE", f'there is no row "{id}". {advice}')
    return row, tuple(keys)


def _listing(lines: Iterable[list[str]], paint: Colours) -> Iterator[str]:
    return table(["SETTING", "VALUE", "ORIGIN"], [(None, cells) for cells in lines], paint)


def _of_row(row: Row, tree: Tree) -> Iterator[list[str]]:
    yield [row.id, row.name or "(a branch)", str(row.origin)]
    if origin := _disabled_by(row):
        yield [f"{row.id}.disabled", "true", origin]
    yield from _leaves(row, effective_config(row, tree), ())


def _disabled_by(row: Row) -> str | None:
    return next((str(branch.origins["disabled"]) for branch in row.lineage() if branch.disabled), None)


def _leaves(row: Row, setting: Setting, keys: Keys) -> Iterator[list[str]]:
    for key, child in setting.children.items():
        if child.children:
            yield from _leaves(row, child, (*keys, key))
        else:
            yield [_name(row, (*keys, key)), _shown(child), child.origin]


def _explanation(row: Row, keys: Keys, setting: Setting | None, tree: Tree, paint: Colours) -> Iterator[str]:
    holder = reduce(ExpectedType.at, keys[:-1], config_shape(row, tree))
    layers, field = list(_layers(row, keys, holder, tree)), holder.fields.get(keys[-1])
    if not (setting or layers):
        known = [name for name, *_ in _leaves(row, effective_config(row, tree), ())]
        raise SeamlineError("USAGE", f"there is no setting {_name(row, keys)}. {suggest(_name(row, keys), known)}")
    if field and not field.is_required():
        layers.insert(0, [DEFAULT, _shown(Setting(shown_default(field, keys), DEFAULT, {})), ""])
    yield inert(f"{_name(row, keys)} = {_shown(setting)}")
    if field and field.description:
        yield inert(field.description)
    if origin := _disabled_by(row):
        yield inert(f"Its row is disabled, by {origin}.")
    yield ""
    yield from table(["LAYER (the last wins)", "VALUE", ""], [(None, cells) for cells in layers], paint)


def _layers(row: Row, keys: Keys, holder: ExpectedType, tree: Tree) -> Iterator[list[str]]:
    """The origin, the value and a remark, for each layer that set it or deleted it."""
    old_keys = [old for old, new in getattr(holder.model, "renamed_keys", {}).items() if new == keys[-1]]
    is_set = False
    for edit in row.edits:
        for spelling in (keys, *((*keys[:-1], old) for old in old_keys)):
            node = _reaching(edit, spelling)
            if node and node.value is not None:
                setting = _at(shown_config(edit, row, tree), spelling)
                is_ignored = (keys[0], node.origin.source) in row.ignored
                remark = "ignored, since it would loosen a guard" if is_ignored else _variables_in(node, setting, tree)
                yield [str(node.origin), _shown(setting), remark]
                is_set = True
            elif node and is_set:
                yield [str(node.origin), "deleted", "" if edit.value else "with all the row's settings"]
                is_set = False


def _reaching(node: Node, keys: Keys) -> Node | None:
    """The value at `keys`, or the null that deletes it or something above it."""
    for key in keys:
        if node.value is None:
            break
        if key not in entries_of(node):
            return None
        node = entries_of(node)[key]
    return node


def _variables_in(node: Node, setting: Setting | None, tree: Tree) -> str:
    """Whether each is set, and what the value comes to, unless that may be a secret."""
    items = node.value if isinstance(node.value, list) else [node]
    names = [name for item in items if isinstance(item.value, str) for name in variables.names(item.value)]
    states = ", ".join(f"{name} is {'set' if variables.is_set(name) else 'not set'}" for name in dict.fromkeys(names))
    is_secret = any(name in tree.secrets._variables or _MAY_BE_SECRET.search(name) for name in names)
    if not (names and isinstance(node.value, str) and setting) or setting.is_secret or is_secret:
        return states
    try:
        value = variables.expand(node.value)
    except variables.VariableError:
        return states
    if "://" in value or without_secrets(value) != value:  # Any part of a URL may be a secret.
        return states
    return f"{states}, so it is {value}"


def _at(setting: Setting, keys: Keys) -> Setting | None:
    for key in keys:
        if setting.origin == DEFAULT and isinstance(setting.value, dict) and key in setting.value:
            setting = Setting(setting.value[key], DEFAULT, {})
        elif key in setting.children:
            setting = setting.children[key]
        else:
            return None
    return setting


def _shown(setting: Setting | None) -> str:
    return "unset" if setting is None or setting.value is None else flow(setting.value)


def _name(row: Row, keys: Keys) -> str:
    return ".".join([row.id, *(f'"{key}"' if "." in key else key for key in keys)])
