"""The `slash` seam: commands, such as /undo, that the user types in place of a message."""

import inspect
import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from seamline._kernel.registry import Seam
from seamline._util.errors import PluginCode, SeamlineError, suggest
from seamline.llm import Input, Text
from seamline.sessions import Session

__all__ = ["Command", "Prompt", "Slash", "Typed"]

Function = TypeVar("Function", bound=Callable[..., Any])
# A command's name, and then its argument. A name such as `github:review` starts with the source of the command.
_LINE = re.compile(r"/([a-z][a-z0-9-]*|[A-Za-z][A-Za-z0-9_-]*:[A-Za-z0-9_-]+)(?:\s+(.*))?", re.DOTALL)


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
    attachments: Sequence[Input] = ()  # Images, and more text, that follow `text` in the message.

    @property
    def content(self) -> str | list[Input]:
        """The task for `ctx.agent.run`."""
        if not self.attachments:
            return self.text
        return [Text(self.text), *self.attachments] if self.text.strip() else list(self.attachments)


class Command(Protocol):
    """A slash command. `@ctx.slash.command` makes one from a function."""

    description: str

    async def run(self, typed: Typed) -> str | Prompt | None:
        """Return Markdown to show, a `Prompt`, or None. A `SeamlineError` is shown, and the session continues."""


class _Sources(list[Callable[[Session | None], Mapping[str, Command]]]):
    """The functions that rows passed to `Slash.add_source`."""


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

    def add_source(self, source: Callable[[Session | None], Mapping[str, Command]]) -> None:
        """Add commands that change during a run, or differ between sessions. They never replace a registered command.

        `source` returns a session's commands by name. For None, it returns the commands that every session has.
        """
        self.shared(_Sources).append(source)
        self.mark_as_middleware()

    def descriptions(self, session: Session | None = None) -> dict[str, str]:
        return {name: command.description for name, command in self._commands(session).items()}

    def find(self, name: str, session: Session | None = None) -> Command:
        if name not in (commands := self._commands(session)):
            raise SeamlineError("USAGE", f'there is no command "/{name}". {suggest(name, commands)}')
        return commands[name]

    @staticmethod
    def split(line: str) -> tuple[str, str] | None:
        """Return the name and the argument, if the line has the form of a command."""
        found = _LINE.fullmatch(line.rstrip())
        return (found[1], found[2] or "") if found else None

    def parse(self, session: Session, line: str, model: str | None = None) -> Typed | None:
        """Return the command that a task calls, or None for a message such as "/tmp is full".

        An unknown name of the form `/source:name` raises `USAGE`, because its source may have failed to start.
        """
        name, argument = self.split(line) or ("", "")
        if name in (commands := self._commands(session)):
            return Typed(session, argument, model, name)
        if ":" in name and self.shared(_Sources):
            advice = f"{suggest(name, commands)} To send the line as text, put a space first."
            raise SeamlineError("USAGE", f'there is no command "/{name}". {advice}')
        return None

    async def run(self, typed: Typed) -> str | Prompt | None:
        """Run the command `typed.name` through the `slash/run` middleware."""
        run = self.chain("run", lambda typed: self.find(typed.name, typed.session).run(typed))
        with PluginCode():
            result: str | Prompt | None = await run(typed)
        return result

    def route_name(self, route: str) -> str:
        if not re.fullmatch(r"[a-z][a-z0-9-]*", route):
            raise SeamlineError("BAD_PLUGIN", f'"{route}" cannot name a command. Use a-z, 0-9 and -.')
        return route

    def _commands(self, session: Session | None) -> dict[str, Command]:
        commands = self.adapters
        for source in self.shared(_Sources):
            commands |= {name: command for name, command in source(session).items() if name not in commands}
        return commands


class _FunctionCommand:
    def __init__(self, function: Callable[[Typed], Any]) -> None:
        self.function = function
        self.description = (inspect.getdoc(function) or "").partition("\n")[0]

    async def run(self, typed: Typed) -> Any:
        value = self.function(typed)
        return await value if isinstance(value, Awaitable) else value
