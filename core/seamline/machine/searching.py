"""Searching text files, line by line."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

BLOCK_CHARACTERS = 1 << 20
SHOWN_CHARACTERS = 400
SECONDS_PER_SEARCH = 2  # Of one block, after which a `Finder` raises TimeoutError.

Finder = Callable[[str, int, int], Any]
Found = tuple[str, int, str]


def search(root: str, find: Finder, wanted: Callable[[str], object], workspace: str) -> Iterator[Found | None]:
    if not os.path.isdir(root):
        yield from _search_file(root, find)
        return
    from seamline.machine.walking import walk  # Its pathspec is slow to import, and most runs never search.

    for name in walk(root, None, workspace):
        yield None
        with suppress(OSError):  # One file that cannot be read must not end the search.
            if not name.endswith("/") and wanted(name):
                yield from _search_file(os.path.join(root, name), find)


def _search_file(path: str, find: Finder) -> Iterator[Found | None]:
    if not stat.S_ISREG(os.lstat(path).st_mode):
        return
    with open(path, encoding="utf-8-sig", errors="replace", newline="\n") as file:
        line = 1
        while (block := file.read(BLOCK_CHARACTERS) + file.readline(BLOCK_CHARACTERS)) and "\0" not in block:
            yield from _search_block(path, line, block.replace("\r\n", "\n"), find)
            yield None
            line += block.count("\n")


def _search_block(path: str, line: int, block: str, find: Finder) -> Iterator[Found]:
    position, limit = 0, len(block.removesuffix("\n"))
    try:
        while position <= limit and (found := find(block, position, limit)):
            start, end = block.rfind("\n", 0, found.start()) + 1, block.find("\n", found.start())
            end = len(block) if end < 0 else end
            line += block.count("\n", position, start)
            # A pattern such as \s can run over the end of a line, where a search of that line alone finds nothing.
            if found.end() <= end or find(block, start, end):
                yield path, line, _around(block[start:end], found.start() - start)
            line, position = line + 1, end + 1
    except TimeoutError:
        raise ValueError("the pattern takes too long to match. Avoid nested repeats such as (a+)+") from None


def _around(line: str, column: int) -> str:
    start = max(0, min(column - SHOWN_CHARACTERS // 4, len(line) - SHOWN_CHARACTERS))
    end = start + SHOWN_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
