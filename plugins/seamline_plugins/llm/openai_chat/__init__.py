"""OpenAI's Chat Completions protocol, which most vendors and local servers speak. Each of them is a route."""

from typing import get_args

from seamline import Context, hookimpl
from seamline.llm import Capabilities, Option, Request, Thinking
from seamline.wire import HttpAdapter, Post, Target
from seamline_plugins.llm.openai_chat.config import Config, Route

__all__ = ["Config", "apply", "inject"]

inject = ["llm"]

_SWITCH: tuple[Thinking, ...] = ("off", "high")
_LEVELS = {"reasoning_effort": get_args(Thinking), "reasoning": get_args(Thinking), "none": ()}


class OpenAIChat(HttpAdapter[Route]):
    def offers(self, target: Target) -> Capabilities:
        options = [option for option in get_args(Option) if option != "cache" or target.compat.cache]
        levels = _LEVELS.get(target.compat.thinking, _SWITCH)
        return Capabilities(images=True, audio=True, options=options, thinking=levels)

    def prepare(self, request: Request, target: Target) -> Post:
        from seamline_plugins.llm.openai_chat.reply import ReplyReader
        from seamline_plugins.llm.openai_chat.request import request_body

        return Post("/chat/completions", request_body(request, target), ReplyReader())


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    OpenAIChat(ctx, config.routes).register()
