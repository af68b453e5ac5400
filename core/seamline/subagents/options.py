"""What a caller may ask of a subagent, and what a provider says that it can do."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from pydantic import Field, model_validator

from seamline._kernel.plugins import PluginConfig
from seamline.llm import Thinking

Option = Literal[
    "cwd",
    "model",
    "system",
    "thread_name",
    "max_turns",
    "timeout",
    "idle_timeout",
    "resume",
    "extra_args",
    "mcp_servers",
    "thinking",
    "skills",
]


class McpServer(PluginConfig):
    """An MCP server that a subagent connects to by itself."""

    command: str | None = Field(None, min_length=1, description="A program that speaks MCP on stdin and stdout.")
    args: list[str] = Field([], description="Its arguments.")
    env: dict[str, str] = Field({}, description="Added to its environment.")
    url: str | None = Field(None, pattern="^https?://.", description="Or the address of a server, over HTTP.")
    headers: dict[str, str] = Field({}, description="Sent with every request to it.")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if not (self.command or self.url) or ((self.command or self.args or self.env) and (self.url or self.headers)):
            raise ValueError("a server has either command, args and env, or url and headers")
        return self


class Defaults(PluginConfig):
    """The options that a profile can give for all tasks. A provider's `Config` is a subclass."""

    cwd: str | None = Field(None, min_length=1, description="The folder to work in, from its caller's.")
    model: str | None = Field(None, min_length=1, description="By the agent's own name for it.")
    system: str | None = Field(None, description="Added to its system prompt.")
    thread_name: str | None = Field(None, description="What its own list of sessions calls this one.")
    max_turns: int | None = Field(None, ge=1, description="Model requests that it may make.")
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False, description="Seconds for the whole task.")
    idle_timeout: float | None = Field(None, gt=0, allow_inf_nan=False, description="Seconds that it may be silent.")
    extra_args: list[str] = Field([], description="Added to its command line.")
    mcp_servers: dict[str, McpServer] = Field({}, description="By name.")
    thinking: Thinking | None = Field(None, description="How much its model thinks.")
    skills: list[str] = Field([], description="The names of skills to give it.")
    strict: bool = Field(False, description="Whether an option that it cannot honour is an error.")

    def given(self) -> dict[Option, Any]:
        return {name: value for name in get_args(Option) if (value := getattr(self, name, None))}


class Options(Defaults):
    """Of one task."""

    resume: str | None = Field(None, min_length=1, description="The session id of an earlier outcome, to go on with.")


@dataclass(frozen=True, kw_only=True)
class AgentInfo:
    """What a provider declares. One that declares nothing honours only the timeout, and needs approval."""

    description: str = ""  # For the model that chooses among agents.
    options: Collection[Option] = ()  # That it honours. The seam keeps both timeouts, and always honours the first.
    thinking: Collection[Thinking] = get_args(Thinking)  # The levels that it has, if it honours that option.
    defaults: Defaults | None = None
    concern: str | None = "it is another agent, with tools of its own"  # None if all that it does asks for permits.
    credentials: Collection[str] = ()  # The names of the user's variables that it is given.
    tested_with: str | None = None  # The version of the real program that the provider has met.

    @property
    def honoured(self) -> list[Option]:
        return [name for name in get_args(Option) if name in self.options or name == "timeout"]

    def lacking(self, options: Defaults) -> dict[Option, str]:
        """Those of them that it does not honour, and why not."""
        reasons: dict[Option, str] = {
            name: "it has no such option" for name in options.given() if name not in self.honoured
        }
        if (level := options.thinking) and level not in self.thinking:
            reasons.setdefault("thinking", f'it has no level "{level}", only {", ".join(self.thinking)}')
        return reasons
