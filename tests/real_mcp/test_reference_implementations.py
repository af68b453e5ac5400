"""The MCP project's own servers and TypeScript clients, from npm, in a network namespace."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from rig.box import OUTER_ENV, SEAMLINE, of_type, parse_lines
from rig.netns import PROGRAMS, loopback_namespace

pytestmark = [pytest.mark.slow, pytest.mark.needs("node", "npm", *PROGRAMS)]

PNG = b"\x89PNG\r\n\x1a\n....IEND...."


@pytest.fixture(scope="module")
def npm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("npm")
    for name in ("package.json", "client.js"):
        shutil.copy(Path(__file__).with_name(name), folder)
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=folder, env=OUTER_ENV, check=True, timeout=600)
    return folder


@pytest.fixture
def enter():
    with loopback_namespace() as prefix:
        yield prefix


def results_of(box, enter, server, *calls):
    box.write("servers.json", json.dumps({"mcpServers": {"s": server}}))
    replies = [{"tool": f"s__{tool}", "input": input} for tool, input in calls] + ["Done."]
    rows = [{"name": "mcp-client", "config": {"file": "servers.json"}}, {"id": "mock", "config": {"replies": replies}}]
    box.write("p.yaml", json.dumps({"extends": "mock", "plugins": rows}))
    ran = box.run(*enter[1:], SEAMLINE, "--patch", "p.yaml", "--approve", "all", "--json", "go", program=enter[0])
    assert not ran.stderr
    return of_type(parse_lines(ran.stdout), "tool/result")


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
def test_the_everything_server(box, npm, enter, transport):
    program = str(npm / "node_modules/.bin/mcp-server-everything")
    server = {"command": program}
    if transport != "stdio":
        errors = box.start(*enter[1:], program, transport, program=enter[0]).stderr
        assert any("port 3001" in line for line in errors)
        server = {"url": f"http://127.0.0.1:3001/{'sse' if transport == 'sse' else 'mcp'}"}
    total, image, structured, links, listed, resource, long, wrong = results_of(
        box,
        enter,
        server,
        ("get-sum", {"a": 20, "b": 22}),
        ("get-tiny-image", {}),
        ("get-structured-content", {"location": "Chicago"}),
        ("get-resource-links", {"count": 2}),
        ("list_resources", {}),
        ("read_resource", {"uri": "demo://resource/dynamic/text/1"}),
        ("echo", {"message": "x" * 1_100_000}),
        ("get-sum", {"a": "x"}),
    )
    assert "42" in str(total) and image["content"][1]["media_type"] == "image/png" and "humidity" in str(structured)
    assert (
        "[Resource demo://" in str(links) and "demo://resource/static" in str(listed) and "Resource 1" in str(resource)
    )
    assert "1,100,006 characters" in str(long) and wrong["is_error"]


def test_the_filesystem_server(box, npm, enter):
    box.write("a.png", PNG)
    box.write("../private.txt", "hidden-value")
    _, text, image, outside = results_of(
        box,
        enter,
        {"command": str(npm / "node_modules/.bin/mcp-server-filesystem"), "args": ["."]},
        ("write_file", {"path": "b.txt", "content": "heron"}),
        ("read_text_file", {"path": "b.txt"}),
        ("read_media_file", {"path": "a.png"}),
        ("read_text_file", {"path": "../private.txt"}),
    )
    assert (box.work / "b.txt").read_text() == text["content"][0]["text"] == "heron"
    assert (
        [each["type"] for each in image["content"]] == ["image"]
        and outside["is_error"]
        and "hidden" not in str(outside)
    )


@pytest.mark.parametrize("major", ["1", "2"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_typescript_client_uses_our_server(box, npm, enter, major, transport):
    box.write("a.txt", "alpha")
    box.write("a.png", PNG)
    box.write("../private.txt", "hidden-value")
    target = [SEAMLINE, "--profile", "mcp-server", "--set", f"mcp-server.transport={transport}"]
    if transport == "http":
        said = box.start(*enter[1:], *target, program=enter[0]).stderr.readline()
        target = re.search(r"(http\S+) .*Bearer (\S+)", said).groups()
    given = json.loads(box.run(*enter[1:], "node", npm / "client.js", major, *target, program=enter[0]).stdout)
    text, image, refused = given["results"]
    assert given["tools"] == ["bash", "edit", "glob", "grep", "read", "write"] and text["content"][0]["text"] == "alpha"
    assert image["content"][0]["mimeType"] == "image/png" and refused["isError"] and "hidden" not in str(refused)
