"""The adapter that stands for one agent CLI on the seam."""

import asyncio
import os
import posixpath
from collections.abc import AsyncIterator, Sequence
from contextlib import aclosing, asynccontextmanager

from seamline.agent_cli.cli import Cli
from seamline.agent_cli.config import CliConfig
from seamline.errors import SeamlineError, explain
from seamline.kernel.context import Context
from seamline.sessions import Session
from seamline.subagents import AgentInfo, Job, Option, Options
from seamline.subprocess import Launch

LISTING_SECONDS = 120
_UNCHECKED = "it is another agent, which runs any command without asking"
_IS_PROGRAM = 'found=$(command -v -- "$0") && test -f "$found" && test -x "$found"'


class Provider:
    def __init__(self, kind: type[Cli], ctx: Context, config: CliConfig) -> None:
        self.kind, self.ctx, self.config = kind, ctx, config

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
        self._check_arguments(job)
        async with self._prepared(job) as cli:
            if cli.skills_folder:
                await cli._place_skills(posixpath.join(cli.cwd, cli.skills_folder))
            return await cli.drive()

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
        search = await self.ctx.subprocess.spawn(session, ["sh", "-c", _IS_PROGRAM, name], Launch(env=self.config.env))
        return await search.wait() == 0

    def _check_arguments(self, job: Job) -> None:
        options = {flag: f"Use the option {name}." for name, flag in self.kind.flags.items() if name == "resume"}
        advice = f"It would change the protocol, the session, or what only {job.agent}.bypass_permissions may."
        reserved = dict.fromkeys(self.kind.reserved.split(), advice) | options
        for flag in (argument.partition("=")[0] for argument in job.options.extra_args):
            if flag in reserved:
                raise SeamlineError("USAGE", f"{job.agent} cannot be given the argument {flag}. {reserved[flag]}")
