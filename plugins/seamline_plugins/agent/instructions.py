"""Adds AGENTS.md files to the system prompt, from the repository's root down to the workspace."""

import posixpath
import re
from pathlib import PurePosixPath

from seamline import Context, SeamlineError, hookimpl
from seamline._util import logger
from seamline.fs import Fs
from seamline.sessions import Session

inject = ["agent", "fs"]

NAME = "AGENTS.md"
MAX_BYTES = 256 << 10


@hookimpl
def apply(ctx: Context) -> None:
    async def section(session: Session) -> str:
        workspace = PurePosixPath((await ctx.fs.resolve(session, ".")).path)
        folders = await _folders_up_to_root(ctx.fs, session, workspace)
        texts = [await _read(ctx.fs, session, folder / NAME, str(folders[-1])) for folder in reversed(folders)]
        return "\n\n".join(["Follow the project's instructions:", *filter(None, texts)]) if any(texts) else ""

    ctx.agent.add_prompt(section)


async def _folders_up_to_root(fs: Fs, session: Session, workspace: PurePosixPath) -> list[PurePosixPath]:
    folder = str(workspace)
    while not await fs.stat(session, posixpath.join(folder, ".git")):
        if folder == (folder := posixpath.dirname(folder)):
            return [workspace]
    return [each for each in (workspace, *workspace.parents) if each.is_relative_to(folder)]


async def _read(fs: Fs, session: Session, path: PurePosixPath, repository: str) -> str:
    info = await fs.stat(session, str(path))
    if info is None or info.kind != "file":
        return ""
    place = await fs.resolve(session, str(path))
    if place.zone == "outside" and PurePosixPath(place.path).is_relative_to(repository):
        place = place._replace(zone="workspace")
    # In a cloned repository this file could be a link to a private key.
    if not await session.allows(place.permit("read")):
        logger.warning("%s is left out, since reading %s is denied or needs approval.", path, place.path)
        return ""
    if info.size > MAX_BYTES:
        raise SeamlineError("INSTRUCTIONS", f"{path} is larger than {MAX_BYTES >> 10} KiB. Shorten it.")
    text = (await fs.read(session, place.path, 0, MAX_BYTES)).decode("utf-8-sig", "surrogateescape")
    if re.search("[\0\udc80-\udcff]", text):
        raise SeamlineError("INSTRUCTIONS", f"{path} is not UTF-8 text. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n").strip()
