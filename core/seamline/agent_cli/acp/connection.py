"""The library's connection, over a running program. Importing the library is slow, so only a task imports this."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from acp import RequestError
from acp.connection import Connection

from seamline._util import Json
from seamline.agent_cli.program import Program


class Rejected(Exception):
    """The agent has answered a request with a JSON-RPC error."""

    def __init__(self, error: Json) -> None:
        self.error = error


class Link:
    """Messages stay plain JSON, since the library's models refuse much that real agents send."""

    def __init__(
        self, program: Program, hear: Callable[[Json], None], decide: Callable[[Json], Awaitable[Json | None]]
    ) -> None:
        self.program = program
        self._hear, self._decide = hear, decide
        self._fault: Exception | None = None  # The library would only log it, with a traceback.
        self._deciding: set[asyncio.Future[Json | None]] = set()
        self._is_cancelled = False
        self._connection = Connection(self._handle, self)

    async def call(self, method: str, params: Json) -> Json:
        """Raises `Rejected`, or `ConnectionError` if the program has ended first."""
        try:
            result = await self._connection.send_request(method, params)
        except RequestError as error:
            raise Rejected(error.to_error_obj()) from None
        except ConnectionError as error:
            raise self._fault or error from None
        return result if isinstance(result, dict) else {}

    async def cancel(self, session_id: str) -> None:
        """Ask it to end its turn, and withdraw its questions from the user."""
        self._is_cancelled = True
        for decision in self._deciding:
            decision.cancel()
        await self._connection.send_notification("session/cancel", {"sessionId": session_id})

    async def aclose(self) -> None:
        await self._connection.close()
        await asyncio.gather(*self._deciding, return_exceptions=True)

    async def send(self, message: Json) -> None:
        await self.program.send(message)

    async def receive(self) -> Json | None:
        """An update is heard here, and not in a task of the library's, so that its place among the replies is sure."""
        try:
            while (message := await self.program.receive()) is not None:
                match message:
                    case {"method": "session/update", "params": dict(params)} if "id" not in message:
                        self._hear(params)
                    case {"id": id, "error": error} if error and "method" not in message:
                        return {"id": id, "error": error if isinstance(error, dict) else {"message": str(error)}}
                    case _:
                        return message
        except Exception as fault:
            self._fault = fault
        return None

    async def close(self) -> None:
        """The program is not this one's to end."""

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if is_notification:
            return None
        if method != "session/request_permission" or not isinstance(params, dict):
            raise RequestError.method_not_found(method)
        if not self._is_cancelled:
            self._deciding.add(decision := asyncio.ensure_future(self._decide(params)))
            decision.add_done_callback(self._deciding.discard)
            try:
                outcome = await decision
            except asyncio.CancelledError:
                if not self._is_cancelled:
                    raise
            except Exception as fault:
                self._fault = fault
                await self._connection.close()
            else:
                if outcome is None:
                    raise RequestError(-32603, "Nobody is there to answer this.")
                return {"outcome": outcome}
        return {"outcome": {"outcome": "cancelled"}}
