"""Uses ripgrep to rule out the files that cannot match, so that a search opens few files.

Ripgrep never decides what matches, or which files are searched. It gets a wider pattern, and names the text files in
which it found nothing. Every other file is searched as it is without ripgrep. So if ripgrep skips a file, fails or is
stopped, the search only takes longer.
"""

from __future__ import annotations

import os
import re
import selectors
import subprocess
import time
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import suppress
from itertools import filterfalse
from typing import Any

MIN_FILES = 200  # The first files are searched without ripgrep. A small or quickly ended search starts no process.
MAX_BATCH_FILES = 20_000
MAX_ARGUMENT_CHARACTERS = 50_000
MAX_PATTERN_CHARACTERS = 2000
MAX_EXTENSIONS = 8
SECONDS_PER_BATCH = 30

Group = tuple[list[str], str, Collection[str]]  # Paths of one folder, their state, and those of them to search.

_FLAGS = [
    *["--no-config", "--no-ignore", "--hidden", "--max-depth=1", "--files-without-match", "--null"],
    "--threads=1",  # More threads cost more CPU.
    "--no-mmap",  # In a mapped file, ripgrep looks for a NUL only near the start.
    "--max-filesize=32M",  # Ripgrep holds a whole line in memory.
]
_TOKEN = r"""(?sx)
      (?P<group> \((?:\?:|\?P<\w+>|(?![?*])) )
    | (?P<repeat> (?:[*+?]|\{[0-9]+(?:,[0-9]*)?\}) (?![*+{]) \?? (?![*+?{]) )
    | (?P<operator> [|)] )
    | (?P<anchor> [$^] | \\[bBAZ] )
    | (?P<set> \. | \\[dDsSwWt] | \\[pP]\{\w+\} | \\x[0-9a-fA-F]{2}
        | \[ (?:\^|(?!\^)) (?:\]|(?!\])) (?:\[:\^?\w+:\]|\\.|[^][\\])* \] )
    | (?P<literal> \\[^\w\n] | [^[({*+?\\\n] )
    | (?P<unknown> . )"""
_OTHER_CASES = {"i": "\u0130\u0131", "k": "\u212a", "s": "\u017f"}  # The only ones outside ASCII.
_NOT_ASCII = r"\x{80}-\x{10ffff}"
_NOT_UTF8 = r"|\x{fffd}"


def find_ripgrep(is_trusted: Callable[[str], object]) -> str | None:
    """Return the real path of an `rg` on PATH. Skip any that the agent could have put there, as in `.venv/bin`."""
    for folder in filter(os.path.isabs, os.get_exec_path()):
        program = os.path.join(folder, "rg")
        if os.path.isfile(program) and os.access(program, os.X_OK):
            real = os.path.realpath(program)
            places = os.path.normpath(folder), os.path.realpath(folder), real
            if os.path.basename(real) == "rg" and all(map(is_trusted, places)):
                return real
    return None


def to_ripgrep_pattern(pattern: str, finder: Callable[[str], Any], checks_encoding: bool) -> str | None:
    """Return a pattern with which ripgrep finds at least the files that the valid `pattern` matches.

    Return None for syntax that is not known to be safe, such as a lookaround, a backreference or a flag.
    """
    flag = "(?i)" if pattern.startswith("(?i)") else ""
    if len(pattern) > MAX_PATTERN_CHARACTERS:
        return None
    tokens = [(each.lastgroup, each[0]) for each in re.finditer(_TOKEN, pattern[len(flag) :])]
    parts = []
    for at, (kind, text) in enumerate(tokens):
        if kind == "unknown" or re.match(r"\\?[\0\ud800-\udfff\ufeff]", text):
            return None
        if kind == "set" or (kind == "literal" and flag and not text.isascii()):
            try:
                find = finder(flag + text)  # The search's own engine says which ASCII characters are members.
            except ValueError:
                return None
            members = (each for each in map(chr, range(128)) if each != "\n" and find(each, 0, 1))
            part = f"[{_escape(''.join(members))}{_NOT_ASCII}]"
            parts.append(f"(?:{part}|^)" if find("\ufeff", 0, 1) else part)  # Ripgrep also drops a second mark.
            checks_encoding = True  # A set can match the character that replaces an invalid byte.
        elif kind == "literal":
            letter = text[-1].lower()
            cases = letter + letter.upper() + _OTHER_CASES.get(letter, "")
            parts.append(f"[{_escape(cases)}]" if flag and letter.isalpha() else _escape(text[-1]))
        elif kind == "anchor":
            parts.append(_widen_anchor(tokens, at, bool(flag)))
        else:
            parts.append("(?:" if kind == "group" else text)
    return "".join(parts) + _NOT_UTF8 * checks_encoding if parts else None


def _widen_anchor(tokens: list[tuple[str | None, str]], at: int, ignores_case: bool) -> str:
    """Keep an anchor only where its meaning is simple. Without the anchor, a pattern matches more, and never less."""
    text, after = tokens[at][1], tokens[at + 1 : at + 3]
    is_repeated = any(kind == "repeat" for kind, _ in after[:1])
    if text == "^" and at == 0 and not is_repeated:
        return r"(?:^|[\r\x{feff}])"  # For ripgrep, a CR ends no line.
    if text == "$" and not after:
        return r"(?:$|\r)"
    beside = tokens[at - 1 : at] + (after[:1] if all(kind != "repeat" for kind, _ in after) else [])
    # Next to an ASCII letter, each boundary of a Unicode word is also a boundary of an ASCII word.
    letters = [each for _, each in beside if not (ignores_case and each.lower() in _OTHER_CASES)]
    return r"(?-u:\b)" if text == r"\b" and any(re.fullmatch("[0-9A-Za-z_]", each) for each in letters) else "(?:)"


def _escape(text: str) -> str:
    return "".join(each if each.isascii() and each.isalnum() else rf"\x{{{ord(each):x}}}" for each in text)


class Ripgrep:
    """The runs of ripgrep for one search."""

    def __init__(self, program: str, pattern: str) -> None:
        # A pattern of ASCII alone needs no decoding. In UTF-16, ASCII comes with NULs, which make a file binary.
        encoding = "utf-8" if pattern.endswith(_NOT_UTF8) else "none"
        self.command = [program, *_FLAGS, f"--encoding={encoding}", f"--regexp={pattern}"]
        self.is_working = True
        self.extensions: set[str] = set()  # Those of the files so far, until there are too many.
        self.searched_folders: set[str] = set()
        self.ruled_out: set[str] = set()

    def rule_out(self, groups: Iterator[Group]) -> Generator[Group, None, None]:
        """Yield the groups with fewer files to search. The batches grow, since a search may end early."""
        batch: list[Group] = []
        seen = done = characters = 0
        for group in groups:
            paths, _, to_search = group
            seen += len(to_search)
            if seen <= MIN_FILES or not self.is_working:
                yield group
                continue
            if paths:
                batch.append(group)
                characters += paths[0].rindex("/")
            if seen - done > min(4 * max(done, MIN_FILES), MAX_BATCH_FILES) or characters > MAX_ARGUMENT_CHARACTERS:
                yield from self._filter(batch)
                batch, done, characters = [], seen, 0
            else:
                yield [], "", ()
        yield from self._filter(batch)

    def _filter(self, batch: list[Group]) -> Iterator[Group]:
        flags = self._extension_flags(batch)
        folders = {paths[0].rpartition("/")[0] + "/" for paths, _, to_search in batch if to_search}
        if folders := folders - self.searched_folders:
            self.searched_folders |= folders
            yield from self._run([*flags, "--", *sorted(folders)])
        for paths, state, to_search in batch:
            yield paths, state, list(filterfalse(self.ruled_out.__contains__, to_search))

    def _extension_flags(self, batch: list[Group]) -> list[str]:
        """Ripgrep gets whole folders. If the search wants only a few kinds of file, tell ripgrep to skip the others."""
        if len(self.extensions) <= MAX_EXTENSIONS:
            extensions = {path.rpartition(".")[2] for _, _, paths in batch for path in paths}
            if not extensions <= self.extensions:
                self.extensions |= extensions
                self.searched_folders.clear()  # A folder's files may be spread over several batches.
        is_few = len(self.extensions) <= MAX_EXTENSIONS and all(map(str.isalnum, self.extensions))
        return [f"--glob=*.{each}" for each in sorted(self.extensions)] if is_few else []

    def _run(self, arguments: list[str]) -> Iterator[Group]:
        """Add to `ruled_out`. While ripgrep runs, yield empty groups, so that the caller can pause or close."""
        output, deadline, self.is_working = bytearray(), time.monotonic() + SECONDS_PER_BATCH, False
        # No variable and no file of the workspace can configure ripgrep, or a script that starts it.
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        with suppress(OSError), subprocess.Popen([*self.command, *arguments], cwd="/", env={}, **streams) as process:
            assert process.stdout
            try:
                with selectors.DefaultSelector() as selector:
                    selector.register(process.stdout, selectors.EVENT_READ)
                    while not self.is_working and time.monotonic() < deadline:
                        if selector.select(0.02):
                            output += (data := os.read(process.stdout.fileno(), 1 << 20))
                            self.is_working = not data
                        yield [], "", ()
            finally:
                process.kill()
        self.ruled_out.update(os.fsdecode(bytes(output)).split("\0")[:-1])
