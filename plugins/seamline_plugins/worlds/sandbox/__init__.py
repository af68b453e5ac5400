"""The row `sandbox`, which holds the policy for `fs-sandbox` and `subprocess-sandbox`."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import replace
from pathlib import Path

from seamline import Context, Finding, hookimpl
from seamline.llm import Text, ToolResult
from seamline.sessions import DeniedPaths, Session
from seamline.tools import Call
from seamline_plugins.worlds.sandbox.policy import Config, Policy, filter_environment
from seamline_plugins.worlds.sandbox.powers import sandbox_powers
from seamline_plugins.worlds.sandbox.session import Files, Programs, SessionSandbox, check_backend

__all__ = ["Config", "apply", "provides"]

MAX_NOTES = 10


class Sandbox:
    ctx: Context
    config: Config
    must_serve = ("fs", "subprocess")

    def __init__(self) -> None:
        self.files, self.programs = Files(self._session_sandbox), Programs(self._session_sandbox, self._limitation)
        self.denied_paths: Callable[[Session], DeniedPaths] = lambda session: DeniedPaths()

    @property
    def limits(self) -> str:
        """The sandbox's limits, for the prompt. Without this text, the model would try one workaround after another."""
        writing = "It writes only in the workspace and the temp folder, and not to git's config or hooks."
        if self.config.read_only:
            writing = "The workspace is read-only, so do not try to change it. Only the temp folder can be written."
        files = (
            f"{writing} It hides home, and files such as .env, which nothing can read or delete and git passes over. "
            "Only the user can open more, in sandbox.read and sandbox.write."
        )
        return files if self.config.network else f"{files} It has no network."

    async def clean_up_after(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """Clean up after every tool call, so that the workspace is safe before the model sees the result."""
        result, notes = await next(call), list[str]()
        for sandbox in self._started_sandboxes(call.session.host):
            await sandbox.backend.clean_up()
            notes += sandbox.backend.notes
            sandbox.backend.notes.clear()
        if not notes:
            return result
        more = [f"There are {len(notes) - MAX_NOTES} more notes."] * (len(notes) > MAX_NOTES)
        text = "".join(f"\n[sandbox] {note}" for note in (*notes[:MAX_NOTES], *more))
        return replace(result, content=(*result.content, Text(text)))

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        sandbox = await self._session_sandbox(session)
        writable = ", ".join(map(str, sandbox.policy.writable)) or "only its temp folder"
        yield Finding("ok", f"it starts, and can write {writable}")
        folders = dict.fromkeys(filter(os.path.isdir, os.get_exec_path()))
        if hidden := await self._find_hidden(session, folders):
            fix = f"If commands need those programs, add their folders to {self.ctx.id}.read."
            yield Finding("warning", f"it hides these folders of your PATH: {', '.join(hidden)}", fix)
        nearby = [Path(folder) for folder in (*folders, f"{session.cwd}/.venv/bin") if folder not in hidden]
        targets = {each.resolve().parent for folder in nearby for each in folder.glob("*") if each.is_symlink()}
        if hidden_targets := await self._find_hidden(session, map(str, sorted(targets))):
            fix = f"If commands need them, add the folders that they are installed in to {self.ctx.id}.read."
            yield Finding("warning", f"it hides the targets of links to programs: {', '.join(hidden_targets)}", fix)

    def _limitation(self, need: str) -> str | None:
        row = self.ctx.id
        if need == "network":
            return None if self.config.network else f"The sandbox has no network. Give it one: --set {row}.network=true"
        advice = f"Add a program's folder to {row}.read, and that of its login to {row}.write."
        return f"The sandbox hides your home. {advice}"

    async def _find_hidden(self, session: Session, folders: Iterable[str]) -> list[str]:
        return [folder for folder in folders if os.path.exists(folder) and not await self.files.stat(session, folder)]

    async def _session_sandbox(self, session: Session) -> SessionSandbox:
        return await session.resource(self, lambda: self._create_sandbox(session).connected())

    def _create_sandbox(self, session: Session) -> SessionSandbox:
        policy = Policy(self.config, session.cwd, self.ctx.sources)
        env = filter_environment(self.config, self.ctx.environment())
        sandbox = SessionSandbox(policy, env, lambda: self.denied_paths(session))
        self._started_sandboxes(session)[:] = [sandbox]
        return sandbox

    def _started_sandboxes(self, session: Session) -> list[SessionSandbox]:
        """Return a list that holds the session's sandbox, once the session has started one."""
        return session.memo((self, "started"), list)


inject = ["agent", "tools"]
provides = {"sandbox": Sandbox}


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    sandbox: Sandbox = ctx.sandbox
    sandbox.ctx, sandbox.config = ctx, config
    ctx.agent.carry(config, *Config.model_fields, must_match=True)
    ctx.lifespan(lambda: check_backend(config.network))
    ctx.on("tools/call", sandbox.clean_up_after)
    ctx.doctor(sandbox.examine)
    ctx.declare_powers(lambda: sandbox_powers(config, ctx.cwd))
