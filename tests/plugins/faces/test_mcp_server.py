"""`--profile mcp-server`, as a process, with the SDK's client and with our own."""

import asyncio
import json
import re
import signal
import subprocess

import httpx
import pytest
from mcp import Client, StdioServerParameters

from rig.agent import play
from rig.box import SEAMLINE, eventually, is_alive, of_type, parse_lines
from rig.mcp import with_servers
from seamline.testing import calls

SERVE = "--profile", "mcp-server"
SHOUT = '''
from seamline import hookimpl

inject = ["tools"]

@hookimpl
def apply(ctx):
    @ctx.tools.tool
    def shout(text: str) -> str:
        """Shout."""
        print("a stray print")
        return text.upper()
'''


@pytest.mark.needs("bash")
async def test_every_tool_is_served_under_the_policy_and_logged(box):
    box.write("shout.py", SHOUT)
    box.write("p.yaml", "plugins: [{name: ./shout.py}, {id: approvals, config: {allow: {command: [sh]}}}]")
    box.write("a.png", b"\x89PNG\r\n\x1a\n....IEND....")
    box.write(".env", "hidden")
    server = StdioServerParameters(command=str(SEAMLINE), args=[*SERVE, "--patch", "p.yaml"], env=box.env)
    async with Client(server) as client:
        tools = {tool.name: tool for tool in (await client.list_tools()).tools}
        assert tools["read"].annotations.read_only_hint and not tools["shout"].annotations.read_only_hint
        assert not box.logs()
        assert (await client.call_tool("shout", {"text": "hi"})).content[0].text == "HI"
        assert (await client.call_tool("read", {"path": "a.png"})).content[0].mime_type == "image/png"
        for name, arguments, said in (
            ("read", {"path": ".env"}, "Not allowed"),
            ("bash", {"command": "touch x"}, "Not allowed"),
            ("shout", {"txt": 1}, "Invalid arguments"),
            ("shuot", {}, 'Did you mean "shout"?'),
        ):
            result = await client.call_tool(name, arguments)
            assert result.is_error and said in result.content[0].text
        call = asyncio.create_task(client.call_tool("bash", {"command": "sh -c 'echo $$ > pid; exec sleep 60'"}))
        assert await asyncio.to_thread(eventually, lambda: (pid := box.work / "pid").exists() and pid.read_text())
        call.cancel()
        assert await asyncio.to_thread(eventually, lambda: not is_alive(int((box.work / "pid").read_text())))
    log = parse_lines(box.logs()[0].read_text())
    assert len(of_type(log, "tool/call")) == len(of_type(log, "tool/result")) == 7
    assert "NO_SESSION" in box.run("--continue", "hi", status=2).stderr


@pytest.mark.long
async def test_over_http_it_needs_its_token_and_ends_on_a_signal(box):
    box.write("a.txt", "alpha")
    process = box.start(*SERVE, "--set", "mcp-server.transport=http", "--set", "mcp-server.port=0")
    url, token = re.search(r"(http\S+) .*Bearer (\S+)", process.stderr.readline()).groups()
    bearer = {"Authorization": f"Bearer {token}"}
    async with httpx.AsyncClient(timeout=20) as web:
        for headers, status in (
            ({}, 401),
            ({"Authorization": "Bearer wrong"}, 401),
            (bearer | {"Origin": "http://elsewhere.example"}, 403),
        ):
            assert (await web.post(url, json={}, headers=headers)).status_code == status
    servers = with_servers(far={"url": url, "headers": bearer}, locked={"url": url})
    done, absent = await play(calls("far__read", path="a.txt"), calls("locked__read"), patch=servers, approve="all")
    assert done.text == "alpha" and "no tool" in absent.text

    port = f"mcp-server.port={httpx.URL(url).port}"
    assert "Set another" in box.run(*SERVE, "--set", "mcp-server.transport=http", "--set", port, status=1).stderr
    process.send_signal(signal.SIGTERM)
    assert "Traceback" not in process.communicate(timeout=20)[1] and process.returncode == 143


@pytest.mark.long
def test_a_signal_ends_it_cleanly_while_it_waits_on_stdin(box):
    process = box.start(*SERVE, stdin=subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    for id, (method, params) in enumerate(
        [("initialize", hello), ("tools/call", {"name": "glob", "arguments": {"pattern": "*"}})]
    ):
        print(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}), file=process.stdin, flush=True
        )
        assert "result" in json.loads(process.stdout.readline())
    process.send_signal(signal.SIGTERM)
    assert process.wait(20) == 143 and not process.stderr.read()
    assert not box.logs()[0].with_suffix(".pid").exists()


def test_it_does_not_hand_over_the_home_folder_unasked(box):
    box.env["HOME"] = str(box.work)
    assert "--set mcp-server.workspace=FOLDER" in box.run(*SERVE, status=2).stderr
