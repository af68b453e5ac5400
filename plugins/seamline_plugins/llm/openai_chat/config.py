from typing import Literal

from pydantic import Field

from seamline import PluginConfig, wire


class Compat(wire.Compat):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"
    system_role: Literal["system", "developer"] = "system"
    stream_usage: bool = Field(True, description="Whether it takes stream_options.")
    thinking: Literal[
        "reasoning_effort", "reasoning", "thinking", "enable_thinking", "chat_template_kwargs", "none"
    ] = Field("reasoning_effort", description="The field that sets its thinking.")
    reasoning_field: Literal["reasoning_content", "reasoning"] | None = Field(
        None, description="The field in which it wants its reasoning back."
    )
    cache: Literal["key", "marks"] | None = Field(None, description="Whether it takes prompt_cache_key, or marks.")
    call_ids: Literal["any", "nine-characters"] = "any"
    assistant_after_tool: bool = Field(False, description="Whether it refuses a user message after a tool's.")


class Route(wire.Route):
    compat: Compat = Field(default_factory=Compat)


class Config(PluginConfig):
    routes: wire.Routes[Route] = {}
