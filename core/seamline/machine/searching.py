"""Searches files line by line, and reports the files that could not be searched."""

from __future__ import annotations

import io
import os
import re
import sys
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any, NamedTuple, Union

from seamline.machine.reading import encoding_of, open_file

if TYPE_CHECKING:
    from seamline.machine.ripgrep import Group, Ripgrep

BLOCK_CHARACTERS = 1 << 20
MAX_LINE_CHARACTERS = 64 << 20
MAX_BINARY_BYTES = 8 << 20  # A larger binary file is searched only if it is named.
SHOWN_CHARACTERS = 400
SECONDS_PER_SEARCH = 2  # For one line or block. After that, a `Finder` raises TimeoutError.
SECONDS_PER_BLOCK = 10  # For all the lines of one block together.
TOO_SLOW = "the pattern takes too long to match. Avoid nested repeats such as (a+)+"

Finder = Callable[[str, int, int], Any]
PathFilter = Callable[[str], object]
Match = tuple[str, int, str]
ScanItem = Union[Match, tuple[str, str]]

_MAY_MATCH_NON_ASCII = r"[^\0-\x7f]|\\[wxuUpN]|\[:"
# Syntax that may match far past the end of a line, or that behaves differently on one line than on a block.
_NEEDS_LINES = r"\[\^|\[:|\\[^\WwdbBsSt]|\(\?(?!:|i\))|\(\*|[*+?}]\+|[\0-\n]|\\t-|\[[^]]*\\s"
_MEMBER = r"(?:\[:\^?\w+:\]|\\.|[^]\\])"
_MEMBERS = rf"(?:\]|{_MEMBER}){_MEMBER}*"
_PARTS = rf"\\.|\[\^({_MEMBERS})\]|\[(?!\^){_MEMBERS}\]"  # The group has the members of a negated set.


def to_block_pattern(pattern: str) -> str | None:
    """Rewrite a pattern to search many lines at once, which is much faster. Return None if that is not possible."""
    if len(pattern) > 2000 or re.search(_NEEDS_LINES, re.sub(_PARTS, lambda it: "." if it[1] else it[0], pattern)):
        return None
    return re.sub(_PARTS, _exclude_newline, pattern)


def _exclude_newline(part: re.Match[str]) -> str:
    members = part[1]
    return r"[^\n" + "\\" * (members[0] in "]-") + members + "]" if members else part[0]


class Query(NamedTuple):
    """How to search each file."""

    find: Finder
    by_block: bool = False
    checks_encoding: bool = False  # Whether to report a file that is not UTF-8.
    ripgrep: Ripgrep | None = None


def make_query(pattern: str, finder: Callable[[str], Finder], is_trusted: PathFilter | None) -> Query:
    """`finder` compiles a pattern. Ripgrep is used only from a place that `is_trusted` accepts."""
    from seamline.machine.ripgrep import Ripgrep, find_ripgrep, to_ripgrep_pattern

    block_pattern = to_block_pattern(pattern)
    find = finder(block_pattern or pattern)
    checks_encoding = bool(re.search(_MAY_MATCH_NON_ASCII, pattern))
    # Ripgrep takes a file of two byte-order marks for empty. A pattern that matches a mark rules out few files anyway.
    ripgrep = find_ripgrep(is_trusted) if is_trusted and not _matches_mark(find) else None
    wider = ripgrep and to_ripgrep_pattern(pattern, finder, checks_encoding)
    return Query(find, bool(block_pattern), checks_encoding, Ripgrep(ripgrep, wider) if ripgrep and wider else None)


def _matches_mark(find: Finder) -> bool:
    try:
        return bool(find("\ufeff", 0, 1))
    except TimeoutError:
        return True


def scan(
    root: str, depth: int | None, wanted: PathFilter, query: Query | None, workspace: str, max_listed: int | None = None
) -> Generator[list[ScanItem], None, None]:
    """Like `seamline.fs.Fs.scan`, but yields lists of items. An empty list only lets the caller pause."""
    if not os.path.isdir(root):
        if query:
            yield [(root, "listed")]
            yield from ([item] if item else [] for item in _search_file(root, query, is_named=True))
        return
    groups = _select(root, depth, wanted, bool(query), workspace)
    if not query:
        for paths, state, _ in groups:
            yield [(path, state) for path in paths]
        return
    room = sys.maxsize if max_listed is None else max_listed
    with closing(query.ripgrep.rule_out(groups) if query.ripgrep else groups) as remaining:
        for paths, state, to_search in remaining:
            shown = paths
            if state == "listed":
                shown = paths[:room]
                room -= len(shown)
            if not to_search:
                yield [(path, state) for path in shown]
                continue
            unsearched = set(paths).difference(to_search)
            for number, path in enumerate(paths):
                yield [(path, state)] if number < len(shown) else []
                try:
                    for item in () if path in unsearched else _search_file(path, query, is_named=False):
                        yield [item] if item else []
                except OSError:
                    yield [(path, "unreadable")]


def _select(
    root: str, depth: int | None, wanted: PathFilter, is_search: bool, workspace: str
) -> Generator[Group, None, None]:
    from seamline.machine.globs import select
    from seamline.machine.walking import walk  # Most runs never search.

    start = os.path.join(root, "")
    for names, state in walk(root, depth, workspace):
        if state == "file":
            paths = [start + name for name in select(wanted, names)]
            yield paths, "listed", paths if is_search else ()
            continue
        if is_search and state == "folder":
            yield [], state, ()
            continue
        name = names[0]
        path, is_wanted = start + name, wanted(name)
        can_descend = depth is None or name.rstrip("/").count("/") + 1 < depth
        yield [path] if is_wanted and state in ("folder", "link") else [], "listed", ()
        if state == "link":
            if can_descend and os.path.isdir(path):
                yield [path + "/"], "link", ()
            elif is_wanted and is_search and os.path.isfile(path):
                yield [path], "link", ()
        elif state != "folder" and (is_wanted or not name or (can_descend and name.endswith("/"))):
            yield [path], state, ()


def _search_file(path: str, query: Query, is_named: bool) -> Iterator[ScanItem | None]:
    with open_file(path) as binary, _as_text(binary) as file:
        line, checks_encoding = 1, query.checks_encoding
        while block := file.read(BLOCK_CHARACTERS):
            rest = "" if block.endswith("\n") else file.readline(MAX_LINE_CHARACTERS)
            block = (block + rest).replace("\r\n", "\n")
            nuls = block.count("\0") if "\0" in block else 0
            is_binary = nuls and not is_named
            if len(rest) == MAX_LINE_CHARACTERS or (is_binary and os.fstat(file.fileno()).st_size > MAX_BINARY_BYTES):
                yield path, "large"
                return
            if nuls * 3 > len(block):  # This finds the ASCII in UTF-16 that has no byte-order mark.
                block = block.replace("\0", "")
            if checks_encoding and not nuls and "\ufffd" in block:
                checks_encoding = False
                yield path, "encoding"
            try:
                for found in _search_block(block, query.find, query.by_block):
                    if found and is_binary:
                        yield path, "binary"
                        return
                    yield found and (path, line + found[0], found[1].replace("\0", "\ufffd"))
            except TimeoutError:
                yield path, "slow"
                return
            yield None
            line += block.count("\n")


def _as_text(file: io.BufferedReader) -> io.TextIOWrapper:
    head = file.peek(1)
    encoding = encoding_of(head)
    if head.startswith(mark := "\ufeff".encode(encoding)):
        file.read(len(mark))
    has_cr_endings = b"\r" in head and b"\n" not in head and b"\n" not in os.pread(file.fileno(), 1 << 20, 0)
    return io.TextIOWrapper(file, encoding, "replace", newline=None if has_cr_endings else "\n")


def _search_block(block: str, find: Finder, by_block: bool) -> Iterator[tuple[int, str] | None]:
    """Yield the number, from 0, and an excerpt of each matching line."""
    line, position, limit = 0, 0, len(block) - block.endswith("\n")
    if by_block:
        with suppress(TimeoutError):  # The rest may be quicker one line at a time.
            while position <= limit and (found := find(block, position, limit)):
                start, end = block.rfind("\n", 0, found.start()) + 1, block.find("\n", found.start())
                end = len(block) if end < 0 else end
                # A pattern such as \s can run over the end of a line, where a search of that line alone finds nothing.
                matches = found.end() <= end or find(block, start, end)
                line += block.count("\n", position, start)
                yield (line, _excerpt(block[start:end], found.start() - start)) if matches else None
                line, position = line + 1, end + 1
            return
    spent = 0.0
    for number, text in enumerate(block[position:limit].split("\n"), line):
        began = time.monotonic()
        found = find(text, 0, len(text))
        spent += (took := time.monotonic() - began)
        if spent > SECONDS_PER_BLOCK:
            raise TimeoutError
        if found or took > 0.001:
            yield found and (number, _excerpt(text, found.start()))


def _excerpt(line: str, column: int) -> str:
    start = max(0, min(column - SHOWN_CHARACTERS // 4, len(line) - SHOWN_CHARACTERS))
    end = start + SHOWN_CHARACTERS
    return "…" * (start > 0) + line[start:end] + "…" * (end < len(line))
