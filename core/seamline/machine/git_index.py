"""Reads git's index to learn which files are tracked. Git is not run, since a config can make git run code."""

from __future__ import annotations

import os
import struct
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from seamline.machine.reading import read_file

MAX_BYTES = 512 << 20
_STAT_BYTES = 40  # An entry has this much stat data, then a hash, flags and a path.
_LENGTH_BITS, _HAS_MORE_FLAGS = 0xFFF, 0x4000


class Repository:
    def __init__(self, top: str) -> None:
        self.top = top  # The folder that contains .git. The path ends in "/".

    def is_tracked(self, path: str) -> bool:
        """A folder's path ends in "/". A folder is tracked if it is a submodule or contains a tracked file."""
        name = os.fsencode(path[len(self.top) :])
        if name.endswith(b"/") and self._first_name_from(name).startswith(name):
            return True
        return self._first_name_from(name.removesuffix(b"/")) == name.removesuffix(b"/")

    def _first_name_from(self, name: bytes) -> bytes:
        at = bisect_left(self._names, name)
        return self._names[at] if at < len(self._names) else b""

    @cached_property
    def _names(self) -> list[bytes]:
        names: list[bytes] = []
        with suppress(OSError, ValueError):
            git = os.path.realpath(self.top + ".git")
            if not os.path.isdir(git):  # In a worktree or a submodule, .git is a file that names the folder.
                git = os.path.join(self.top, os.fsdecode(read_file(git, 0, 8192).removeprefix(b"gitdir:").strip()))
            index = read_file(os.path.join(git, "index"), 0, MAX_BYTES)
            names += _parse_index(index)
            for name in os.listdir(git):  # A split index keeps most entries in a second file, named by a hash.
                if name.startswith("sharedindex.") and bytes.fromhex(name.partition(".")[2]) in index:
                    names += _parse_index(read_file(os.path.join(git, name), 0, MAX_BYTES))
        return sorted(names)


def _parse_index(index: bytes) -> list[bytes]:
    for hash_bytes in (20, 32):  # SHA-1 or SHA-256. Only the config says which, but the wrong size fails to parse.
        with suppress(ValueError, IndexError, struct.error):
            return list(_parse_entries(index, hash_bytes))
    return []


def _parse_entries(index: bytes, hash_bytes: int) -> Iterator[bytes]:
    _, version, count = struct.unpack_from(">4sII", index)
    start, name = 12, b""
    for _ in range(count):
        at = start + _STAT_BYTES + hash_bytes
        flags = index[at] << 8 | index[at + 1]
        at += 4 if flags & _HAS_MORE_FLAGS else 2
        dropped = len(name)
        if version == 4:  # A number says how much to drop from the end of the previous path.
            dropped = index[at] & 0x7F
            while index[at] & 0x80 and dropped <= len(name):
                at += 1
                dropped = (dropped + 1) << 7 | index[at] & 0x7F
            at += 1
        end = index.index(0, at)
        name = name[: len(name) - dropped] + index[at:end]
        if len(name) != flags & _LENGTH_BITS:
            raise ValueError("not an entry")
        yield name
        start = end + 1 if version == 4 else start + (end - start + 8) // 8 * 8
