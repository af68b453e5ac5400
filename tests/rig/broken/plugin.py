"""A plugin that installs the broken provider named in its `fault` setting."""

from rig.broken import FAULTS
from seamline import hookimpl
from seamline_plugins.llm import openai_chat

inject = ["llm", "tools", "fs", "subprocess", "shell", "sessions", "subagents", "agent", "skills"]


class Config(openai_chat.Config):
    fault: str


@hookimpl
def apply(ctx, config):
    FAULTS[config.fault].install(ctx, config)
