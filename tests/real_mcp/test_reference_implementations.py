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
# A user who types a name, and otherwise takes a question's default or first choice.
USER = """
from seamline import hookimpl

inject = ["user"]


class User:
    async def ask(self, session, question):
        if "legal name" in question.text:
            return "Ada"
        return next((each for each in question.choices if each.startswith(("(keep", "(skip"))), question.choices[0])


@hookimpl
def apply(ctx):
    ctx.user.register(["scripted"], User())
"""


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
    return of_type(events_of(box, enter, server, *calls), "tool/result")


def events_of(box, enter, server, *calls, task="go"):
    box.write("servers.json", json.dumps({"mcpServers": {"s": server}}))
    replies = [{"tool": f"s__{tool}", "input": input} for tool, input in calls] + ["Done."]
    rows = [{"name": "mcp-client", "config": {"file": "servers.json"}}, {"id": "mock", "config": {"replies": replies}}]
    rows.append({"id": "user", "name": str(box.write("user.py", USER))})
    box.write("p.yaml", json.dumps({"extends": "mock", "plugins": rows}))
    ran = box.run(*enter[1:], SEAMLINE, "--patch", "p.yaml", "--approve", "all", "--json", task, program=enter[0])
    assert not ran.stderr
    return parse_lines(ran.stdout)


@pytest.fixture(params=["stdio", "streamableHttp", "sse"])
def everything(box, npm, enter, request):
    transport = request.param
    program = str(npm / "node_modules/.bin/mcp-server-everything")
    server = {"command": program}
    if transport != "stdio":
        errors = box.start(*enter[1:], program, transport, program=enter[0]).stderr
        assert any("port 3001" in line for line in errors)
        server = {"url": f"http://127.0.0.1:3001/{'sse' if transport == 'sse' else 'mcp'}"}
    return server


def test_the_everything_server(box, enter, everything):
    total, image, structured, links, listed, resource, long, wrong = results_of(
        box,
        enter,
        everything,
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
    assert str(structured).count("humidity") == 1


def test_the_everything_servers_instructions_prompts_questions_and_roots(box, enter, everything):
    steps = [
        ("trigger-elicitation-request", {}),
        ("trigger-url-elicitation", {"url": "https://pay.test/1", "errorPath": True}),
        ("get-roots-list", {}),
    ]
    events = events_of(box, enter, everything, *steps, task='/s:args-prompt "New York" state=NY')
    form, visit, roots = (each["content"][0]["text"] for each in of_type(events, "tool/result"))
    assert of_type(events, "user/message")[0]["content"][0]["text"] == "What's weather in New York, NY?"
    assert any("# Everything Server" in each["text"] for each in of_type(events, "session/observed"))
    assert "Name: Ada" in form and "Favorite Integer: 42" in form and '"fish-1"' in form and "Email" not in form
    assert '"action": "accept"' in visit and of_type(events, "user/ask")[-1]["text"].endswith("https://pay.test/1")
    assert (box.work.as_uri() in roots) == ("command" in everything)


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


@pytest.mark.parametrize("limit", ["none", "arguments", "script"])
def test_roots_give_the_filesystem_server_the_workspace_and_never_widen_its_folders(box, npm, enter, limit):
    box.write("docs/a.txt", "heron")
    box.write("b.txt", "wren")
    program = str(npm / "node_modules/.bin/mcp-server-filesystem")
    box.write("start.sh", f"exec '{program}' docs")
    argv = {"none": [program], "arguments": [program, "docs"], "script": ["sh", "start.sh"]}[limit]
    _, inside, outside = results_of(
        box,
        enter,
        {"command": argv[0], "args": argv[1:]},
        ("list_allowed_directories", {}),
        *(("read_text_file", {"path": str(box.work / name)}) for name in ("docs/a.txt", "b.txt")),
    )
    assert inside["content"][0]["text"] == "heron" and ("wren" in str(outside)) == (limit == "none")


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
