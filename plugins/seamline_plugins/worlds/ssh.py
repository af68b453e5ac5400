"""The one ssh connection that `fs-ssh` and `subprocess-ssh` share. Needs the `ssh` extra, imported only at start."""

from __future__ import annotations

import asyncio
import os
import re
import shlex
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from seamline import Context, PluginConfig, hookimpl, require_extra
from seamline.world import Channel, Unreachable, World

if TYPE_CHECKING:
    import asyncssh

CONNECT_SECONDS = 30
# Whatever ~/.ssh/config says: the agent's commands get none of the user's keys, screen or variables.
_ALWAYS: dict[str, Any] = {"agent_forwarding": False, "x11_forwarding": False, "send_env": [], "request_pty": False}


class Config(PluginConfig):
    host: str = Field(pattern=r"^([^\s@]+@)?\w[\w.:%-]*$", description="[USER@]HOST, or a Host of ~/.ssh/config.")
    port: int | None = Field(None, ge=1, le=65535, description="By default, as ~/.ssh/config says, or 22.")
    workspace: str | None = Field(None, description="A folder there. By default, the same path as here.")
    python: str = Field("python3", description="Python 3.9 or later, there.")
    env: dict[str, str] = Field({}, description="Added to the environment of commands.")
    timeout: float = Field(60, ge=1, description="Seconds of silence after which the connection counts as lost.")

    @field_validator("host", mode="before")
    @classmethod
    def _is_alone(cls, host: object) -> object:
        if re.fullmatch(r"[^:]*:(\d*|[^:]*[/~].*)", str(host)):
            raise ValueError('give the host alone. A port goes in "port", and a folder in "workspace"')
        return host


class Streams:
    def __init__(self, process: asyncssh.SSHClientProcess[Any]) -> None:
        self.process = process

    async def write(self, data: bytes) -> None:
        self.process.stdin.write(data)
        await self.process.stdin.drain()

    async def read(self) -> bytes:
        return bytes(await self.process.stdout.read(1 << 20))


class Ssh(World):
    """All programs and files go through one channel, so a server's limit of ten is never met."""

    must_serve = ("fs", "subprocess")

    def configure(self, row: str, config: Config) -> None:
        self.row, self.port = row, config.port
        self.name, self.workspace, self.python = config.host, config.workspace, config.python
        self.env, self.silence, self.workspace_setting = config.env, config.timeout, f"{row}.workspace"
        self.remedy = f"It needs Python 3.9 or later there. Install that, or give its path as {row}.python."

    @asynccontextmanager
    async def connect(self, argv: Sequence[str]) -> AsyncIterator[Channel]:
        with warnings.catch_warnings(action="ignore"):  # It names ciphers that cryptography is retiring.
            import asyncssh

        user, _, host = self.name.rpartition("@")
        given: dict[str, Any] = {key: value for key, value in (("username", user), ("port", self.port)) if value}
        async with AsyncExitStack() as stack:
            try:
                given |= await asyncio.to_thread(_mended_config, host, given)  # `Match exec` runs programs.
                connecting = asyncssh.connect(host, connect_timeout=CONNECT_SECONDS, **_ALWAYS, **given)
                connection = await stack.enter_async_context(connecting)
                process = await connection.create_process(shlex.join(argv), encoding=None, stderr=asyncssh.STDOUT)
            except (OSError, ValueError, asyncssh.Error) as error:
                raise Unreachable(f"cannot connect to {self.name}: {self._explained(error)}") from error
            yield Streams(process)

    def _explained(self, error: Exception) -> str:
        import asyncssh

        by_hand = shlex.join(["ssh", "-p", str(self.port), self.name] if self.port else ["ssh", self.name])
        if isinstance(error, asyncssh.HostKeyNotVerifiable):
            advice = f"Run {by_hand} once, to check."
            return f"its key, or a jump host's, is not in your known hosts, or has changed. {advice}"
        if isinstance(error, asyncssh.PermissionDenied):
            return f"{error.reason}. No password is asked for, so put a key that it knows in ssh-agent."
        cause = str(error).rstrip(".") or f"no answer in {CONNECT_SECONDS} s"
        return f"{cause}. Check {self.row}.host and ~/.ssh/config, and that this works: {by_hand}"


provides = {"ssh": Ssh}


def _mended_config(host: str, given: dict[str, Any]) -> dict[str, Any]:
    """Unlike ssh, asyncssh fails on a file that is missing, and trusts any host if `UserKnownHostsFile` is none."""
    import asyncssh

    read = asyncssh.SSHClientConnectionOptions(config=(), host=host, client_keys=None, agent_identities=None, **given)
    if read.config.has_match_final():
        read.update(reload=True, final=True)
    config: Any = read.config
    hosts = [*config.get("UserKnownHostsFile", ["~/.ssh/known_hosts"]), *config.get("GlobalKnownHostsFile", [])]
    mended: dict[str, Any] = {"known_hosts": list(filter(_exists, hosts))}  # Empty stands for the usual file.
    if named := config.get("IdentityFile"):
        is_strict = config.get("IdentitiesOnly")  # Then a public key picks one of the agent's.
        files = (key if _exists(key) else f"{key}.pub" for key in named)
        keys = [key for key in files if _exists(key) and (is_strict or not key.endswith(".pub"))]
        mended |= {"client_keys": keys or (None if is_strict else []), "ignore_encrypted": True}
    return mended


def _exists(path: str) -> bool:
    return os.path.exists(os.path.expanduser(path))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    require_extra("ssh", "asyncssh")
    ssh: Ssh = ctx.ssh
    ssh.configure(ctx.id, config)
    ctx.lifespan(ssh.connected)
    ctx.doctor(ssh.examine)
