"""Keeps secrets out of tool results, requests and logs.

Sessions do the masking. This plugin turns masking on, and tells each session the secrets of its workspace. It finds
them in `.env` files, and in git's config and history. git can show a secret even when its file is hidden.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import replace

from seamline import Context, Power, SeamlineError, hookimpl
from seamline._util import event_types, logger
from seamline._util.secrets.workspace import WorkspaceSecrets
from seamline.agent import Result, Step, Turn
from seamline.fs import Place, is_private
from seamline.llm import Reply, Text, ToolResult
from seamline.sessions import Permit, Session
from seamline.tools import Call

inject = ["tools"]

_FILE_IN_A_DIFF = r"(?m)^diff --git .*/([^/\n]+)\n((?:(?!diff --git |commit ).*\n?)*+)"
_SHOWS_ONE_FILE = r"git (?:show|cat-file -p) [^\s:]*:(\S+)"


class SecretCollector:
    """Keeps the secrets of one session up to date."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.workspace = WorkspaceSecrets(session.secrets, session.cwd)
        self.searched_turn: int | None = None  # The turn in which subfolders were last searched.
        self.has_run_git = False

    async def before_call(self, paths: list[str], mentions_git: bool) -> None:
        if self.searched_turn != self.session.history.turn:
            self.searched_turn = self.session.history.turn
            self.workspace.learn_subfolders()
        if paths:
            self.workspace.learn(paths)
        if mentions_git:
            self.has_run_git = True
            await self.workspace.learn_history()

    def scan_git_output(self, text: str, arguments: list[str]) -> None:
        """Collect secrets from git's output, which may come from a history that is not on this machine."""
        shown = (re.fullmatch(_SHOWS_ONE_FILE, each.strip()) for each in arguments)
        text = re.sub(r"\x1b\[[0-9;]*[mK]", "", text)
        self.session.secrets.add_text(text)
        for path, part in [*re.findall(_FILE_IN_A_DIFF, text), *((each[1], text) for each in shown if each)]:
            if is_private(f"/{path}"):
                self.session.secrets.add_text(part, is_private=True)


@hookimpl
def apply(ctx: Context) -> None:
    ctx.secrets.masks_sessions = True
    # The private files that the running call has approval to use.
    approved: ContextVar[list[str] | None] = ContextVar("approved", default=None)

    def collector_for(session: Session) -> SecretCollector:
        return session.memo(ctx, lambda: SecretCollector(session))

    async def collect_before_turn(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        collector_for(turn.session).workspace.learn()
        return await next(turn)

    async def mask(call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """Mask a tool's result. The log masks it too, but outer middleware and the MCP server get it from here."""
        session, collector, is_read_only = call.session, collector_for(call.session), ctx.tools.is_read_only(call.name)
        arguments = [each for each in call.input.values() if isinstance(each, str)]
        call_text = " ".join([call.name.replace("_", " "), *(each[:10_000] for each in arguments)])
        paths = re.findall(r"(?<![\w.~/-])[\w.~/-]*\.env[\w.~-]*", call_text) if ".env" in call_text else []
        git_pattern = r"\.git/|^git " if is_read_only else r"\bgit\b"
        mentions_git = "git" in call_text and bool(re.search(git_pattern, call_text))
        await collector.before_call(paths, mentions_git)
        is_continued_output = "action" in call.input or "/output-" in call_text  # From a job, terminal or file.

        def collect(text: str) -> None:
            if not is_read_only:  # The call may have changed private files.
                collector.workspace.learn(paths)
            if mentions_git or (collector.has_run_git and is_continued_output):
                collector.scan_git_output(text, arguments)

        files: list[str] = []
        token = approved.set(files)
        try:
            result = await next(call)
        except asyncio.CancelledError as cancelled:  # The notes of a cancellation are logged as the result.
            collect("\n".join(getattr(cancelled, "__notes__", ())))
            raise
        finally:
            approved.reset(token)
        collect(result.text)
        for text in (result.text, *arguments) if files and not result.is_error else ():
            session.secrets.reveal(text)
        content = [Text(session.masked(each.text)) if isinstance(each, Text) else each for each in result.content]
        if content == list(result.content):
            return result
        session.root.append(event_types.TOOL_MASKED, {"id": call.id})
        return replace(result, content=content)

    async def record_approval(permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        granted, files = await next(permit), approved.get()
        if files is not None and granted is True and permit.may_ask and _is_for_private_file(permit):
            files.append(permit.target)
            if permit.action == "read" and permit.session:  # Reveal now, so the tool knows what the model will see.
                collector_for(permit.session).workspace.reveal(permit.target)
        return granted

    ctx.on("agent/turn", collect_before_turn)
    ctx.on("agent/step", _check_answer)
    ctx.on("sessions/permit", record_approval)
    ctx.on("tools/call", mask)
    ctx.declare_powers([Power("variable", "the values of secrets", "denied", by="the model")])


def _is_for_private_file(permit: Permit) -> bool:
    place = Place(permit.target, permit.requested or permit.target, permit.workspace or "/", "workspace")
    return permit.action in ("read", "write") and bool(permit.concern) and place.private


async def _check_answer(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
    """Warn of a secret in the answer. Fail if the answer is for a program, which would use the mask as a value."""
    reply = await next(step)
    if reply.finish == "stop" and step.session.masked(text := reply.message.text) != text:
        advice = "To get such answers as they are, disable the row mask-keys."
        if step.template.schema is not None or step.template.json_mode or step.validate:
            raise SeamlineError("BAD_OUTPUT", f"the answer holds a secret, and masking would alter it. {advice}")
        logger.warning("A secret in the answer was masked. %s", advice)
    return reply
