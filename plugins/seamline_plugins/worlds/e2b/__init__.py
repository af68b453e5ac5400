"""One sandbox at E2B, which `fs-e2b` and `subprocess-e2b` share. Commands run in it without approval."""

from __future__ import annotations

import asyncio
import logging
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import TYPE_CHECKING, Self, TypeVar

from pydantic import Field, SecretStr

from seamline import Context, PluginConfig, __version__, hookimpl, require_extra
from seamline.text import one_line
from seamline.world import Channel, Unreachable, World
from seamline_plugins.worlds.e2b.command import PARTING_SECONDS, Command

if TYPE_CHECKING:
    from e2b import ApiParams, AsyncSandbox, SandboxInfo

KEY_VARIABLE = "E2B_API_KEY"

_log = logging.getLogger("seamline")
Held = TypeVar("Held")


class Config(PluginConfig):
    api_key: SecretStr | None = Field(None, description=f"By default, {KEY_VARIABLE}.")
    domain: str | None = Field(None, description="Of an E2B that you host. By default, E2B_DOMAIN or e2b.app.")
    template: str = Field("base", min_length=1, description="What a new sandbox is made from. It needs python3.")
    sandbox_id: str = Field("", pattern=r"^[A-Za-z0-9-]*$", description="A sandbox to use instead, and to leave alive.")
    workspace: str = Field("/home/user", min_length=1, description="A folder in the sandbox.")
    env: dict[str, str] = Field({}, description="Added to the environment of commands there.")
    network: bool = Field(False, description="Whether the sandbox may use the internet.")
    timeout: int = Field(300, ge=1, description="Seconds for which the sandbox outlives a harness that has died.")


class E2b(World):
    confined = True  # Programs there cannot reach this machine, and reach the internet only if the profile says so.
    remedy = "Its template needs python3, 3.9 or later, on the PATH."

    _sandbox: AsyncSandbox
    _command: Command | None = None

    def configure(self, row: str, config: Config) -> None:
        self._row, self._config, self._key = row, config, ""
        self.workspace, self.env = config.workspace, config.env
        self.workspace_setting = f"{row}.workspace"
        self.silence = min(config.timeout, World.silence or config.timeout)
        self.limits = f"It has none of the user's files{'' if config.network else ', and no network'}."

    def limitation(self, need: str) -> str | None:
        if need == "network" and not self._config.network:
            return f"The e2b sandbox has no network. Give it one: --set {self._row}.network=true"
        return None

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        options = self._options()
        async with self._borrowed(options) if self._config.sandbox_id else self._created(options) as self._sandbox:
            renewing = asyncio.create_task(self._keep_renewing())
            try:
                async with super().connected():
                    yield self
            finally:
                renewing.cancel()
                await asyncio.wait([renewing])

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        await self._renew()  # This also resumes a sandbox that was paused, and finds out if it is gone.
        if self._command:
            await self._command.close()  # Whatever cut its stream may have kept that from working the first time.
        async with _held(self._run(argv), Command.close, PARTING_SECONDS) as command:
            self._command = command
            yield command

    async def _run(self, argv: Sequence[str]) -> Command:
        with self._explaining(f"start a program in {self.name}"):
            return await Command().start(self._sandbox, argv)

    def _options(self) -> ApiParams:
        given = self._config.api_key.get_secret_value() if self._config.api_key else ""
        self._key = (given or os.environ.get(KEY_VARIABLE, "")).strip()
        if not self._key:
            raise Unreachable(f"there is no key for E2B. Set {KEY_VARIABLE}, or {self._row}.api_key.")
        if not (self._key.isascii() and self._key.isprintable()):  # The HTTP library's refusal might quote it.
            raise Unreachable("the key for E2B holds a line break or a character that no key has. Copy it again.")
        return {
            "api_key": self._key,
            "domain": self._config.domain,
            "api_headers": {"User-Agent": f"seamline/{__version__}"},
            "debug": False,  # With E2B_DEBUG set, the SDK would run the commands on this machine.
        }

    @asynccontextmanager
    async def _created(self, options: ApiParams) -> AsyncIterator[AsyncSandbox]:
        async with _held(self._create(options), self._kill) as sandbox:
            note = "The E2B sandbox %s is new, and its files end with this run. To keep files, see %s.sandbox_id."
            _log.info(note, sandbox.sandbox_id, self._row)
            yield sandbox

    async def _create(self, options: ApiParams) -> AsyncSandbox:
        from e2b import AsyncSandbox

        config = self._config
        with self._explaining(f'make an E2B sandbox from the template "{config.template}"'):
            sandbox = await AsyncSandbox.create(
                config.template,
                timeout=config.timeout,
                allow_internet_access=config.network,
                network={"allow_public_traffic": config.network},
                idempotency_key=str(uuid.uuid4()),  # Or a request that the SDK repeats could make two.
                **options,
            )
        self.name = f"the E2B sandbox {sandbox.sandbox_id}"
        return sandbox

    async def _kill(self, sandbox: AsyncSandbox) -> None:
        try:
            with self._explaining(f"kill {self.name}"):
                await sandbox.kill(request_timeout=10)
        except Unreachable as error:
            _log.warning("The sandbox is left to expire, within %d s: %s", self._config.timeout, error.message)

    @asynccontextmanager
    async def _borrowed(self, options: ApiParams) -> AsyncIterator[AsyncSandbox]:
        from e2b import AsyncSandbox

        config = self._config
        self.name = f"the E2B sandbox {config.sandbox_id}"
        with self._explaining(f"use {self.name}"):
            if not config.network and _is_online(await AsyncSandbox.get_info(config.sandbox_id, **options)):
                advice = f"To accept that, set {self._row}.network to true."
                raise Unreachable(f"{self.name} can reach the internet, and commands there run unasked. {advice}")
            sandbox = await AsyncSandbox.connect(config.sandbox_id, config.timeout, **options)
        yield sandbox

    async def _renew(self) -> None:
        """Not with `set_timeout`, which would cut short a longer life that someone else has given it."""
        with self._explaining(f"use {self.name}"):
            await self._sandbox.connect(self._config.timeout, request_timeout=max(self._config.timeout / 4, 10))

    async def _keep_renewing(self) -> None:
        has_warned = False
        while True:
            await asyncio.sleep(self._config.timeout / 4)
            try:
                await self._renew()
                has_warned = False
            except Unreachable as error:
                if not has_warned:
                    _log.warning("The sandbox's time was not renewed: %s", error.message)
                has_warned = True

    @contextmanager
    def _explaining(self, deed: str) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            raise
        except Exception as error:  # The SDK's have no common base, and it lets those of its transports through.
            words = one_line(f"{type(error).__name__}: {error}".replace(self._key, "<masked>"), 400).rstrip(".: ")
            raise Unreachable(f"cannot {deed} ({words}). {self._remedy_for(error)}") from None

    def _remedy_for(self, error: Exception) -> str:
        import e2b

        if isinstance(error, e2b.SandboxNotFoundException | e2b.SandboxNotRunningException):
            return (
                "It has expired or was killed, and its files are gone, or else it is another team's. "
                f"To get an empty one, start again without {self._row}.sandbox_id."
            )
        if isinstance(error, e2b.AuthenticationException):
            return f"Check the key in {self._row}.api_key or {KEY_VARIABLE}."
        if isinstance(error, e2b.RateLimitException):
            return "Wait, or kill sandboxes that you do not need. To see them, run: e2b sandbox list"
        if getattr(error, "status_code", None) in (400, 403, 404):
            return f"Check {self._row}.template and {self._row}.timeout against what your team at E2B has and may do."
        return f"Check the network and {self._row}.domain, or try again later."


provides = {"e2b": E2b}


def _is_online(info: SandboxInfo) -> bool:
    return info.allow_internet_access is not False or bool((info.network or {}).get("allow_out"))


@asynccontextmanager
async def _held(
    making: Awaitable[Held], end: Callable[[Held], Awaitable[None]], patience: float | None = None
) -> AsyncIterator[Held]:
    """Cancelling a request does not undo it, so this waits for what was asked for, and ends it."""
    task = asyncio.ensure_future(making)
    try:
        yield await asyncio.shield(task)
    finally:
        await asyncio.wait([task], timeout=patience)
        if not (task.cancel() or task.exception()):
            await end(task.result())


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("e2b", "e2b")
    ctx.hide_variables([KEY_VARIABLE, "E2B_ACCESS_TOKEN"])
    ctx.e2b.configure(ctx.id, config)
    ctx.lifespan(ctx.e2b.connected)
    ctx.doctor(ctx.e2b.examine)
