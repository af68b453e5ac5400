"""The grep and glob tools. If a search finds nothing as it is written, they try what else it can mean."""

import posixpath
import re
from contextlib import suppress
from itertools import accumulate

from seamline.fs import Fs, Place, glob_matcher
from seamline.sessions import Session
from seamline.tools import ToolError
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins.tools.files.checks import require_regular_file
from seamline_plugins.tools.files.scan import MAX_LISTED, MAX_MATCHES, MAX_PATHS, MAX_SLOW_FILES, PathTest, Scan
from seamline_plugins.tools.files.search_readings import (
    other_case,
    other_syntaxes,
    read_loosely,
    split_list,
    with_literal_brackets,
)

MAX_RESULT_CHARACTERS = 190_000
MAX_FILES_FOR_OTHER_CASE = MAX_LISTED  # Nearly every pattern has letters, so this doubles the cost of a miss.
_LEADING_FOLDERS = re.compile(r"[^*?\[{\\]*/|")
_PATH_IS_GLOB = "[Read path as a glob.]"
_ELSEWHERE = ("/", "~/", "../")
_LINE_ENDING = r"[\r\n]|(?<![\\^])\\[rn]"


class SearchTools:
    def __init__(self, fs: Fs, ripgrep: bool) -> None:
        self.fs, self.ripgrep = fs, ripgrep

    async def grep(self, session: Session, pattern: str, path: str = ".", include: str = "*") -> str:
        """Search files for a regular expression. `include` is a glob, such as *.py. Skips ignored and private files."""
        root, within = await self._root(session, path, may_be_file=True)
        try:
            return await self._grep(session, pattern, root, within, include or "*")
        except ValueError as error:
            raise ToolError("\n".join([f"Cannot search: {error}.", *getattr(error, "__notes__", [])])) from None

    async def _grep(self, session: Session, pattern: str, root: Place, within: str, include: str) -> str:
        glob = include.removeprefix("./") if "/" in include else f"**/{include}"
        globs, keep, preface = with_literal_brackets(glob), None, [_PATH_IS_GLOB] * bool(within)
        if within:
            forms = with_literal_brackets(within.rstrip("/") if "/" in within else f"**/{within}")
            forms += [f"{form}/**" for form in forms]
            globs, keep = (forms, None) if glob == "**/*" else (globs, glob_matcher(*forms))
        search = await Grep(Scan(self.fs, session, root, globs, keep), pattern, self.ripgrep).run()
        if not search.scan.has_files and glob != "**/*":
            scan, shown = self._loose_scan(session, root, include, keep, with_contents=True)
            if scan and (loose := await Grep(scan, pattern, self.ripgrep).run()).scan.has_files:
                search, preface = loose, [*preface, f"[Read include as {shown}.]"]
            elif include.startswith(_ELSEWHERE) and root.shown == "." and not within:
                return f"[Read include as path.]\n{await self.grep(session, pattern, include)}"
        if not search.scan.has_files and (within or glob != "**/*"):
            asked = [f'"{within}"'] * bool(within) + [f'include="{include}"'] * (glob != "**/*")
            problem = f"No file in {root.shown} matches {' and '.join(asked)}."
            notes = search.scan.skipped.notes("searched")
            raise ToolError("\n".join([problem, *notes, "[Try glob, to see which files exist.]"]))
        preface += await search.try_other_readings()
        notes = await search.notes()
        if search.lines:
            return _format_results(session, preface, search.lines, notes, MAX_MATCHES, "pattern, path or include")
        wider = ", or leave out path and include" * (root.shown != "." or glob != "**/*" or bool(within))
        case = " To ignore case, start the pattern with (?i)." * search.has_skipped_other_case
        advice = [] if search.has_matches else [f"[Try a shorter pattern, such as one word{wider}.{case}]"]
        return _format_miss(preface, notes, advice)

    async def glob(self, session: Session, pattern: str, path: str = ".") -> str:
        """List the files and folders that match a glob, such as * or src/**/*.py. Skips what git ignores."""
        try:
            return await self._glob(session, pattern, path)
        except ValueError as error:
            raise ToolError(f"Cannot list: {error}.") from None

    async def _glob(self, session: Session, pattern: str, path: str) -> str:
        folders, rest = _split_leading_folders(pattern)
        preface, found, scan, missing = [], [], None, None
        try:
            root, within = await self._root(session, posixpath.join(path, folders) if folders else path)
            preface = [_PATH_IS_GLOB] * bool(within)
            rest = _join_globs(within, rest or "*")
            scan = Scan(self.fs, session, root, with_literal_brackets(rest))
            found = await scan.paths(None if "**" in rest else rest.count("/") + 1)
        except MissingFolder as error:
            if not folders or folders.startswith(_ELSEWHERE):
                raise
            missing = error
        if not found:
            if missing or (folders and len(split_list(pattern)) > 1 and not path.count("*")):
                (root, _), rest = await self._root(session, path), pattern
            loose, shown = self._loose_scan(session, root, rest, None, with_contents=False)
            if loose and (found := await loose.paths(None)):
                where = "" if root.shown == "." else f" in {root.shown}"
                scan, preface = loose, [f"[Nothing matches as written. These match {shown}{where}:]"]
            elif loose and not missing:
                scan = loose  # Its note also covers the subfolders.
        if not scan:
            raise missing or AssertionError
        if found:
            scan.skipped.drop_ignored_and_private()
        scan.skipped.has_denied = False  # Otherwise the model could guess denied names from this note.
        notes = scan.skipped.notes("listed")
        if found:
            return _format_results(session, preface, found, notes, MAX_PATHS, "pattern")
        is_everything = rest in ("*", "**", "**/*")
        return _format_miss(preface, notes, [] if is_everything else ["[Try a wider pattern. **/* lists every file.]"])

    async def _root(self, session: Session, path: str, *, may_be_file: bool = False) -> tuple[Place, str]:
        """Get the permit for `path`. If the path is a glob, return its leading folders and the rest of the glob."""
        folders, within = _split_leading_folders(path) if "*" in path else (path, "")
        root = await self.fs.authorize(session, "read", folders or ".")
        if not (info := await self.fs.stat(session, root.path)):
            if within or not re.search(r"[?\[{\\]", path):
                raise MissingFolder(f"{root.shown} does not exist. Use glob to see what does.")
            folders, within = _split_leading_folders(path)
            return (await self._root(session, folders))[0], within
        if info.kind != "folder":
            if within or not may_be_file:
                raise ToolError(f"{root.shown} exists, but is not a folder.")
            require_regular_file(root, info)
        return root, within

    def _loose_scan(
        self, session: Session, root: Place, text: str, keep: PathTest | None, *, with_contents: bool
    ) -> tuple[Scan | None, str]:
        """Return a scan for the widest reading of some globs, and that reading. The scan is None if it is too large."""
        selection = read_loosely(text, [root.path, root.requested, root.shown], with_contents=with_contents)
        with suppress(ValueError):
            is_excluded = glob_matcher(*selection.excluded)

            def is_kept(name: str) -> bool:
                return not is_excluded(name) and (not keep or keep(name))

            return Scan(self.fs, session, root, selection.globs, is_kept), selection.shown
        return None, ""


class MissingFolder(ToolError):
    """The path to search does not exist."""


class Grep:
    """The search for one pattern in one selection of files."""

    def __init__(self, scan: Scan, pattern: str, ripgrep: bool) -> None:
        self.scan, self.pattern, self.ripgrep = scan, pattern, ripgrep
        self.lines: list[str] = []
        self.error: ValueError | None = None  # Why the pattern is not valid.
        self.has_skipped_other_case = False

    async def run(self) -> "Grep":
        try:
            self.lines = await self.scan.matches(self.pattern, self.ripgrep)
        except ValueError as error:
            if not (readings := other_syntaxes(self.pattern)):
                raise
            self.error, self.scan = error, self.scan.again()
            self.lines = await self.scan.matches(readings[0].pattern, self.ripgrep)
        return self

    @property
    def has_matches(self) -> bool:
        return bool(self.lines or self.scan.skipped.names["binary"])

    async def try_other_readings(self) -> list[str]:
        """If nothing matched, take the first other reading that matches. Return a note that says which it was."""
        problem = "Not a valid regular expression" if self.error else "Nothing matches as written"
        readings = other_syntaxes(self.pattern)
        if self.has_matches:
            return [f"[{problem}. These match {readings[0].how}:]"] if self.error else []
        if self.scan.skipped.names["slow"] or not self.scan.has_files:
            readings = []
        else:
            cased = other_case([self.pattern, *(each.pattern for each in readings)])
            self.has_skipped_other_case = bool(cased) and len(self.scan.files) > MAX_FILES_FOR_OTHER_CASE
            readings = readings[bool(self.error) :] + ([] if self.has_skipped_other_case else cased)
        for reading in readings:
            other = Grep(self.scan.again(), reading.pattern, self.ripgrep)
            with suppress(ValueError):
                other.lines = await other.scan.matches(reading.pattern, self.ripgrep)
            if other.has_matches:
                self.scan, self.lines, self.has_skipped_other_case = other.scan, other.lines, False
                return [f"[{problem}. These match {reading.how}:]"]
        if self.error:
            self.error.add_note("[Try a shorter pattern, such as one word. This one was not found as plain text.]")
            raise self.error
        return []

    async def notes(self) -> list[str]:
        skipped = self.scan.skipped
        if self.lines:
            skipped.drop_ignored_and_private()
        else:
            await self.scan.record_private_files()
        notes = skipped.notes("searched")
        if len(skipped.names["slow"]) == MAX_SLOW_FILES:
            notes.append("[The search stopped there.]")
        if not self.lines and re.search(_LINE_ENDING, self.pattern):
            notes.append("[Each line is searched alone, and without its ending.]")
        return notes


def _split_leading_folders(glob: str) -> tuple[str, str]:
    folders = next(_LEADING_FOLDERS.finditer(glob))[0]
    return folders, glob.removeprefix(folders)


def _join_globs(within: str, glob: str) -> str:
    """Join a glob that was given as a path with the glob for the files. The first may already name the files."""
    if within == glob or (glob == "*" and re.search(r"\*\.[^/]+$", within)):
        return within
    return posixpath.join(re.sub(r"[^/]*\*\.[^/]+$", "", within), glob)


def _format_miss(preface: list[str], notes: list[str], advice: list[str]) -> str:
    return "\n".join([*preface, *notes, "Nothing else matches." if notes else "No matches.", *advice])


def _format_results(
    session: Session, preface: list[str], lines: list[str], notes: list[str], limit: int, to_narrow: str
) -> str:
    more = f"[There are more. Narrow the {to_narrow}.]"
    room = max_result_characters(session, MAX_RESULT_CHARACTERS) - len("\n".join([*preface, more, *notes]))
    count = max(1, sum(size <= room for size in accumulate(len(line) + 1 for line in lines[:limit])))
    return "\n".join([*preface, *lines[:count], *[more] * (len(lines) > count), *notes])
