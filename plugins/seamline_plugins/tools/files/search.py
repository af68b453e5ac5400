"""The grep and glob tools."""

import asyncio
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from itertools import accumulate, compress

from seamline import seamline_home
from seamline.fs import Entry, FileInfo, Fs, Match, Place, glob_matcher
from seamline.sessions import Session
from seamline.tools import ToolError
from seamline_plugins.tools.files.checks import is_read_denied, require_regular_file

MAX_MATCHES = 200
MAX_PATHS = 500
MAX_SLOW_FILES = 3
_LEADING_FOLDERS = re.compile(r"[^*?\[{\\]*/|")
_MAY_MATCH_NON_ASCII = r"[^\0-\x7f]|\\[wxuUpN]|\[:"
_LINE_ENDING = r"[\r\n]|(?<![\\^])\\[rn]"
MAX_NAMED = 4
_LABELS = {
    "ignored": "Ignored by git",
    "link": "Links",
    "private": "Private",
    "unreadable": "Unreadable",
    "large": "Too large",
    "not text": "Binary or UTF-16",
    "encoding": "Not UTF-8, so only their ASCII was searched",
    "slow": "The pattern takes too long (avoid nested repeats, and .* at its start)",
}


class SearchTools:
    def __init__(self, fs: Fs) -> None:
        self.fs = fs

    async def grep(self, session: Session, pattern: str, path: str = ".", include: str = "*") -> str:
        """Search files for a regular expression. `include` is a glob, such as *.py. Skips ignored and private files."""
        root, info = await self._root(session, path)
        if info.kind != "folder":
            require_regular_file(root, info)
        glob = include.removeprefix("./") if "/" in include else f"**/{include or '*'}"
        try:
            scan = Scan(self.fs, session, root, glob)
            lines = await scan.matches(pattern)
        except ValueError as error:
            raise ToolError(f"Cannot search: {error}.") from None
        if lines:
            scan.skipped.drop_ignored_and_private()
        else:
            await scan.record_private_files()
        if not re.search(_MAY_MATCH_NON_ASCII, pattern):
            scan.skipped.names["encoding"].clear()
        notes = scan.skipped.notes("searched")
        if len(scan.skipped.names["slow"]) == MAX_SLOW_FILES:
            notes.append("[The search stopped there.]")
        if not (lines or scan.has_files or glob == "**/*"):
            problem = f'No file in {root.shown} matches include="{include}". It is one glob, such as *.{{c,h}}.'
            raise ToolError("\n".join([problem, *notes]))
        if not lines and re.search(_LINE_ENDING, pattern):
            notes.append("[Each line is searched alone, and without its ending.]")
        return _format_results(lines, notes, MAX_MATCHES, "Narrow the pattern, path or include.")

    async def glob(self, session: Session, pattern: str, path: str = ".") -> str:
        """List the files and folders that match a glob, such as * or src/**/*.py. Skips what git ignores."""
        folders = next(_LEADING_FOLDERS.finditer(pattern))[0]
        pattern = pattern.removeprefix(folders) or "*"
        root, info = await self._root(session, posixpath.join(path, folders))
        if info.kind != "folder":
            raise ToolError(f"{root.shown} exists, but is not a folder.")
        try:
            scan = Scan(self.fs, session, root, pattern)
            found = await scan.paths(None if "**" in pattern else pattern.count("/") + 1)
        except ValueError as error:
            raise ToolError(f"Cannot list: {error}.") from None
        if found:
            scan.skipped.drop_ignored_and_private()
        scan.skipped.has_denied = False  # Otherwise the model could guess denied names from this note.
        return _format_results(found, scan.skipped.notes("listed"), MAX_PATHS, "Narrow the pattern.")

    async def _root(self, session: Session, path: str) -> tuple[Place, FileInfo]:
        root = await self.fs.authorize(session, "read", path)
        if not (info := await self.fs.stat(session, root.path)):
            raise ToolError(f"{root.shown} does not exist. Use glob to see what does.")
        return root, info


class Scan:
    """One search or listing of `root`. It omits the files that the session may not see."""

    def __init__(self, fs: Fs, session: Session, root: Place, glob: str) -> None:
        self.fs, self.session, self.root = fs, session, root
        self.globs = list(dict.fromkeys([glob, glob.replace("[", "\\[")]))  # A folder may be named "[id]".
        self.is_wanted, self.may_contain_wanted = glob_matcher(*self.globs), _folder_matcher(self.globs)
        self.home = os.path.realpath(seamline_home()) + "/"
        self.skipped = SkippedFiles()
        self.has_files = False
        self._files: list[str] = []  # Every file that was searched.

    async def matches(self, pattern: str) -> list[str]:
        lines: list[str] = []
        async with aclosing(self.fs.scan(self.session, self.root.path, self.globs, pattern=pattern)) as items:
            while len(lines) <= MAX_MATCHES and (matches := await self._take_matches(items)):
                paths = list({match.path for match in matches})
                shown = dict(zip(paths, await asyncio.gather(*map(self._name_if_readable, paths)), strict=True))
                lines += [f"{shown[each.path]}:{each.line}:{each.text}" for each in matches if shown[each.path]]
        return lines

    async def paths(self, depth: int | None) -> list[str]:
        found: list[str] = []
        async with aclosing(self.fs.scan(self.session, self.root.path, self.globs, depth)) as items:
            while len(found) <= MAX_PATHS and (paths := await self._take_paths(items)):
                allowed = await asyncio.gather(*map(self._can_list, paths))
                found += map(self._display_path, compress(paths, allowed))
        return found

    async def _take_matches(self, items: AsyncIterator[Entry | Match]) -> list[Match]:
        """Take a batch, so that its paths are checked concurrently. On another machine, each check is a round trip."""
        taken: list[Match] = []
        while len(taken) <= MAX_MATCHES and len(self.skipped.names["slow"]) < MAX_SLOW_FILES:
            if (item := await anext(items, None)) is None:
                break
            if isinstance(item, Match):
                taken.append(item)
            elif item.state == "listed":
                self.has_files = True
                self._files.append(item.path)
            elif not _is_skipped_for_content(item) or await self._name_if_readable(item.path):
                await self._record_skipped(item)
        return taken

    async def _take_paths(self, items: AsyncIterator[Entry | Match]) -> list[str]:
        taken: list[str] = []
        while len(taken) <= MAX_PATHS and (item := await anext(items, None)):
            if isinstance(item, Entry) and item.state != "listed":
                await self._record_skipped(item)
            else:
                taken.append(item.path)
        return taken

    async def record_private_files(self) -> None:
        """Record each private file, whether or not it matches, so that the note reveals nothing of its content."""
        for number, path in enumerate(self._files):
            if path != self.root.path and not await self._can_read(await self._place(path)):
                await self._record_skipped(Entry(path, "private"))
            if number % 500 == 0:
                await asyncio.sleep(0)  # Let other tasks, and an interrupt, run.

    async def _record_skipped(self, entry: Entry) -> None:
        name = self._relative(entry.path)
        self.has_files |= not name.endswith("/")
        if name.endswith("/") and not (self.is_wanted(name) or self.may_contain_wanted(name)):
            return
        if entry.state == "link" and await self._is_target_scanned(entry.path):
            return
        if await is_read_denied(self.session, await self._place(entry.path)):
            self.skipped.has_denied = True
        else:
            self.skipped.names[entry.state].append(self._display_path(entry.path))

    async def _is_target_scanned(self, link: str) -> bool:
        target = (await self.fs.resolve(self.session, link)).path + "/" * link.endswith("/")
        name = self._relative(target)
        return name != target and (self.globs[0].startswith("**/") if link.endswith("/") else self.is_wanted(name))

    async def _place(self, path: str) -> Place:
        """Return a path's `Place`. A scan follows no links, so only a path in Seamline's home must be resolved."""
        path = posixpath.normpath(path)
        if path.startswith(self.home) and self.root.zone != "seamline":
            return await self.fs.resolve(self.session, path)
        if path.startswith(self.root.workspace + "/") and self.root.zone == "outside":
            return self.root._replace(path=path, requested=path, zone="workspace")
        return self.root._replace(path=path, requested=path)

    async def _can_list(self, path: str) -> bool:
        """Return whether a name may be shown. A private file's name is not secret, so only a rule hides it."""
        try:
            place = await self.fs.resolve(self.session, path)
        except OSError:  # A loop of links.
            return False
        return not await is_read_denied(self.session, place)

    async def _name_if_readable(self, path: str) -> str | None:
        if path == self.root.path:
            return self.root.shown
        place = await self.fs.resolve(self.session, path)
        return place.shown if await self._can_read(place) else None

    async def _can_read(self, place: Place) -> bool:
        """Return whether content may be shown. The folder's permit covers its ordinary files, but not private ones."""
        if place.private:
            return await self.session.allows(place.permit("read"))
        return not await is_read_denied(self.session, place)

    def _relative(self, path: str) -> str:
        return path.removeprefix(self.root.path.rstrip("/") + "/")

    def _display_path(self, path: str) -> str:
        if path == self.root.path:
            return self.root.shown
        return posixpath.join(self.root.shown, self._relative(path)).removeprefix("./") or "./"


def _is_skipped_for_content(entry: Entry) -> bool:
    return entry.state not in ("ignored", "link", "private") and not entry.path.endswith("/")


def _folder_matcher(globs: list[str]) -> Callable[[str], bool]:
    """Return a test for folders that could hold a match. Braces may contain a slash, so they count as `**`."""
    starts = (re.sub(r"[^/]*(\*\*|\{).*", "**/", glob, count=1, flags=re.DOTALL) for glob in globs)
    return glob_matcher(*(folder for start in starts for folder in accumulate(re.findall("[^/]*/", start))))


def _format_results(lines: list[str], notes: list[str], limit: int, advice: str) -> str:
    shown = [*lines[:limit], f"[There are more. {advice}]"] if len(lines) > limit else lines
    if not shown:
        return "\n".join([*notes, "Nothing else matches."]) if notes else "No matches."
    return "\n".join([*shown, *notes])


class SkippedFiles:
    """The files that a search or a listing left out, for a one-line note."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = defaultdict(list)  # By the state of an `Entry`.
        self.has_denied = False  # The names of denied files are not shown.

    def drop_ignored_and_private(self) -> None:
        """Forget the files that nearly every repository has. They matter only when nothing was found."""
        self.names["ignored"], self.names["private"], self.has_denied = [], [], False

    def notes(self, verb: str) -> list[str]:
        sentences = {
            state: f"{label}: {_summarize(self.names[state])}." for state, label in _LABELS.items() if self.names[state]
        }
        reasons = [sentences.pop(state) for state in ("ignored", "link") if state in sentences]
        if reasons:
            reasons.append("To look in one, give it as path.")
        reasons += [*sentences.values(), *["Files that a rule denies."] * self.has_denied]
        notes = [f"[Not {verb}. {' '.join(reasons)}]"] if reasons else []
        if binary := self.names["binary"]:
            notes.insert(0, f"[Binary files that match: {_summarize(binary)}. For the lines of one, give it as path.]")
        return notes


def _summarize(names: list[str]) -> str:
    """List a few paths, the shallowest first. A repeated base name, such as __pycache__, is listed only once."""
    by_basename: dict[str, str] = {}
    for name in sorted(names, key=lambda name: name.rstrip("/").count("/")):
        by_basename.setdefault(name.rstrip("/").rpartition("/")[2], name)
    named = list(by_basename.values())[:MAX_NAMED]
    return ", ".join(named) + f" and {len(names) - len(named):,} more" * (len(names) > len(named))
