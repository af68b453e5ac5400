"""The driver for a program that prints one JSON object a line."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import ClassVar

from seamline._util import Json, logger
from seamline._util.errors import SeamlineError
from seamline.agent_cli.cli import Cli
from seamline.agent_cli.program import Program
from seamline.subagents import ToolOutput, ToolUse


class JsonLinesCli(Cli):
    """Write `arguments` and `read`. An exit status of 0 counts for nothing unless `read` has called `succeed`."""

    is_two_way: ClassVar[bool] = False  # Its input stays open for answers, and the first verdict ends the task.
    allowing: ClassVar[str] = ""  # If it cannot ask for approval: a narrower remedy than the bypass, to follow "or".

    _verdict: tuple[str | None, SeamlineError | None] | None = None

    async def arguments(self) -> Sequence[str]:
        """`option_flags` are added to these."""
        raise NotImplementedError

    async def environment(self) -> Mapping[str, str]:
        """More variables for it."""
        return {}

    async def begin(self, program: Program) -> None:
        """Hand it the task."""
        await program.write(self.job.task)
        await program.close_stdin()

    async def read(self, message: Json, program: Program) -> None:
        """Emit the events that one line stands for, and give a verdict if it holds one. The last verdict counts."""
        raise NotImplementedError

    async def conclude(self, status: int | None, program: Program) -> None:
        """Once its output has ended, for what only its exit status or its files can tell."""

    def use(self, id: str, name: str, input: Json) -> None:
        """Emit a tool call, and keep it for `refuse`."""
        self._uses[id] = use = ToolUse(id, name, input)
        self.job.emit(use)

    def refuse(self, id: str, words: str) -> None:
        """Emit the end of a call that its own checks did not allow. The first time, the user is told the remedy."""
        if not (self.job.refused or self.config.bypass_permissions):
            logger.warning("%s cannot ask for approval. %s", self.job.agent, self.remedy)
        self.job.note_refusal((self._uses.get(id) or ToolUse(id, "a tool")).gist)
        self.job.emit(ToolOutput(id, words, is_error=True))

    @property
    def remedy(self) -> str:
        narrower = f", or {self.allowing}" if self.allowing else ""
        return f"To let it do more, set {self.job.agent}.bypass_permissions{narrower}."

    def succeed(self, answer: str | None = None) -> None:
        """By default, the answer is the text after the last tool call."""
        self._verdict = answer, None

    def fail(self, message: str, code: str | None = None) -> None:
        if not message.startswith(f"{self.job.agent} "):
            message = f"{self.job.agent} failed: {message}"
        self._verdict = None, self.failure(message, code)

    async def drive(self) -> str | None:
        self._uses: dict[str, ToolUse] = {}
        async with self.started([*await self.arguments(), *self.option_flags()], await self.environment()) as program:
            feeding = asyncio.create_task(self.begin(program))  # It may print much before it reads.
            try:
                while not (self.is_two_way and self._verdict) and (message := await program.receive()) is not None:
                    await self.read(message, program)
            finally:
                feeding.cancel()
            status = await program.status()
            await self.conclude(status, program)
            answer, error = self._verdict or (None, None)
            if not error and (status or not self._verdict):
                error = self.failure(await program.ending())
        if error:
            raise error
        return answer
