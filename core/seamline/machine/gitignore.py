"""Matches paths against the rules of one .gitignore file."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from seamline.machine.globs import tokenize, translate

MAX_BYTES = 16 << 20
MAX_WORK = 20_000  # The total length of the wildcard rules that one path may be tested against.
_WILDCARD = re.compile(r"[*?\[\\]")
_BETWEEN_LITERALS = re.compile(r"[*?/]|\\.?")


class Rule:
    def __init__(self, number: int, line: str) -> None:
        self.number = number
        self.ignores = not line.startswith("!")
        self.is_for_folders = line.endswith("/")
        glob = line.removeprefix("!").removesuffix("/")
        self.is_anchored = "/" in glob
        self.glob = glob.removeprefix("/")
        self.is_plain = not _WILDCARD.search(glob)

    @property
    def literal(self) -> str:
        """The longest text that every matching path must contain."""
        head, bracket, rest = self.glob.partition("[")
        outside_sets = f"{head}*{rest.rpartition(']')[2]}" if bracket else head
        return max(_BETWEEN_LITERALS.split(outside_sets), key=len)

    def matches(self, path: str, is_folder: bool) -> bool:
        if self.is_for_folders and not is_folder:
            return False
        subject = path if self.is_anchored else path.rpartition("/")[2]
        return subject == self.glob if self.is_plain else bool(self._expression and self._expression.match(subject))

    @cached_property
    def _expression(self) -> re.Pattern[str] | None:
        is_malformed = {"[", "\\"} & set(tokenize(self.glob)) or "//" in f"/{self.glob}/"  # Git matches nothing then.
        return None if is_malformed else re.compile(translate(self.glob))


class GitIgnore:
    """Indexes the rules by their literal text, so that a path is tested against few rules even in a huge file.

    Git compares bytes, so each byte is treated as one Latin-1 character.
    """

    def __init__(self, content: bytes) -> None:
        self._by_literal: dict[str, list[Rule]] = defaultdict(list)
        lines = content.removeprefix(b"\xef\xbb\xbf").decode("latin-1").replace("\r\n", "\n").split("\n")
        for line, number in {_strip_trailing_spaces(line): number for number, line in enumerate(lines)}.items():
            if line and not line.startswith("#"):
                rule = Rule(number, line)
                self._by_literal[rule.literal].append(rule)
        self._lengths = sorted(set(map(len, self._by_literal)))

    def is_ignored(self, path: str) -> bool | None:
        """Return what the last matching rule says, or None. The path is relative, and a folder ends in "/"."""
        is_folder, path = path.endswith("/"), os.fsencode(path).decode("latin-1").removesuffix("/")
        rules = [rule for literal in self._literals_in(path) for rule in self._by_literal[literal]]
        if sum(len(rule.glob) for rule in rules if not rule.is_plain) > MAX_WORK:
            self._by_literal.clear()  # With no rules, a search sees more files, and never fewer.
            return None
        rules.sort(key=lambda rule: -rule.number)
        return next((rule.ignores for rule in rules if rule.matches(path, is_folder)), None)

    def _literals_in(self, path: str) -> Iterable[str]:
        if len(self._by_literal) < 2000:
            return [literal for literal in self._by_literal if literal in path]
        pieces = {path[at : at + length] for length in self._lengths for at in range(len(path) - length + 1)}
        return self._by_literal.keys() & pieces


def _strip_trailing_spaces(line: str) -> str:
    """Remove the trailing spaces, except a space that a backslash escapes."""
    bare = line.rstrip(" ")
    return line[: len(bare) + (len(bare) - len(bare.rstrip("\\"))) % 2]
