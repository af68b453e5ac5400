"""The terminal tool, for programs that ask questions or draw a screen. What is typed needs approval, as a command."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field

from seamline import Context, hookimpl
from seamline.sessions import Session
from seamline_plugins.tools.terminal.desk import Desk
from seamline_plugins.tools.terminal.waiting import SCROLLBACK_LINES, times_in, times_shown, until_shown, until_still

inject = ["tools", "terminals"]


@hookimpl
def apply(ctx: Context) -> None:
    @ctx.tools.tool
    async def terminal(
        session: Session,
        action: Literal["open", "send", "read", "close"],
        id: int | None = None,
        command: str = "",
        text: Annotated[str, Field(max_length=100_000)] = "",
        keys: list[str] | None = None,
        wait_for: str = "",
        timeout: Annotated[float, Field(gt=0, le=3600)] = 10,
        scrollback: Annotated[int, Field(ge=0, le=SCROLLBACK_LINES)] = 0,
    ) -> str:
        """Use an interactive program, and see its screen. open starts `command`, or a shell.

        send types `text`, then `keys`, such as escape, up or ctrl-c. Without `keys` it ends the line. Each action waits
        until the screen is still, or until the text `wait_for` appears. `scrollback` adds lines from above the screen.
        """
        desk = session.memo(ctx, lambda: Desk(ctx.terminals, session, f"{ctx.tools.prefix}terminal"))
        id = await desk.open(command) if action == "open" else desk.chosen(id)
        chosen = desk.opened[id]
        if action == "close":
            desk.pending.pop(id, None)
            await desk.opened.pop(id).close()
            return f"Closed terminal {id}."
        before = "" if action == "open" else None
        wanted, times = wait_for.strip(), 1
        if action == "send":  # Neither what is there already nor the echo of what is typed is an answer.
            before = await chosen.screen()
            times += await times_shown(chosen, wanted) + times_in(text, wanted)
            await desk.send(id, text, keys, timeout)
        with suppress(TimeoutError):
            answered = until_shown(chosen, wanted, times) if wanted else until_still(chosen, before)
            await asyncio.wait_for(answered, timeout)
        state = "is running" if chosen.status is None else f"has ended with status {chosen.status}"
        is_late = wanted and await times_shown(chosen, wanted) < times
        late = f" It has not newly shown {wanted!r}." if is_late else ""
        return f"{await chosen.screen(scrollback)}\n[Terminal {id} {state}.{late}]".lstrip("\n")
