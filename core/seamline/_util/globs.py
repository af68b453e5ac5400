"""Matches paths against globs."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

MAX_GLOB_CHARACTERS = 2000
MAX_GLOBS = 1000
WILDCARD = r"[*?\[{\\]"


def glob_matcher(*patterns: str) -> Callable[[str], bool]:
    """Return a function that tests whether a path matches any of the globs.

    `**` and `{a,b}` work, and `*` also matches a leading dot. A glob that is too large raises `ValueError`.
    """
    from seamline.machine.globs import AnyOf

    return AnyOf(glob_expressions(*patterns))


@lru_cache(4096)
def folder_matcher(*globs: str) -> Callable[[str], bool]:
    """Like `glob_matcher`, but a glob that matches a folder also matches everything in the folder."""
    return glob_matcher(*(each or "/" for each in globs), *(f"{each}/**" for each in globs))


def glob_expressions(*patterns: str) -> list[str]:
    from seamline.machine.globs import translate

    return [translate(glob) for pattern in patterns for glob in _expand_braces(pattern)]


def escape_path(path: os.PathLike[str] | str) -> str:
    """Return a path as a target, in which a character such as `*` would otherwise be a wildcard."""
    return re.sub(WILDCARD, r"\\\g<0>", os.fspath(path))


def unescape_path(glob: str) -> str:
    return re.sub(r"(?s)\\(.)", r"\1", glob)


def trim(glob: str) -> str:
    """Remove the ending of `a/**` or `a/`, since a rule for a folder covers everything in the folder."""
    return glob.removesuffix("/**").rstrip("/")


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def _expand_braces(glob: str) -> list[str]:
    import bracex

    with suppress(bracex.ExpansionLimitException, RecursionError, ValueError):
        if len(glob) <= MAX_GLOB_CHARACTERS:
            globs = bracex.expand(glob, keep_escapes=True, limit=MAX_GLOBS)
            if sum(map(len, globs)) <= 10 * MAX_GLOB_CHARACTERS:
                return globs
    limits = f"{MAX_GLOB_CHARACTERS:,} characters, and its braces may stand for {MAX_GLOBS:,} short globs"
    raise ValueError(f"the glob is too large. It may have {limits}")
