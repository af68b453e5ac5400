"""The row `container`: a sandbox whose system is an image, for `fs-container` and `subprocess-container`."""

import re
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager

from seamline import Context, Finding, Power, hookimpl
from seamline.powers import Region, file_powers
from seamline.sessions import Session
from seamline.world import Unreachable
from seamline_plugins._shared.remote_world import env_powers
from seamline_plugins.worlds.container.config import Config
from seamline_plugins.worlds.container.engine import Engine
from seamline_plugins.worlds.container.mounted import MountedContainer
from seamline_plugins.worlds.container.running import Container
from seamline_plugins.worlds.container.unmounted import UnmountedContainer
from seamline_plugins.worlds.sandbox.confined import ConfinedWorld
from seamline_plugins.worlds.sandbox.network import PROXY_PORT, HostList
from seamline_plugins.worlds.sandbox.policy import Policy, filter_environment
from seamline_plugins.worlds.sandbox.powers import program_powers, sandbox_powers
from seamline_plugins.worlds.sandbox.service import Confinement
from seamline_plugins.worlds.sandbox.session import SessionSandbox

__all__ = ["Config", "apply", "provides"]

# The sandbox's other variables, such as PATH and SSL_CERT_FILE, name files of this machine.
_PORTABLE = re.compile(r"USER|LOGNAME|TERM|TZ|EMAIL|GIT_(AUTHOR|COMMITTER)_\w+|(?i:(https?|all|no)_proxy)")


class Containers(Confinement):
    kind = "container"
    config: Config
    engine: Engine
    own_settings = "env", "engine"  # `env` may hold secrets.

    @property
    def has_users_files(self) -> bool:
        return self.config.mount

    @property
    def file_limits(self) -> str:
        return super().file_limits if self.config.mount else ""

    def policy(self, workspace: str) -> Policy:
        return Policy(self.config, workspace, self.ctx.sources, "container")

    def find_engine(self) -> Engine:
        path = self.policy(self.ctx.cwd).trusted_path()
        return Engine(self.config.engine, self.ctx.environment() | {"PATH": path})

    @asynccontextmanager
    async def checked(self) -> AsyncIterator[None]:
        """Start an empty container, so that a run that cannot be confined stops before it spends anything."""
        if self.config.mount and sys.platform != "linux":
            cause = "only on Linux can private files be protected in a container"
            raise Unreachable(f"{cause}. Use --patch sandbox, or work on the image's files: {self.ctx.id}.mount=false")
        self.engine = self.find_engine()
        await self.engine.examine()
        await self.engine.check(self.config, self.ctx.id)
        yield

    def create_world(self, session: Session, hosts: HostList | None) -> ConfinedWorld:
        config, row, container = self.config, self.ctx.id, Container(self.engine, self.config)
        world: ConfinedWorld
        if config.mount:
            backend = MountedContainer(self.policy(session.cwd), container)
            world = SessionSandbox(config, row, backend, hosts, lambda: self.denied_paths(session))
        else:
            world = UnmountedContainer(container, row, hosts)
        passed = filter_environment(config, self.ctx.environment())
        env = {name: value for name, value in passed.items() if name in config.keep_env or _PORTABLE.fullmatch(name)}
        # The variables go through the channel, where neither `ps` nor the engine's records show them.
        world.env = env | config.env | (hosts.variables(PROXY_PORT, has_own_loopback=True) if hosts else {})
        world.python = config.python
        world.remedy = f"Check {row}.image, and {'the paths that are mounted' if config.mount else f'{row}.workdir'}."
        return world

    async def examine(self, session: Session) -> AsyncIterator[Finding]:
        workspace = (await self.files.resolve(session, ".")).path
        yield Finding("ok", f"{self.engine.name} starts {self.config.image}, and the workspace is {workspace}")

    def powers(self) -> Iterator[Power]:
        config, place = self.config, "in the container"
        yield Power("code", f"the image {config.image}", setting="image", where=place)
        yield from env_powers(config.env)
        if config.mount:
            powers = list(sandbox_powers(config, Policy(config, self.ctx.cwd, (), "container")))
        else:
            powers = [*program_powers(config, place), *file_powers(place)]
        yield from (power for power in powers if power.target is not Region.CERTIFICATE_VARIABLES)


inject = ["agent", "tools"]
provides = {"container": Containers}


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    containers: Containers = ctx.container
    containers.install(ctx, config)
    ctx.lifespan(containers.checked)
    ctx.doctor(containers.examine)
    ctx.declare_powers(containers.powers)
