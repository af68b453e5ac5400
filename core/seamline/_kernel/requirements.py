"""Checks the packages that a profile lists under `requires`. Nothing is installed or imported."""

from __future__ import annotations

from typing import TYPE_CHECKING

from seamline._kernel import packages
from seamline._kernel.profile.rows import Profile, is_file
from seamline._kernel.profile.sources import Layer, text_of
from seamline._kernel.profile.yaml_nodes import Origin
from seamline._kernel.tree import Tree
from seamline._util.extras import install_command

if TYPE_CHECKING:
    from seamline._kernel.package_specs import Spec


def check(tree: Tree) -> None:
    """Add a problem for each requirement that is not met, and keep the rows that depend on it from loading."""
    profile = tree.profile
    if not (specs := parse_all(profile)):
        return
    for spec, origin in installable(specs, profile).items():
        if reason := spec.why_unmet():
            command = install_command(_flags(profile, origin))
            profile.problems.add(origin, f"this requires {spec}, but {reason}. Run: {command}")
    wrong = [spec.find() for spec in specs if spec.mismatch()]
    entries = (entry for package in wrong if package for entry in package.entry_points.select(group=packages.PLUGINS))
    of_other_versions = {entry.name for entry in entries if not packages.is_shipped(entry)}  # That code must not run.
    for row in (each for each in profile.rows.values() if wrong and each.enabled):
        is_missing = row.name and not is_file(row.name) and row.name not in tree.loader.installed
        if row.name in of_other_versions or is_missing:  # A second error, about the name, would bury the remedy.
            tree.failed.add(row)


def installable(specs: dict[Spec, Origin], profile: Profile) -> dict[Spec, Origin]:
    """Return the requirements that an install can meet. Each of the others becomes a problem."""
    from seamline._kernel.package_specs import SEAMLINE

    usable = dict(specs)
    for at, (spec, origin) in enumerate(listed := list(specs.items())):
        for earlier, earlier_origin in listed[:at]:
            if spec.contradicts(earlier):
                both = f"this requires {spec}, but {earlier_origin} requires {earlier}."
                profile.problems.add(origin, f"{both} The requirements of all layers hold, so change one of the two.")
                usable.pop(spec, None)
                usable.pop(earlier, None)
        if spec.name == SEAMLINE and (reason := spec.mismatch()):
            advice = "Install that Seamline with the program that installed this one, such as uv, pipx or pip."
            profile.problems.add(origin, f"this requires {spec}, but {reason}. {advice}")
            usable.pop(spec, None)
    return usable


def parse_all(profile: Profile) -> dict[Spec, Origin]:
    """Return the requirements of all layers for this machine."""
    if not profile.sources.requires:
        return {}
    from seamline._kernel.package_specs import SpecError, parse

    specs: dict[Spec, Origin] = {}
    for node in profile.sources.requires:
        if not (text := text_of(node, "each item of requires", profile.problems)):
            continue
        try:
            spec = parse(text, _layer_of(profile, node.origin).file.parent)
        except SpecError as error:
            profile.problems.add(node.origin, f"requires: {error}")
            continue
        if not spec.name:
            profile.problems.add(node.origin, 'requires: put the package\'s name first, as in "acme @ ./acme".')
        elif spec.applies:
            specs.setdefault(spec, node.origin)
    return specs


def _layer_of(profile: Profile, origin: Origin) -> Layer:
    return next(layer for layer in profile.sources.layers if profile.sources.label(layer.file) == origin.source)


def _flags(profile: Profile, origin: Origin) -> list[str]:
    """Return the flags with which `plugins install` reads the same requirements."""
    if (layer := _layer_of(profile, origin)).is_project:
        return []
    overlay = [] if layer.flag else [str(layer.top)]  # Another command added this layer, and no flag names it.
    patches = (word for patch in (*overlay, *profile.overrides.patches) for word in ("--patch", patch))
    return ["--profile", profile.overrides.profile, *patches]
