"""`Cli`, the base class of the drivers, with its settings and the adapter that puts it on the `subagents` seam."""

import asyncio
import os
import posixpath
import re
import shlex
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import BeforeValidator, Field

from seamline._context import Context
from seamline._kernel.guards import Grants
from seamline._kernel.tree import Finding
from seamline._util import Json, logger, variables
from seamline._util.errors import SeamlineError, explain, suggest
from seamline.agent_cli.program import Program, is_program
from seamline.agent_cli.staging import Staging
from seamline.llm import Thinking
from seamline.powers import Power
from seamline.sessions import Denied, Permit, Session
from seamline.sessions.session import DEPTH_VARIABLE
from seamline.subagents import AgentInfo, Defaults, Job, Option, Options
from seamline.subprocess import Launch
from seamline.text import inert, one_line, to_json

LISTING_SECONDS = 120
_FALLBACK_SKILLS = ".agent_context/skills"  # For a program with no skills of its own. Its task names the folder.
_SKILLS_NOTE = "You have these skills, in {}. Before you do work that a skill covers, read its SKILL.md and follow it."
_NO_CHECKS = "it is another agent, which runs any command without asking"
_SECRET_NAME = re.compile("(?i)(key|token|secret|password|authorization|cookie)(?![a-z])")
_CODE_BY_STATUS = {"401": "AUTH", "402": "QUOTA", "429": "RATE_LIMIT"}
_STATUS = re.compile(r"""(?i)(?:^|\b(?:http|status|error|code)\W{1,3})(401|402|429)\b""")
_NO_LOGIN = re.compile(
    r"(?i)authentication required|no (authentication information|API key found|LLM provider)|/login\b"
)
_OF_THE_WORLD = "confined", "network"
_NEEDS_APPROVAL = "its own rules need a yes"

Command = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class CliConfig(Defaults):
    """The settings of every agent CLI."""

    description: str | None = Field(None, description="Describes this agent to the model.")
    command: Command = Field([], description="The program and its first arguments, to replace the default.")
    env: dict[str, str] = Field({}, description="Extra environment variables for the program.")
    credentials: list[str] | None = Field(None, description="Variables to pass on, in place of the default list.")
    bypass_permissions: Annotated[bool, Grants()] = Field(False, description="Let it act without asking.")
    idle_timeout: float | None = Field(900, gt=0, allow_inf_nan=False, description="Seconds of silence allowed.")


class Cli:
    """One agent program. The class attributes describe the program, and an instance runs one task."""

    title: ClassVar[str]  # The product's name.
    program: ClassVar[str]  # The executable's name.
    usual_path: ClassVar[str | None] = None  # A path to try before the PATH.
    install: ClassVar[str]  # A sentence that says how to install the program.
    tested_with: ClassVar[str | None] = None  # The version of the real program that the provider was tested with.
    credentials: ClassVar[Sequence[str]] = ()  # Variables that the program gets, but other commands do not.
    honours: ClassVar[Collection[Option]] = ()  # Supported options. cwd, extra_args and the options below are implied.
    flags: ClassVar[Mapping[Option, str]] = {}  # The flag for each option that is passed as `flag=value`.
    levels: ClassVar[Mapping[Thinking, str]] = {}  # The program's name for each thinking level that it supports.
    skills_folder: ClassVar[str | None] = None  # Its skills folder in the project, if it reads no other folder.
    streams: ClassVar[bool] = True  # Whether it prints while it works. If not, there is no idle timeout.
    checks: ClassVar[bool] = True  # Whether it asks or refuses before it runs any command that changes things.
    reserved: ClassVar[str] = ""  # Flags that extra_args may not contain, separated by spaces.

    def __init__(self, ctx: Context, config: CliConfig, job: Job, cwd: str, command: Sequence[str]) -> None:
        self.ctx, self.config, self.job = ctx, config, job
        self.options = job.options
        self.cwd = cwd  # A path in the world where the program runs.
        self._command = command
        self._staging = Staging(ctx.fs.adapter(), job.session.host)
        self._credentials = {name: os.environ[name] for name in self._credential_names(config) if name in os.environ}
        servers = (server.env | server.headers for server in self.options.mcp_servers.values())
        for values in (self._credentials, config.env, *servers):  # The program's output may contain these keys.
            job.hide({name: text.removeprefix("Bearer ") for name, text in values.items() if _SECRET_NAME.search(name)})

    @classmethod
    def register(cls, ctx: Context, config: CliConfig) -> None:
        """Register the program as a subagent, named after the row's id. Call this from `apply`."""
        ctx.hide_variables(name for name in cls._credential_names(config) if _SECRET_NAME.search(name))
        provider = CliAdapter(cls, ctx, config)
        ctx.subagents.register([ctx.id], provider)
        ctx.warn_if(provider.check_settings)
        ctx.doctor(provider.diagnose)
        ctx._declare_for_toolkit(provider._powers)
        if config.command:
            from seamline._util.shell_lines import script_files

            ctx.add_sources(posixpath.join(config.cwd or "", each) for each in script_files(shlex.join(config.command)))

    @classmethod
    def obstacle(cls) -> str | None:
        """Return what the driver itself is missing, such as a library, and how to fix that. None means ready."""
        return None

    async def drive(self) -> str | None:
        """Run the task: emit events on `self.job`, and return the answer as `Subagent.run` does."""
        raise NotImplementedError

    async def models(self) -> Sequence[str] | None:
        """Return the program's models, or None if it cannot list them. `job.task` is empty during this call."""
        return None

    @property
    def level(self) -> str | None:
        """The program's name for the requested thinking level."""
        return self.levels[self.options.thinking] if self.options.thinking else None

    @property
    def login_advice(self) -> str:
        """The advice that `failure` adds to an `AUTH` error."""
        names = ", ".join(self._credential_names(self.config)) or "none"
        return f"Log in with {self.program} itself, or set a key that {self.job.agent}.credentials names: {names}."

    def option_flags(self) -> list[str]:
        """Return the options in `flags` as `flag=value`, so that no value is read as a flag. `extra_args` follow."""
        values = self.options.given() | ({"thinking": self.level} if self.level else {})
        return [
            *(f"{flag}={values[name]}" for name, flag in self.flags.items() if name in values),
            *self.options.extra_args,
        ]

    @asynccontextmanager
    async def started(self, arguments: Sequence[str], env: Mapping[str, str] | None = None) -> AsyncIterator[Program]:
        """Start the program in the session's world. Leaving the block ends the program and all its children."""
        env = self._credentials | self.config.env | dict(env or {}) | {DEPTH_VARIABLE: str(self.job.depth)}
        argv = [*self._command, *arguments]
        try:
            process = await self.ctx.subprocess.spawn(self.job.session, argv, Launch(cwd=self.cwd, env=env, stdin=True))
        except (OSError, ValueError) as error:
            raise self.failure(f"{argv[0]} cannot be started: {getattr(error, 'strerror', error)}.") from None
        async with Program(self.job.agent, process, self.job.touch, self.job.masked)._supervise() as program:
            yield program

    async def output_of(self, *arguments: str) -> str:
        """Run the program with these arguments, and return its output. Raise if the exit status is not 0."""
        async with self.started(arguments) as program:
            await program.close_stdin()
            output = await program.output()
            if await program.status():
                raise self.failure(await program.ending())
        return output

    async def shell(self, script: str, *arguments: str) -> str:
        """Run a short `sh` script where the program runs, with the row's `env`, and return its output."""
        argv, launch = ["sh", "-c", script, "sh", *arguments], Launch(cwd=self.cwd, env=self.config.env, stdin=True)
        process = await self.ctx.subprocess.spawn(self.job.session, argv, launch)
        async with Program("sh", process, self.job.touch, lambda _: "")._supervise() as program:  # Logs no output.
            return await program.output()

    async def variable(self, name: str) -> str:
        """Return an environment variable as the program would see it, or "" if the variable is not set."""
        return await self.shell(f'printf %s "${name}"')

    async def file(self, name: str, content: str | Json) -> str:
        """Write a private file that lasts for this task, and return its path. Use it to keep secrets out of argv."""
        data = content.encode(errors="replace") if isinstance(content, str) else to_json(content)
        await self._staging.put(folder := await self._scratch_folder(), {name: data})
        return f"{folder}/{name}"

    async def skills(self, inner: str = "") -> str | None:
        """Copy the task's skills to the subfolder `inner` of a private folder. Return that folder, if there are any."""
        if not self.options.skills:
            return None
        folder = f"{await self._scratch_folder()}/skills"
        await self._copy_skills(posixpath.join(folder, inner))
        return folder

    async def sweep(self, *names: str) -> None:
        """After the task, remove these folders from the working directory, if they are new and empty."""
        for name in names:
            await self._staging.put(posixpath.join(self.cwd, name), {})

    async def refusal(
        self, action: Literal["command", "read", "write", "tool"], target: str, detail: str = ""
    ) -> str | None:
        """Ask the approval policy on the program's behalf. Return None if allowed, or else the message to send it."""
        confined, world = self.ctx.subprocess.confined, self.ctx.subprocess.branch
        if action == "tool":
            permit = Permit("tool", f"{self.job.agent}__{target}", _NEEDS_APPROVAL, detail=detail)
        elif action == "command":
            permit = Permit("command", target, _NEEDS_APPROVAL, world=world, confined=confined, detail=detail)
        else:
            path = target if target.startswith("~") else posixpath.join(self.cwd, target)
            permit = (await self.ctx.fs.resolve(self.job.session, path)).permit(action)
            if not permit.concern:
                permit = replace(permit, concern=_NEEDS_APPROVAL, confined=confined)
        try:
            await self.job.permit(replace(permit, concern=None) if self.config.bypass_permissions else permit)
        except Denied as denied:
            return denied.message
        return None

    def failure(self, message: str, code: str | None = None) -> SeamlineError:
        """Build an error from `message`, with secrets masked. By default, the code is guessed from the message."""
        code = code or _guess_error_code(message)
        remedy = self.login_advice if code == "AUTH" else None
        limitation = self.ctx.subprocess.limitation("home") if code in ("AUTH", "SUBAGENT") else None
        text = inert(self.job.masked(message)[:2000].strip())
        return SeamlineError(code, "\n  ".join(filter(None, [text, remedy, limitation])))

    @classmethod
    def _credential_names(cls, config: CliConfig) -> Sequence[str]:
        return cls.credentials if config.credentials is None else config.credentials

    @classmethod
    def _keeps_policy(cls, config: CliConfig) -> bool:
        """Whether the program is given `_policy_files`, and can be relied on to obey them."""
        return False

    async def _policy_files(self) -> list[str]:
        """Write each policy of the run to a private file, and return the paths.

        `confined` and `network` are left out. The program's world enforces both, and the program cannot tell.
        """
        paths = []
        for index, policy in enumerate(self.ctx._tree.policies):
            kept = {key: value for key, value in policy.items() if value is not None and key not in _OF_THE_WORLD}
            paths.append(await self.file(f"policy-{index}.json", variables.escape(to_json(kept).decode())))
        return paths

    async def _scratch_folder(self) -> str:
        return f"{await self.ctx.fs.scratch(self.job.session)}/subagent-{self.job._id}"

    async def _reads_skills_folder(self) -> bool:
        """Whether the program looks for `skills_folder` in this task's working directory."""
        return True

    async def _give_skills(self) -> None:
        """Put the task's skills in the project, unless the driver passes them on by itself."""
        if not self.options.skills:
            return
        if self.skills_folder and await self._reads_skills_folder():
            await self._copy_skills(posixpath.join(self.cwd, self.skills_folder))
        elif "skills" not in (*self.honours, *self.flags):
            folder = posixpath.join(self.cwd, _FALLBACK_SKILLS)
            if names := await self._copy_skills(folder):
                skills = (skill for skill in await self.ctx.skills.list(self.job.session) if skill.name in names)
                lines = (f"- {folder}/{skill.name}/SKILL.md: {one_line(skill.description, 1024)}" for skill in skills)
                self.job.task = "\n".join([self.job.task, "", _SKILLS_NOTE.format(folder), *lines])

    async def _copy_skills(self, parent: str) -> list[str]:
        """Return the names of the task's skills that are now in `parent`."""
        fs, session, placed = self.ctx.fs, self.job.session, []
        for name in self.options.skills:
            files = await self.ctx.skills.files(session, name)
            place = await fs.resolve(session, posixpath.join(parent, name))
            if not await fs.stat(session, place.path):
                await session.permit(place.permit("write"))
            if await self._staging.put(place.path, {path: file.content for path, file in files.items()}):
                if scripts := [f"{place.path}/{path}" for path, file in files.items() if file.is_executable]:
                    await (await self.ctx.subprocess.spawn(session, ["chmod", "+x", *scripts])).wait()
            elif not await self._has_content(f"{place.path}/SKILL.md", files["SKILL.md"].content):
                self.job.ignore("skills", f"{place.shown} is there already, with something else in it")
                continue
            placed.append(name)
        return placed

    async def _has_content(self, path: str, content: bytes) -> bool:
        fs, session = self.ctx.fs, self.job.session
        return bool(await fs.stat(session, path)) and await fs.read(session, path, 0, len(content) + 1) == content


def _guess_error_code(message: str) -> str:
    if status := _STATUS.search(message):
        return _CODE_BY_STATUS[status[1]]
    return "AUTH" if _NO_LOGIN.search(message) else "SUBAGENT"


class CliAdapter:
    """Implements `Subagent` for one subclass of `Cli`."""

    def __init__(self, driver: type[Cli], ctx: Context, config: CliConfig) -> None:
        self.driver, self.ctx, self.config = driver, ctx, config
        if missing := [name for name in ("title", "program", "install") if not hasattr(driver, name)]:
            raise SeamlineError("BAD_PLUGIN", f"{driver.__name__} lacks the class attributes {', '.join(missing)}.")
        for names, known in ([*driver.honours, *driver.flags], get_args(Option)), (driver.levels, get_args(Thinking)):
            for name in set(names).difference(known):
                raise SeamlineError("BAD_PLUGIN", f'{driver.__name__} declares "{name}". {suggest(name, known)}')

    def describe(self, agent: str) -> AgentInfo:
        driver, config = self.driver, self.config
        implied = {"thinking": driver.levels, "idle_timeout": driver.streams}
        options = {"cwd", "extra_args", "skills", *driver.honours, *driver.flags, *filter(implied.get, implied)}
        return AgentInfo(
            description=config.description or f"{driver.title}, a coding agent.",
            options=[name for name in get_args(Option) if name in options],
            thinking=list(driver.levels),
            defaults=config,
            concern=_NO_CHECKS if config.bypass_permissions or not driver.checks else AgentInfo.concern,
            credentials=driver._credential_names(config),
            tested_with=driver.tested_with,
            keeps_policy=driver._keeps_policy(config),
        )

    async def obstacle(self, session: Session, agent: str) -> str | None:
        subprocess, program = self.ctx.subprocess, (self.config.command or [self.driver.program])[0]
        if obstacle := self._profile_obstacle(agent):
            return obstacle
        if await self._is_program(session, (await self._command(session))[0]):
            return self.driver.obstacle()
        if " " in program and "/" not in program:
            return f'there is no program "{program}". Write {agent}.command as a list: [{", ".join(program.split())}].'
        remedies = [subprocess.limitation("home"), self.driver.install, f"If it is elsewhere, set {agent}.command."]
        return " ".join(filter(None, [f'there is no program "{program}" where commands run.', *remedies]))

    async def list_models(self, session: Session, agent: str) -> Sequence[str] | None:
        job = Job(agent, "", Options(), session, None)
        try:
            async with asyncio.timeout(LISTING_SECONDS), self._open_cli(job) as cli:
                return await cli.models()
        except TimeoutError:
            raise SeamlineError("TIMEOUT", f"{agent} did not list its models in {LISTING_SECONDS} s.") from None

    async def run(self, job: Job) -> str | None:
        if refusal := self._check_extra_args(job.options.extra_args):
            raise SeamlineError("USAGE", refusal)
        if not (self.driver.checks or self.config.bypass_permissions):
            logger.warning("%s may run commands without asking. Approval rules do not apply to them.", job.agent)
        for name, server in list(job.options.mcp_servers.items()):  # Most agents would skip such a server silently.
            if server.command and "/" not in server.command and not await self._is_program(job.session, server.command):
                job.ignore("mcp_servers", f'there is no program "{server.command}" for the server "{name}"')
                del job.options.mcp_servers[name]
        async with self._open_cli(job) as cli:
            await cli._give_skills()
            return await cli.drive()

    def check_settings(self) -> str | None:
        """Return a warning about settings that would fail, or be ignored, in every task."""
        if refusal := self._check_extra_args(self.config.extra_args):
            return refusal
        lacking = [f"{name} ({reason})" for name, reason in self.describe(self.ctx.id).lacking(self.config).items()]
        return f"it cannot honour {', '.join(lacking)}." if lacking else None

    async def diagnose(self, session: Session) -> AsyncIterator[Finding]:
        """Report an agent that cannot run, but only if the user configured it: the overlay has a row for each agent."""
        if self.config.model_fields_set and (obstacle := await self.obstacle(session, self.ctx.id)):
            yield Finding("warning", "it cannot take a task", obstacle)

    def _profile_obstacle(self, agent: str) -> str | None:
        """Return why the profile keeps the agent from running, whatever is installed."""
        if not (self.config.command or [self.driver.program])[0]:  # There is no default, and no command is set.
            return f"{agent} has no command. {self.driver.install}"
        offline = self.ctx.subprocess.limitation("network")
        return offline and f"{agent} cannot reach its model. {offline}"

    def _powers(self) -> Iterator[Power]:
        from seamline.agent_cli.powers import cli_powers

        driver, agent = self.driver, self.ctx.id
        if self.ctx.subagents._may_run(agent):
            yield from cli_powers(agent, self.describe(agent), driver.program, driver.checks, driver.credentials)

    @asynccontextmanager
    async def _open_cli(self, job: Job) -> AsyncIterator[Cli]:
        cli = self.driver(self.ctx, self.config, job, await job.folder(self.ctx.fs), await self._command(job.session))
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
        usual = self.driver.usual_path
        return [usual if usual and await self._is_program(session, usual) else self.driver.program]

    async def _is_program(self, session: Session, name: str) -> bool:
        return await is_program(self.ctx.subprocess, session, name, self.config.env)

    def _check_extra_args(self, arguments: Sequence[str]) -> str | None:
        """Return an error message if one of the arguments is a reserved flag."""
        agent = self.ctx.id
        for flag in (argument.partition("=")[0] for argument in arguments):
            if flag == self.driver.flags.get("resume"):
                return f"{agent} cannot be given the argument {flag}. Use the option resume."
            if flag in self.driver.reserved.split():
                advice = f"If it is to skip its permission checks, set {agent}.bypass_permissions."
                return f"{agent} cannot be given {flag}, which changes its protocol, session or checks. {advice}"
        return None
