"""Composes the profile that some flags describe, with the project's profile, the policies and the built-in seams."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from seamline import defaults
from seamline._context import SEAMS, Context
from seamline._harness.flags import BASE, Flags
from seamline._harness.project import Project, Untrusted, check_workspaces
from seamline._kernel import compose as kernel
from seamline._kernel import requirements
from seamline._kernel.profile.config_types import ExpectedType
from seamline._kernel.profile.rows import Profile, is_file
from seamline._kernel.profile.yaml_nodes import entries_of
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError


def compose(flags: Flags, plugins: Sequence[object] = (), cwd: str | None = None) -> Tree:
    """Compose with the built-in seams. A project's profile that is not trusted is left out, and is a problem."""
    if not flags.finds_project:
        return _compose_with_default_model(flags, plugins, cwd, None)
    project = Project(os.path.realpath(flags.project_folder or cwd or "."))
    flags = flags._replace(finds_project=False)
    try:
        project.check()
        tree = _compose_with_default_model(flags._replace(projects=project.files), plugins, cwd, project)
        if project:
            project.check(project.named_by_settings(tree))
    except Untrusted as reason:
        tree = _compose_with_default_model(flags, plugins, cwd, None)
        tree.untrusted = project.report(reason, tree.profile)
        check_workspaces(tree, None)
    else:
        check_workspaces(tree, project)
    return tree


def _compose_with_default_model(
    flags: Flags, plugins: Sequence[object], cwd: str | None, project: Project | None
) -> Tree:
    """A broken saved default model is left out if the run does not need the model."""
    tree = _compose(flags, plugins, cwd, project)
    if not tree.profile.problems:
        return tree
    label, saved = tree.profile.sources.label, defaults.path()
    about_default = [
        (origin, message)
        for origin, message in tree.profile.problems
        if origin.source == label(saved.resolve()) or f"read {label(saved)}" in message
    ]
    without = flags._replace(default_model="skipped")
    if about_default and (flags.default_model == "optional" or _names_a_model(without.read())):
        tree = _compose(without, plugins, cwd, project)
        for origin, message in about_default:
            tree.profile.skipped_layers.add(origin, f"the saved default model is left out. {message}")
        tree.profile.notices.update(tree.profile.skipped_layers)
    return tree


def _compose(flags: Flags, plugins: Sequence[object], cwd: str | None, project: Project | None) -> Tree:
    hooks = partial(_before_imports, flags, project), partial(_has_setting, flags)
    tree = kernel.compose(flags.overrides(), Context, SEAMS, plugins, cwd, *hooks)
    tree.flags_for = partial(flags.to_arguments, project is not None or bool(flags.projects))
    tree.registry("tools", tree.profile.root)  # Having no tools is a restriction too, so the registry must exist.
    return tree


def _before_imports(flags: Flags, project: Project | None, tree: Tree) -> None:
    if project:
        project.check(project.named_in(tree.profile))
    if flags.reviewed:
        from seamline._harness.unreviewed import prepare_review

        prepare_review(flags, flags.reviewed, tree)
        return
    requirements.check(tree)
    if policies := flags.policies():
        from seamline._harness.policy import add_policies

        add_policies(policies, tree)


def _has_setting(flags: Flags, plugin: str, key: str) -> bool:
    loader = flags.loader()
    if flags.reviewed and (is_file(plugin) or not (flags.reviewed.are_packages_unchanged or loader.is_shipped(plugin))):
        return False  # Nobody may have reviewed the code.
    with suppress(SeamlineError):
        expected = ExpectedType(loader.load(plugin).config)
        return bool(expected.at(expected.spellings(key)[0]).options)
    return False


def _names_a_model(profile: Profile) -> bool:
    """Tell whether the user chose a model. If not, dropping the saved default would use the shipped model."""
    model = entries_of(row.config).get("model") if (row := profile.rows.get("agent-loop")) else None
    return bool(model and model.origin.source != profile.sources.label(BASE))
