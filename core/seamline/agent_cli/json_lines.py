"""The driver for a program that prints one JSON object per line."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import ClassVar

from seamline._util import Json, logger
from seamline._util.errors import SeamlineError
from seamline.agent_cli.cli import Cli
from seamline.agent_cli.program import Program
from seamline.subagents import ToolOutput, ToolUse


class JsonLinesCli(Cli):
    """A driver for JSON lines. Implement `arguments` and `read`.

    The task succeeds only if `succeed` is called. An exit status of 0 is not enough.
    """

    is_two_way: ClassVar[bool] = False  # Whether stdin stays open. If so, `succeed` or `fail` ends the task at once.
    allowing: ClassVar[str] = ""  # How to allow more without the bypass. `remedy` puts this text after "or".

    _result: tuple[str | None, SeamlineError | None] | None = None

    async def arguments(self) -> Sequence[str]:
        """Return the program's arguments. The driver appends `option_flags()`."""
        raise NotImplementedError

    async def environment(self) -> Mapping[str, str]:
        """Return extra environment variables for the program."""
        return {}

    async def begin(self, program: Program) -> None:
        """Send the task. By default, write it to stdin and close stdin."""
        await program.write(self.job.task)
        await program.close_stdin()

    async def read(self, message: Json, program: Program) -> None:
        """Handle one line of output: emit events, and call `succeed` or `fail`. The last such call counts."""
        raise NotImplementedError

    async def conclude(self, status: int | None, program: Program) -> None:
        """Handle the end of the output. Override this to get results from the exit status or the program's files."""

    def use(self, id: str, name: str, input: Json) -> None:
        """Emit a tool call, and remember it for `refuse`."""
        self._uses[id] = use = ToolUse(id, name, input)
        self.job.emit(use)

    def refuse(self, id: str, words: str) -> None:
        """Report that the program's own checks refused a tool call. The first refusal also warns the user."""
        if not (self.job.refused or self.config.bypass_permissions):
            logger.warning("%s cannot ask for approval. %s", self.job.agent, self.remedy)
        self.job.note_refusal((self._uses.get(id) or ToolUse(id, "a tool")).gist)
        self.job.emit(ToolOutput(id, words, is_error=True))

    @property
    def remedy(self) -> str:
        """Advice on how to give the program more permissions."""
        alternative = f", or {self.allowing}" if self.allowing else ""
        return f"To let it do more, set {self.job.agent}.bypass_permissions{alternative}."

    def succeed(self, answer: str | None = None) -> None:
        """Mark the task as done. By default, the answer is the text after the last tool call."""
        self._result = answer, None

    def fail(self, message: str, code: str | None = None) -> None:
        """Mark the task as failed. The driver raises the error after the program ends."""
        if not message.startswith(f"{self.job.agent} "):
            message = f"{self.job.agent} failed: {message}"
        self._result = None, self.failure(message, code)

    async def drive(self) -> str | None:
        self._uses: dict[str, ToolUse] = {}
        async with self.started([*await self.arguments(), *self.option_flags()], await self.environment()) as program:
            sending = asyncio.create_task(self.begin(program))  # The program may print a lot before it reads.
            try:
                while not (self.is_two_way and self._result) and (message := await program.receive()) is not None:
                    await self.read(message, program)
            finally:
                sending.cancel()
            status = await program.status()
            await self.conclude(status, program)
            answer, error = self._result or (None, None)
            if not error and (status or not self._result):
                error = self.failure(await program.ending())
        if error:
            raise error
        return answer
