"""Hashes what may affect a trial, so that a later run keeps a result only if nothing of that has changed."""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from seamline import __version__, cli, seamline_home
from seamline._util import variables
from seamline._util.storage import digest_of
from seamline.skills import INSTRUCTIONS
from seamline_plugins.commands.batch.tasks import digest

# In the rows of the agent and its models, a user changes these to get past an error.
_NO_EFFECT = re.compile(r"(api_)?key(_env)?|retries|cost|\w*timeout")


def profile_fingerprint(profile: cli.Composition, sources: Iterable[Path], skipped: Collection[str]) -> str:
    """`sources` are the files that the profile is made of. The rows in `skipped` depend on the task."""
    rows = [
        row
        for row in profile.rows.values()
        if row.enabled and row.id not in skipped and not (row.is_face or str(row.name).startswith("<"))
        if "sessions" not in row.provides
    ]
    settings = {row.id: [os.path.basename(row.name or ""), _settings_of(row)] for row in rows}
    named = {Path(text) for row in rows for text in _texts(row.config) if text.startswith("/")}
    skills = [row for row in rows if "skills" in row.provides]
    folders = {Path(each) for row in skills for each in (*row.config.get("folders", ()), seamline_home() / "skills")}
    found = {(folder, skill) for folder in folders for skill in find_folders(folder, {INSTRUCTIONS})}
    folders |= {skill for folder, skill in found if not skill.resolve().is_relative_to(folder.resolve())}
    # The settings stand for the profiles, so that a comment in a profile changes nothing.
    files = {path for path in sources if path.suffix not in (".yaml", ".yml") or path in named}
    files = {
        each for path in files if not path.is_relative_to(Path(__file__).parents[2]) for each in _with_package(path)
    }
    files |= {seamline_home() / name for name in ("AGENTS.md", "CLAUDE.md")}
    contents = [*map(digest_of, files), *(digest_of_folder(each) for each in folders)]
    return digest([__version__, settings, profile.policies, sorted(filter(None, contents))])


def with_variables(value: Any, ignored: re.Pattern[str] | None = None) -> Any:
    """Return a setting with the value of each variable that it names, and without the `ignored` keys."""
    if isinstance(value, dict):
        kept = (key for key in value if not (ignored and ignored.fullmatch(key)))
        return {key: with_variables(value[key], ignored) for key in kept}
    if isinstance(value, list):
        return [with_variables(each, ignored) for each in value]
    return [value, *map(os.environ.get, variables.names(value))] if isinstance(value, str) else value


def digest_of_folder(folder: Path) -> str:
    total = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        if {"__pycache__", ".git"}.isdisjoint(path.relative_to(folder).parts):
            content = [path.is_symlink() and os.readlink(path), digest_of(path)]
            total.update(ascii((str(path.relative_to(folder)), os.access(path, os.X_OK), content)).encode())
    return total.hexdigest()[:16]


def find_folders(root: Path, names: set[str]) -> list[Path]:
    """Return the outermost folders that have a file of one of these names. Follow links, and visit a folder once."""
    found, seen = list[Path](), set[str]()
    for parent, inner, files in os.walk(root, followlinks=True):
        is_new = (real := os.path.realpath(parent)) not in seen
        seen.add(real)
        is_found = not names.isdisjoint(files)
        found += [Path(parent)] * (is_new and is_found)
        inner[:] = sorted(name for name in inner if not name.startswith(".")) if is_new and not is_found else ()
    return found


def _settings_of(row: cli.RowInfo) -> Any:
    is_for_models = bool({"agent", "llm"} & row.provides.keys()) or row.name == "model-overrides"
    return with_variables(row.config, _NO_EFFECT if is_for_models else None)


def _with_package(path: Path) -> Iterable[Path]:
    """A plugin that is part of a package may use any of the package's modules."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), path.parents))
    return packages[-1].rglob("*.py") if packages and path.suffix == ".py" else [path]


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
