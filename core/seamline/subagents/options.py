"""The options of a task, and a provider's declaration of which options it supports."""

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
    args: list[str] = Field([], description="The program's arguments.")
    env: dict[str, str] = Field({}, description="Extra environment variables for the program.")
    url: str | None = Field(None, pattern="^https?://.", description="The URL of an HTTP server, in place of command.")
    headers: dict[str, str] = Field({}, description="Headers for every request to the URL.")

    @model_validator(mode="after")
    def _check_transport(self) -> Self:
        if not (self.command or self.url) or ((self.command or self.args or self.env) and (self.url or self.headers)):
            raise ValueError("a server has either command, args and env, or url and headers")
        return self


class Defaults(PluginConfig):
    """The options that a profile can set for all tasks. A provider's `Config` subclasses this class."""

    cwd: str | None = Field(None, min_length=1, description="The working directory, relative to the caller's.")
    model: str | None = Field(None, min_length=1, description="The model, as the agent names it.")
    system: str | None = Field(None, description="Text to add to the agent's system prompt.")
    thread_name: str | None = Field(None, description="The title in the agent's own list of sessions.")
    max_turns: int | None = Field(None, ge=1, description="The most model requests that the agent may make.")
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False, description="Time limit for the task, in seconds.")
    idle_timeout: float | None = Field(None, gt=0, allow_inf_nan=False, description="Seconds of silence allowed.")
    extra_args: list[str] = Field([], description="Extra arguments for the agent's command line.")
    mcp_servers: dict[str, McpServer] = Field({}, description="MCP servers for the agent, by name.")
    thinking: Thinking | None = Field(None, description="How much the agent's model thinks.")
    skills: list[str] = Field([], description="The names of skills to give the agent.")
    strict: bool = Field(False, description="Whether an unsupported option is an error.")

    def given(self) -> dict[Option, Any]:
        """Return the options that have a value."""
        return {name: value for name in get_args(Option) if (value := getattr(self, name, None))}


class Options(Defaults):
    """The options of one task. They override the agent's `Defaults`, but add to its lists and MCP servers."""

    resume: str | None = Field(None, min_length=1, description="The session id of an earlier task to continue.")


@dataclass(frozen=True, kw_only=True)
class AgentInfo:
    """What a provider declares about an agent. By default, the agent honours only `timeout`, and needs approval."""

    description: str = ""  # Shown to the model that chooses an agent.
    options: Collection[Option] = ()  # The options that it honours. The seam enforces both timeouts.
    thinking: Collection[Thinking] = get_args(Thinking)  # Its levels, if it honours `thinking`.
    defaults: Defaults | None = None
    # Why starting the agent needs approval. None if each of its actions asks for a permit.
    concern: str | None = "it is another agent, with tools of its own"
    credentials: Collection[str] = ()  # The names of the user's environment variables that it gets.
    tested_with: str | None = None  # The version of the real program that the provider was tested with.
    keeps_policy: bool = False  # The run's policies hold inside the agent, although starting it needs approval.

    @property
    def honoured(self) -> list[Option]:
        """`options`, plus `timeout`, which every agent honours."""
        return [name for name in get_args(Option) if name in self.options or name == "timeout"]

    def lacking(self, options: Defaults) -> dict[Option, str]:
        """Return each of these options that the agent does not honour, with the reason."""
        reasons: dict[Option, str] = {
            name: "it has no such option" for name in options.given() if name not in self.honoured
        }
        if (level := options.thinking) and level not in self.thinking:
            reasons.setdefault("thinking", f'it has no level "{level}", only {", ".join(self.thinking)}')
        return reasons
