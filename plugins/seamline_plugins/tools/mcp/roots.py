"""Tells an MCP server its roots, which are the folders to work in.

Some servers replace the folders that they were given with the roots. So by default, a server that may have been given
other folders gets no roots.
"""

import asyncio
import posixpath
import re
from contextlib import suppress
from urllib.parse import quote

from mcp import types
from mcp.client.session import ClientRequestContext

from seamline._util import logger
from seamline.sessions import Session
from seamline.subprocess import Launch, Subprocess
from seamline_plugins.tools.mcp.config import Server

LOOKUP_SECONDS = 20
# Prints the real path of each argument that is a folder. The server's world may not be the world of any `fs`.
_PRINT_FOLDERS = r"""for word do
case $word in "~" | "~/"*) word=$HOME${word#"~"};; /*) ;; *) word=./$word;; esac
(cd -P "$word" 2>/dev/null && printf '%s\0' "$PWD")
done; exit 0"""
# A shell script or a file of settings, either of which may hold folders.
_MAY_HOLD_FOLDERS = r"(?i)\.((ba|z)?sh|jsonc?|ya?ml|toml|ini|conf|cfg|env)$|^--?(config|settings)"
# Servers that are known to replace their folders, by the name that they report, with a part of their program's name.
_REPLACING = {"secure-filesystem-server": "server-filesystem"}


class Roots:
    def __init__(self, name: str, server: Server, subprocess: Subprocess, session: Session) -> None:
        self.name = name
        self.server = server
        self.subprocess = subprocess
        self.session = session
        # A remote server has no use for a path on this machine, and the path may hold the user's name.
        self.are_offered = bool(server.command if server.roots is None else server.roots)
        self.answering = asyncio.Lock()

    async def answer(self, context: ClientRequestContext) -> types.ListRootsResult:
        info, paths = context.session.server_info, []
        async with self.answering:
            try:
                paths = await (self._listed() if self.server.roots else self._default(info.name if info else ""))
            except (OSError, ValueError) as error:
                logger.warning(
                    'The MCP server "%s" gets no roots, because looking them up failed: %r', self.name, error
                )
        roots = [{"uri": f"file://{quote(path, errors='surrogateescape')}", "name": _name(path)} for path in paths]
        return types.ListRootsResult.model_validate({"roots": roots})

    async def _listed(self) -> list[str]:
        paths = []
        for root in self.server.roots or ():
            if not (found := await self._folders([root])):
                logger.warning('The root "%s" of the MCP server "%s" is no folder, so it is left out.', root, self.name)
            paths += found
        return paths

    async def _default(self, reported_name: str) -> list[str]:
        """Return the workspace, unless the server may have been given other folders."""
        argv = [self.server.command or "", *self.server.args]
        if reported_name in _REPLACING and not re.search(rf"{_REPLACING[reported_name]}[^\s/]*\Z", argv[-1]):
            return []  # Its folders may be inside a script.
        # Only values that look like paths, since the words are passed to a program and a value may be a token.
        paths = [value for value in self.server.env.values() if re.match(r"~?/|\.\.?(/|$)", value)]
        words = {part for word in (*self.server.args, *paths) for part in (word, word.partition("=")[2], *_parts(word))}
        if any(re.search(_MAY_HOLD_FOLDERS, word) for word in (argv[0], *words)) or _may_be_script(argv):
            return []
        workspace, named = await asyncio.gather(
            self._folders(["."]), self._folders(sorted(words - {""}), self.server.cwd)
        )
        return workspace if set(named) <= set(workspace) else []

    async def _folders(self, words: list[str], cwd: str | None = None) -> list[str]:
        process = await self.subprocess.spawn(self.session, ["sh", "-c", _PRINT_FOLDERS, "sh", *words], Launch(cwd=cwd))
        try:
            async with asyncio.timeout(LOOKUP_SECONDS):
                output = b""
                while data := await process.stdout.read(1 << 16):
                    output += data
                if status := await process.wait():
                    raise OSError(f"sh exited with status {status}")
        finally:
            with suppress(OSError):
                await process.kill()
        return output.decode(errors="surrogateescape").split("\0")[:-1]


def _may_be_script(argv: list[str]) -> bool:
    """Whether the command is a file of the project, or a shell that is given a file."""
    is_shell = posixpath.basename(argv[0]) in ("sh", "bash", "zsh", "dash")
    return not any(re.fullmatch(r"-\w*c", word) for word in argv) if is_shell else argv[0].startswith(("./", "../"))


def _parts(word: str) -> list[str]:
    """Split a list of folders, or a line for a shell. The slashes of a URL or a comment do not name the root folder."""
    return [part for part in re.split(r"""[\s=,:;"']+""", word) if part.strip("/")]


def _name(path: str) -> str:
    return posixpath.basename(path).encode(errors="replace").decode() or "/"
