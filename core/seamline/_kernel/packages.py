"""Finds the plugins and profiles of installed packages, and records how to reinstall each package."""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline._util.extras import install_command
from seamline._util.home import seamline_home
from seamline._util.secrets import mask_in_url
from seamline._util.storage import write_privately
from seamline.text import from_json, to_json

PLUGINS, PROFILES = "seamline.plugins", "seamline.profiles"
FORMAT = 2
_UNKNOWN_ENVIRONMENT = ""  # Format 1 did not say which environment had a package.
_Record = dict[str, dict[str, Any]]  # By environment, and then by package.

# The second choice is a password with a "/" that should have been escaped. A port is not such a password.
_USER_AND_PASSWORD = r"(?<=://)(?:[^/\s]*@|[^/\s:@\[]*:(?!\d*/)[^\s@]*@)"
_QUERY = r"(://[^\s?#]*)\?[^\s#]*"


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


def is_own_module(name: str) -> bool:
    return name.partition(".")[0] in ("seamline", "seamline_plugins")


def is_shipped(entry: metadata.EntryPoint) -> bool:
    return entry.value.startswith("seamline_plugins.")


def profile_file(entry: metadata.EntryPoint) -> Path:
    """Return NAME.yaml in the package folder, for the entry point `NAME = "package"`. Nothing is imported."""
    top, *inner = entry.value.split(".")
    if not (top.isidentifier() and (spec := util.find_spec(top)) and spec.submodule_search_locations):
        message = f'the profile "{entry.name}" should be in the package folder "{entry.value}", and there is none.'
        raise SeamlineError("BAD_PLUGIN", f"{message} Fix its entry point, or install it again.")
    return Path(next(iter(spec.submodule_search_locations)), *inner, f"{entry.name}.yaml")


def normalize(name: str) -> str:
    """Return a package's name in the form that installers compare. Importing `packaging` would slow each start."""
    return re.sub(r"[-_.]+", "-", name).lower()


def direct_url(package: metadata.Distribution) -> dict[str, Any]:
    """Return the installer's record of the path or URL that a package came from. It is empty for an index."""
    return dict(from_json(package.read_text("direct_url.json") or "{}"))


def without_login(text: str) -> str:
    """Remove or mask each part of a URL that can be a credential: the user, the query and a random path segment."""
    return mask_in_url(re.sub(_QUERY, r"\1", without_user(text)))


def without_user(text: str) -> str:
    """Remove the user and the password from each URL. ssh keeps a user that has no password."""

    def replace(found: re.Match[str]) -> str:
        return found[0] if text.endswith("ssh://", 0, found.start()) and ":" not in found[0] else ""

    return re.sub(_USER_AND_PASSWORD, replace, text)


def remember(entries: Iterable[metadata.EntryPoint]) -> None:
    """Record these packages in packages.json, in case an upgrade removes them. A failure never stops the run."""
    if packages := [entry.dist for entry in entries if entry.dist and not is_shipped(entry)]:
        with suppress(SeamlineError, ValueError, LookupError, TypeError):
            _update_record({normalize(package.name): _record_of(package) for package in packages})


def forget(names: Iterable[str]) -> None:
    """Take packages that the user removed out of packages.json, so that they are not reported as missing."""
    with suppress(SeamlineError, ValueError):
        _update_record(dict.fromkeys(map(normalize, names)))


def recorded() -> dict[str, Any]:
    """Return what packages.json says of this environment, by the normalized name of each package."""
    try:
        record = _read_record()
    except ValueError:
        return {}
    return record.get(_UNKNOWN_ENVIRONMENT, {}) | record.get(_environment(), {})


def reinstall_hint(names: Collection[str] | None = None) -> str | None:
    """Return the command that reinstalls missing packages, or just those with an entry point in `names`."""
    gone = {
        package: entry["install"]
        for package, entry in sorted(recorded().items())
        if (names is None or {*names} & {*entry["names"]}) and not [*metadata.distributions(name=package)]
    }
    if not gone:
        return None
    flags_first = sorted(gone.values(), key=lambda arguments: "-e" not in arguments)  # As argparse needs them.
    command = install_command(argument for arguments in flags_first for argument in arguments)
    return f"{' and '.join(gone)} used to be installed, as {_record_path()} says. To reinstall, run: {command}"


def _record_of(package: metadata.Distribution) -> dict[str, list[str]]:
    names = sorted({entry.name for entry in package.entry_points if entry.group in (PLUGINS, PROFILES)})
    if not (source := direct_url(package)):
        return {"install": [f"{package.name}=={package.version}"], "names": names}
    url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if (vcs := source.get("vcs_info")) else source["url"]
    url = without_login(url) + (f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else "")
    is_editable = source.get("dir_info", {}).get("editable")
    return {"install": ["-e", url] if is_editable else [f"{package.name} @ {url}"], "names": names}


def _environment() -> str:
    return os.path.realpath(sys.prefix)  # uv and pipx recreate an environment at the same path.


def _record_path() -> Path:
    return seamline_home() / "packages.json"


def _update_record(changes: dict[str, Any]) -> None:
    """Set these packages for this environment, which so claims them from format 1. None deletes a package."""
    before = _read_record()
    unknown = {name: entry for name, entry in before.get(_UNKNOWN_ENVIRONMENT, {}).items() if name not in changes}
    own = {name: entry for name, entry in (before.get(_environment(), {}) | changes).items() if entry}
    changed = before | {_UNKNOWN_ENVIRONMENT: unknown, _environment(): own}
    if (record := {environment: packages for environment, packages in changed.items() if packages}) != before:
        write_privately(_record_path(), to_json({"format": FORMAT, "environments": record}) + b"\n")


def _read_record() -> _Record:
    """Read packages.json. Raise `ValueError` if a later release wrote it, so that it is not overwritten."""
    try:
        stored = from_json(_record_path().read_bytes())
        if stored["format"] <= FORMAT:
            found = {_UNKNOWN_ENVIRONMENT: stored["packages"]} if stored["format"] == 1 else stored["environments"]
            return {
                environment: {normalize(name): _read_entry(entry) for name, entry in packages.items()}
                for environment, packages in found.items()
            }
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
    raise ValueError("a later Seamline wrote it")


def _read_entry(entry: dict[str, Any]) -> dict[str, list[str]]:
    """Check an entry's shape. Format 1 kept the credentials of a URL, so they are removed here."""
    return {"install": [*map(without_login, entry["install"])], "names": [*map(str, entry["names"])]}
