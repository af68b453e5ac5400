"""The service of the rows `sandbox` and `container`. It gives each session a world of its own."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from seamline import Context
from seamline.llm import Text, ToolResult
from seamline.sessions import DeniedPaths, Session
from seamline.tools import Call
from seamline.world import tell_the_model
from seamline_plugins.worlds.sandbox.adapters import Files, Programs
from seamline_plugins.worlds.sandbox.config import Config
from seamline_plugins.worlds.sandbox.confined import ConfinedWorld
from seamline_plugins.worlds.sandbox.network import HostList
from seamline_plugins.worlds.sandbox.policy import Kind

MAX_NOTES = 10
MAX_HOSTS_IN_PROMPT = 30


class Confinement:
    kind: Kind
    ctx: Context
    config: Config
    own_settings: Sequence[str] = ()  # These are not sent to a worker, which uses its own.
    must_serve = ("fs", "subprocess")

    def __init__(self) -> None:
        self.files, self.programs = Files(self.world_of), Programs(self.world_of, self.limitation)
        self.denied_paths: Callable[[Session], DeniedPaths] = lambda session: DeniedPaths()
        self._provider: Context | None = None  # Of `subprocess`.

    def create_world(self, session: Session, hosts: HostList | None) -> ConfinedWorld:
        raise NotImplementedError

    def install(self, ctx: Context, config: Config) -> None:
        self.ctx, self.config = ctx, config
        ctx.agent.carry(config, *type(config).model_fields.keys() - self.own_settings, must_match=True)
        ctx.on("tools/call", self._around_call)
        self.files.is_local = self.has_users_files
        self._enforce_paths()

    def provide_subprocess(self, ctx: Context) -> None:
        """Do the work of the row that provides `subprocess`, whose context this is."""
        self._provider = ctx
        ctx.subprocess.register([self.kind], self.programs)
        self._enforce_paths()
        tell_the_model(ctx, lambda: " ".join(filter(None, [f"in a {self.kind}.", self.file_limits, self._network])))

    @property
    def has_users_files(self) -> bool:
        return True

    @property
    def file_limits(self) -> str:
        """The limits, for the prompt. Without this text, the model would try one workaround after another."""
        writing = "It writes only in the workspace and the temp folder, and not to git's config or hooks."
        if self.config.read_only:
            writing = "The workspace is read-only, so do not try to change it. Only the temp folder can be written."
        return (
            f"{writing} It hides home, and files such as .env, which nothing can read or delete and git passes over. "
            f"Only the user can open more, in {self.kind}.read and {self.kind}.write."
        )

    def limitation(self, need: str) -> str | None:
        row = self.ctx.id
        if need == "network":
            advice = f"Give it one: --set {row}.network=true"
            return None if self.config.network else f"The {self.kind} has no network. {advice}"
        advice = f"Add a program's folder to {row}.read, and that of its login to {row}.write."
        return f"The {self.kind} hides your home. {advice}"

    async def world_of(self, session: Session) -> ConfinedWorld:
        return await session.resource(self, lambda: self._start(session).connected())

    @property
    def _network(self) -> str:
        if not (hosts := self.config.hosts):
            return "" if self.config.network else "It has no network."
        named = ", ".join([*hosts[:MAX_HOSTS_IN_PROMPT], *["and more"] * (len(hosts) > MAX_HOSTS_IN_PROMPT)])
        return f"Through the proxy in $https_proxy, it reaches {named}. Another host needs the user's approval."

    def _enforce_paths(self) -> None:
        """This needs both rows, and either row may come first."""
        if (provider := self._provider) and hasattr(self, "config") and self.has_users_files:
            self.denied_paths = provider.sessions.enforce_denied_paths(provider.subprocess.branch)

    def _start(self, session: Session) -> ConfinedWorld:
        self._started(session)[:] = [world := self.create_world(session, self._hosts(session))]
        return world

    def _started(self, session: Session) -> list[ConfinedWorld]:
        """Return a list that holds the session's world, once the session has started one."""
        return session.memo((self, "started"), list)

    def _hosts(self, session: Session) -> HostList | None:
        if not (entries := self.config.hosts):
            return None
        setting, branch = f"{self.ctx.id}.network", self._provider.subprocess.branch if self._provider else None
        by_name = self.config.proxy_resolves
        return session.memo((self, "hosts"), lambda: HostList(entries, session, setting, branch, by_name))

    async def _around_call(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """Clean up after every tool call, so that the workspace is safe before the model sees the result."""
        hosts = self._hosts(call.session.host)
        async with hosts.during_call(call.session) if hosts else nullcontext():
            result = await next(call)
        notes = hosts.take_notes() if hosts else []
        for world in self._started(call.session.host):
            await world.clean_up()
            notes = [*world.notes, *notes]
            world.notes.clear()
        if not notes:
            return result
        more = [f"There are {len(notes) - MAX_NOTES} more notes."] * (len(notes) > MAX_NOTES)
        text = "".join(f"\n[sandbox] {note}" for note in (*notes[:MAX_NOTES], *more))
        return replace(result, content=(*result.content, Text(text)))
