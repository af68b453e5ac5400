"""Starts programs on this machine. They are not confined, but see no model credential and never outlive us."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl
from seamline.sessions import Session
from seamline.subprocess import Launch
from seamline_plugins.subprocess.local.process import LocalProcess

inject = ["subprocess"]

# Model credentials that no row of the profile may know of.
_CREDENTIAL_ENDINGS = ("_API_KEY", "ANTHROPIC_AUTH_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "_OAUTH_TOKEN", "HF_TOKEN")


class Config(PluginConfig):
    keep_env: list[str] = Field([], description="Variables that commands may see, though they look like credentials.")


class Local:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> LocalProcess:
        env = {name: value for name, value in self.ctx.environment().items() if not name.endswith(_CREDENTIAL_ENDINGS)}
        env |= {name: os.environ[name] for name in self.config.keep_env if name in os.environ}
        cwd = os.path.join(session.cwd, launch.cwd or "")
        running = await session.resource(self, _running)
        return await LocalProcess.start(argv, cwd, env | dict(launch.env), launch, running)


@asynccontextmanager
async def _running() -> AsyncIterator[set[LocalProcess]]:
    processes: set[LocalProcess] = set()
    try:
        yield processes
    finally:
        await asyncio.gather(*(process.kill() for process in processes))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.subprocess.register(["local"], Local(ctx, config))
