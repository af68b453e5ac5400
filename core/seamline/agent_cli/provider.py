"""The adapter that stands for one agent CLI on the seam."""

from __future__ import annotations

import asyncio
import os
import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import TYPE_CHECKING, get_args

from seamline._context import Context
from seamline._kernel.tree import Finding
from seamline._util import logger
from seamline._util.errors import SeamlineError, explain, suggest
from seamline.agent_cli.config import CliConfig
from seamline.agent_cli.lookup import is_program
from seamline.llm import Thinking
from seamline.sessions import Session
from seamline.subagents import AgentInfo, Job, Option, Options

if TYPE_CHECKING:
    from seamline.agent_cli.cli import Cli

LISTING_SECONDS = 120
_UNCHECKED = "it is another agent, which runs any command without asking"


class Provider:
    def __init__(self, kind: type[Cli], ctx: Context, config: CliConfig) -> None:
        self.kind, self.ctx, self.config = kind, ctx, config
        _check_declarations(kind)

    def describe(self, agent: str) -> AgentInfo:
        kind, config = self.kind, self.config
        implied: dict[Option, object] = {
            "thinking": kind.levels,
            "skills": kind.skills_folder,
            "idle_timeout": kind.streams,
        }
        return AgentInfo(
            description=config.description or f"{kind.title}, a coding agent.",
            options={"cwd", "extra_args", *kind.honours, *kind.flags, *(name for name in implied if implied[name])},
            thinking=list(kind.levels),
            defaults=config,
            concern=_UNCHECKED if config.bypass_permissions or not kind.checks else AgentInfo.concern,
            credentials=kind._credential_names(config),
            tested_with=kind.tested_with,
        )

    async def obstacle(self, session: Session, agent: str) -> str | None:
        subprocess, program = self.ctx.subprocess, (self.config.command or [self.kind.program])[0]
        if not program:  # It has no usual one, and the profile names none.
            return f"{agent} has no command. {self.kind.install}"
        if offline := subprocess.limitation("network"):
            return f"{agent} cannot reach its model. {offline}"
        if await self._is_program(session, (await self._command(session))[0]):
            return self.kind.obstacle()
        if " " in program and "/" not in program:
            return f'there is no program "{program}". Write {agent}.command as a list: [{", ".join(program.split())}].'
        remedies = [subprocess.limitation("home"), self.kind.install, f"If it is elsewhere, set {agent}.command."]
        return " ".join(filter(None, [f'there is no program "{program}" where commands run.', *remedies]))

    async def list_models(self, session: Session, agent: str) -> Sequence[str] | None:
        job = Job(agent, "", Options(), session, None)
        try:
            async with asyncio.timeout(LISTING_SECONDS), self._prepared(job) as cli:
                return await cli.models()
        except TimeoutError:
            raise SeamlineError("TIMEOUT", f"{agent} did not list its models in {LISTING_SECONDS} s.") from None

    async def run(self, job: Job) -> str | None:
        if refusal := self._refusal_of(job.options.extra_args):
            raise SeamlineError("USAGE", refusal)
        if not (self.kind.checks or self.config.bypass_permissions):
            logger.warning("%s may run commands without asking. No rule holds for those.", job.agent)
        for name, server in list(job.options.mcp_servers.items()):  # Most agents would pass over this in silence.
            if server.command and "/" not in server.command and not await self._is_program(job.session, server.command):
                job.ignore("mcp_servers", f'there is no program "{server.command}" for the server "{name}"')
                del job.options.mcp_servers[name]
        async with self._prepared(job) as cli:
            if cli.skills_folder:
                await cli._place_skills(posixpath.join(cli.cwd, cli.skills_folder))
            return await cli.drive()

    def useless_settings(self) -> str | None:
        """What would fail, or be passed over, in every task."""
        if refusal := self._refusal_of(self.config.extra_args):
            return refusal
        lacking = [f"{name} ({reason})" for name, reason in self.describe(self.ctx.id).lacking(self.config).items()]
        return f"it cannot honour {', '.join(lacking)}." if lacking else None

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        """The overlay has a row for every agent, so only one that the user has set up is missed."""
        if self.config.model_fields_set and (obstacle := await self.obstacle(session, self.ctx.id)):
            yield Finding("warning", "it cannot take a task", obstacle)

    @asynccontextmanager
    async def _prepared(self, job: Job) -> AsyncIterator[Cli]:
        cli = self.kind(self.ctx, self.config, job, await job.folder(self.ctx.fs), await self._command(job.session))
        try:
            async with aclosing(cli._staging):
                yield cli
        except OSError as error:
            raise cli.failure(f"the files of {job.agent} cannot be put in place: {error}.") from error
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            known = f"{cli.title} {cli.tested_with}" if cli.tested_with else f"the documented output of {cli.title}"
            message = f"{job.agent} said something unexpected ({explain(error)}). This provider knows {known}."
            raise cli.failure(message, "PROTOCOL") from error

    async def _command(self, session: Session) -> list[str]:
        if self.config.command:
            return [os.path.expanduser(self.config.command[0]), *self.config.command[1:]]
        usual = self.kind.usual_path
        return [usual if usual and await self._is_program(session, usual) else self.kind.program]

    async def _is_program(self, session: Session, name: str) -> bool:
        return await is_program(self.ctx.subprocess, session, name, self.config.env)

    def _refusal_of(self, arguments: Sequence[str]) -> str | None:
        agent = self.ctx.id
        for flag in (argument.partition("=")[0] for argument in arguments):
            if flag == self.kind.flags.get("resume"):
                return f"{agent} cannot be given the argument {flag}. Use the option resume."
            if flag in self.kind.reserved.split():
                advice = f"If it is to skip its permission checks, set {agent}.bypass_permissions."
                return f"{agent} cannot be given {flag}, which changes its protocol, session or checks. {advice}"
        return None


def _check_declarations(kind: type[Cli]) -> None:
    if missing := [name for name in ("title", "program", "install") if not hasattr(kind, name)]:
        raise SeamlineError("BAD_PLUGIN", f"{kind.__name__} lacks the class attributes {', '.join(missing)}.")
    for names, known in (([*kind.honours, *kind.flags], get_args(Option)), (kind.levels, get_args(Thinking))):
        for name in set(names).difference(known):
            raise SeamlineError("BAD_PLUGIN", f'{kind.__name__} declares "{name}". {suggest(name, known)}')
