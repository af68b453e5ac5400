"""Finds the changed files that a profile's code or rules use, although no setting names them."""

import ast
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib import util
from pathlib import Path

from seamline._harness.reach import reach
from seamline._harness.reach.changes import Change, unknown_change
from seamline._harness.reach.words import join
from seamline._kernel import requirements
from seamline._kernel.tree import Tree
from seamline._util.globs import escape_path, is_inside
from seamline._util.powers import FILE_TOOLS, PATHS, Power
from seamline._util.powers.paths import covers_path, folder_of
from seamline._util.protected_files import PYTHON_SUFFIXES, is_imported
from seamline.cli.commands.diff.git_files import GitFiles

MAX_NAMES = 3


def changed_importable_code(past: GitFiles) -> Path | None:
    """Return a changed file that any plugin could import, as from an editable install of the repository."""
    for file in past.changed_in(past.top):
        is_code = file.suffix in PYTHON_SUFFIXES or (file.parent / "__init__.py").exists() or file.is_dir()
        if is_code and any(str(each) in _module_paths(each.name.partition(".")[0]) for each in (file, *file.parents)):
            return file
    return None


@cache
def _module_paths(name: str) -> list[str]:
    """Return the file or the folders of a top-level module. Finding such a module imports nothing."""
    with suppress(ImportError, ValueError):
        if name.isidentifier() and (spec := util.find_spec(name)):
            return [*map(os.path.realpath, spec.submodule_search_locations or filter(None, [spec.origin]))]
    return []


def changes_to_used_files(old: Tree, new: Tree, past: GitFiles, importable: Path | None) -> Iterator[Change]:
    label = new.profile.sources.label
    rows = (row for row in new.profile.rows.values() if row.enabled)
    if importable and any(row.name and not new.loader.is_shipped(row.name) for row in rows):
        news = f"{label(importable)} has changed, and plugins can import it. Their powers were not compared"
        yield unknown_file(label(importable), news)
    by_user = defaultdict[str, list[str]](list)
    for user, file in (*_used_by_scripts(new, past), *_named_by_plugins(new, past), *_required(new, past)):
        by_user[user].append(label(file))
    for user, names in by_user.items():
        yield unknown_file(names[0], f"{user} uses {join(names, MAX_NAMES)}, which changed")
    for link, target in dict((*_named_links(old, new, past), *_denied_links(old, past))).items():
        if os.path.islink(link) or any(map(os.path.islink, link.parents)):
            yield unknown_file(label(link), f"a link now leads from {label(link)} to {label(target)}")
        else:
            yield unknown_file(label(link), f"{label(link)} is no longer a link")


def unknown_file(name: str, text: str) -> Change:
    return unknown_change(name, text, origin=name)


def _used_by_scripts(tree: Tree, past: GitFiles) -> Iterator[tuple[str, Path]]:
    scripts = {Path(os.path.realpath(each)) for found in tree.scripts.values() for each in found}
    for script in sorted(each for each in scripts if each.suffix == ".py" and each.is_file()):
        for file in (each for each in past.changed_in(script.parent) if each not in scripts):
            if is_imported(file, script):
                yield tree.profile.sources.label(script), file


def _named_by_plugins(tree: Tree, past: GitFiles) -> Iterator[tuple[str, Path]]:
    """An unchanged plugin runs with the old files around it, so its powers do not show what those files now say."""
    compared = {*map(os.path.realpath, tree.profile.sources.named), *map(os.path.realpath, tree.loader.copies)}
    for name, copy in tree.loader.copies.items():
        plugin = Path(os.path.realpath(name))
        if copy != Path(name) and copy.is_file():
            constants = (each for each in ast.walk(ast.parse(copy.read_bytes())) if isinstance(each, ast.Constant))
            names = {os.path.basename(each.value) for each in constants if isinstance(each.value, str)}
            for file in past.changed_in(plugin.parent):
                if str(file) not in compared and (file.name in names or is_imported(file, plugin)):
                    yield tree.profile.sources.label(plugin), file


def _required(tree: Tree, past: GitFiles) -> Iterator[tuple[str, Path]]:
    for spec in (each for each in requirements.parse_all(tree.profile) if each.path):
        for file in past.changed_in(Path(os.path.realpath(spec.path))):
            yield f"the package {spec.name}", file


def _named_links(old: Tree, new: Tree, past: GitFiles) -> Iterator[tuple[Path, Path]]:
    """A row follows the links of today, so only git can tell that a path of both profiles led elsewhere."""
    sources = new.profile.sources
    for path in sorted({*old.profile.sources.named} & {*sources.named}):
        is_profile = any(os.path.realpath(path) == str(layer.file) for layer in sources.layers)
        if not is_profile and past.resolve(path) != (target := Path(os.path.realpath(path))):
            yield path, target


def _denied_links(old: Tree, past: GitFiles) -> Iterator[tuple[Path, Path]]:
    """A deny rule that names a link also covers the link's target, so the old target loses the rule."""
    links = past.changed_links()
    rules = [each for each in reach(old) if each.is_final and each.kind in PATHS] if links else []
    for link in links:
        for rule in (each for each in rules if each.by == FILE_TOOLS):
            named = Power(rule.kind, escape_path(link), workspace=rule.workspace)
            if covers_path(rule, named) or is_inside(folder_of(rule) or "/", str(link)):
                yield link, Path(os.path.realpath(link))
