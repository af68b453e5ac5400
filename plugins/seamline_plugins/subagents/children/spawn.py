"""A subagent in this process, with a clean context. Under another id, it is a named agent."""

from seamline import Context, hookimpl
from seamline_plugins.subagents.children.child import INJECT, Children
from seamline_plugins.subagents.children.role import Config

__all__ = ["Config", "apply", "inject"]

inject = INJECT


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    Children(ctx, config, inherits=False).register()
