"""The rules for providers of `fs`."""

import asyncio
import posixpath
import time
from collections.abc import Mapping
from contextlib import aclosing, suppress

from seamline.fs import Fs, Match
from seamline.testing.suites.suite import Suite, error_of, expect, require, rule

TREE = {"b.txt": "one\ntwo words\n", "a/x.py": "two\n", "a/deep/y.py": "none\r\ntwo\r\n", ".hidden": "two\n"}


class FsSuite(Suite[Fs]):
    """Tests any file system. The suite reaches files only through the provider, so the files can be anywhere."""

    key = "fs"

    @rule("Join the path to the workspace, normalise it, and put the result in Place.path. The file need not exist.")
    async def test_a_path_resolves_from_the_workspace(self) -> None:
        """Every spelling of a path, relative or absolute, resolves to one absolute path."""
        root = (await self._seam.resolve(self.session, ".")).workspace
        require(root.startswith("/"), f"the workspace {root} is not absolute.")
        for spelling in ("new/ö b.txt", "./new//ö b.txt", "other/../new/ö b.txt", f"{root}/new/ö b.txt"):
            place = await self._seam.resolve(self.session, spelling)
            expect((place.path, place.zone), (posixpath.join(root, "new/ö b.txt"), "workspace"), f'"{spelling}"')

    @rule("Compute the zone from the normalised path. A path is inside if it is the workspace, or is below it.")
    async def test_what_is_outside_says_so(self) -> None:
        """A path that leaves the workspace has the zone "outside", because the zone decides what needs approval."""
        root = await self._path(".")
        for path in ("..", "../x", "a/../../x", f"{root}-twin/x", "/etc/passwd"):
            expect((await self._seam.resolve(self.session, path)).zone, "outside", f'the zone of "{path}"')

    @rule('If your provider can reach seamline.seamline_home(), give the paths under it the zone "seamline".')
    async def test_seamlines_own_home_is_private(self) -> None:
        """Seamline's home holds keys, so its files have the zone "seamline", even inside the workspace."""
        self._patcher.setenv("SEAMLINE_HOME", str(home := self._workspace / "state"))
        home.mkdir()
        (home / "auth.json").write_text("{}")
        async with (tree := self._compose()).started(only="fs"):
            place = await tree.service("fs").resolve(self.session, "state/auth.json")
            if await tree.service("fs").stat(self.session, place.path):
                expect(place.zone, "seamline", "the zone of auth.json")

    @rule("Store bytes, not text. Create missing folders, and replace all of the old content.")
    async def test_what_is_written_is_read_back(self) -> None:
        """Any bytes can be written, even in a folder that does not exist yet, and are read back unchanged."""
        path = await self._path("new/folder/it's ö $(x).bin")
        for content in (bytes(range(256)) * 1000 + b"\r\n", b"short", b""):
            await self._seam.write(self.session, path, content)
            expect(await self._seam.read(self.session, path, 0, 1 << 20), content, "the content")

    @rule("Return content[start : start + size], even if your storage delivers the content in smaller pieces.")
    async def test_a_range_is_read(self) -> None:
        """A read returns exactly the requested range, and is shorter only at the end of the file."""
        await self._write({"digits": "0123456789" * 30_000})
        for start, size, wanted in (2, 3, b"234"), (299_998, 9, b"89"), (400_000, 1, b""), (0, 200_000, None):
            found = await self._seam.read(self.session, await self._path("digits"), start, size)
            expect(found, b"0123456789" * 20_000 if wanted is None else wanted, f"{size} bytes from {start}")

    @rule("Return None if the path does not exist, and otherwise FileInfo(kind, size, version).")
    async def test_stat_tells_what_is_there(self) -> None:
        """`stat` distinguishes a file, a folder and a missing path, and reports a file's size in bytes."""
        await self._write({"a/ö": "ö"})
        file, folder, *absent = [
            await self._seam.stat(self.session, await self._path(path)) for path in ("a/ö", "a", "b", "a/ö/below")
        ]
        expect(file and (file.kind, file.size), ("file", 2), "a file")
        expect(folder and folder.kind, "folder", "a folder")
        expect(absent, [None, None], "the missing paths")

    @rule("Build the version from a hash, an ETag, or the modification time in nanoseconds plus the size.")
    async def test_the_version_follows_the_content(self) -> None:
        """A file's version changes exactly when its content does, so that tools never overwrite unseen changes."""
        versions = []
        for content in ("one", None, "two"):
            await asyncio.sleep(0.02)  # A file's time moves in steps of some milliseconds.
            await self._write({"a": content} if content else {})
            info = await self._seam.stat(self.session, await self._path("a"))
            versions.append(info and info.version)
        require(versions[0] == versions[1] != versions[2], f"after a write, no change and another write: {versions}.")

    @rule("Turn your storage's errors into OSError, such as FileNotFoundError or IsADirectoryError.")
    async def test_failures_are_os_errors(self) -> None:
        """An operation that cannot be done raises OSError, and changes nothing."""
        await self._write({"a/file": "kept"})
        fs, session, root = self._seam, self.session, await self._path(".")
        await error_of(fs.read(session, f"{root}/absent", 0, 1), OSError, "reading a missing file")
        await error_of(fs.read(session, f"{root}/a", 0, 1), OSError, "reading a folder")
        await error_of(fs.write(session, f"{root}/a", b""), OSError, "writing over a folder")
        await error_of(fs.write(session, f"{root}/a/file/below", b""), OSError, "writing below a file")
        await error_of(fs.resolve(session, "a\0b"), OSError, "a path with a NUL")
        expect(await fs.read(session, f"{root}/a/file", 0, 9), b"kept", "the file")

    @rule("Remove one file or one empty folder. Never remove recursively.")
    async def test_only_a_file_or_an_empty_folder_is_removed(self) -> None:
        """`remove` deletes only a file or an empty folder, so that an undo cannot delete other files."""
        await self._write({"a/one": "", "a/two": ""})
        fs, session, folder = self._seam, self.session, await self._path("a")
        await fs.remove(session, f"{folder}/one")
        await error_of(fs.remove(session, f"{folder}/one"), OSError, "removing a missing file")
        await error_of(fs.remove(session, folder), OSError, "removing a folder with a file in it")
        expect(await self._walk("a"), ["two"], "the remaining files")

    @rule('Keep one folder for each session with session.resource, and give its paths the zone "scratch".')
    async def test_the_scratch_folder_is_the_sessions_own(self) -> None:
        """A scratch folder needs no approval in its own session only, and is removed when that session ends."""
        async with self._new_session() as other:
            path = f"{await self._seam.scratch(other)}/log"
            expect(f"{await self._seam.scratch(other)}/log", path, "the folder, the second time")
            await self._seam.write(other, path, b"x")
            expect((await self._seam.resolve(other, path)).zone, "scratch", "its zone")
            expect((await self._seam.resolve(self.session, path)).zone, "outside", "its zone for another session")
        expect(await self._seam.stat(self.session, path), None, "its file, after the session")

    @rule('Yield sorted paths relative to root, with "/" after a folder. Depth 1 means the entries directly in root.')
    async def test_a_walk_is_sorted_and_stops_at_its_depth(self) -> None:
        """A walk lists files and folders, including hidden entries, in sorted order and down to the given depth."""
        await self._write({f"top/{name}": text for name, text in TREE.items()})
        expect(await self._walk("top"), [".hidden", "a/", "a/deep/", "a/deep/y.py", "a/x.py", "b.txt"], "the walk")
        expect(await self._walk("top", 1), [".hidden", "a/", "b.txt"], "the walk to depth 1")

    @rule("Read the .gitignore of each folder that you enter. pathspec.GitIgnoreSpec implements the patterns.")
    async def test_what_git_ignores_is_skipped(self) -> None:
        """Walks and searches skip .git, and what a .gitignore ignores."""
        rules = {"top/.gitignore": "build/\n*.log\n!keep.log\n", "top/a/.gitignore": "/own\n"}
        names = ("build/x", "a/x.log", "a/own", ".git/description", "keep.log", "own")
        await self._write(rules | {f"top/{name}": "word" for name in names})
        expect(await self._walk("top"), [".gitignore", "a/", "a/.gitignore", "keep.log", "own"], "the walk")
        expect([match.path for match in await self._search("top", "word")], ["keep.log", "own"], "the files found")

    @rule("Yield Match(absolute path, line number from 1, line without its ending). Use glob_matcher for the glob.")
    async def test_a_search_finds_lines(self) -> None:
        """A search takes a Perl-style pattern and a glob, looks in a folder or in one file, and skips binary files."""
        await self._write({f"top/{name}": text for name, text in (TREE | {"c.py": "two\n\0"}).items()})
        wanted = [Match("a/deep/y.py", 2, "two"), Match("a/x.py", 1, "two")]
        expect(await self._search("top", r"^t\wo(?! )$", "**/*.py"), wanted, "the matches")
        expect(await self._search("top/b.txt", "words"), [Match(".", 2, "two words")], "the matches in one file")

    @rule("Catch your regular expression library's error, and raise ValueError. The regex package has a timeout.")
    async def test_a_bad_pattern_is_a_value_error(self) -> None:
        """A pattern that is invalid or too slow raises ValueError, which is reported to the model."""
        await self._write({"top/a": "a" * 29 + "!"})
        began = time.monotonic()
        with suppress(ValueError):
            await self._search("top", "^(a+)+$")
        require(time.monotonic() - began < self.patience, f"a pattern that backtracks took over {self.patience:g} s.")
        await error_of(self._search("top", "(unclosed"), ValueError, "an invalid pattern")

    async def _path(self, path: str) -> str:
        return (await self._seam.resolve(self.session, path)).path

    async def _write(self, files: Mapping[str, str]) -> None:
        for name, text in files.items():
            await self._seam.write(self.session, await self._path(name), text.encode())

    async def _walk(self, root: str, depth: int | None = None) -> list[str]:
        async with aclosing(self._seam.walk(self.session, await self._path(root), depth)) as names:
            return [name async for name in names]

    async def _search(self, root: str, pattern: str, include: str = "**") -> list[Match]:
        start = await self._path(root)
        async with aclosing(self._seam.search(self.session, start, pattern, include)) as matches:
            return [match._replace(path=posixpath.relpath(match.path, start)) async for match in matches]


class PosixFsSuite(FsSuite):
    """Tests a file system with links and modes. The suite makes them with `sh`, so `subprocess` must see the files."""

    @rule("Follow every link, as realpath does, before you compute the zone. Keep the original path in requested.")
    async def test_links_are_followed(self) -> None:
        """A path resolves to the target of its links, so a link cannot bypass the checks on zones and private files."""
        await self._sh("set -e; ln -s / out; ln -s .env notes; ln -s real .npmrc")
        expect((await self._seam.resolve(self.session, "out/etc/absent")).zone, "outside", "the zone beyond a link")
        for name in ("notes", ".npmrc"):
            require((await self._seam.resolve(self.session, name)).private, f"the link {name} is not private.")

    @rule("Write in place if a file has hard links. If you replace a file, copy its mode to the new file.")
    async def test_a_write_keeps_the_mode_and_the_links(self) -> None:
        """A write changes only the content, and keeps the file's mode and hard links."""
        await self._sh("set -e; echo old > script; chmod 750 script; echo old > one; ln one two")
        await self._write({"script": "new", "one": "new"})
        expect((await self._sh("ls -l script"))[:10], "-rwxr-x---", "the mode")
        expect(await self._sh("cat two"), "new", "the other hard link")

    @rule('Give a pipe the kind "other". Open files with O_NONBLOCK, and refuse anything but a regular file.')
    async def test_a_pipe_is_refused(self) -> None:
        """Reading or writing a named pipe raises OSError, and never blocks."""
        await self._sh("mkfifo pipe")
        info = await self._seam.stat(self.session, path := await self._path("pipe"))
        expect(info and info.kind, "other", "its kind")
        await self._promptly(error_of(self._seam.read(self.session, path, 0, 1), OSError, "reading it"), "reading it")
        await self._promptly(error_of(self._seam.write(self.session, path, b"x"), OSError, "writing it"), "writing it")

    @rule("Use lstat while walking, and open only regular files while searching.")
    async def test_a_walk_follows_no_link(self) -> None:
        """A link is listed, but is not entered or searched, because it may lead out of the workspace."""
        await self._sh("set -e; mkdir top beyond; echo word > beyond/a")
        await self._sh("set -e; ln -s ../beyond top/folder; ln -s ../beyond/a top/file")
        expect(await self._walk("top"), ["file", "folder"], "the walk")
        expect(await self._search("top", "word"), [], "the matches")
