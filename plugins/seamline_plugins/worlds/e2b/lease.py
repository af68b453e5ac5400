"""The row's settings, and the life of its E2B sandbox: creating or reusing, renewing, and pausing or killing."""

from __future__ import annotations

import asyncio
import os
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import Field, SecretStr

from seamline import Grants, PluginConfig, Secrets, __version__
from seamline._util import logger
from seamline.llm import LlmError
from seamline.network import proxy_for
from seamline.text import one_line
from seamline.world import Unreachable

if TYPE_CHECKING:
    from e2b import ApiParams, AsyncSandbox

KEY_VARIABLE = "E2B_API_KEY"
Resource = TypeVar("Resource")


class Config(PluginConfig):
    api_key: SecretStr | None = Field(None, description=f"By default, {KEY_VARIABLE}.")
    domain: str | None = Field(None, description="For a self-hosted E2B. By default, E2B_DOMAIN or e2b.app.")
    template: str = Field("base", min_length=1, description="The template for a new sandbox. It needs python3.")
    sandbox_id: str = Field("", pattern=r"^[A-Za-z0-9-]*$", description="A sandbox to reuse. It is never killed.")
    workspace: str = Field("/home/user", min_length=1, description="A folder in the sandbox.")
    env: dict[str, str] = Field({}, description="Added to the environment of commands there.")
    network: Annotated[bool, Grants()] = Field(False, description="Whether the sandbox may use the internet.")
    timeout: int = Field(300, ge=1, description="Seconds for which the sandbox outlives a harness that has died.")


class Lease:
    """Keeps one E2B sandbox alive for as long as the row runs."""

    sandbox: AsyncSandbox
    name: str  # For messages.

    def __init__(self, row: str, config: Config) -> None:
        self._row, self._config, self._key = row, config, ""
        self.may_hold_work = False

    @asynccontextmanager
    async def hold(self) -> AsyncIterator[None]:
        options = self._options()
        lease = self._reuse(options) if self._config.sandbox_id else acquire(self._create(options), self._release)
        async with lease as self.sandbox:
            renewing = asyncio.create_task(self._keep_renewing())
            try:
                yield
            finally:
                renewing.cancel()
                await asyncio.wait([renewing])

    def _options(self) -> ApiParams:
        configured = self._config.api_key.get_secret_value() if self._config.api_key else ""
        self._key = (configured or os.environ.get(KEY_VARIABLE, "")).strip()
        if not self._key:
            raise Unreachable(f"there is no key for E2B. Set {KEY_VARIABLE}, or {self._row}.api_key.")
        if not (self._key.isascii() and self._key.isprintable()):  # The HTTP library's error might quote the key.
            raise Unreachable("the key for E2B holds a line break or a character that no key has. Copy it again.")
        proxy = self._proxy()
        return {
            "proxy": proxy.url_with_login if proxy else None,
            "api_key": self._key,
            "domain": self._config.domain,
            "api_headers": {"User-Agent": f"seamline/{__version__}"},
            "debug": False,  # With E2B_DEBUG set, the SDK would run the commands on this machine.
        }

    def _proxy(self) -> Any:
        """The SDK has a client of its own, which takes one proxy for the API and for the sandbox."""
        domain = self._config.domain or os.environ.get("E2B_DOMAIN") or "e2b.app"
        try:
            return proxy_for(os.environ.get("E2B_API_URL") or f"https://api.{domain}")
        except LlmError as error:
            raise Unreachable(error.message) from None

    async def _create(self, options: ApiParams) -> AsyncSandbox:
        from e2b import AsyncSandbox

        config = self._config
        with self.translate_errors(f'make an E2B sandbox from the template "{config.template}"'):
            sandbox = await AsyncSandbox.create(
                config.template,
                timeout=config.timeout,
                allow_internet_access=config.network,
                network={"allow_public_traffic": config.network},
                lifecycle={"on_timeout": "pause"},  # The files then survive if the harness is killed.
                idempotency_key=str(uuid.uuid4()),  # Otherwise a retry by the SDK could create two sandboxes.
                **options,
            )
        self.name = f"the E2B sandbox {sandbox.sandbox_id}"
        logger.info("The E2B sandbox %s is new.", sandbox.sandbox_id)
        return sandbox

    async def _release(self, sandbox: AsyncSandbox) -> None:
        try:
            with self.translate_errors(f"{'pause' if self.may_hold_work else 'kill'} {self.name}"):
                await (sandbox.pause(request_timeout=8) if self.may_hold_work else sandbox.kill(request_timeout=8))
        except Unreachable as error:
            logger.warning("The sandbox is left to pause, within %d s: %s", self._config.timeout, error.message)
        if self.may_hold_work:
            note = "The E2B sandbox keeps its files. To continue in it, add: --set %s.sandbox_id=%s"
            logger.info(note, self._row, sandbox.sandbox_id)

    async def exists(self, sandbox_id: str) -> bool:
        from e2b import AsyncSandbox, SandboxNotFoundException

        with self.translate_errors(f"look for the E2B sandbox {sandbox_id}"), suppress(SandboxNotFoundException):
            await AsyncSandbox.get_info(sandbox_id, **self._options())
            return True
        return False

    @asynccontextmanager
    async def _reuse(self, options: ApiParams) -> AsyncIterator[AsyncSandbox]:
        from e2b import AsyncSandbox

        config = self._config
        self.name = f"the E2B sandbox {config.sandbox_id}"
        with self.translate_errors(f"use {self.name}"):
            info = None if config.network else await AsyncSandbox.get_info(config.sandbox_id, **options)
            if info and (info.allow_internet_access is not False or (info.network or {}).get("allow_out")):
                advice = f"To accept that, set {self._row}.network to true."
                raise Unreachable(f"{self.name} can reach the internet, and its commands need no approval. {advice}")
            sandbox = await AsyncSandbox.connect(config.sandbox_id, config.timeout, **options)
        yield sandbox

    async def renew(self) -> None:
        """Extend the sandbox's life. `set_timeout` is not used, since it could shorten a life that someone else set."""
        with self.translate_errors(f"use {self.name}"):
            await self.sandbox.connect(self._config.timeout, request_timeout=max(self._config.timeout / 4, 10))

    async def _keep_renewing(self) -> None:
        has_warned = False
        while True:
            await asyncio.sleep(self._config.timeout / 4)
            try:
                await self.renew()
                has_warned = False
            except Unreachable as error:
                if not has_warned:
                    logger.warning("The sandbox's time was not renewed: %s", error.message)
                has_warned = True

    @contextmanager
    def translate_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except Unreachable:
            raise
        except Exception as error:  # The SDK's errors have no common base, and it lets transport errors through.
            text = Secrets({KEY_VARIABLE: self._key}).masked(f"{type(error).__name__}: {error}", "<masked>")
            cause = one_line(text, 400).rstrip(".: ")
            raise Unreachable(f"cannot {action} ({cause}). {self._remedy_for(error)}") from None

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
        if "certificate" in str(error).lower():
            return "If your company signs it, add its root certificate to the system's store, or to SSL_CERT_FILE."
        through = f" The request went to {proxy}." if (proxy := self._proxy()) else ""
        return f"Check the network and {self._row}.domain, or try again later.{through}"


@asynccontextmanager
async def acquire(
    request: Awaitable[Resource], release: Callable[[Resource], Awaitable[None]], timeout: float | None = None
) -> AsyncIterator[Resource]:
    """Yield the result of `request`, and release it on exit. A cancel cannot undo the request, so wait even then."""
    task = asyncio.ensure_future(request)
    try:
        yield await asyncio.shield(task)
    finally:
        await asyncio.wait([task], timeout=timeout)
        task.cancel()
        if task.done() and not task.exception():
            await release(task.result())
