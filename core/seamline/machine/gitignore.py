"""The rules of one .gitignore."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from seamline.machine.globs import tokens, translate

MAX_BYTES = 16 << 20
MAX_WORK = 20_000  # Characters of the rules with wildcards that one path may have to be tried against.
_WILDCARD = re.compile(r"[*?\[\\]")
_BETWEEN_WORDS = re.compile(r"[*?/]|\\.?")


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
    def word(self) -> str:
        """The longest text that is sure to be in each path that it matches."""
        head, bracket, rest = self.glob.partition("[")
        outside_sets = f"{head}*{rest.rpartition(']')[2]}" if bracket else head
        return max(_BETWEEN_WORDS.split(outside_sets), key=len)

    def matches(self, path: str, is_folder: bool) -> bool:
        if self.is_for_folders and not is_folder:
            return False
        subject = path if self.is_anchored else path.rpartition("/")[2]
        return subject == self.glob if self.is_plain else bool(self._expression and self._expression.match(subject))

    @cached_property
    def _expression(self) -> re.Pattern[str] | None:
        is_malformed = {"[", "\\"} & set(tokens(self.glob)) or "//" in f"/{self.glob}/"  # Git matches nothing then.
        return None if is_malformed else re.compile(translate(self.glob))


class GitIgnore:
    """The rules are filed under a word of theirs, so a path is tried against few of them, however long the file is.

    Git compares bytes. Here each byte is one Latin-1 character.
    """

    def __init__(self, content: bytes) -> None:
        self._by_word: dict[str, list[Rule]] = defaultdict(list)
        lines = content.removeprefix(b"\xef\xbb\xbf").decode("latin-1").replace("\r\n", "\n").split("\n")
        for line, number in {_trimmed(line): number for number, line in enumerate(lines)}.items():
            if line and not line.startswith("#"):
                rule = Rule(number, line)
                self._by_word[rule.word].append(rule)
        self._lengths = sorted(set(map(len, self._by_word)))

    def verdict(self, path: str) -> bool | None:
        """Whether the last rule that matches ignores it. The path is relative, and that of a folder ends in "/"."""
        is_folder, path = path.endswith("/"), os.fsencode(path).decode("latin-1").removesuffix("/")
        rules = [rule for word in self._words_in(path) for rule in self._by_word[word]]
        if sum(len(rule.glob) for rule in rules if not rule.is_plain) > MAX_WORK:
            self._by_word.clear()  # With no rules, a search sees more files, and never fewer.
            return None
        rules.sort(key=lambda rule: -rule.number)
        return next((rule.ignores for rule in rules if rule.matches(path, is_folder)), None)

    def _words_in(self, path: str) -> Iterable[str]:
        if len(self._by_word) < 2000:
            return [word for word in self._by_word if word in path]
        pieces = {path[at : at + length] for length in self._lengths for at in range(len(path) - length + 1)}
        return self._by_word.keys() & pieces


def _trimmed(line: str) -> str:
    """Without the spaces at its end, but for one that a backslash protects."""
    bare = line.rstrip(" ")
    return line[: len(bare) + (len(bare) - len(bare.rstrip("\\"))) % 2]
