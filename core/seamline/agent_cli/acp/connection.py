"""The ACP library's connection, over a running program. The library is slow to import, so this module loads late."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from acp import RequestError
from acp.connection import Connection

from seamline._util import Json
from seamline.agent_cli.program import Program


class RpcError(Exception):
    """The agent answered a request with a JSON-RPC error."""

    def __init__(self, error: Json) -> None:
        self.error = error


class AcpConnection:
    """Exchanges messages as plain JSON, because the library's models reject much of what real agents send."""

    def __init__(
        self, program: Program, on_update: Callable[[Json], None], on_request: Callable[[Json], Awaitable[Json | None]]
    ) -> None:
        self.program = program
        self._on_update, self._on_request = on_update, on_request
        self._error: Exception | None = None  # Kept for `call` to raise. The library would only log it.
        self._decisions: set[asyncio.Future[Json | None]] = set()
        self._is_cancelled = False
        self._connection = Connection(self._handle, self)

    async def call(self, method: str, params: Json) -> Json:
        """Send a request. Raise `RpcError`, or `ConnectionError` if the program ends first."""
        try:
            result = await self._connection.send_request(method, params)
        except RequestError as error:
            raise RpcError(error.to_error_obj()) from None
        except ConnectionError as error:
            raise self._error or error from None
        return result if isinstance(result, dict) else {}

    async def cancel(self, session_id: str) -> None:
        """Ask the agent to end its turn, and withdraw its open questions from the user."""
        self._is_cancelled = True
        for decision in self._decisions:
            decision.cancel()
        await self._connection.send_notification("session/cancel", {"sessionId": session_id})

    async def aclose(self) -> None:
        await self._connection.close()
        await asyncio.gather(*self._decisions, return_exceptions=True)

    async def send(self, message: Json) -> None:
        await self.program.send(message)

    async def receive(self) -> Json | None:
        """Return the next message for the library. Updates are handled here, to keep them in order with the replies."""
        try:
            while (message := await self.program.receive()) is not None:
                match message:
                    case {"method": "session/update", "params": dict(params)} if "id" not in message:
                        self._on_update(params)
                    case {"id": id, "error": error} if error and "method" not in message:
                        return {"id": id, "error": error if isinstance(error, dict) else {"message": str(error)}}
                    case _:
                        return message
        except Exception as error:
            self._error = error
        return None

    async def close(self) -> None:
        """Do nothing. The library calls this, but the driver ends the program."""

    async def _handle(self, method: str, params: Any, is_notification: bool) -> Json | None:
        if is_notification:
            return None
        if method != "session/request_permission" or not isinstance(params, dict):
            raise RequestError.method_not_found(method)
        if not self._is_cancelled:
            self._decisions.add(decision := asyncio.ensure_future(self._on_request(params)))
            decision.add_done_callback(self._decisions.discard)
            try:
                outcome = await decision
            except asyncio.CancelledError:
                if not self._is_cancelled:
                    raise
            except Exception as error:
                self._error = error
                await self._connection.close()
            else:
                if outcome is None:
                    raise RequestError(-32603, "Nobody is there to answer this.")
                return {"outcome": outcome}
        return {"outcome": {"outcome": "cancelled"}}
