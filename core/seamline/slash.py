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
    """A command that the user typed. Commands run between turns."""

    session: Session
    argument: str = ""  # The text after the name.
    model: str | None = None  # The model that the user chose for this session, if any.
    name: str = ""  # Without the slash.


@dataclass(frozen=True)
class Prompt:
    """A command returns this to start a turn, as if the user had typed `text`."""

    text: str


class Command(Protocol):
    """A slash command. `@ctx.slash.command` makes one from a function."""

    description: str

    async def run(self, typed: Typed) -> str | Prompt | None:
        """Return Markdown to show, a `Prompt`, or None. A `SeamlineError` is shown, and the session continues."""


class Slash(Seam[Command]):
    """Registers and runs slash commands. A command's name is its route."""

    requires = ("run",)
    events = ("run",)
    routed = True
    may_be_empty = True

    def command(self, function: Function) -> Function:
        """Register a sync or async function that takes a `Typed`. Its name and docstring become the command's."""
        self.register([function.__name__.replace("_", "-")], _FunctionCommand(function))
        return function

    def descriptions(self) -> dict[str, str]:
        return {name: self.adapter(name).description for name in self.routes}

    def find(self, name: str) -> Command:
        if name not in self.routes:
            raise SeamlineError("USAGE", f'there is no command "/{name}". {suggest(name, self.routes)}')
        return self.adapter(name)

    async def run(self, typed: Typed) -> str | Prompt | None:
        """Run the command `typed.name` through the `slash/run` middleware."""
        run = self.chain("run", lambda typed: self.find(typed.name).run(typed))
        with PluginCode():
            result: str | Prompt | None = await run(typed)
        return result

    def route_name(self, route: str) -> str:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", route):
            raise SeamlineError("BAD_PLUGIN", f'"{route}" cannot name a command. Use a-z, 0-9 and -.')
        return route


class _FunctionCommand:
    def __init__(self, function: Callable[[Typed], Any]) -> None:
        self.function = function
        self.description = (inspect.getdoc(function) or "").partition("\n")[0]

    async def run(self, typed: Typed) -> Any:
        value = self.function(typed)
        return await value if isinstance(value, Awaitable) else value
