"""Broken providers of `fs`."""

import asyncio
import os
import shutil
from pathlib import Path

from rig.broken.registry import breaks
from seamline_plugins.fs.local import Local as Files


class Fs(Files):
    suite = "PosixFsSuite"

    @classmethod
    def install(cls, ctx, config):
        ctx.fs.register(["own"], cls())


@breaks("a_path_resolves_from_the_workspace", "./new//")
class DoesNotNormalise(Fs):
    async def resolve(self, session, path):
        return (await super().resolve(session, path))._replace(path=os.path.join(session.cwd, path))


@breaks("what_is_outside_says_so", "-twin")
class ComparesPrefixes(Fs):
    async def resolve(self, session, path):
        place = await super().resolve(session, path)
        return place._replace(zone="workspace") if place.path.startswith(session.cwd) else place


@breaks("seamlines_own_home_is_private", "was 'workspace'")
class ShowsTheKeys(Fs):
    def __init__(self):
        super().__init__()
        self.home = "/nowhere"


@breaks("what_is_written_is_read_back", "the content was")
class ChangesLineEndings(Fs):
    async def write(self, session, path, content):
        await super().write(session, path, content.replace(b"\r\n", b"\n"))


@breaks("a_range_is_read", "200000 bytes from 0")
class ReadsOnePage(Fs):
    async def read(self, session, path, start, size):
        return await super().read(session, path, start, min(size, 65536))


@breaks("stat_tells_what_is_there", "FileNotFoundError")
class RaisesForNothing(Fs):
    async def stat(self, session, path):
        os.stat(path)
        return await super().stat(session, path)


@breaks("the_version_follows_the_content", "['3', '3', '3']")
class VersionsBySize(Fs):
    async def stat(self, session, path):
        return (info := await super().stat(session, path))._replace(version=str(info.size))


@breaks("failures_are_os_errors", "reading a missing file returned b''")
class HidesFailures(Fs):
    async def read(self, session, path, start, size):
        return await super().read(session, path, start, size) if os.path.isfile(path) else b""


@breaks("the_scratch_folder_is_the_sessions_own", "for another session was 'scratch'")
class SharesItsScratch(Fs):
    def _disk(self, session):
        return vars(self).setdefault("disk", super()._disk(session))


@breaks("only_a_file_or_an_empty_folder_is_removed", "a folder with a file in it returned None")
class RemovesTrees(Fs):
    async def remove(self, session, path):
        shutil.rmtree(path) if os.path.isdir(path) else os.unlink(path)


@breaks("a_walk_is_sorted_and_stops_at_its_depth", "to depth 1")
class WalksAll(Fs):
    def walk(self, session, root, depth):
        return super().walk(session, root, None)


@breaks("what_git_ignores_is_skipped", "build")
class IgnoresNothing(Fs):
    async def walk(self, session, root, depth):
        for path in sorted(Path(root).rglob("*")):
            yield str(path.relative_to(root)) + "/" * path.is_dir()


@breaks("a_search_finds_lines", "line=0")
class CountsFromZero(Fs):
    async def search(self, *arguments):
        async for match in super().search(*arguments):
            yield match._replace(line=match.line - 1)


@breaks("a_bad_pattern_is_a_value_error", "should raise ValueError")
class SearchesForPlainText(Fs):
    def search(self, session, root, pattern, include):
        return super().search(session, root, pattern.replace("(", r"\("), include)


@breaks("links_are_followed", "beyond a link was 'workspace'")
class TakesPathsAsSpelt(Fs):
    async def resolve(self, session, path):
        return (await super().resolve(session, "."))._replace(path=os.path.join(session.cwd, path))


@breaks("a_write_keeps_the_mode_and_the_links", "the mode was")
class MakesANewFile(Fs):
    async def write(self, session, path, content):
        os.unlink(path)
        await super().write(session, path, content)


@breaks("a_pipe_is_refused", "reading it took over")
class WaitsForAWriter(Fs):
    async def read(self, session, path, start, size):
        await asyncio.sleep(60)


@breaks("a_walk_follows_no_link", "'folder/'")
class EntersLinks(IgnoresNothing):
    pass
