"""Finds the plugins and profiles of installed packages, and records how to reinstall each package."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline._util.extras import install_command, requirement
from seamline._util.home import seamline_home
from seamline._util.storage import write_privately
from seamline.text import from_json, to_json

PLUGINS, PROFILES = "seamline.plugins", "seamline.profiles"
FORMAT = 1


def installed(group: str) -> dict[str, list[metadata.EntryPoint]]:
    """Return the entry points of `group`. `metadata.entry_points` is slower, and fails if any package is broken."""
    found = defaultdict[str, list[metadata.EntryPoint]](list)
    for package in metadata.distributions():
        try:
            has_group = group in (package.read_text("entry_points.txt") or "")
            for entry in package.entry_points if has_group else ():
                if entry.group == group and entry not in found[entry.name]:  # A folder may be on the path twice.
                    found[entry.name].append(entry)
        except (TypeError, ValueError):
            logger.warning("The entry points of %s cannot be read. Install it again.", package.name)
    return dict(found)


def only(entries: list[metadata.EntryPoint], what: str) -> metadata.EntryPoint:
    """Return the only entry point. Raise if two packages use the same name."""
    if len(entries) > 1:
        packages = " and ".join(entry.dist.name for entry in entries if entry.dist)
        message = f'the packages {packages} each have a {what} named "{entries[0].name}". Uninstall one of them.'
        raise SeamlineError("BAD_PLUGIN", message)
    return entries[0]


def is_shipped(entry: metadata.EntryPoint) -> bool:
    return entry.value.startswith("seamline_plugins.")


def profile_file(entry: metadata.EntryPoint) -> Path:
    """Return NAME.yaml in the package folder, for the entry point `NAME = "package"`. Nothing is imported."""
    top, *inner = entry.value.split(".")
    if not (top.isidentifier() and (spec := util.find_spec(top)) and spec.submodule_search_locations):
        message = f'the profile "{entry.name}" should be in the package folder "{entry.value}", and there is none.'
        raise SeamlineError("BAD_PLUGIN", f"{message} Fix its entry point, or install it again.")
    return Path(next(iter(spec.submodule_search_locations)), *inner, f"{entry.name}.yaml")


def remember(entries: Iterable[metadata.EntryPoint]) -> None:
    """Record these packages in packages.json, in case an upgrade removes them. A failure never stops the run."""
    if not (packages := [entry.dist for entry in entries if entry.dist and not is_shipped(entry)]):
        return
    with suppress(SeamlineError, ValueError, LookupError):
        before = _read_record()
        record = dict(before)
        for package in packages:
            names = {entry.name for entry in package.entry_points if entry.group in (PLUGINS, PROFILES)}
            record[package.name] = {"install": requirement(package), "names": sorted(names)}
        if record != before:
            write_privately(_record_path(), to_json({"format": FORMAT, "packages": record}) + b"\n")


def reinstall_hint(names: Collection[str] | None = None) -> str | None:
    """Return the command that reinstalls missing packages, or just those with an entry point in `names`."""
    try:
        gone = {
            package: entry["install"]
            for package, entry in sorted(_read_record().items())
            if (names is None or {*names} & {*entry["names"]}) and not [*metadata.distributions(name=package)]
        }
        command = install_command(argument for arguments in gone.values() for argument in arguments)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    known = f"{' and '.join(gone)} used to be installed, as {_record_path()} says."
    return f"{known} To reinstall, run: {command}" if gone else None


def _record_path() -> Path:
    return seamline_home() / "packages.json"


def _read_record() -> dict[str, Any]:
    """Read packages.json. Raise `ValueError` if a later release wrote it, so that it is not overwritten."""
    try:
        stored = from_json(_record_path().read_bytes())
        is_later, packages = stored["format"] > FORMAT, dict(stored["packages"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    if is_later:
        raise ValueError("a later Seamline wrote it")
    return packages
