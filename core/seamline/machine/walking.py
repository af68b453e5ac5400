"""Lists a folder tree, and skips what git would ignore."""

from __future__ import annotations

import os
import re
import struct
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from seamline.machine.globs import TOKEN, translate
from seamline.machine.reading import read_file

MAX_GITIGNORE_BYTES = 16 << 20
MAX_WORK = 20_000  # The total length of the wildcard rules that one path may be tested against.
MANY_LITERALS = 2000  # With more, it is quicker to look up the pieces of a path than to try each literal.
_WILDCARD = re.compile(r"[*?\[\\]")
_BETWEEN_LITERALS = re.compile(r"[*?/]|\\.?")
MAX_INDEX_BYTES = 512 << 20
_STAT_BYTES = 40  # An entry has this much stat data, then a hash, flags and a path.
_LENGTH_BITS, _HAS_MORE_FLAGS = 0xFFF, 0x4000


class FolderRules(NamedTuple):
    """The rules that apply inside one folder."""

    files: tuple[tuple[str, GitIgnore], ...] = ()  # Each .gitignore with its folder, the nearest first.
    git_index: GitIndex | None = None
    ignores_all: bool = False  # The folder is ignored, and is entered only for the tracked files in it.

    def enter(self, folder: str) -> FolderRules:
        files = self.files
        with suppress(OSError):
            content = read_file(folder + ".gitignore", 0, MAX_GITIGNORE_BYTES + 1)
            if len(content) <= MAX_GITIGNORE_BYTES:
                files = ((folder, GitIgnore(content)), *files)
        git_index = GitIndex(folder) if os.path.lexists(folder + ".git") else self.git_index
        return FolderRules(files, git_index, self.ignores_all)

    def is_ignored(self, path: str) -> bool:
        verdicts = (file.is_ignored(path[len(folder) :]) for folder, file in self.files)
        return self.ignores_all or next((verdict for verdict in verdicts if verdict is not None), False)

    def may_ignore(self, folder: str, names: list[str]) -> list[str]:
        """Return the files of a folder that may be ignored. This is much quicker than `is_ignored` for each file."""
        if self.ignores_all or not names:
            return names
        return [name for top, file in self.files for name in file.may_ignore(folder[len(top) :], names)]


def walk(root: str, depth: int | None, workspace: str) -> Iterator[tuple[list[str], str]]:
    """Yield sorted paths relative to `root`, in lists that share a state: "file", "folder", "link" or "ignored".

    Only a list of files has several paths, which are in one folder. Handling them together saves most of the CPU.
    A folder ends in "/". A folder that cannot be listed is yielded a second time, as "unreadable".
    """
    start = root.rstrip("/") + "/"
    # A path that is pending with rules has yet to be tested against them.
    pending: list[tuple[list[str], str, FolderRules | None]] = [([""], "folder", _inherited_rules(start, workspace))]
    while pending:
        names, state, rules = pending.pop()
        name = names[0]
        path = start + name
        if name:
            if rules and rules.is_ignored(path):
                if not (rules.git_index and rules.git_index.is_tracked(path)):
                    yield names, "ignored"
                    continue
                rules = rules._replace(ignores_all=True)
            yield names, state
        if rules and state == "folder" and (depth is None or name.count("/") < depth):
            try:
                files, others = _list_children(path)
            except OSError:
                yield names, "unreadable"
                continue
            if ".gitignore" in files or ".git" in files or ".git" in others or ".git/" in others:
                rules = rules.enter(path)
                files = [each for each in files if each != ".git"]
                others = {each: kind for each, kind in others.items() if each not in (".git", ".git/")}
            children = sorted([*files, *others])
            others.update(dict.fromkeys(rules.may_ignore(path, files), "file"))
            groups: list[tuple[list[str], str, FolderRules | None]] = []
            for is_alone, group in groupby(children, others.__contains__):
                if is_alone:
                    groups += [([name + each], others[each], rules) for each in group]
                else:
                    groups.append(([name + each for each in group], "file", None))
            pending += reversed(groups)


def _inherited_rules(start: str, workspace: str) -> FolderRules:
    rules = FolderRules()
    for parent in reversed(Path(start).parents):
        folder = os.path.join(parent, "")
        if parent.is_relative_to(workspace):
            rules = rules.enter(folder)
            if rules.is_ignored(start[: start.index("/", len(folder)) + 1]):
                rules = rules._replace(files=())  # A caller that names an ignored folder wants its content.
        elif os.path.lexists(folder + ".git"):
            rules = FolderRules(git_index=GitIndex(folder))
    return rules


def _list_children(folder: str) -> tuple[list[str], dict[str, str]]:
    """Return the names of the files, and the state of each folder and link by its name."""
    files, others = [], {}
    with os.scandir(folder) as entries:
        for each in entries:
            if each.is_symlink():
                others[each.name] = "link"
            elif each.is_dir():
                others[each.name + "/"] = "folder"
            else:
                files.append(each.name)
    return files, others


class IgnoreRule:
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

    def select(self, folder: str, names: list[str]) -> list[str]:
        """Return the names of the folder's files that this rule matches."""
        if self.is_anchored or self.is_plain:
            return [name for name in names if self.matches(folder + name, False)]
        return list(filter(self._expression.match, names)) if self._expression else []

    @cached_property
    def _expression(self) -> re.Pattern[str] | None:
        # A malformed rule matches nothing in git.
        is_malformed = {"[", "\\"} & set(TOKEN.findall(self.glob)) or "//" in f"/{self.glob}/"
        return None if is_malformed else re.compile(translate(self.glob))


class GitIgnore:
    """The rules of one .gitignore file.

    The rules are indexed by their literal text, so that a path is tested against few rules even in a huge file.
    Git compares bytes, so each byte is treated as one Latin-1 character.
    """

    def __init__(self, content: bytes) -> None:
        self._by_literal: dict[str, list[IgnoreRule]] = defaultdict(list)
        lines = content.removeprefix(b"\xef\xbb\xbf").decode("latin-1").replace("\r\n", "\n").split("\n")
        for line, number in {_strip_trailing_spaces(line): number for number, line in enumerate(lines)}.items():
            if line and not line.startswith("#"):
                rule = IgnoreRule(number, line)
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

    def may_ignore(self, folder: str, names: list[str]) -> list[str]:
        """Return at least the files of a folder that a rule ignores. The folder is relative, and ends in "/"."""
        text = folder + "/".join(names)
        if len(self._by_literal) >= MANY_LITERALS or not text.isascii():
            return names
        rules = [rule for literal in self._literals_in(text) for rule in self._by_literal[literal]]
        if sum(len(rule.glob) for rule in rules) > MAX_WORK:
            return names
        for_files = (rule for rule in rules if rule.ignores and not rule.is_for_folders)
        return [name for rule in for_files for name in rule.select(folder, names)]

    def _literals_in(self, path: str) -> Iterable[str]:
        if len(self._by_literal) < MANY_LITERALS:
            return [literal for literal in self._by_literal if literal in path]
        pieces = {path[at : at + length] for length in self._lengths for at in range(len(path) - length + 1)}
        return self._by_literal.keys() & pieces


def _strip_trailing_spaces(line: str) -> str:
    """Remove the trailing spaces, except a space that a backslash escapes."""
    bare = line.rstrip(" ")
    return line[: len(bare) + (len(bare) - len(bare.rstrip("\\"))) % 2]


class GitIndex:
    """Reads git's index to learn which files are tracked. Git is not run, since a config can make git run code."""

    def __init__(self, top: str) -> None:
        self.top = top  # The folder that contains .git. The path ends in "/".

    def is_tracked(self, path: str) -> bool:
        """Whether a path is a tracked file, a submodule, or a folder (ending in "/") that contains a tracked file."""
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
            index = read_file(os.path.join(git, "index"), 0, MAX_INDEX_BYTES)
            names += _parse_index(index)
            for name in os.listdir(git):  # A split index keeps most entries in a second file, named by a hash.
                if name.startswith("sharedindex.") and bytes.fromhex(name.partition(".")[2]) in index:
                    names += _parse_index(read_file(os.path.join(git, name), 0, MAX_INDEX_BYTES))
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
