"""Keeps `uv-receipt.toml` current, because `uv tool upgrade` removes each package that the receipt does not list.

uv has no command that adds one package to a tool. `uv tool install --with` replaces the whole receipt, and installs
Seamline again from a source that may have changed or gone.
"""

import json
import re
import sys
import tomllib
from collections.abc import Collection, Iterable
from importlib import metadata
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from seamline._kernel.package_specs import SEAMLINE, Spec
from seamline._kernel.packages import direct_url, normalize, without_user
from seamline._util import Json
from seamline._util.errors import SeamlineError


def names() -> set[str]:
    """Return the packages that the receipt lists. Outside a uv tool there are none."""
    return {entry["name"] for entry in _read().get("requirements", [])}


def index_variables() -> dict[str, str]:
    """Return the indexes that the tool was installed with, as uv's variables. The next upgrade uses the same ones."""
    options = _read().get("options", {})
    usable = [index for index in options.get("index", []) if not index.get("explicit")]
    indexes = [index for index in usable if index.get("format") != "flat"]
    folders = [index["url"] for index in usable if index not in indexes]

    def urls(is_default: bool) -> list[str]:
        chosen = (index for index in indexes if index.get("default", False) == is_default)
        return [f"{index['name']}={index['url']}" if index.get("name") else index["url"] for index in chosen]

    variables = {
        "UV_DEFAULT_INDEX": next(iter(urls(True)), options.get("index-url", "")),
        "UV_INDEX": " ".join([*urls(False), *options.get("extra-index-url", [])]),
        "UV_FIND_LINKS": ",".join([*options.get("find-links", []), *folders]),
    }
    return {name: value for name, value in variables.items() if value}


def has_no_index() -> bool:
    return bool(_read().get("options", {}).get("no-index"))


def add(installed: Iterable[tuple[Spec, metadata.Distribution]]) -> None:
    """List each package, with the extras that it had before. Seamline's own entry gains only extras."""
    if not (tool := _read()):
        return
    entries: list[Json] = tool["requirements"]
    added: dict[str, Spec] = {}
    for spec, package in installed:
        name = normalize(package.name)
        added[name] = spec = spec._replace(versions=spec.versions & added.get(name, spec).versions)
        old = next((entry for entry in entries if entry["name"] == name), {})
        new = dict(old) if old and name == SEAMLINE else {"name": name, **_source(spec, package)}
        if extras := sorted({*old.get("extras", []), *spec.extras}):
            new["extras"] = extras
        # uv takes the first entry for the tool itself, so the order must stay.
        entries = [new if entry["name"] == name else entry for entry in entries] if old else [*entries, new]
    _write(entries)


def remove(removed: Collection[str]) -> None:
    if tool := _read():
        _write([entry for entry in tool["requirements"] if entry["name"] not in removed])


def _source(spec: Spec, package: metadata.Distribution) -> Json:
    """Describe where the package really came from. A bare name would send the upgrade to an index."""
    if not (record := direct_url(package)):
        return {"specifier": str(spec.versions)} if spec.versions else {}
    inner = {"subdirectory": record["subdirectory"]} if "subdirectory" in record else {}
    if vcs := record.get("vcs_info"):
        query = urlencode(inner | ({"rev": vcs["requested_revision"]} if "requested_revision" in vcs else {}))
        return {"git": f"{without_user(record['url'])}?{query}".removesuffix("?")}
    if not (path := Spec("", url=record["url"]).path):
        return {"url": without_user(record["url"]), **inner}
    if "dir_info" not in record:
        return {"path": path}
    return {"editable" if record["dir_info"].get("editable") else "directory": path}


def _path() -> Path:
    return Path(sys.prefix, "uv-receipt.toml")


def _read() -> Json:
    try:
        tool: Json = tomllib.loads(_path().read_text("utf-8"))["tool"]
        if all(isinstance(entry["name"], str) for entry in tool["requirements"]):
            return tool
    except FileNotFoundError:
        return {}
    except (ValueError, LookupError, TypeError):
        pass
    raise _unknown_form()


def _write(entries: list[Json]) -> None:
    """Replace the list of requirements, and leave the rest of the file as uv wrote it."""
    listing = "".join(["requirements = [\n", *(f"    {_toml(entry)},\n" for entry in entries), "]"])
    old_listing = r"^requirements = \[(?:.*\]$|\n(?: .*\n)*\])"
    text = re.sub(old_listing, lambda _: listing, _path().read_text("utf-8"), count=1, flags=re.MULTILINE)
    if tomllib.loads(text)["tool"] != _read() | {"requirements": entries}:
        raise _unknown_form()
    (new := _path().with_suffix(".new")).write_text(text, "utf-8")
    new.replace(_path())


def _toml(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{key} = {_toml(item)}' for key, item in value.items())} }}"
    return json.dumps(value, ensure_ascii=False)  # Text, a boolean and a list of these are the same in JSON.


def _unknown_form() -> SeamlineError:
    advice = "Install Seamline again with uv tool install, and name each package with --with."
    return SeamlineError("INSTALL", f"{_path()} is in a form that Seamline does not know. {advice}")
