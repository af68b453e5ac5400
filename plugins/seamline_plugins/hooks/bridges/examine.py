"""For `seamline doctor`: whether the program of each hook is there. No hook is run."""

import re
from collections.abc import AsyncIterator

from seamline import Finding
from seamline.sessions import Session
from seamline.text import counted
from seamline_plugins.hooks.bridges.bridge import Bridge
from seamline_plugins.hooks.bridges.running import Broken, run

# A first word with nothing in it that runs or assigns.
_PROGRAM = re.compile(r"""\s*((?:[\w./~$+-]|\$\{\w+}|"[^"`(\\]*"|'[^']*')+)(?:\s|$)""")


async def findings(bridge: Bridge, session: Session) -> AsyncIterator[Finding]:
    env = bridge.dialect.environment(bridge.config.file, (await bridge.ctx.fs.resolve(session, ".")).path)
    events = ", ".join(dict.fromkeys(hook.event for hook in bridge.hooks)) or "no event"
    yield Finding("ok", f"{bridge.config.file} has {counted(len(bridge.hooks), 'hook')}, for {events}")
    for hook in bridge.hooks:
        if program := _PROGRAM.match(hook.command_line(env)):
            try:
                if (await run(bridge.ctx.shell, session, f"command -v -- {program[1]}", env, b"", 30)).status:
                    raise Broken("names a program that is missing, or is not executable")
            except Broken as failure:
                fix = "Put it where this row's commands run, and chmod +x it."
                yield Finding("problem" if hook.is_guard else "warning", f"{hook} {failure}", fix)
