"""An MCP server on the official SDK, with instructions, prompts and questions. As a program, it serves stdio."""

import asyncio
import json
from typing import Annotated

from mcp import types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.resolve import Elicit, ElicitationResult, ListRoots, Resolve
from mcp.shared.exceptions import UrlElicitationRequiredError
from pydantic import BaseModel


class Bird(BaseModel):
    name: str


def pond():
    server = MCPServer("pond", instructions="Count before you wade.", log_level="CRITICAL")
    pair, visits = asyncio.Barrier(2), []

    def which(topic: str) -> Elicit[Bird]:
        return Elicit(f"Which bird for {topic}?", Bird)

    def roots() -> ListRoots:
        return ListRoots()

    @server.tool()
    def ask(topic: str, answer: Annotated[ElicitationResult[Bird], Resolve(which)]) -> str:
        """Asks in the way of the connection's protocol."""
        return answer.data.name if answer.action == "accept" else answer.action

    @server.tool()
    async def ask_together(topic: str, ctx: Context) -> str:
        """Asks once two calls are running. Only for the protocols with a handshake."""
        await pair.wait()
        answer = await ctx.elicit(f"Which bird for {topic}?", Bird)
        return answer.data.name if answer.action == "accept" else answer.action

    @server.tool()
    def pay() -> str:
        visits.append(None)
        if len(visits) % 2:
            visit = types.ElicitRequestURLParams(message="Pay first.", url="https://pay.test/1", elicitation_id="1")
            raise UrlElicitationRequiredError([visit])
        return "paid"

    @server.tool()
    def where(given: Annotated[types.ListRootsResult, Resolve(roots)]) -> str:
        return json.dumps([str(root.uri) for root in given.roots])

    @server.tool()
    def count() -> list[Bird]:
        return [Bird(name="heron"), Bird(name="wren")]

    @server.tool()
    async def learn(ctx: Context) -> str:
        server.prompt("learnt")(lambda: "New.")
        await ctx.notify_prompts_changed()
        if ctx.protocol_version < "2026":
            await ctx.session.send_prompt_list_changed()
        return "learnt"

    @server.prompt()
    def survey(place: str, season: str = "spring") -> str:
        """Plan a survey."""
        return f"Survey {place} in {season}."

    return server


if __name__ == "__main__":
    pond().run()
