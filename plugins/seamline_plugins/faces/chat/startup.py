"""Starts a chat, either from the command line or from the state that a reload handed over."""

import os

from seamline import Context, Invocation, SeamlineError, __version__
from seamline_plugins.faces.chat.commands import Commands
from seamline_plugins.faces.chat.drawing.rows import ACCENT, DIM, WARNING, styled, wrap
from seamline_plugins.faces.chat.session import ActiveSession, ReloadState
from seamline_plugins.faces.chat.setup import is_shipped, model_origin
from seamline_plugins.faces.chat.terminal.screen import Screen


async def open_chat(
    ctx: Context, invocation: Invocation, screen: Screen, active: ActiveSession, commands: Commands
) -> list[str]:
    """Open the session, and return the input lines to handle first."""
    if isinstance(invocation.carried, ReloadState):
        return await _resume_after_reload(invocation.carried, screen, active)
    resume = await ctx.sessions.latest(ctx.cwd) if invocation.resume_latest else invocation.resume
    is_existing = resume is not None or invocation.fork is not None
    await active.open(resume=resume, fork=invocation.fork, stored=is_existing)
    details = styled(f" {__version__} · {_abbreviate_home(active.session.cwd)}", DIM)
    screen.out.write(wrap(styled("Seamline", f"bold {ACCENT}") + details, screen.out.width))
    if is_existing:
        await commands.show_history()
    lines = [invocation.task] if invocation.task else []
    if obstacle := active.dialogue.obstacle():
        if not is_existing and is_shipped(model_origin(invocation.dump())):
            screen.say("No model is set up yet. Choose one, and it becomes your default.", "")
            return ["/setup", *lines]
        screen.say(f"{obstacle}\n/model chooses another model.", WARNING)
    return lines


async def _resume_after_reload(state: ReloadState, screen: Screen, active: ActiveSession) -> list[str]:
    screen.say(state.notice)
    screen.editor.restore(state.draft)
    try:
        await active.open(resume=state.session, stored=state.session is not None)
    except SeamlineError as error:  # The new config may store its sessions elsewhere.
        screen.fail(error)
        await active.open(stored=False)
        screen.say("This is a new session.")
    try:
        if state.model:
            active.dialogue.choose_model(state.model)
        active.dialogue.choose_thinking(state.thinking)
    except SeamlineError as error:
        screen.fail(error)
    return state.lines


def _abbreviate_home(path: str) -> str:
    home = os.path.expanduser("~")
    return "~" + path.removeprefix(home) if f"{path}/".startswith(f"{home}/") else path
