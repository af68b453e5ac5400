"""Another Seamline process, over ACP. Its requests for approval go to this process's policy."""

import json
import os
import re
import sysconfig
from collections.abc import Iterator
from typing import get_args

from pydantic import Field

from seamline import Context, SeamlineError, __version__, hookimpl
from seamline._util import variables
from seamline.agent_cli import INJECT, AcpCli, CliConfig, Json
from seamline.llm import Thinking
from seamline.text import from_json

inject = INJECT

_SHELLS = "bash", "persistent_bash"  # The tools whose commands approval rules can parse.
_LOADS_CODE = re.compile(r"PATH|(PYTHON|LD_|DYLD_)\w*")  # Such a variable can replace Seamline, as `command` does.


class Config(CliConfig):
    profile: str = Field("acp", description="A profile that extends acp: a name, or an absolute path in its world.")
    patches: list[str] = Field([], description="Overlays for that profile, as names or absolute paths.")


class Seamline(AcpCli):
    title = "Seamline, as a process of its own"
    program = "seamline"
    usual_path = os.path.join(sysconfig.get_path("scripts"), program)  # The virtualenv may not be activated.
    install = 'Install Seamline there, with its extra "acp".'
    tested_with = __version__
    credentials = "OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"
    honours = "system", "resume", "mcp_servers"
    flags = {"model": "--model", "thinking": "--thinking", "max_turns": "--max-steps"}
    levels = {level: level for level in get_args(Thinking)}
    skills_folder = ".agents/skills"  # Setting the child's list of folders would replace the user's list.
    capabilities = {"sessionCapabilities": {"systemPrompt": {}}}  # Hides resume: only session/load reports past costs.
    reserved = (
        "--profile --patch --set --policy --no-project --approve"
        " --resume --continue --fork --json --schema --dump-config"
    )

    config: Config

    async def arguments(self) -> list[str]:
        approve = "all" if self.config.bypass_permissions else "ask"
        layers = await (self._layers("skills") if self.options.skills else self._layers())
        rules = (f"--set={setting}={json.dumps([rule], ensure_ascii=False)}" for setting, rule in self._deny_rules())
        return [*layers, f"--approve={approve}", *rules]

    async def models(self) -> list[str]:
        known = map(from_json, (await self.output_of("models", "--json", *await self._layers())).splitlines())
        return [f"{each['route']}/{each['id']}" for each in known if each["usable"] and each["id"] != "*"]

    def tool_call(self, call: Json) -> Json:
        return call | {"kind": "other"} if call.get("kind") == "execute" and call.get("name") not in _SHELLS else call

    def rejection(self, method: str, error: Json) -> SeamlineError:
        match error:
            case {"data": {"code": str(code)}, "message": message}:
                return self.failure(f"{self.job.agent} failed: {message}", code)
        return super().rejection(method, error)

    def _deny_rules(self) -> Iterator[tuple[str, str]]:
        """Yield each deny rule with its setting. The child never asks inside its workspace, so it needs the rules."""
        for name in self.ctx.restrictions():  # A rule's name is like "approvals.deny.write: *.lock".
            setting, _, rule = name.partition(": ")
            if setting.startswith("approvals.deny."):
                yield setting, rule
        if start := self.job.session.root.history.turn_start:  # On a worker, the caller's rules come with the turn.
            for action, rules in start.data.get("settings", {}).get("approvals", {}).get("deny", {}).items():
                yield from ((f"approvals.deny.{action}", variables.escape(rule)) for rule in rules)

    @classmethod
    def _keeps_policy(cls, config: CliConfig) -> bool:
        return not (config.command or any(map(_LOADS_CODE.fullmatch, config.env)))

    async def _layers(self, *first: str) -> list[str]:
        patches = [f"--patch={each}" for each in (*first, *self.config.patches)]
        policies = [f"--policy={file}" for file in await self._policy_files()]
        # This process has dealt with the project's profile, and the child's home may not trust that profile.
        return [f"--profile={self.config.profile}", *patches, *policies, "--no-project"]


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    Seamline.register(ctx, config)
    ctx.add_sources(filter(os.path.isabs, [config.profile, *config.patches]))
