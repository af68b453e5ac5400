"""Starts programs in the sandbox of the row `sandbox`. They are confined, so commands run without approval."""

from seamline import Context, hookimpl

inject = ["subprocess", "sandbox", "agent"]


@hookimpl
def apply(ctx: Context) -> None:
    ctx.subprocess.register(["sandbox"], ctx.sandbox.programs)
    whose = f'The tools of "{ctx.subprocess.branch}"' if ctx.subprocess.branch else "Your tools"
    ctx.agent.add_prompt(lambda session: f"{whose} work in a sandbox. {ctx.sandbox.limits}")
