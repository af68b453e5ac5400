"""Keeps secrets out of tool results, requests and logs.

Sessions do the masking. This row turns that on, and tells each session the secrets of its workspace: those in `.env`
files and in git's config, which git shows even where the files are hidden.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seamline import Context, hookimpl
from seamline.agent import Result, Turn
from seamline.fs import is_private
from seamline.llm import Text, ToolResult
from seamline.sessions import Session
from seamline.tools import Call

inject = ["tools"]

MOST_BYTES = 1 << 20


class Workspace:
    """The private files of a session's folder and of its repository, as they are on this machine."""

    def __init__(self, session: Session) -> None:
        self.secrets = session.secrets
        above = [Path(session.cwd), *Path(session.cwd).parents]
        root = next((folder for folder in above if os.path.exists(folder / ".git")), above[0])
        self.folders = [str(folder) for folder in above[: above.index(root) + 1]]
        self.files = {str(root / ".git/config")}
        self.versions: dict[str, tuple[int, int]] = {}
        self.has_run_git = False

    def learn(self) -> None:
        for folder in filter(self._has_changed, self.folders):
            with suppress(OSError):
                self.files.update(f"{folder}/{name}" for name in os.listdir(folder) if _holds_settings(name))
        for file in filter(self._has_changed, self.files):
            with suppress(OSError):
                if os.path.isfile(file):
                    with open(file, encoding="utf-8-sig", errors="replace") as stream:
                        self.secrets.add_text(stream.read(MOST_BYTES), is_private=True)

    def _has_changed(self, path: str) -> bool:
        try:
            found = os.stat(path)
        except OSError:
            return False
        old, self.versions[path] = self.versions.get(path), (found.st_ctime_ns, found.st_size)
        return old != self.versions[path]


class Output:
    """Learns secrets from what one call gives. Git's history and remote worlds have secrets that no file here has."""

    def __init__(self, call: Call, workspace: Workspace, is_read_only: bool) -> None:
        self.secrets = call.session.secrets
        self.arguments = [each for each in call.input.values() if isinstance(each, str)]
        asked = " ".join([call.name.replace("_", " "), *(each[:10_000] for each in self.arguments)])
        names_git = ".git/" in asked if is_read_only else "git" in asked and bool(re.search(r"\bgit\b", asked))
        workspace.has_run_git |= names_git
        is_later_part = "action" in call.input or "/output-" in asked  # Of a job, a terminal or a saved output.
        self.is_from_git = names_git or (workspace.has_run_git and is_later_part)
        words = re.findall(r"[\w.~#-]{3,80}", asked) if self.is_from_git else []
        self.names_private_file = ".git/config" in asked or any(is_private(f"/{word}") for word in words)

    def learn(self, text: str) -> None:
        if self.is_from_git:
            self.secrets.add_text(text, is_private=self.names_private_file)

    def reveal(self, text: str) -> None:
        for each in (text, *self.arguments):
            self.secrets.reveal(each)


@hookimpl
def apply(ctx: Context) -> None:
    ctx.secrets.masks_sessions = True

    def workspace_of(session: Session) -> Workspace:
        workspace = session.memo(ctx, lambda: Workspace(session))
        workspace.learn()
        return workspace

    async def learn_first(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        workspace_of(turn.session)
        return await next(turn)

    async def mask(call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        output = Output(call, workspace_of(call.session), ctx.tools.is_read_only(call.name))
        try:
            result = await next(call)
        except asyncio.CancelledError as cancelled:  # Its notes are logged as the result.
            for note in getattr(cancelled, "__notes__", ()):
                output.learn(note)
            raise
        if not result.is_error and "path" in call.input and is_private(f"/{call.input['path']}"):
            output.reveal(result.text)  # The user has approved this file, so the model may work with its values.
        output.learn(result.text)
        content = [Text(call.session.masked(each.text)) if isinstance(each, Text) else each for each in result.content]
        if content == list(result.content):
            return result
        call.session.root.append("tool/masked", {"id": call.id})
        return replace(result, content=content)

    ctx.on("agent/turn", learn_first)
    ctx.on("tools/call", mask)


def _holds_settings(name: str) -> bool:
    return ("env" in name or name.startswith(".")) and is_private(f"/{name}")
