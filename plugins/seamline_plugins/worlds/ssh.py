"""The row `ssh`: one connection, shared by `fs-ssh` and `subprocess-ssh`. The `ssh` extra is imported on connecting."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import warnings
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from seamline import Context, PluginConfig, Power, hookimpl, require_extra
from seamline.powers import unconfined_powers
from seamline.world import Channel, Unreachable, World
from seamline_plugins._shared.remote_world import remote_powers

if TYPE_CHECKING:
    import asyncssh

CONNECT_SECONDS = 30
# These override ~/.ssh/config, so that commands get none of the user's keys, display or variables.
_FORCED: dict[str, Any] = {"agent_forwarding": False, "x11_forwarding": False, "send_env": [], "request_pty": False}


class Config(PluginConfig):
    host: str = Field(pattern=r"^([^\s@]+@)?\w[\w.:%-]*$", description="[USER@]HOST, or a Host of ~/.ssh/config.")
    port: int | None = Field(None, ge=1, le=65535, description="By default, the port in ~/.ssh/config, or 22.")
    workspace: str | None = Field(None, description="A folder on the host. By default, the same path as here.")
    python: str = Field("python3", description="The Python to run on the host, 3.9 or later.")
    env: dict[str, str] = Field({}, description="Added to the environment of commands.")
    timeout: float = Field(60, ge=1, description="Seconds of silence after which the connection counts as lost.")

    @field_validator("host", mode="before")
    @classmethod
    def _reject_port_or_path(cls, host: object) -> object:
        if re.fullmatch(r"[^:]*:(\d*|[^:]*[/~].*)", str(host)):
            raise ValueError('give the host alone. A port goes in "port", and a folder in "workspace"')
        return host


class SshChannel:
    def __init__(self, process: asyncssh.SSHClientProcess[Any]) -> None:
        self.process = process

    async def write(self, data: bytes) -> None:
        self.process.stdin.write(data)
        await self.process.stdin.drain()

    async def read(self) -> bytes:
        return bytes(await self.process.stdout.read(1 << 20))


class Ssh(World):
    """A world over ssh. All programs and files share one channel, so a server's limit of ten is never reached."""

    must_serve = ("fs", "subprocess")

    def configure(self, row: str, config: Config) -> None:
        self.row, self.port = row, config.port
        self.name, self.workspace, self.python = config.host, config.workspace, config.python
        self.env, self.silence, self.workspace_setting = config.env, config.timeout, f"{row}.workspace"
        self.remedy = f"It needs Python 3.9 or later there. Install that, or give its path as {row}.python."

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        with warnings.catch_warnings(action="ignore"):  # asyncssh mentions ciphers that `cryptography` has deprecated.
            import asyncssh

        user, _, host = self.name.rpartition("@")
        options: dict[str, Any] = {key: value for key, value in (("username", user), ("port", self.port)) if value}
        async with AsyncExitStack() as stack:
            try:
                options |= await asyncio.to_thread(_fix_options, host, options)  # `Match exec` runs programs.
                connecting = asyncssh.connect(host, connect_timeout=CONNECT_SECONDS, **_FORCED, **options)
                connection = await stack.enter_async_context(connecting)
                process = await connection.create_process(shlex.join(argv), encoding=None, stderr=asyncssh.STDOUT)
            except (OSError, ValueError, asyncssh.Error) as error:
                raise Unreachable(f"cannot connect to {self.name}: {self._describe_error(error)}") from error
            yield SshChannel(process)

    def _describe_error(self, error: Exception) -> str:
        import asyncssh

        command = shlex.join(["ssh", "-p", str(self.port), self.name] if self.port else ["ssh", self.name])
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            advice = f"Run {command} once, to check."
            return f"its key, or a jump host's, is not in your known hosts, or has changed. {advice}"
        if isinstance(error, asyncssh.PermissionDenied):
            return f"{error.reason}. No password is asked for, so put a key that it knows in ssh-agent."
        cause = str(error).rstrip(".") or f"no answer in {CONNECT_SECONDS} s"
        return f"{cause}. Check {self.row}.host and ~/.ssh/config, and that this works: {command}"


provides = {"ssh": Ssh}


def _fix_options(host: str, options: dict[str, Any]) -> dict[str, Any]:
    """Work around asyncssh, which fails on a missing file, and trusts any host if `UserKnownHostsFile` is none."""
    import asyncssh

    read = asyncssh.SSHClientConnectionOptions(config=(), host=host, client_keys=None, agent_identities=None, **options)
    if read.config.has_match_final():
        read.update(reload=True, final=True)
    config: Any = read.config
    hosts = [*config.get("UserKnownHostsFile", ["~/.ssh/known_hosts"]), *config.get("GlobalKnownHostsFile", [])]
    fixed: dict[str, Any] = {"known_hosts": list(filter(_exists, hosts))}  # An empty list means the default file.
    if named := config.get("IdentityFile"):
        is_strict = config.get("IdentitiesOnly")  # A public key then selects a key in ssh-agent.
        files = (key if _exists(key) else f"{key}.pub" for key in named)
        keys = [key for key in files if _exists(key) and (is_strict or not key.endswith(".pub"))]
        fixed |= {"client_keys": keys or (None if is_strict else []), "ignore_encrypted": True}
    return fixed


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


def _powers(config: Config) -> Iterator[Power]:
    address = f"{config.host}:{config.port}" if config.port else config.host
    where = f"on {address}"
    yield Power("network", address.rpartition("@")[2], setting="host")
    yield Power("code", config.python, setting="python", where=where)
    yield from (power._replace(setting="host") for power in unconfined_powers(where))
    yield from remote_powers(where, config.workspace, config.env, "host")


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("ssh", "asyncssh")
    ssh: Ssh = ctx.ssh
    ssh.configure(ctx.id, config)
    ctx.lifespan(ssh.connected)
    ctx.doctor(ssh.examine)
    ctx.declare_powers(lambda: _powers(config))
