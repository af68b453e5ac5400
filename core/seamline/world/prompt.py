from collections.abc import Callable

from seamline._context import Context


def tell_the_model(ctx: Context, where: Callable[[], str]) -> None:
    """Add "Your tools work WHERE" to the prompt. For the row that provides `subprocess`, and injects `agent`."""
    whose = f'The tools of "{ctx.subprocess.branch}"' if ctx.subprocess.branch else "Your tools"
    ctx.agent.add_prompt(lambda session: f"{whose} work {where()}")
