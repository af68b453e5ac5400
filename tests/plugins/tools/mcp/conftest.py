import asyncio
import socket

import pytest
import uvicorn

from rig.sdk_mcp_server import pond


@pytest.fixture
async def pond_url():
    """The URL of the SDK's server, on streamable HTTP."""
    config = uvicorn.Config(pond().streamable_http_app(), log_config=None, ws="none", timeout_graceful_shutdown=0)
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        task = asyncio.create_task(server.serve([listener]))
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        server.should_exit = True
        await task
