"""Searching text files. It uses `regex` and not `re`, which cannot be stopped when a pattern backtracks for ever."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

import regex

from seamline.fs import Match, glob_matcher
from seamline_plugins.fs.local.walking import walk

BLOCK_CHARACTERS = 1 << 20
SECONDS_PER_SEARCH = 2
MAX_REPEATS = 10_000_000  # A counted repeat is unrolled when it is compiled.
SHOWN_CHARACTERS = 400


def search(root: str, pattern: str, include: str, workspace: str) -> Iterator[Match | None]:
    compiled, wanted = _compile(pattern), glob_matcher(include)
    if not os.path.isdir(root):
        yield from _search_file(root, compiled)
        return
    for name in walk(root, None, workspace):
        yield None
        with suppress(OSError):  # One file that cannot be read must not end the search.
            if not name.endswith("/") and wanted(name):
                yield from _search_file(os.path.join(root, name), compiled)


def _compile(pattern: str) -> regex.Pattern[str]:
    if math.prod(int(count[:9]) or 1 for count in regex.findall(r"\{(\d+)", pattern)) > MAX_REPEATS:
        raise ValueError("the pattern's repeat counts are too large")
    try:
        return regex.compile(pattern, regex.MULTILINE)
    except (regex.error, RecursionError) as error:
        raise ValueError(f"the pattern is not a valid regular expression: {error}") from None


def _search_file(path: str, pattern: regex.Pattern[str]) -> Iterator[Match | None]:
    if not stat.S_ISREG(os.lstat(path).st_mode):
        return
    with open(path, encoding="utf-8-sig", errors="replace", newline="\n") as file:
        line = 1
        while (block := file.read(BLOCK_CHARACTERS) + file.readline(BLOCK_CHARACTERS)) and "\0" not in block:
            yield from _search_block(path, line, block.replace("\r\n", "\n"), pattern)
            yield None
            line += block.count("\n")


def _search_block(path: str, line: int, block: str, pattern: regex.Pattern[str]) -> Iterator[Match]:
    position, limit = 0, len(block.removesuffix("\n"))
    try:
        while position <= limit and (
            found := pattern.search(block, position, limit, concurrent=True, timeout=SECONDS_PER_SEARCH)
        ):
            start, end = block.rfind("\n", 0, found.start()) + 1, block.find("\n", found.start())
            end = len(block) if end < 0 else end
            line += block.count("\n", position, start)
            # A pattern such as \s can run over the end of a line, where a search of that line alone finds nothing.
            if found.end() <= end or pattern.search(block, start, end, concurrent=True, timeout=SECONDS_PER_SEARCH):
                yield Match(path, line, _around(block[start:end], found.start() - start))
            line, position = line + 1, end + 1
    except TimeoutError:
        raise ValueError("the pattern takes too long to match. Avoid nested repeats such as (a+)+") from None


def _around(line: str, column: int) -> str:
    start = max(0, min(column - SHOWN_CHARACTERS // 4, len(line) - SHOWN_CHARACTERS))
    end = start + SHOWN_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
