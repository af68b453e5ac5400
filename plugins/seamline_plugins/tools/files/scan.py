"""One search or listing for grep and glob. It applies the session's rules, and records what it left out."""

import asyncio
import os
import posixpath
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from itertools import accumulate, compress

from seamline import seamline_home
from seamline.fs import Entry, Fs, Match, Place, glob_matcher
from seamline.sessions import Session
from seamline_plugins.tools.files.checks import is_read_denied

PathTest = Callable[[str], bool]

MAX_MATCHES = 200
MAX_PATHS = 500
MAX_SLOW_FILES = 3
MAX_LISTED = 20_000  # Passing on the name of each further file would only slow a search.
MAX_PERMITS = 2000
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


class Scan:
    """One search or listing of `root`. It omits the files that the session may not see."""

    def __init__(self, fs: Fs, session: Session, root: Place, globs: list[str], keep: PathTest | None = None) -> None:
        """A file must match one of `globs`, and pass `keep`. Both get the file's path relative to `root`."""
        self.fs, self.session, self.root, self.globs, self.keep = fs, session, root, globs, keep
        self.is_wanted, self.may_contain_wanted = glob_matcher(*self.globs), _folder_matcher(self.globs)
        self.home = os.path.realpath(seamline_home()) + "/"
        self.skipped = SkippedFiles()
        self.has_files = False
        self.files: list[str] = []  # The files that were searched, or at least more than `MAX_LISTED` of them.

    def again(self) -> "Scan":
        """Return a new scan of the same files."""
        return Scan(self.fs, self.session, self.root, self.globs, self.keep)

    async def matches(self, pattern: str, ripgrep: bool) -> list[str]:
        lines: list[str] = []
        max_listed = None if self.keep else MAX_LISTED + 1
        items = self.fs.scan(
            self.session, self.root.path, self.globs, pattern=pattern, ripgrep=ripgrep, max_listed=max_listed
        )
        async with aclosing(items):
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
        slow = self.skipped.names["slow"]
        if len(slow) >= MAX_SLOW_FILES:
            return taken
        async for item in items:
            if self.keep and not self._is_kept(item):
                continue
            if item[1] == "listed":
                self.has_files = True
                self.files.append(item[0])
                continue
            if isinstance(item, Match):
                taken.append(item)
            elif not _is_skipped_for_content(item) or await self._name_if_readable(item.path):
                await self._record_skipped(item)
            if len(taken) > MAX_MATCHES or len(slow) >= MAX_SLOW_FILES:
                break
        return taken

    async def _take_paths(self, items: AsyncIterator[Entry | Match]) -> list[str]:
        taken: list[str] = []
        while len(taken) <= MAX_PATHS and (item := await anext(items, None)):
            if not self._is_kept(item):
                continue
            if isinstance(item, Entry) and item.state != "listed":
                await self._record_skipped(item)
            else:
                taken.append(item.path)
        return taken

    def _is_kept(self, item: Entry | Match) -> bool:
        is_skipped_folder = item.path.endswith("/") and item[1] != "listed"
        return not self.keep or is_skipped_folder or item.path == self.root.path or self.keep(self._relative(item.path))

    async def record_private_files(self) -> None:
        """Record each private file, whether or not it matches, so that the note reveals nothing of its content."""
        files = self.files
        if len(files) > MAX_PERMITS:  # A permit for each file would cost several times as much as the search.
            files, self.skipped.has_unchecked = sorted(files, key=len)[:MAX_PERMITS], True
        for number, path in enumerate(files):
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


def _folder_matcher(globs: list[str]) -> PathTest:
    """Return a test for folders that could hold a match. Braces may contain a slash, so they count as `**`."""
    starts = (re.sub(r"[^/]*(\*\*|\{).*", "**/", glob, count=1, flags=re.DOTALL) for glob in globs)
    return glob_matcher(*(folder for start in starts for folder in accumulate(re.findall("[^/]*/", start))))


class SkippedFiles:
    """The files that a search or a listing left out, for a one-line note."""

    def __init__(self) -> None:
        self.names: dict[str, list[str]] = defaultdict(list)  # By the state of an `Entry`.
        self.has_denied = False  # The names of denied files are not shown.
        self.has_unchecked = False  # Whether there may be private or denied files that were not recorded.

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
        reasons += ["Any other private or denied files."] * self.has_unchecked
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
