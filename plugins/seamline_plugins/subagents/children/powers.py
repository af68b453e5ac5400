"""How a child differs from the profile's own agent, for `seamline reach`."""

import os
from collections.abc import Iterator
from pathlib import Path

from seamline import Context, Power
from seamline.powers import escape_path
from seamline_plugins.subagents.children.role import Config, Role


def child_powers(ctx: Context, config: Config) -> Iterator[Power]:
    tool = f"subagent__{ctx.id}"
    if config.model:
        yield Power("model", config.model, setting="model", through="llm")
    folder = Path(os.path.normpath(Path(ctx.cwd, os.path.expanduser(config.cwd or "."))))
    if not folder.is_relative_to(ctx.cwd):  # One approval makes the whole folder the child's workspace.
        yield Power("read", escape_path(folder), "asks", "cwd", tools=[tool])
        yield Power("write", escape_path(folder), "asks", "cwd", tools=[tool])
    yield from _denials(ctx, config, tool)


def _denials(ctx: Context, config: Config, tool: str) -> Iterator[Power]:
    """Each target is a phrase, because a tool's bare name would deny the tool to every agent."""
    role, place = Role(ctx, tools=(config.tools,), read_only=config.read_only), f"in the subagent {ctx.id}"
    if config.read_only:
        yield Power("tool", f"any change {place}", "denied", "read_only", tools=[tool])
    for name in (each for each in ctx.tools.routes if not role.offers(each)):
        is_listed = Role(ctx, tools=role.tools).offers(name)
        yield Power("tool", f"{name} {place}", "denied", "read_only" if is_listed else "tools", tools=[tool, name])
    if "*" not in config.tools:  # The names of MCP tools are known only once their servers run.
        globs = sorted(glob for glob in config.tools if any(mark in glob for mark in ("__", "*", "?", "[")))
        others = f"any MCP tool but {', '.join(globs)}" if globs else "any MCP tool"
        yield Power("tool", f"{others} {place}", "denied", "tools", tools=[tool, "*__*"])
