"""The client, against the Python SDK's own server over HTTP."""

import asyncio
import gc
import socket
from contextlib import asynccontextmanager

import pytest
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from starlette.responses import Response

from rig.agent import play, scripted
from rig.mcp import with_servers
from seamline import __version__
from seamline.testing import calls


def calculator():
    server = MCPServer("calc", log_level="CRITICAL")

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    async def learn(ctx: Context) -> str:
        server.add_tool(lambda: "new", name="learnt")
        await ctx.notify_tools_changed()
        await asyncio.sleep(0.1)  # The news travels on another connection than this result.
        return "learnt"

    server.resource("calc://pi", name="pi", description="A constant.")(lambda: "3.14")
    server.resource("calc://square/{n}", name="square")(lambda n: str(int(n) ** 2))
    return server


@asynccontextmanager
async def serving(transport="http", port=0, seen=None, refusing=()):
    inner = calculator().sse_app() if transport == "sse" else calculator().streamable_http_app()

    async def app(scope, receive, send):
        if seen is not None and scope["type"] == "http":
            seen.append(dict(scope["headers"]))
        await (Response(status_code=401) if refusing and scope["type"] == "http" else inner)(scope, receive, send)

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=0))
    with socket.create_server(("127.0.0.1", port)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            await task


def at(port, transport="http", **settings):
    url = f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
    return {"patch": with_servers(calc={"url": url, **settings}), "approve": "all"}


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_tools_resources_and_changes_work_with_the_headers_sent(transport):
    steps = (
        calls("calc__add", a=20, b=22),
        calls("calc__list_resources"),
        calls("calc__read_resource", uri="calc://square/7"),
    )
    async with serving(transport, seen=(seen := [])) as port:
        results = await play(
            *steps, calls("calc__learn"), calls("calc__learnt"), **at(port, transport, headers={"X-Key": "k"})
        )
    assert [each.text for each in results] == [
        "42",
        "calc://square/{n}  square\ncalc://pi  A constant.",
        "49",
        "learnt",
        "new",
    ]
    assert {(each[b"x-key"], each[b"user-agent"].decode()) for each in seen} == {(b"k", f"seamline/{__version__}")}


@pytest.mark.filterwarnings("ignore:Unclosed <MemoryObject")  # The SDK's SSE server, when it is cut off.
@pytest.mark.parametrize("transport", ["http", "sse"])
@pytest.mark.long
async def test_a_server_that_was_down_is_used_again_when_it_is_back(transport):
    async with serving(transport) as port:
        harness, model = scripted(*[calls("calc__add", a=1, b=2), "done"] * 3, **at(port, transport))
        await harness.__aenter__()
        id = (await harness.run("go")).session_id
    try:
        await harness.run("go", resume=id)
        async with serving(transport, port):
            await harness.run("go", resume=id)
    finally:
        await harness.__aexit__()
        gc.collect()
    up, down, back = model.results
    assert (up.text, down.is_error, back.text) == ("3", True, "3") and f"127.0.0.1:{port}" in down.text


async def test_the_wrong_transport_says_which_to_try(caplog):
    async with serving("sse") as port:
        await play(patch=with_servers(calc={"url": f"http://127.0.0.1:{port}/sse?key=hidden", "transport": "http"}))
    [warning] = [record.getMessage() for record in caplog.records if record.name == "seamline"]
    assert "try transport: sse" in warning and "hidden" not in warning


async def test_a_token_that_expires_in_mid_session_says_so():
    async with serving(refusing=(expired := [])) as port:
        [result] = await play(lambda request: expired.append(True) or calls("calc__add", a=1, b=2), **at(port))
    assert "answered 401" in result.text and "a valid token" in result.text


async def test_calls_that_a_restarted_server_refused_unread_are_all_sent_again():
    async with serving() as port:
        harness, _ = scripted(
            calls("calc__add", a=1, b=2), lambda request: request.messages[-1].text, **at(port, handshake=True)
        )
        await harness.__aenter__()
    async with serving(port=port):
        try:
            assert [each.text for each in await asyncio.gather(*map(harness.run, "abcd"))] == ["3"] * 4
        finally:
            await harness.__aexit__()
