"""The driver for a program that serves JSON-RPC, with one message per line."""

from collections.abc import Callable
from itertools import count
from typing import Any

from seamline._util import Json
from seamline.agent_cli.cli import Cli
from seamline.agent_cli.program import Program

_IDS = count(1)
_METHOD_NOT_FOUND = -32601


class JsonRpcCli(Cli):
    """A driver for JSON-RPC. Implement `drive` with `call` and `listen`, and override `hear` and `answer`."""

    def hear(self, method: str, params: Json) -> None:
        """Handle a notification from the program."""

    async def answer(self, method: str, params: Json) -> Json | None:
        """Return the result for a request from the program, or None if the method is unknown."""
        return None

    async def notify(self, program: Program, method: str) -> None:
        await program.send({"jsonrpc": "2.0", "method": method})

    async def call(self, program: Program, method: str, **params: Any) -> Any:
        """Send a request, without the parameters that are None. Return its result, or raise its error."""
        id, given = next(_IDS), {name: value for name, value in params.items() if value is not None}
        await program.send({"jsonrpc": "2.0", "id": id, "method": method, "params": given})
        response = await self.listen(program, lambda message: message.get("id") == id and "method" not in message)
        if error := response.get("error"):
            raise self.failure(f"{self.job.agent} refused {method}: {error['message']}")
        return response.get("result")

    async def listen(self, program: Program, until: Callable[[Json], object]) -> Json:
        """Pass messages to `hear` and `answer` until a message satisfies `until`, and return that message."""
        while (message := await program.receive()) is not None:
            method, params = message.get("method"), message.get("params") or {}
            if method and "id" in message:
                result = await self.answer(method, params)
                unknown = {"code": _METHOD_NOT_FOUND, "message": f"Seamline has no {method}."}
                reply = {"error": unknown} if result is None else {"result": result}
                await program.send({"jsonrpc": "2.0", "id": message["id"], **reply})
            elif method:
                self.hear(method, params)
            if until(message):
                return message
        raise self.failure(await program.ending())
