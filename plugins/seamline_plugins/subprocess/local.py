"""Starts programs on this machine. They are not confined, but get no model credentials and end with the harness."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from seamline import Context, Finding, Grants, PluginConfig, hookimpl
from seamline.machine import Programs, without_credentials
from seamline.powers import Power, Region, unconfined_powers
from seamline.sessions import Session
from seamline.subprocess import Launch, Process

inject = ["subprocess"]


class Config(PluginConfig):
    keep_env: Annotated[list[str], Grants()] = Field(
        [], description="Variables that commands may see, though they look like credentials."
    )


class Local:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    async def spawn(self, session: Session, argv: Sequence[str], launch: Launch) -> Process:
        env = without_credentials(self.ctx.environment())
        env |= {name: os.environ[name] for name in self.config.keep_env if name in os.environ}
        programs = await session.resource(self, lambda: aclosing(Programs(session.cwd)))
        return await programs.spawn(argv, **vars(replace(launch, env=env | dict(launch.env))))

    def powers(self) -> Iterator[Power]:
        kept = (Power("variable", name, setting=("keep_env", at)) for at, name in enumerate(self.config.keep_env))
        variables = [Power("variable", Region.MOST_VARIABLES), *kept]
        yield from unconfined_powers()
        yield from (power._replace(through="subprocess") for power in variables)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.subprocess.register(["local"], local := Local(ctx, config))
    ctx.declare_powers(local.powers)

    @ctx.doctor
    async def examine(session: Session) -> AsyncIterator[Finding]:
        yield Finding("ok", "an allowed command has all your rights, and can read .env; --patch sandbox confines it")
