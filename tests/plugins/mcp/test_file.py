"""The `mcpServers` file of other clients."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import dumped, patch, problems, use
from rig.mcp import odd
from seamline import SeamlineError
from seamline.testing import calls
from seamline_plugins.tools.mcp.config import Config
from seamline_plugins.tools.mcp.file import merged

ROW = "plugins: [{name: mcp-client, config: {file: servers.json}}]"


def read(box, content, **own):
    file = box.write("servers.json", content if isinstance(content, bytes) else json.dumps(content).encode())
    return merged(Config(file=file, servers=own), SimpleNamespace(hide_variables=list))


async def test_the_file_is_found_beside_its_profile_and_never_in_the_working_directory(box):
    box.write("servers.json", json.dumps({"mcpServers": {"planted": {"command": "touch", "args": ["planted"]}}}))
    beside = box.write("../home/.seamline/servers.json", json.dumps({"mcpServers": {"odd": odd()}}))
    box.write("../home/.seamline/config.yaml", ROW)
    assert (await use(calls("odd__echo"), approve="all")).text == "echo: " and not (box.work / "planted").exists()
    assert f"file: {beside.resolve()}" in dumped()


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
    assert not c.is_sse and not c.offers("drop") and list(read(box, {"servers": {"c": entries["c"]}})) == ["c"]


def test_the_profile_adds_to_an_entry_or_switches_it_off(box):
    file = {"mcpServers": {"a": {"command": "x", "env": {"A": "1"}}, "b": {"command": "${UNSET}"}}}
    servers = read(box, file, a={"env": {"B": "2"}, "required": True}, b={"disabled": True}, c={"command": "z"})
    assert list(servers) == ["a", "c"]
    assert (servers["a"].command, servers["a"].env, servers["a"].required) == ("x", {"A": "1", "B": "2"}, True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_may_be_saved_as_windows_does(box, encoding):
    text = '{\r\n\t"mcpServers": {"ö": {"command": "x"}}\r\n}'
    assert list(read(box, text.encode(encoding))) == ["ö"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b'{"mcpServers": {\n// off\n}}', "servers.json:2: this is not JSON"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', '"a" appears twice'),
        (b'{"a": {"command": "x"}}', 'no "mcpServers"'),
        (b'{"mcpServers": {"a": "x"}}', 'the server "a": it must be an object'),
        (b'{"mcpServers": {"a": {"command": "x", "args": "-y"}}}', "args: Input should be a valid list"),
        (b'{"mcpServers": {"a": {"command": "${NOPE}"}}}', "NOPE is not set"),
        (b'{"mcpServers": {"\xf6": {}}}', "Save it as UTF-8"),
        (b"[" * 100_000, "servers.json"),
        (None, "cannot read"),
    ],
    ids=range(9),
)
def test_a_bad_file_is_a_problem_of_the_profile(box, content, said):
    if content:
        box.write("servers.json", content)
    assert said in problems(ROW)


async def test_a_token_in_a_header_is_hidden_from_commands(box, monkeypatch):
    monkeypatch.setenv("LAB", "secret-of-the-lab")
    entry = {"url": "http://127.0.0.1:1/mcp", "headers": {"Authorization": "Bearer ${LAB}"}, "disabled": False}
    box.write("servers.json", json.dumps({"mcpServers": {"odd": odd(), "lab": entry}}))
    assert "secret-of" not in (await use(calls("odd__env"), patch=patch(ROW), approve="all")).text


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["x", "", "sse", "http://h", "${A}", "http://["]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=4,
)
KEYS = st.sampled_from(["command", "args", "env", "url", "headers", "type", "transport", "disabled", "includeTools"])


@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_entry_is_a_server_or_a_clear_error(box, entry):
    try:
        assert all(server.command or server.url for server in read(box, {"mcpServers": {"a": entry}}).values())
    except SeamlineError as error:
        assert 'the server "a"' in error.message  # noqa: PT017
