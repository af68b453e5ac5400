"""Keeps secrets out of tool results, requests and logs.

Sessions do the masking. This row turns that on, and tells each session the secrets of its workspace: those in `.env`
files and in git's config, which git shows even where the files are hidden.
"""

import asyncio
import os
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache

from seamline import Context, hookimpl
from seamline.agent import Result, Turn
from seamline.fs import is_private
from seamline.llm import Text, ToolResult
from seamline.sessions import Permit, Session
from seamline.tools import Call

inject = ["tools"]

MOST_BYTES = 1 << 20
# The name of a file, and lines of it, as git prints them.
_IN_A_DIFF = r"(?m)^diff --git .*/([^/\n]+)\n((?:(?!diff --git |commit ).*\n?)*+)"
_IN_A_SEARCH = r"(?m)^(?:[^\s:]+:)??(?:[^\s:]*/)?(\.[^\s:/]+|[^\s:/]+\.env):(?:\d+:)?(.*)"


class Workspace:
    """The private files of a session's folder and of its repository, as they are on this machine."""

    def __init__(self, session: Session) -> None:
        self.secrets = session.secrets
        self.folders = [session.cwd]
        while not os.path.exists(f"{self.folders[-1]}/.git"):
            if (above := os.path.dirname(self.folders[-1])) == self.folders[-1]:  # It is in no repository.
                del self.folders[1:]
                break
            self.folders.append(above)
        self.files = {f"{self.folders[-1]}/.git/config"}
        self.versions: dict[str, tuple[int, int]] = {}
        self.has_run_git = False

    def learn(self) -> None:
        for folder in filter(self._has_changed, self.folders):
            with suppress(OSError):
                self.files.update(_private_files(folder, self.versions[folder]))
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
        self.is_of_approved_file = False
        self.workspace, self.is_read_only = workspace, is_read_only

    def learn(self, text: str) -> None:
        if not (self.is_read_only and self.workspace.versions):  # The call may have changed its files.
            self.workspace.learn()
        if self.is_from_git:
            self.secrets.add_text(text, is_private=self.names_private_file)
            for path, part in [*re.findall(_IN_A_DIFF, text), *re.findall(_IN_A_SEARCH, text)]:
                if is_private(f"/{path}"):
                    self.secrets.add_text(part, is_private=True)

    def reveal(self, text: str) -> None:
        """The user has approved the file, so the model may work with its values."""
        for each in (text, *self.arguments):
            self.secrets.reveal(each)


@hookimpl
def apply(ctx: Context) -> None:
    ctx.secrets.masks_sessions = True

    running: ContextVar[Output | None] = ContextVar("running", default=None)

    def workspace_of(session: Session) -> Workspace:
        return session.memo(ctx, lambda: Workspace(session))

    async def learn_first(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        workspace_of(turn.session).learn()
        return await next(turn)

    async def mask(call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        output = Output(call, workspace_of(call.session), ctx.tools.is_read_only(call.name))
        token = running.set(output)
        try:
            result = await next(call)
        except asyncio.CancelledError as cancelled:  # Its notes are logged as the result.
            output.learn("\n".join(getattr(cancelled, "__notes__", ())))
            raise
        finally:
            running.reset(token)
        if output.is_of_approved_file and not result.is_error:
            output.reveal(result.text)
        output.learn(result.text)
        content = [Text(call.session.masked(each.text)) if isinstance(each, Text) else each for each in result.content]
        if content == list(result.content):
            return result
        call.session.root.append("tool/masked", {"id": call.id})
        return replace(result, content=content)

    async def note_approval(permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        granted, output = await next(permit), running.get()
        if output and granted is True and permit.action in ("read", "write") and permit.concern and permit.may_ask:
            output.is_of_approved_file = not output.is_from_git
        return granted

    ctx.on("agent/turn", learn_first)
    ctx.on("sessions/permit", note_approval)
    ctx.on("tools/call", mask)


@lru_cache(64)
def _private_files(folder: str, version: object) -> list[str]:
    """Those that hold settings, as `.env` and `.npmrc` do. The sessions of a batch or a server share one listing."""
    names = [name for name in os.listdir(folder) if "env" in name or name[0] == "."]
    return [f"{folder}/{name}" for name in names if is_private(f"/{name}")]
