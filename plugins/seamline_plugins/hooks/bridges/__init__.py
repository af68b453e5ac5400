"""Runs the hook files of Claude Code and Codex. `claude_code` and `codex` are the plugins, and each defines a dialect.

`file` reads the hooks. `calls` and `turns` are the middleware that fires the events. `runner` runs the commands, and
`answer` parses their output. `tool_views` shows a tool call as the other agent would, and picks the hooks that match.
`powers` declares what the hooks can do.
"""

from functools import partial
from string import Template

from seamline import Context
from seamline._util.shell_lines import script_files
from seamline_plugins._shared.agent_files import create_at_start, original_path
from seamline_plugins.hooks.bridges.calls import CallHooks
from seamline_plugins.hooks.bridges.config import Config, Dialect
from seamline_plugins.hooks.bridges.file import read_hooks
from seamline_plugins.hooks.bridges.powers import decide, hook_powers
from seamline_plugins.hooks.bridges.runner import HookRunner, check_programs
from seamline_plugins.hooks.bridges.turns import TurnHooks

SEAMS = ("shell", "fs", "tools", "agent", "sessions", "user")


def install(ctx: Context, config: Config, dialect: Dialect) -> None:
    """Read the row's hook file, and register the middleware that runs its hooks."""
    hooks, warnings = read_hooks(config, dialect, ctx)
    for warning in warnings:
        ctx.warn_if(partial(str, warning))
    env = dialect.environment(original_path(ctx, config.file), ctx.cwd)
    if data := env.get("CLAUDE_PLUGIN_DATA"):
        create_at_start(ctx, data)
    scripts = (script for hook in hooks for script in script_files(hook.command_line(env)))
    ctx.add_sources(Template(script).safe_substitute(env, HOME="~") for script in scripts)
    runner = HookRunner(ctx, config, dialect, hooks)
    calls, turns = CallHooks(runner), TurnHooks(runner)
    ctx.agent.carry(config, "file", "skip", "non_blocking", must_match=True)
    ctx.on("tools/call", calls.around_call)
    ctx.on("sessions/permit", calls.on_permit)
    # Prompt sections are built before any step. So a blocked prompt reaches no model, not even for a summary.
    ctx.agent.add_prompt(turns.before_first_step)
    ctx.on("agent/turn", turns.around_turn)
    ctx.on("agent/step", turns.around_step)
    ctx.on("agent/steer", turns.around_steer)
    ctx.doctor(partial(check_programs, runner))
    ctx.declare_powers(partial(hook_powers, hooks, config), decide=partial(decide, hooks, dialect))
