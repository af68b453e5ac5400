"""Another Seamline, as a process of its own, over ACP. What it would ask its user, it asks ours."""

import os
import sysconfig
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import get_args

from pydantic import Field

from seamline import Context, SeamlineError, __version__, hookimpl
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json
from seamline.llm import Thinking
from seamline.machine import without_credentials
from seamline.text import from_json

inject = (*INJECT, "llm")

_SHELLS = "bash", "persistent_bash"  # Whose commands the rules can read.


class Config(CliConfig):
    profile: str = Field("acp", description="One that extends acp: a name, or an absolute path where it runs.")
    patches: list[str] = Field([], description="Layers on top, named in the same way.")


class Seamline(AcpCli):
    title = "Seamline, as a process of its own"
    program = "seamline"
    install = 'Install Seamline there, with its extra "acp".'
    tested_with = __version__
    honours = "system", "resume", "mcp_servers"
    flags = {"model": "--model", "thinking": "--thinking", "max_turns": "--max-steps"}
    levels = {level: level for level in get_args(Thinking)}
    skills_folder = ".agents/skills"  # Its setting for other folders may hold some of the user's.
    capabilities = {"sessionCapabilities": {"systemPrompt": {}}}  # Only session/load tells what was spent before.
    reserved = "--profile --patch --set --approve --resume --continue --fork --json --schema --dump-config"

    config: Config

    async def arguments(self) -> list[str]:
        approve = "all" if self.config.bypass_permissions else "ask"
        return [*self._layers(*["skills"] * bool(self.options.skills)), f"--approve={approve}"]

    async def models(self) -> list[str]:
        known = map(from_json, (await self.output_of("models", "--json", *self._layers())).splitlines())
        return [f"{each['route']}/{each['id']}" for each in known if each["usable"] and each["id"] != "*"]

    def tool_call(self, call: Json) -> Json:
        return call | {"kind": "other"} if call.get("kind") == "execute" and call.get("name") not in _SHELLS else call

    def rejection(self, method: str, error: Json) -> SeamlineError:
        match error:
            case {"data": {"code": str(code)}, "message": message}:  # The message has its own remedy.
                return SeamlineError(code, self.failure(f"{self.job.agent} failed: {message}", "INTERNAL").message)
        return super().rejection(method, error)

    def _layers(self, *first: str) -> list[str]:
        return [f"--profile={self.config.profile}", *(f"--patch={each}" for each in (*first, *self.config.patches))]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    command, credentials = list(config.command), list(config.credentials or ())
    Seamline.register(ctx, config.model_copy(update={"command": command, "credentials": credentials}))

    @ctx.lifespan
    @asynccontextmanager
    async def complete_the_settings() -> AsyncIterator[None]:
        """These depend on other rows, which may come later."""
        script = os.path.join(sysconfig.get_path("scripts"), Seamline.program)
        if not command and ctx.subprocess.routes[0] in ("local", "sandbox") and os.path.isfile(script):
            command.append(script)
        if (
            config.credentials is None and ctx.subprocess.routes[0] == "local"
        ):  # No key leaves for another world unasked.
            credentials[:] = _model_keys(ctx)
        yield


def _model_keys(ctx: Context) -> list[str]:
    """Only those that it keeps from its commands by their names, since its profile may not know of them."""
    places = (ctx.llm.describe(route).credentials for route in ctx.llm.routes)
    names = {each.api_key_env: "" for each in places if each and each.api_key_env}
    return sorted(names.keys() - without_credentials(names).keys())
