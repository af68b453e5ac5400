from typing import Literal

from pydantic import Field

from seamline import PluginConfig, wire


class Compat(wire.Compat):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = Field(
        "max_tokens", description="What it calls the limit on output."
    )
    system_role: Literal["system", "developer"] = Field("system", description="The role of the system prompt.")
    stream_usage: bool = Field(True, description="Whether it takes stream_options.")
    thinking: Literal[
        "reasoning_effort", "reasoning", "thinking", "enable_thinking", "chat_template_kwargs", "none"
    ] = Field("reasoning_effort", description="The field that sets its thinking.")
    reasoning_field: Literal["reasoning_content", "reasoning"] | None = Field(
        None, description="The field in which it wants its reasoning back."
    )
    cache: Literal["key", "marks"] | None = Field(None, description="Whether it takes prompt_cache_key, or marks.")
    call_ids: Literal["any", "nine-characters"] = Field("any", description="The ids of tool calls that it takes.")
    assistant_after_tool: bool = Field(False, description="Whether it refuses a user message after a tool's.")


class Route(wire.Route):
    compat: Compat = Field(default_factory=Compat, description="Where this server differs from the usual.")


class Config(PluginConfig):
    routes: wire.Routes[Route] = Field({}, description="The servers, by name.")
