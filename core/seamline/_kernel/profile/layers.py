"""Merges the layers into one tree of rows: finds the row that each entry means, and decides if it may be changed.

"Home" means config.yaml and the saved default model. These files apply to all profiles, so they may change less.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seamline._kernel import packages
from seamline._kernel.profile import deny_lists
from seamline._kernel.profile.row_updates import is_true, plugin_name, update_config, update_row
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.sources import Change, Layer, Overrides, items_of, text_of
from seamline._kernel.profile.yaml_nodes import Node, Origin, entries_of
from seamline._util.errors import suggest

Entries = dict[str, Node]  # One row, as one layer writes it.
HasSetting = Callable[[str, str], bool]  # Takes a plugin's name and a key.


def merge_layers(
    overrides: Overrides, has_setting: HasSetting = lambda plugin, key: False, *, keeps_all_rows: bool = False
) -> Profile:
    """Read and merge the layers. With `keeps_all_rows`, config.yaml cannot disable or swap a possible guard.

    `has_setting` is asked only for `--set ID.name`, which swaps the row's plugin unless that has such a setting.
    """
    profile = Profile(overrides)
    profile.sources.read_layers()
    profile.notices.update(profile.sources.left_out)
    _Merger(profile, has_setting, keeps_all_rows).merge()
    return profile


class _Merger:
    def __init__(self, profile: Profile, has_setting: HasSetting, keeps_all_rows: bool) -> None:
        self.profile, self.rows, self.sources, self.problems = profile, profile.rows, profile.sources, profile.problems
        self.has_setting, self.keeps_all_rows = has_setting, keeps_all_rows
        self.local_problems = 0  # Counts the problems that do not affect other rows.
        self.deferred: dict[str, list[Entries]] = {}  # A shared file's changes to rows that a patch may add later.
        self.named_while_disabled: dict[Row, Origin] = {}

    def merge(self) -> None:
        for layer in self.sources.layers:
            self._apply_rows(layer.rows, self.profile.root, layer, seen={})
        with self._local_to(None):
            for id, changes in self.deferred.items():
                self._skip_deferred(id, changes)
        for change in self.profile.overrides.changes(self.problems):
            self._apply_change(change)
        with self._local_to(None):
            for row in self.rows.values():
                if not row.enabled:
                    self._check_disabled(row)
        self.profile.has_all_rows = len(self.problems) == self.local_problems

    @contextmanager
    def _local_to(self, row: Row | None) -> Iterator[None]:
        """Mark the enclosed problems as limited to one row or to deny rules. A command may not need that row."""
        before = len(self.problems)
        yield
        self.local_problems += len(self.problems) - before
        if row and len(self.problems) > before:
            self.profile.faulty.add(row)

    def _apply_rows(
        self, nodes: list[Node], parent: Row, layer: Layer, seen: dict[str, Origin], by_pattern: bool = False
    ) -> None:
        """Apply a `plugins` list. `seen` has the ids that this layer has used so far."""
        for node in nodes:
            entries = entries_of(node)
            if not (id_node := entries.get("id") or entries.get("name")):
                self.problems.add(node.origin, 'a row is a mapping with an id or a name, such as "- name: tool-bash".')
                continue
            id = text_of(id_node, "a row's id", self.problems)
            if id.endswith("*") and "id" not in entries:
                self._apply_rows(self._expand_pattern(id, entries, parent), parent, layer, seen={}, by_pattern=True)
            elif id in seen:
                advice = "Merge the two rows, or give one its own id. To override a row, use its id in a later file."
                self.problems.add(id_node.origin, f'the id "{id}" is already used at {seen[id]}. {advice}')
            elif id and (row := self._find_or_add_row(id, entries, id_node.origin, parent, layer)):
                seen[id] = id_node.origin
                with self._local_to(row):
                    self._apply_row(row, entries, layer, by_pattern)
                self._apply_rows(items_of(entries.get("plugins")), row, layer, seen)
            elif id in self.deferred:
                seen[id] = id_node.origin

    def _expand_pattern(self, pattern: str, entries: Entries, parent: Row) -> list[Node]:
        """Expand `name: START*` into rows. An existing row is never swapped, because that row may be a guard."""
        start, origin, rows = pattern.removesuffix("*"), entries["name"].origin, []
        if not (names := [name for name in packages.installed(packages.PLUGINS) if name.startswith(start)]):
            self.problems.add(origin, f'no installed plugin has a name such as "{pattern}". Check the spelling.')
        for name in sorted(names):
            if (row := self.rows.get(id := parent.full_prefix + name.removeprefix(start))) and row.name != name:
                self._warn_left_out(name, origin, row)
            else:
                rows.append(Node(entries | {"id": Node(id, origin), "name": Node(name, origin)}, origin))
        return rows

    def _find_or_add_row(self, id: str, entries: Entries, origin: Origin, parent: Row, layer: Layer) -> Row | None:
        if row := self.rows.get(id):
            if parent is self.profile.root or parent in list(row.lineage())[1:]:
                return row
            message = f'the id "{id}" is taken by the row at {row.origin}, outside "{parent.id}".'
            self.problems.add(origin, f"{message} Ids are unique in the whole tree, so give this row another id.")
        elif "name" in entries or "plugins" in entries:
            row = self.profile.add_row(id, origin, parent)
            name_only = {key: node for key, node in entries.items() if key == "name"}
            for deferred in self.deferred.pop(id, ()):
                update_row(row, name_only, layer.file.parent, self.profile)  # First, as a new name clears the config.
                update_row(row, deferred, layer.file.parent, self.profile)
            return row
        elif layer.is_home or (layer.is_project and self._may_appear(id)):
            self.deferred.setdefault(id, []).append(entries)
        else:
            self._report_missing_row(id, origin, f"{suggest(id, self.rows)} To add a row, give it a name.")
        return None

    def _may_appear(self, id: str) -> bool:
        """Whether a patch may still add the row, or another face has it. A project's profile serves every face."""
        patches = (layer for layer in self.sources.layers if layer.flag.startswith("--patch"))
        written = (entries_of(node) for layer in patches for node in layer.rows)
        is_patched = any("name" in each and (each.get("id") or each["name"]).value == id for each in written)
        return is_patched or self.profile.overrides.is_optional_row(id)

    def _apply_row(self, row: Row, entries: Entries, layer: Layer, by_pattern: bool) -> None:
        name = plugin_name(entries, layer.file.parent, self.problems)
        is_swap = bool(name and row.name and name != row.name)
        if is_swap and layer.only_adds:
            self._warn_left_out(name, entries["name"].origin, row)
            return
        disables = is_true(entries, "disabled", self.problems)
        if layer.is_home and (is_swap or disables) and row.enabled and self._may_be_a_guard(row):
            if self.keeps_all_rows:
                return
            self.profile.removed_by_home[row.id] = entries["name" if is_swap else "disabled"].origin

        disabled_at = row.origins["disabled"] if row.disabled else None
        was_disabled_by_home = disabled_at and self.sources.is_home(disabled_at)
        was_disabled_by_user = disabled_at and not (was_disabled_by_home or self.sources.is_shipped(disabled_at))
        if layer.is_home and "disabled" in entries and not disables and was_disabled_by_user:
            self.profile.notices.add(entries["disabled"].origin, f'"{row.id}" stays disabled, as {disabled_at} says.')
            entries = {key: node for key, node in entries.items() if key != "disabled"}

        if name_node := entries.get("name"):
            is_meant_as_new = name == row.name and (layer.is_home or "id" not in entries)
            if is_meant_as_new and _changes_a_setting(row.config, entries.get("config")):
                row.repeated = name_node.origin
            if "disabled" not in entries and not (row.enabled or layer.only_adds):
                if was_disabled_by_home and not (layer.is_home or by_pattern):
                    row.disabled = False  # The patch is the later layer.
                    message = f'"{row.id}" runs although this line disables it, since {name_node.origin} adds it.'
                    self.profile.notices.add(row.origins["disabled"], message)
                else:
                    self.named_while_disabled[row] = name_node.origin
        update_row(row, entries, layer.file.parent, self.profile)

    def _may_be_a_guard(self, row: Row) -> bool:
        is_default = self.sources.flag_that_added(row.origin)[0] is None
        return not self.sources.is_home(row.origin) and (self.profile.overrides.is_embedded or not is_default)

    def _skip_deferred(self, id: str, changes: list[Entries]) -> None:
        """Skip a shared file's changes to a missing row. A likely typo is shown in runs, as it may hide a guard."""
        import difflib

        if of_project := [
            Node(each, each["id"].origin) for each in changes if self.sources.is_project(each["id"].origin)
        ]:
            self.profile.skipped_changes[id] = Node(of_project, of_project[-1].origin)
        origin, message = changes[-1]["id"].origin, f'skipped, because this profile has no row "{id}".'
        is_a_plugin = id in packages.installed(packages.PLUGINS)
        meant = [row.id for row in self.rows.values() if row.name == id]
        meant += [] if is_a_plugin else difflib.get_close_matches(id.lower(), self.rows, n=1, cutoff=0.85)
        advice = f' Did you mean "{meant[0]}"?' if meant else ""
        has_rules = any(deny_lists.rules_in(entries.get("config")) for entries in changes)
        if has_rules and (meant or (is_a_plugin and not self.profile.overrides.hint_if_incomplete(self.rows))):
            advice = advice or f' To add the row to every profile, write "name: {id}" in place of its id.'
            self.problems.add(origin, f'these deny rules would be lost, since this profile has no row "{id}".{advice}')
        else:
            (self.profile.notices if meant or has_rules else self.profile.warnings).add(origin, message + advice)

    def _apply_change(self, change: Change) -> None:
        path, node = change.path, change.node
        row, keys = self.profile.row_at(path[:-1])
        keys.append(path[-1])
        if row is None:
            advice = " To add a row, use a file with --patch." if keys == ["name"] else ""
            self._report_missing_row(path[0], node.origin, change.hint or suggest(path[0], self.rows) + advice)
        elif keys == ["name"] and not (row.name and self.has_setting(row.name, "name")):
            self._swap_by_flag(row, node)
        elif keys == ["disabled"]:
            update_row(row, {"disabled": node}, self.sources.folder, self.profile)
        else:
            for key in reversed(keys):
                node = Node({key: node}, node.origin)
            update_config(row, node, self.profile)
            if change.is_optional:
                row.unused_deletions.pop(tuple(keys), None)
            if keys == ["name"]:
                self._warn_if_meant_as_swap(row, change.node)

    def _swap_by_flag(self, row: Row, name: Node) -> None:
        """Apply `--set ID.name=PLUGIN` as if a file in the working directory had `{id: ID, name: PLUGIN}`."""
        file, before = self.sources.folder / "--set", entries_of(row.config)
        layer = Layer([], file, "--set", file, is_home=False, only_adds=False, is_project=False)
        with self._local_to(row):
            self._apply_row(row, {"id": Node(row.id, name.origin), "name": name}, layer, by_pattern=False)
        for key, node in before.items():
            if key not in entries_of(row.config) and node.origin.source.partition(" ")[0] == "--set":
                message = f"{row.id}.{key} is dropped, since a later --set swaps the row's plugin."
                self.profile.notices.add(node.origin, f"{message} Put {row.id}.name first.")

    def _warn_if_meant_as_swap(self, row: Row, name: Node) -> None:
        text = name.value
        if isinstance(text, str) and (text.endswith(".py") or text in packages.installed(packages.PLUGINS)):
            message = f'the plugin of "{row.id}" has a setting "name", so this sets it and swaps nothing.'
            advice = f'To swap the plugin, put "{{id: {row.id}, name: {text}}}" in a file for --patch.'
            self.profile.notices.add(name.origin, f"{message} {advice}")

    def _check_disabled(self, row: Row) -> None:
        """Refuse to drop another file's deny rules with the row. Warn if a layer added the row to no effect."""
        off, rules = row.nearest_disabled.origins["disabled"], deny_lists.rules_in(row.config)
        if rules and any(origin.source != off.source for origin in (row.origin, *rules.values())):
            message = f'this disables "{row.id}", and with it the deny rules at {next(iter(rules.values()))}.'
            self.problems.add(off, f"{message} To drop those rules, also set {row.id}.deny to null.")
        elif row in self.named_while_disabled:
            message = f'this adds "{row.id}", but {off} disables it. To use it, add: --set {row.id}.disabled=false'
            self.profile.notices.add(self.named_while_disabled[row], message)

    def _warn_left_out(self, name: str, origin: Origin, row: Row) -> None:
        self.profile.warnings.add(origin, f'{name} is left out, since the row at {row.origin} has the id "{row.id}".')

    def _report_missing_row(self, id: str, origin: Origin, advice: str) -> None:
        if self.sources.complete:
            advice = f"{advice} {self.profile.overrides.hint_if_incomplete(self.rows)}".rstrip()
            self.problems.add(origin, f'there is no row "{id}" to change. {advice}')


def _changes_a_setting(old: Node | None, new: Node | None) -> bool:
    before = entries_of(old)
    texts = ((key, node.value) for key, node in entries_of(new).items() if isinstance(node.value, str))
    return any(key in before and before[key].value != text for key, text in texts)
