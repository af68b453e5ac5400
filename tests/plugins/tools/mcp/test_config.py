"""The `mcpServers` file of other clients."""

import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import dump_config, patch, play, problems, use
from rig.diff import commit
from rig.mcp import fake_server
from seamline import SeamlineError, Secrets
from seamline.testing import calls
from seamline_plugins.tools.mcp.client_files import strip_comments
from seamline_plugins.tools.mcp.config import Config
from seamline_plugins.tools.mcp.servers import load_servers

ROW = "plugins: [{name: mcp-client, config: {file: servers.json}}]"


def read(box, content, warnings=None, name="servers.json", **own):
    file = box.write(name, content if isinstance(content, bytes) else json.dumps(content).encode())
    ctx = SimpleNamespace(id="mcp", cwd="/project", hide_variables=list, warn_if=lambda said: warnings.append(said()))
    vars(ctx).update(_original_path=Path, _add_input=Path, secrets=Secrets(), lifespan=id)
    return load_servers(Config(file=file, servers=own), ctx)


def settings(box, content, **keywords):
    """Return the settings of a file's only server, apart from the defaults."""
    [server] = read(box, content, **keywords).values()
    return server.model_dump(exclude_defaults=True)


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
        ({"url": "http://h", "headers": {"Authorization": "Bearer {file:~/key}"}}, "OpenCode reads from a file"),
        ({"url": "http://h", "oauth": {"callbackPort": "n/a"}}, "oauth.redirect_uri"),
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
        (b'{"name": "a", "bugs": {"url": "https://example.com"}}', 'no "mcpServers"'),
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
NAMES = (
    "command args env url headers type transport disabled includeTools envFile oauth env_http_headers env_vars scopes"
)
KEYS = st.sampled_from(NAMES.split())


@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_entry_is_a_server_or_a_clear_warning(box, entry):
    servers = read(box, {"mcpServers": {"a": entry}}, warnings := [])
    assert all(server.command or server.url for server in servers.values())
    assert len(servers) + len(warnings) == (entry.get("disabled") is not True)


@given(st.dictionaries(st.sampled_from(["mcpServers", "mcp", "projects", "inputs", "userConfig", "a"]), VALUES))
def test_any_document_is_read_or_clearly_refused(box, document):
    for name in ("servers.json", ".claude-plugin/plugin.json"):
        with suppress(SeamlineError):
            assert all(each.command or each.url for each in read(box, document, [], name).values())


RUN = {"command": "x", "args": ["-y", "a b"]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".mcp.json", {"$schema": "s", "a": RUN}),
        (".mcp.json", {"mcp": RUN}),
        (".mcp.json", {"a": {"command": "x -y 'a b'"}}),
        ("settings.json", {"mcp.servers": {"a": RUN}}),
        ("settings.json", {"context_servers": {"a": RUN | {"env": {"UNSET": None}}}}),
        ("settings.json", {"context_servers": {"a": {"command": {"path": "x", "args": RUN["args"], "env": None}}}}),
        (
            "settings.json",
            b'{"zoom": 1, "zoom": 2, "mcp": {"inputs": [], "servers": %b}}' % json.dumps({"a": RUN}).encode(),
        ),
        ("opencode.json", {"mcp": {"a": {"type": "local", "command": ["x", "-y", "a b"]}, "b": {"enabled": False}}}),
        ("config.toml", b'model = "m"\n[mcp_servers.a]\ncommand = "x"\nargs = ["-y", "a b"]'),
        ("kit/.claude-plugin/plugin.json", {"name": "kit", "mcpServers": {"a": RUN}}),
    ],
)
def test_each_clients_layout_gives_the_same_server(box, name, content):
    assert settings(box, content, name=name) == RUN


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", b" \n"),
        ("a.json", {"inputs": []}),
        ("a.json", {"mcpServers": None}),
        (".zed/settings.json", {"tab_size": 2}),
        (".vscode/settings.json", {"editor.tabSize": 2}),
        (".gemini/settings.json", {"checkpointing": {"enabled": True}}),
        ("a.json", {"statusLine": {"type": "command", "command": "x"}}),
    ],
)
def test_settings_without_servers_have_none(box, name, content):
    assert read(box, content, name=name) == {}


@pytest.mark.parametrize(
    "content",
    [
        [RUN],
        RUN,
        {"mcpServers": [RUN]},
        {"model": "m", "mcpserver": {"a": RUN}},
        {"compilerOptions": {"strict": True}},
        {"scripts": {"test": "x"}, "repository": {"type": "git", "url": "https://example.com"}},
        {"database": {"url": "postgres://localhost/a"}},
    ],
)
def test_another_kind_of_file_is_an_error(box, content):
    with pytest.raises(SeamlineError, match='no "mcpServers"'):
        read(box, content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".gemini/settings.json", {"mcpServers": {"a": {"httpUrl": "http://h", "headers": {"k": "Bearer $TOKEN"}}}}),
        ("o.json", {"mcp": {"a": {"type": "remote", "url": "http://h", "headers": {"k": "Bearer {env:TOKEN}"}}}}),
        ("c.toml", b'[mcp_servers.a]\nurl = "http://h"\nbearer_token_env_var = "TOKEN"'),
    ],
)
def test_each_clients_way_to_name_a_variable(box, monkeypatch, name, content):
    monkeypatch.setenv("TOKEN", "t0ken")
    assert list(settings(box, content, name=name)["headers"].values()) == ["Bearer t0ken"]


def test_codex_passes_on_the_listed_variables_that_are_set(box, monkeypatch):
    monkeypatch.setenv("A", "1")
    content = b'[mcp_servers.a]\ncommand = "x"\nenv_vars = ["A", "UNSET"]\nenv = {B = "2"}'
    assert settings(box, content, name="c.toml") == {"command": "x", "env": {"A": "1", "B": "2"}}


def test_one_odd_entry_of_opencode_does_not_hide_the_others(box):
    servers = read(box, {"mcp": {"a": RUN, "b": {"timeout": 5}}}, warnings := [], "opencode.json")
    assert list(servers) == ["a"] and 'the server "b"' in warnings[0]


def test_a_variable_that_the_program_expands_itself_is_left_to_it(box):
    entry = {"command": "mcp-remote", "args": ["Key:${KEY}", "$HOME"], "env": {"KEY": "k"}}
    assert settings(box, {"a": entry}) == entry


def test_a_value_that_a_client_asks_for_has_its_default(box):
    entries = {"a": {"command": "x", "args": ["${input:port}", "-c${user_config.file}"]}}
    asked = {"inputs": [{"id": "port", "default": 80}], "userConfig": {"file": {"default": ""}}}
    assert settings(box, {"servers": entries} | asked)["args"] == ["80", "-c"]


@pytest.mark.parametrize("name", [".mcp.json", "mcp.json", ".claude-plugin/mcp.json", "gemini-extension.json"])
def test_a_plugins_server_knows_the_plugins_folders(box, monkeypatch, name):
    monkeypatch.setenv("CLAUDE_PLUGIN_DATA", "/data")
    entry = {"command": "${CLAUDE_PLUGIN_ROOT}/run", "args": ["${extensionPath}"], "cwd": "${CLAUDE_PLUGIN_ROOT:-.}"}
    root = str(box.work / "k${it}")
    env = {"CLAUDE_PLUGIN_ROOT": root, "CLAUDE_PLUGIN_DATA": "/data"}
    expected = {"command": f"{root}/run", "args": [root], "cwd": root, "env": env}
    assert settings(box, {"mcpServers": {"a": entry}}, name=f"{root}/{name}") == expected


async def test_a_plugins_data_folder_is_made_when_its_server_starts(box):
    box.write("kit/.mcp.json", json.dumps({"odd": fake_server(cwd="${CLAUDE_PLUGIN_DATA}")}))
    row, folders = patch(ROW.replace("servers.json", "kit/.mcp.json")), box.home / ".seamline/plugin-data"
    assert not dump_config(as_json=True, patch=[row])["warnings"] and not folders.exists()
    env = json.loads((await use(calls("odd__env"), patch=row, approve="all")).text)
    assert [Path(env["CLAUDE_PLUGIN_DATA"])] == list(folders.glob("kit-*"))


def test_a_manifest_brings_its_usual_and_named_files(box):
    box.write("kit/.mcp.json", json.dumps({"a": RUN}))
    box.write("kit/conf/more.json", json.dumps({"mcpServers": {"b": {"command": "${CLAUDE_PLUGIN_ROOT}/b"}}}))
    servers = read(box, {"name": "kit", "mcpServers": "./conf/more.json"}, name="kit/.claude-plugin/plugin.json")
    assert [each.command for each in servers.values()] == ["x", f"{box.work}/kit/b"]


@pytest.mark.parametrize(
    "theirs",
    [
        {"oauth": {"clientId": "id", "scopes": "a b", "callbackPort": 3118}},
        {"oauth": {"clientId": "id", "scope": "a b", "redirectUri": "http://localhost:3118/callback", "enabled": True}},
        {"oauth": {"client_id": "id", "callbackPort": 3118}, "scopes": ["a", "b"]},
        {"auth": {"CLIENT_ID": "id", "scopes": ["a", "b"], "callbackPort": 3118}},
    ],
)
def test_login_settings_are_translated_and_the_profile_adds_to_them(box, theirs):
    [server] = read(box, {"a": {"url": "http://h"} | theirs}, a={"oauth": {"client_secret": "s"}}).values()
    login = server.oauth
    assert (login.client_id, login.scopes, login.redirect_uri) == ("id", ["a", "b"], "http://localhost:3118/callback")
    assert login.client_secret.get_secret_value() == "s"
    assert settings(box, {"a": {"url": "http://h", "oauth": False}}) == {"url": "http://h"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_env_file_fills_the_environment_and_the_variables(box, monkeypatch, encoding):
    monkeypatch.setenv("MODEL_KEY", "not for the server")
    lines = ["A=1 # one", "", "export B='${MODEL_KEY}'", 'C="x', 'y"', "D=file", "E"]
    file = str(box.write("vars", "\r\n".join(lines).encode(encoding)))
    found = settings(box, {"a": {"command": "x", "args": ["${env:A}"], "env": {"D": "entry"}, "envFile": file}})
    assert found == {"command": "x", "args": ["1"], "env": {"A": "1", "B": "${MODEL_KEY}", "C": "x\ny", "D": "entry"}}
    remote = settings(box, {"a": {"url": "http://h", "headers": {"k": "${D}"}, "envFile": file}})
    assert remote == {"url": "http://h", "headers": {"k": "file"}}


@pytest.mark.parametrize(
    ("content", "said"),
    [(None, "Create it"), (b"A=1\n\nB='hush", "line 3"), (b"A=\xf6hush", "UTF-8"), (b"#" * 2**21, "1 MiB")],
    ids=range(4),
)
def test_a_server_does_not_start_without_its_env_file(box, content, said):
    file = str(box.write("vars", content) if content else box.work / "vars")
    assert not read(box, {"a": {"command": "x", "envFile": file}}, warnings := [])
    assert said in warnings[0] and "envFile" in warnings[0] and "hush" not in warnings[0]


def with_env_file(box, content="SITE=marsh-4711-heron\nAI_MODEL=small-model-2\n"):
    box.write("servers.json", json.dumps({"servers": {"odd": fake_server(envFile="${workspaceFolder}/odd.vars")}}))
    return content and box.write("odd.vars", content)


async def test_the_values_of_an_env_file_reach_the_server_and_are_masked(box):
    with_env_file(box)
    env = json.loads((await use(calls("odd__env"), patch=patch(ROW), approve="all")).text)
    assert (env["SITE"], env["AI_MODEL"]) == ("<masked credential>", "small-model-2")
    assert "heron" not in dump_config(patch=["p.yaml"])


@pytest.mark.parametrize("content", ["A=1", None])
async def test_the_agent_cannot_write_an_env_file_unasked(box, content):
    with_env_file(box, content)
    writes = (calls("write", path=path, content="NODE_OPTIONS=x") for path in ("odd.vars", "other.vars"))
    _, protected, other = await play(calls("read", path="odd.vars"), *writes, patch=patch(ROW))
    assert protected.is_error and "governs this run" in protected.text and not other.is_error


@pytest.mark.needs("bwrap")
async def test_a_command_in_the_sandbox_cannot_change_or_create_an_env_file(box):
    servers = {name: {"command": "true", "envFile": f"{name}.vars"} for name in ("present", "missing")}
    box.write("servers.json", json.dumps(servers))
    file = box.write("present.vars", "A=1")
    command = "echo B=2 >> present.vars; touch missing.vars ran"
    await use(calls("bash", command=command), patch=["sandbox", patch(ROW)])
    assert not (box.work / "missing.vars").exists() and list(box.home.glob(".seamline/sandbox/removed/*/missing.vars"))
    assert file.read_text() == "A=1" and (box.work / "ran").exists()


@pytest.mark.long
@pytest.mark.parametrize("content", ["A=1", None])
def test_trust_reach_and_diff_know_the_env_file(box, content):
    with_env_file(box, content)
    box.write(".seamline/profile.yaml", ROW.replace("servers.json", "../servers.json"))
    commit(box)
    box.run("trust", "--yes")
    box.run("diff", ".seamline/profile.yaml", "--from", "HEAD")
    box.write("odd.vars", "A=hush-4711-heron")
    assert "odd.vars" in box.run("reach", status=2).stderr
    shown = box.run("diff", ".seamline/profile.yaml", "--from", "HEAD", status=1).stdout
    box.run("trust", "--yes")
    assert all("odd.vars" in each and "hush" not in each for each in (shown, box.run("reach").stdout))


@pytest.mark.long
def test_diff_reads_a_plugins_files_as_they_were(box):
    box.write("kit/.claude-plugin/plugin.json", "{}")
    file = box.write("kit/.mcp.json", json.dumps({"a": {"command": "${CLAUDE_PLUGIN_ROOT}/old"}}))
    box.write("team.yaml", "extends: headless\n" + ROW.replace("servers.json", "kit/.claude-plugin/plugin.json"))
    commit(box)
    box.run("diff", "team.yaml", "--from", "HEAD")
    file.write_text(file.read_text().replace("old", "new"))
    assert "kit/new" in box.run("diff", "team.yaml", "--from", "HEAD", status=1).stdout
