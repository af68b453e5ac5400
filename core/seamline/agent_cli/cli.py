"""What all agent CLIs share: what a provider declares, and what it has to hand for one task."""

import asyncio
import os
import posixpath
import re
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field

from seamline._context import Context
from seamline._kernel.guards import Grants
from seamline._kernel.tree import Finding
from seamline._util import Json, logger
from seamline._util.errors import SeamlineError, explain, suggest
from seamline.agent_cli.program import Program, is_program
from seamline.agent_cli.staging import Staging
from seamline.llm import Thinking
from seamline.sessions import Denied, Permit, Session
from seamline.subagents import AgentInfo, Defaults, Job, Option, Options
from seamline.subagents.job import DEPTH_VARIABLE
from seamline.subprocess import Launch
from seamline.text import inert, to_json

LISTING_SECONDS = 120
_UNCHECKED = "it is another agent, which runs any command without asking"
_OF_A_SECRET = re.compile("(?i)(key|token|secret|password|authorization|cookie)(?![a-z])")
_CODES = {"401": "AUTH", "402": "QUOTA", "429": "RATE_LIMIT"}
_STATUS = re.compile(r"""(?i)(?:^|\b(?:http|status|error|code)\W{1,3})(401|402|429)\b""")
_NO_LOGIN = re.compile(
    r"(?i)authentication required|no (authentication information|API key found|LLM provider)|/login\b"
)
_ASKS = "its own rules need a yes"


Command = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class CliConfig(Defaults):
    """The settings of every agent CLI."""

    description: str | None = Field(None, description="What the model is told of this agent.")
    command: Command = Field([], description="The program, if it is not the usual one, and any first arguments.")
    env: dict[str, str] = Field({}, description="Added to the environment that commands get.")
    credentials: list[str] | None = Field(None, description="The variables of yours that it gets, if not the usual.")
    bypass_permissions: Annotated[bool, Grants()] = Field(
        False, description="Whether it may do anything without asking."
    )
    idle_timeout: float | None = Field(900, gt=0, allow_inf_nan=False, description="Seconds that it may be silent.")


class Cli:
    """The class attributes describe a program. An instance does one task."""

    title: ClassVar[str]  # As its makers call it.
    program: ClassVar[str]
    usual_path: ClassVar[str | None] = None  # Where it is looked for before the PATH.
    install: ClassVar[str]  # How to get it, as a sentence.
    tested_with: ClassVar[str | None] = None  # The version of the real program that this has met.
    credentials: ClassVar[Sequence[str]] = ()  # The variables that it is given, though commands are not.
    honours: ClassVar[Collection[Option]] = ()  # Beside cwd, extra_args, the timeouts, and what the next four imply.
    flags: ClassVar[Mapping[Option, str]] = {}  # The options that are one flag and its value.
    levels: ClassVar[Mapping[Thinking, str]] = {}  # Its own word for each thinking level that it has.
    skills_folder: ClassVar[str | None] = None  # Under the working directory, if it reads skills only from there.
    streams: ClassVar[bool] = True  # If not, silence says nothing.
    checks: ClassVar[bool] = True  # Whether it asks or refuses before it runs any command that changes things.
    reserved: ClassVar[str] = ""  # The flags, with spaces between, that would change its protocol, session or checks.

    def __init__(self, ctx: Context, config: CliConfig, job: Job, cwd: str, command: Sequence[str]) -> None:
        self.ctx, self.config, self.job = ctx, config, job
        self.options = job.options
        self.cwd = cwd  # In the world where it runs.
        self._command = command
        self._staging = Staging(ctx.fs.adapter(), job.session.host)
        self._credentials = {name: os.environ[name] for name in self._credential_names(config) if name in os.environ}
        servers = (server.env | server.headers for server in self.options.mcp_servers.values())
        for values in (self._credentials, config.env, *servers):  # It may quote a key, or a command of its print one.
            job.hide(_secrets_among(values))

    @classmethod
    def register(cls, ctx: Context, config: CliConfig) -> None:
        """As the agent that has the row's id."""
        ctx.hide_variables(name for name in cls._credential_names(config) if _OF_A_SECRET.search(name))
        provider = Provider(cls, ctx, config)
        ctx.subagents.register([ctx.id], provider)
        ctx.warn_if(provider.useless_settings)
        ctx.doctor(provider.examine)

    @classmethod
    def obstacle(cls) -> str | None:
        """What the provider itself lacks, with the remedy."""
        return None

    async def drive(self) -> str | None:
        """Do the task, as `Subagent.run` does."""
        raise NotImplementedError

    async def models(self) -> Sequence[str] | None:
        """For a program that can list them. The job has no task then."""
        return None

    @property
    def level(self) -> str | None:
        """Its own word for the thinking level that was asked for."""
        return self.levels[self.options.thinking] if self.options.thinking else None

    @property
    def login_advice(self) -> str:
        names = ", ".join(self._credential_names(self.config)) or "none"
        return f"Log in with {self.program} itself, or set a key that {self.job.agent}.credentials names: {names}."

    def option_flags(self) -> list[str]:
        """Those of `flags`, and then `extra_args`. Each is one word, so that no value can be taken for a flag."""
        values = self.options.given() | ({"thinking": self.level} if self.level else {})
        return [
            *(f"{flag}={values[name]}" for name, flag in self.flags.items() if name in values),
            *self.options.extra_args,
        ]

    @asynccontextmanager
    async def started(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> AsyncIterator[Program]:
        """The program, in the session's world. On leaving, it and all that it started have ended."""
        env = self._credentials | self.config.env | dict(env or {}) | {DEPTH_VARIABLE: str(self.job.depth)}
        argv = [*self._command, *arguments]
        try:
            process = await self.ctx.subprocess.spawn(self.job.session, argv, Launch(cwd=self.cwd, env=env, stdin=True))
        except (OSError, ValueError) as error:
            raise self.failure(f"{argv[0]} cannot be started: {getattr(error, 'strerror', error)}.") from None
        async with Program(self.job.agent, process, self.job.touch, self.job.masked)._running() as program:
            yield program

    async def output_of(self, *arguments: str) -> str:
        """Of a short command of the program's, such as one that lists its models."""
        async with self.started(arguments) as program:
            await program.close_stdin()
            output = await program.output()
            if await program.status():
                raise self.failure(await program.ending())
        return output

    async def shell(self, script: str, *arguments: str) -> str:
        """What a short script of `sh` prints, where the program runs and with the profile's `env`."""
        argv, launch = ["sh", "-c", script, "sh", *arguments], Launch(cwd=self.cwd, env=self.config.env, stdin=True)
        process = await self.ctx.subprocess.spawn(self.job.session, argv, launch)
        async with Program("sh", process, self.job.touch, lambda _: "")._running() as program:  # Nothing is logged.
            return await program.output()

    async def variable(self, name: str) -> str:
        """As the program would find it, whether from `env` or from its world. Empty if it is not set."""
        return await self.shell(f'printf %s "${name}"')

    async def file(self, name: str, content: str | Json) -> str:
        """The path of a private file that lasts for this task. A secret or a long text goes here, not in argv."""
        data = content.encode(errors="replace") if isinstance(content, str) else to_json(content)
        await self._staging.put(folder := await self._scratch(), {name: data})
        return f"{folder}/{name}"

    async def skills(self, inner: str = "") -> str | None:
        """The path of a private folder, with the task's skills in `inner`. None if it has none."""
        if not self.options.skills:
            return None
        folder = f"{await self._scratch()}/skills"
        await self._place_skills(posixpath.join(folder, inner))
        return folder

    async def sweep(self, *names: str) -> None:
        """Remove these folders of the working directory after the task, if they are new and empty."""
        for name in names:
            await self._staging.put(posixpath.join(self.cwd, name), {})

    async def refusal(
        self, action: Literal["command", "read", "write", "tool"], target: str, detail: str = ""
    ) -> str | None:
        """Put a question of the program's to the policy. None if it may go on; otherwise what to tell it."""
        confined, world = self.ctx.subprocess.confined, self.ctx.subprocess.branch
        if action == "tool":
            permit = Permit("tool", f"{self.job.agent}__{target}", _ASKS, detail=detail)
        elif action == "command":
            permit = Permit("command", target, _ASKS, world=world, confined=confined, detail=detail)
        else:
            path = target if target.startswith("~") else posixpath.join(self.cwd, target)
            permit = (await self.ctx.fs.resolve(self.job.session, path)).permit(action)
            if not permit.concern:
                permit = replace(permit, concern=_ASKS, confined=confined)
        try:
            await self.job.permit(replace(permit, concern=None) if self.config.bypass_permissions else permit)
        except Denied as denied:
            return denied.message
        return None

    def failure(self, message: str, code: str | None = None) -> SeamlineError:
        """In the program's own words, less any credential. An HTTP status among them gives the code."""
        code = code or _code_in(message)
        remedy = self.login_advice if code == "AUTH" else None
        limitation = self.ctx.subprocess.limitation("home") if code in ("AUTH", "SUBAGENT") else None
        words = inert(self.job.masked(message)[:2000].strip())
        return SeamlineError(code, "\n  ".join(filter(None, [words, remedy, limitation])))

    @classmethod
    def _credential_names(cls, config: CliConfig) -> Sequence[str]:
        return cls.credentials if config.credentials is None else config.credentials

    async def _scratch(self) -> str:
        return f"{await self.ctx.fs.scratch(self.job.session)}/subagent-{self.job._id}"

    async def _place_skills(self, parent: str) -> None:
        fs, session = self.ctx.fs, self.job.session
        for name in self.options.skills:
            files = await self.ctx.skills.files(session, name)
            place = await fs.resolve(session, posixpath.join(parent, name))
            if not await fs.stat(session, place.path):
                await session.permit(place.permit("write"))
            if await self._staging.put(place.path, {path: file.content for path, file in files.items()}):
                if scripts := [f"{place.path}/{path}" for path, file in files.items() if file.is_executable]:
                    await (await self.ctx.subprocess.spawn(session, ["chmod", "+x", *scripts])).wait()
            elif not await self._holds(f"{place.path}/SKILL.md", files["SKILL.md"].content):
                self.job.ignore("skills", f"{place.shown} is there already, with something else in it")

    async def _holds(self, path: str, content: bytes) -> bool:
        fs, session = self.ctx.fs, self.job.session
        return bool(await fs.stat(session, path)) and await fs.read(session, path, 0, len(content) + 1) == content


def _secrets_among(values: Mapping[str, str]) -> dict[str, str]:
    return {name: value.removeprefix("Bearer ") for name, value in values.items() if _OF_A_SECRET.search(name)}


def _code_in(message: str) -> str:
    if status := _STATUS.search(message):
        return _CODES[status[1]]
    return "AUTH" if _NO_LOGIN.search(message) else "SUBAGENT"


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
