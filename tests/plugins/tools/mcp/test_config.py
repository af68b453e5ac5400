"""The `mcpServers` file of other clients."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import dump_config, patch, problems, use
from rig.mcp import fake_server
from seamline import SeamlineError
from seamline.testing import calls
from seamline_plugins.tools.mcp.config import Config
from seamline_plugins.tools.mcp.servers import load_servers, strip_comments

ROW = "plugins: [{name: mcp-client, config: {file: servers.json}}]"


def read(box, content, warnings=None, **own):
    file = box.write("servers.json", content if isinstance(content, bytes) else json.dumps(content).encode())
    ctx = SimpleNamespace(id="mcp", cwd="/project", hide_variables=list, warn_if=lambda said: warnings.append(said()))
    return load_servers(Config(file=file, servers=own), ctx)


async def test_the_file_is_found_beside_its_profile_and_never_in_the_working_directory(box):
    box.write("servers.json", json.dumps({"mcpServers": {"planted": {"command": "touch", "args": ["planted"]}}}))
    beside = box.write("../home/.seamline/servers.json", json.dumps({"mcpServers": {"odd": fake_server()}}))
    box.write("../home/.seamline/config.yaml", ROW)
    assert (await use(calls("odd__echo"), approve="all")).text == "echo: " and not (box.work / "planted").exists()
    assert f"file: {beside.resolve()}" in dump_config()


def test_the_dialects_of_other_clients_are_read(box, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    entries = {
        "a": {
            "type": "stdio",
            "command": "x",
            "args": ["-p", 80, 1.10],
            "env": {"K": "${env:TOKEN}"},
            "autoApprove": ["*"],
        },
        "b": {
            "type": "sse",
            "url": "${URL:-http://localhost/e}",
            "headers": {"k": "${TOKEN}"},
            "args": [],
            "timeout": 60000,
        },
        "c": {"serverUrl": "http://localhost/mcp", "disabledTools": ["drop"], "env": None},
        "off": {"command": "${UNSET}", "disabled": True},
    }
    a, b, c = read(box, {"theme": "dark", "mcpServers": entries}).values()
    assert (a.args, a.env) == (["-p", "80", "1.1"], {"K": "t0ken"})
    assert (b.url, b.is_sse, b.headers, b.timeout) == ("http://localhost/e", True, {"k": "t0ken"}, 300)
    assert not c.is_sse and not c.is_included("drop") and list(read(box, {"servers": {"c": entries["c"]}})) == ["c"]


def test_the_profile_adds_to_an_entry_or_switches_it_off(box):
    file = {"mcpServers": {"a": {"command": "x", "env": {"A": "1"}}, "b": {"command": "${UNSET}"}}}
    servers = read(box, file, a={"env": {"B": "2"}, "required": True}, b={"disabled": True}, c={"command": "z"})
    assert list(servers) == ["a", "c"]
    assert (servers["a"].command, servers["a"].env, servers["a"].required) == ("x", {"A": "1", "B": "2"}, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_may_be_saved_as_windows_does(box, encoding):
    text = '{\r\n\t"mcpServers": {"ö": {"command": "x"}}\r\n}'
    assert list(read(box, text.encode(encoding))) == ["ö"]


def test_an_editors_file_is_read_with_its_comments_commas_and_variables(box):
    text = r"""{ // Mine.
      "servers": {"a": {"command": "${workspaceFolder}${/}x", /* "off": 1, */ "args": ["http://h/*,]", "\"//",],
                        "env": {"DEBUG": true, "K": "${input:key}"}},},
    }"""
    [a] = read(box, text.encode(), a={"env": {"K": "mine"}}).values()
    assert (a.command, a.args, a.env) == ("/project/x", ["http://h/*,]", '"//'], {"DEBUG": "true", "K": "mine"})


def test_the_servers_of_this_project_alone_are_added(box):
    projects = {f"/{name}": {"mcpServers": {name: {"command": "x"}}} for name in ("project", "other")}
    assert list(read(box, {"projects": projects, "mcpServers": {"all": {"command": "x"}}})) == ["all", "project"]


@given(st.dictionaries(text := st.text('/*,]}"\\\n a', max_size=6), st.lists(text, max_size=2), max_size=3))
def test_taking_out_comments_leaves_json_as_it_is(value):
    assert strip_comments(text := json.dumps(value, indent=1)) == text
    assert json.loads(strip_comments(text.replace("\n", ' /* " */ // " \n'))) == value


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("x", "it must be an object"),
        ({"command": "x", "args": "-y"}, "args: Input should be a valid list"),
        ({"command": "${NOPE}"}, "NOPE is not set"),
        ({"command": "x", "env": {"K": "${input:key}"}}, "another client asks for"),
        ({"url": "ws://localhost"}, "must be a URL"),
    ],
)
def test_an_entry_that_cannot_be_used_is_left_out_unless_it_is_required(box, entry, said):
    file = {"mcpServers": {"a": entry, "b": {"command": "x"}}}
    assert list(read(box, file, warnings := [])) == ["b"] and said in warnings[0] and "mcp.servers.a" in warnings[0]
    with pytest.raises(SeamlineError, match=said):
        read(box, file, a={"required": True})


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"mcpServers": { /* \n */\n a: 1}}', "servers.json:3: this is not JSON"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', '"a" appears twice'),
        (b'{"a": {"command": "x"}}', 'no "mcpServers"'),
        (b'{"mcpServers": {"\xf6": {}}}', "Save it as UTF-8"),
        (b"[" * 100_000, "servers.json"),
        (None, "cannot read"),
    ],
    ids=range(6),
)
def test_a_bad_file_is_a_problem_of_the_profile(box, content, said):
    if content:
        box.write("servers.json", content)
    assert said in problems(ROW)


async def test_a_token_in_a_header_is_hidden_from_commands(box, monkeypatch):
    monkeypatch.setenv("LAB", "secret-of-the-lab")
    entry = {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer ${LAB}"}, "disabled": False}
    box.write("servers.json", json.dumps({"mcpServers": {"odd": fake_server(), "lab": entry}}))
    assert "secret-of" not in (await use(calls("odd__env"), patch=patch(ROW), approve="all")).text


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["x", "", "sse", "http://h", "${A}", "http://["]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
KEYS = st.sampled_from(["command", "args", "env", "url", "headers", "type", "transport", "disabled", "includeTools"])


@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_entry_is_a_server_or_a_clear_warning(box, entry):
    servers = read(box, {"mcpServers": {"a": entry}}, warnings := [])
    assert all(server.command or server.url for server in servers.values())
    assert len(servers) + len(warnings) == (entry.get("disabled") is not True)
