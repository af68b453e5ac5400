"""Tells the model the date, the system, the folder and the files in it.

The section of the prompt is written once for a session, and then comes from the log. A later change is a notice.
"""

import json
import posixpath
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from datetime import date

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl
from seamline._util import Json
from seamline.agent import Step
from seamline.fs import Fs, Place
from seamline.llm import Reply
from seamline.sessions import Session
from seamline_plugins._shared.notices import Notices, as_line
from seamline_plugins._shared.observations import observations, observe
from seamline_plugins._shared.shown_unasked import may_use

inject = ["agent", "tools"]

NAME = "environment"
CHANGED = "[This has changed since the session began.]"
MAX_FOLDER_BYTES = 300  # A longer path is left out, since it could fill the prompt. Relative paths work without it.
_SHELLS = {"bash": "bash", "pwsh": "PowerShell"}
_WORLD_TOOLS = {"read", "write", "edit", "grep", "glob", "terminal", *_SHELLS}
_DAYS = "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"  # strftime follows the locale.


class Config(PluginConfig):
    listing_bytes: int = Field(800, ge=0, le=100_000, description="The size of the list of files. 0 leaves it out.")


class Environment:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    async def section(self, session: Session) -> str | None:
        found = await observe(session, NAME, lambda: self.find_change(session))
        seen = observations(session, NAME)
        if found and seen[1:]:
            Notices.of(session, NAME).add(NAME, found["text"])
        _repeat_lost_notice(session)
        return seen[0]["text"] if seen else None

    async def find_change(self, session: Session) -> Json | None:
        """Return the facts and their text, or None if the model has been told the same facts."""
        today, seen = date.today(), observations(session, NAME)
        checked = session.memo(self, set[str])
        if seen and checked:  # An open session cannot move.
            where, files = seen[-1]["where"], list[str]()
        else:
            where, files = await self.describe_world(session)
        checked.add(NAME)
        has_moved = not seen or [*map(session.masked, where)] != seen[-1]["where"]
        if not has_moved and seen[-1]["date"] == today.isoformat():
            return None
        lines = [f"Date: {today} ({_DAYS[today.weekday()]})", *where, *files * has_moved]
        return {"date": today.isoformat(), "where": where, "text": "\n".join([CHANGED] * bool(seen) + lines)}

    async def describe_world(self, session: Session) -> tuple[list[str], list[str]]:
        """Return the lines about the system and the folder, and those about the files. Both need a tool that fits."""
        prefix = self.ctx.tools.prefix
        tools = {spec.name.removeprefix(prefix) for spec in self.ctx.tools.specs(session)}
        fs: Fs | None = self.ctx.service("fs", self.ctx.tools.branch)  # A profile need not have files.
        if not (fs and tools & _WORLD_TOOLS):
            return [], []
        root = await fs.resolve(session, ".")
        may_list = await may_use(self.ctx.tools, session, "glob")
        max_bytes = self.config.listing_bytes if may_list and await session.allows(root.permit("read")) else 0
        system, entries, is_cut = await _overview(fs, session, root, max_bytes)
        facts = [system, *(f"the shell is {name}" for tool, name in _SHELLS.items() if tool in tools)]
        where = [f"System: {', '.join(filter(None, facts))}"] * any(facts)
        if _bytes_in_request(root.path) <= MAX_FOLDER_BYTES:
            where.append(f"Folder: {as_line(root.path)}")
        names = [as_line(name) for name, place in entries if await session.allows(place.permit("read"))]
        if not (names or is_cut):
            return where, ["The folder had no files to list at the start."] * bool(max_bytes)
        note = ", with some subfolders not opened" * any(name.endswith("/") for name in names)
        return where, [f"The folder's files at the start{note}:", *names, *["[There are more.]"] * is_cut]


async def _overview(fs: Fs, session: Session, root: Place, max_bytes: int) -> tuple[str, list[tuple[str, Place]], bool]:
    """Return the name of the system, the top levels of the workspace, and whether its own entries were cut short."""
    if overview := getattr(type(fs.adapter()), "_overview", None):
        system, found, is_cut = await overview(fs.adapter(), session.host, max_bytes)
        places = [(name, Place(*place)._replace(world=root.world, is_remote=root.is_remote)) for name, place in found]
        return system, places, is_cut
    entries: list[tuple[str, Place]] = []  # Another package's provider has only `walk`, so list one level.
    if max_bytes:
        with suppress(OSError):
            async with aclosing(fs.walk(session, root.path, 1)) as names:
                async for name in names:
                    if (max_bytes := max_bytes - _bytes_in_request(name)) < 0:
                        return "", entries, True
                    with suppress(OSError):  # A loop of links.
                        entries.append((name, await fs.resolve(session, posixpath.join(root.path, name))))
    return "", entries, False


def _bytes_in_request(path: str) -> int:
    return len(json.dumps(as_line(path)))


def _repeat_lost_notice(session: Session) -> None:
    """After a compaction, the model would otherwise go back to the date in the system prompt."""
    notices = Notices.of(session, NAME)
    if (text := notices.latest().get(NAME)) and not notices.is_in_history(text):
        notices.add(NAME, text)


async def _around_step(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
    _repeat_lost_notice(step.session)
    return await next(step)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.agent.add_prompt(Environment(ctx, config).section, last=True)
    ctx.on("agent/step", _around_step)
