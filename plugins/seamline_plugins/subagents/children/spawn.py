"""A subagent in this process, which starts with an empty history. Each row of this plugin is a named agent."""

from seamline import Context, hookimpl
from seamline_plugins.subagents.children.child import INJECT, ChildAgent
from seamline_plugins.subagents.children.role import Config

__all__ = ["Config", "apply", "inject"]

inject = INJECT


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ChildAgent(ctx, config, inherits=False).register()
