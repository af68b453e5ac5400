"""The `slash` seam: commands, such as /undo, that the user types in the chat or the web app."""

import inspect
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from seamline._kernel.registry import Seam
from seamline._util.errors import PluginCode, SeamlineError, suggest
from seamline.sessions import Session

__all__ = ["Command", "Prompt", "Slash", "Typed"]

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Typed:
    """A command as the user gave it. It runs between turns."""

    session: Session
    argument: str = ""  # All that follows the name.
    model: str | None = None  # What the user has chosen for this session, if anything.
    name: str = ""  # Without the slash.


@dataclass(frozen=True)
class Prompt:
    """What a command returns to start a turn, as if the user had typed this."""

    text: str


class Command(Protocol):
    """What `@ctx.slash.command` makes of a function."""

    description: str

    async def run(self, typed: Typed) -> str | Prompt | None:
        """Text is shown to the user as Markdown. A `SeamlineError` is shown too, and the session goes on."""


class Slash(Seam[Command]):
    requires = ("run",)
    events = ("run",)
    routed = True
    may_be_empty = True

    def command(self, function: Function) -> Function:
        """Make a command of a function of `Typed`, sync or async. Its name and docstring are the command's."""
        self.register([function.__name__.replace("_", "-")], _Function(function))
        return function

    def descriptions(self) -> dict[str, str]:
        return {name: self.adapter(name).description for name in self.routes}

    def find(self, name: str) -> Command:
        if name not in self.routes:
            raise SeamlineError("USAGE", f'there is no command "/{name}". {suggest(name, self.routes)}')
        return self.adapter(name)

    async def run(self, typed: Typed) -> str | Prompt | None:
        """The command `typed.name`, through any `slash/run` middleware."""
        run = self.chain("run", lambda typed: self.find(typed.name).run(typed))
        with PluginCode():
            result: str | Prompt | None = await run(typed)
        return result

    def route_name(self, route: str) -> str:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", route):
            raise SeamlineError("BAD_PLUGIN", f'"{route}" cannot name a command. Use small letters, digits and -.')
        return route


class _Function:
    def __init__(self, function: Callable[[Typed], Any]) -> None:
        self.function = function
        self.description = (inspect.getdoc(function) or "").partition("\n")[0]

    async def run(self, typed: Typed) -> Any:
        value = self.function(typed)
        return await value if isinstance(value, Awaitable) else value
