"""The one policy of `fs-sandbox` and `subprocess-sandbox`: bubblewrap on Linux, Seatbelt on macOS."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import replace
from pathlib import Path

from seamline import Context, Finding, hookimpl
from seamline.llm import Text, ToolResult
from seamline.sessions import DeniedPaths, Session
from seamline.tools import Call
from seamline_plugins.worlds.sandbox.policy import Config, Policy, environment
from seamline_plugins.worlds.sandbox.session import Cell, Files, Programs, probed

__all__ = ["Config", "apply", "provides"]

MAX_NOTES = 10


class Sandbox:
    ctx: Context
    config: Config
    must_serve = ("fs", "subprocess")

    def __init__(self) -> None:
        self.files, self.programs = Files(self._cell), Programs(self._cell, self._limitation)
        self.denied_paths: Callable[[Session], DeniedPaths] = lambda session: DeniedPaths()

    @property
    def limits(self) -> str:
        """For the model, which would otherwise try way after way."""
        writing = "It writes only in the workspace and the temp folder, and not to git's config or hooks."
        if self.config.read_only:
            writing = "The workspace is read-only, so do not try to change it. Only the temp folder can be written."
        files = (
            f"{writing} It hides home, and files such as .env, which nothing can read or delete and git passes over. "
            "Only the user can open more, in sandbox.read and sandbox.write."
        )
        return files if self.config.network else f"{files} It has no network."

    async def clean_up_after(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """Whichever tool ran a program, the workspace is safe and up to date before the result is given."""
        result, notes = await next(call), list[str]()
        for cell in self._cells(call.session.host):
            await cell.walls.clean_up()
            notes += cell.walls.notes
            cell.walls.notes.clear()
        if not notes:
            return result
        more = [f"There are {len(notes) - MAX_NOTES} more notes."] * (len(notes) > MAX_NOTES)
        text = "".join(f"\n[sandbox] {note}" for note in (*notes[:MAX_NOTES], *more))
        return replace(result, content=(*result.content, Text(text)))

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        cell = await self._cell(session)
        writable = ", ".join(map(str, cell.policy.writable)) or "only its temp folder"
        yield Finding("ok", f"it starts, and can write {writable}")
        folders = dict.fromkeys(filter(os.path.isdir, os.get_exec_path()))
        if lost := await self._hidden_among(session, folders):
            fix = f"If commands need those programs, add their folders to {self.ctx.id}.read."
            yield Finding("warning", f"it hides these folders of your PATH: {', '.join(lost)}", fix)
        nearby = [Path(folder) for folder in (*folders, f"{session.cwd}/.venv/bin") if folder not in lost]
        targets = {each.resolve().parent for folder in nearby for each in folder.glob("*") if each.is_symlink()}
        if dead := await self._hidden_among(session, map(str, sorted(targets))):
            fix = f"If commands need them, add the folders that they are installed in to {self.ctx.id}.read."
            yield Finding("warning", f"it hides where some links to programs lead: {', '.join(dead)}", fix)

    def _limitation(self, need: str) -> str | None:
        row = self.ctx.id
        if need == "network":
            return None if self.config.network else f"The sandbox has no network. Give it one: --set {row}.network=true"
        advice = f"Add a program's folder to {row}.read, and that of its login to {row}.write."
        return f"The sandbox hides your home. {advice}"

    async def _hidden_among(self, session: Session, folders: Iterable[str]) -> list[str]:
        return [folder for folder in folders if os.path.exists(folder) and not await self.files.stat(session, folder)]

    async def _cell(self, session: Session) -> Cell:
        return await session.resource(self, lambda: self._new_cell(session).connected())

    def _new_cell(self, session: Session) -> Cell:
        policy = Policy(self.config, session.cwd, self.ctx.sources)
        cell = Cell(policy, environment(self.config, self.ctx.environment()), lambda: self.denied_paths(session))
        self._cells(session)[:] = [cell]
        return cell

    def _cells(self, session: Session) -> list[Cell]:
        """The session's sandbox, if it has started one."""
        return session.memo((self, "started"), list)


inject = ["agent", "tools"]
provides = {"sandbox": Sandbox}


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    sandbox: Sandbox = ctx.sandbox
    sandbox.ctx, sandbox.config = ctx, config
    ctx.agent.carry(config, *Config.model_fields, must_match=True)
    ctx.lifespan(lambda: probed(config.network))
    ctx.on("tools/call", sandbox.clean_up_after)
    ctx.doctor(sandbox.examine)
