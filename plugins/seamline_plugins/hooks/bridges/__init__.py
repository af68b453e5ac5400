"""Runs the hook files of other agents. `claude_code` and `codex` are the plugins, and each is a `dialect`.

`file` reads each `hook`. `calls` and `turns` are the middleware that fires them, through the `bridge`, which leaves one
command to `running` and its result to `answer`. A tool call reaches a hook as one of the agent's `views`: `naming`
finds them, and `showing` picks the hooks, with their `conditions`.
"""

from functools import partial
from string import Template

from seamline import Context
from seamline.command_lines import script_files
from seamline_plugins.hooks.bridges.calls import Calls
from seamline_plugins.hooks.bridges.config import Config, Dialect
from seamline_plugins.hooks.bridges.file import read_hooks
from seamline_plugins.hooks.bridges.runner import Bridge, findings
from seamline_plugins.hooks.bridges.turns import Turns

SEAMS = ("shell", "fs", "tools", "agent", "sessions", "user")


def install(ctx: Context, config: Config, dialect: Dialect) -> None:
    hooks, warnings = read_hooks(config, dialect, ctx.id)
    for warning in warnings:
        ctx.warn_if(partial(str, warning))
    env = dialect.environment(config.file, ctx.cwd)
    scripts = (script for hook in hooks for script in script_files(hook.command_line(env)))
    ctx.add_sources(Template(script).safe_substitute(env, HOME="~") for script in scripts)
    bridge = Bridge(ctx, config, dialect, hooks)
    calls, turns = Calls(bridge), Turns(bridge)
    ctx.agent.carry(config, "file", "skip", "non_blocking", must_match=True)
    ctx.on("tools/call", calls.around)
    ctx.on("sessions/permit", calls.judge)
    # A section is asked for before any step, so a prompt that is blocked reaches no model, not even for a summary.
    ctx.agent.add_prompt(turns.begin)
    ctx.on("agent/turn", turns.turn)
    ctx.on("agent/step", turns.step)
    ctx.on("agent/steer", turns.steer)
    ctx.doctor(partial(findings, bridge))
