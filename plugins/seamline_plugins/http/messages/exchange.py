"""One request to a model, from the caller's body to the events of the reply."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from seamline.llm import Llm, LlmError, Request
from seamline_plugins.http.messages.body import Ask
from seamline_plugins.http.messages.history import check_answerable
from seamline_plugins.http.messages.notes import Notes
from seamline_plugins.http.messages.reply import ReplyWriter
from seamline_plugins.http.messages.request import with_options, with_prompt
from seamline_plugins.http.messages.sessions import SessionPool
from seamline_plugins.http.messages.thinking import is_about_thinking, with_thinking, without_thinking

Emit = Callable[[list[dict[str, Any]]], Awaitable[None]]


class Exchange:
    def __init__(self, llm: Llm, pool: SessionPool, address: Request, ask: Ask) -> None:
        self.llm = llm
        self.pool = pool
        self.ask = ask
        self.notes = notes = Notes()
        request = with_prompt(address, ask, notes)
        check_answerable(request.messages)
        self.request = with_thinking(with_options(request, ask, llm, notes), ask, llm, notes)
        self.writer = ReplyWriter(ask, self.request)
        self.has_begun = False

    async def run(self, emit: Emit) -> None:
        """Calls `emit` for each of the model's chunks, with the events, if any, that follow `writer.start()`."""
        async with self.pool.lent(self.request) as session:
            request = replace(self.request, session=session)
            try:
                await self._relay(request, emit)
            except LlmError as error:
                if self.has_begun or not (request.thinking and is_about_thinking(error)):
                    raise
                await self._relay(without_thinking(request, self.ask, self.notes), emit)

    async def _relay(self, request: Request, emit: Emit) -> None:
        async with aclosing(self.llm.stream(request)) as chunks:
            async for chunk in chunks:
                self.has_begun = True
                await emit(list(self.writer.write(chunk)))
