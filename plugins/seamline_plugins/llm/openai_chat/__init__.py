"""OpenAI's Chat Completions protocol, which most vendors and local servers speak. Each of them is a route."""

import os
from dataclasses import replace
from typing import Literal, get_args

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl, wire
from seamline.llm import Capabilities, Option, Request, RouteInfo, Thinking
from seamline_plugins.llm.openai_chat.ollama_host import ollama_url

inject = ["llm"]

_SWITCH: tuple[Thinking, ...] = ("off", "high")
_LEVELS = {"reasoning_effort": get_args(Thinking), "reasoning": get_args(Thinking), "none": ()}


class Compat(wire.Compat):
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] = Field(
        "max_tokens", description="The name of the field for the output limit."
    )
    system_role: Literal["system", "developer"] = Field("system", description="The role of the system prompt.")
    stream_usage: bool = Field(True, description="Whether the server accepts stream_options.")
    thinking: Literal[
        "reasoning_effort", "reasoning", "thinking", "enable_thinking", "chat_template_kwargs", "none"
    ] = Field("reasoning_effort", description="The field that sets thinking.")
    thinking_with_tools: bool = Field(True, description="If false, a request with tools switches thinking off.")
    reasoning_field: Literal["reasoning_content", "reasoning"] | None = Field(
        None, description="The field in which the server expects earlier reasoning."
    )
    think_tags: Literal["leading", "opened", "none"] = Field(
        "leading", description="Where the text of a reply has reasoning in <think> tags."
    )
    cache: Literal["key", "marks"] | None = Field(None, description="Send prompt_cache_key, or cache marks.")
    call_ids: Literal["any", "nine-characters"] = Field("any", description="The tool call ids that it accepts.")
    assistant_after_tool: bool = Field(False, description="Whether it refuses a user message after a tool message.")


class Route(wire.Route):
    compat: Compat = Field(default_factory=Compat, description="The server's quirks.")


class Config(PluginConfig):
    routes: wire.Routes[Route] = Field({}, description="The servers, by name.")


class OpenAIChat(wire.HttpAdapter[Route]):
    def base_url(self, name: str) -> str:
        route = self.routes[name]
        if route.host_env == "OLLAMA_HOST" and route.base_url.startswith("/"):
            return ollama_url(os.environ.get("OLLAMA_HOST", "")) + route.base_url.rstrip("/")
        return super().base_url(name)

    def describe(self, name: str) -> RouteInfo:
        info = super().describe(name)
        is_from_ollama_host = self.routes[name].host_env == "OLLAMA_HOST" and not info.problem
        return replace(info, base_url=self.base_url(name)) if is_from_ollama_host else info

    def offers(self, target: wire.Target) -> Capabilities:
        options = [option for option in get_args(Option) if option != "cache" or target.compat.cache]
        levels = _LEVELS.get(target.compat.thinking, _SWITCH)
        return Capabilities(images=True, audio=True, options=options, thinking=levels)

    def prepare(self, request: Request, target: wire.Target) -> wire.Post:
        from seamline_plugins._shared.think_tags import ThinkSplitter
        from seamline_plugins.llm.openai_chat.reply import ReplyReader
        from seamline_plugins.llm.openai_chat.request import request_body

        tags = target.compat.think_tags
        # A grammar for JSON leaves no room for a closing tag.
        may_think = request.thinking != "off" and request.schema is None and not request.json_mode
        splitter = None if tags == "none" else ThinkSplitter(is_open=tags == "opened" and may_think)
        return wire.Post("/chat/completions", request_body(request, target), ReplyReader(splitter))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    OpenAIChat(ctx, config.routes).register()
