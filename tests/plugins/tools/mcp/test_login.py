"""Logins to MCP servers: Authlib is the login server, and the SDK's own server checks the tokens."""

import asyncio
import json
import re
import shlex
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from mcp.server.mcpserver import MCPServer
from starlette.responses import RedirectResponse, Response

from rig.agent import log_of, patch, play, plugin, problems, scripted, use
from rig.box import eventually, parse_lines
from rig.hosted_mcp import HostedServer
from rig.mcp import with_servers
from rig.oauth import Client
from rig.proxies import FAR, Authority, DeadPort, Site
from seamline import SeamlineError
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.auth import store
from seamline.auth.browser import Browser
from seamline.testing import calls

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:Unclosed <MemoryObject")]  # The SDK's SSE server.
SCOPES = calls("tracker__scopes")
SECRET = "cs-4fJq9ZkLm2Xw8RtYb7Nd"
both_transports = pytest.mark.parametrize("server", ["http", "sse"], indirect=True)


@pytest.fixture
def server(oauth, request):
    with HostedServer(oauth, getattr(request, "param", "http")) as server:
        with_servers(tracker={"url": server.url})
        yield server


USING = {"patch": "mcp.yaml", "approve": "all"}
LOGIN = "seamline auth login tracker --patch mcp.yaml"


def start_login(box, command=LOGIN):
    """Return the command's process, and the page that it asks the user to open."""
    process = box.fork(*shlex.split(command)[1:])
    first = process.stderr.readline()
    assert first == "To log in, open:\n", first + process.stderr.read()
    return process, process.stderr.readline().strip()


def run_login(box, command=LOGIN, more="", status=0):
    process, page = start_login(box, command)
    assert httpx.get(page + more, follow_redirects=True).status_code == 200
    ended, shown = process.wait(60), process.stdout.read() + process.stderr.read()
    assert ended == status, shown
    return shown


def log_in():
    """Log in within this process, which has already imported the SDK."""
    [login] = compose(Flags(patch="mcp.yaml")).logins
    login._browser = lambda port: Browser(port, lambda page: httpx.get(page, follow_redirects=True))
    with ThreadPoolExecutor() as thread:  # The test's own thread may be running a loop.
        thread.submit(login.log_in, []).result()


def refusal(box, *flags):
    return box.run(*LOGIN.split()[1:], *flags, status=1).stderr


def command_in(text):
    return re.search(r"seamline auth login .*", text)[0]


def stored_tokens():
    [entry] = store.read().values()
    return entry["login"]["tokens"]


def expire_token():
    with store.editing() as entries:
        for entry in entries.values():
            entry["login"]["tokens"]["expires_at"] = 1.0


def offered(model):
    return [tool.name for tool in model.requests[-1].tools if tool.name.startswith("tracker__")]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


async def test_a_run_names_the_command_and_works_after_it(box, oauth, server):
    flags = "--patch", "mcp.yaml", "--patch", "mock"
    command = command_in(box.run(*flags, "hi").stderr)
    assert command == f"{LOGIN} --patch mock" and list(oauth.clients) == ["tests"] and len(server.authorizations) == 1
    assert f"→ Run: {command}\n" in box.run("doctor", *flags, status=1).stdout
    assert f"To log in, run: {command}\n" in box.run("auth", "status", *flags).stdout

    shown = run_login(box, command)
    assert (await use(SCOPES, **USING)).text == "read" and oauth.grants == ["authorization_code"]
    shown += box.run("auth", "status", *flags).stdout + box.run("doctor", *flags).stdout
    assert re.search(r"tracker +a login in auth.json +yes", shown) and "tracker: logged in at 127.0.0.1:" in shown
    assert "no such" not in shown and oauth.issued[0]["access_token"] not in shown

    assert "Forgot" in box.run("auth", "logout", "tracker", *flags).stdout and store.read() == {}


async def test_the_command_has_the_flags_that_lead_to_a_server_in_another_clients_file(box, server):
    box.write(".mcp.json", json.dumps({"mcpServers": {"my tracker": {"type": "http", "url": server.url}}}))
    box.write("my team.yaml", "extends: headless\nplugins: [{name: mcp-client}]")
    flags = "--profile", "my team.yaml", "--set", "mcp-client.file=.mcp.json", "--no-project"
    command = command_in(box.run(*flags, "--set", "agent-loop.max_steps=3", "--patch", "mock", "hi").stderr)
    run_login(box, command)
    assert "max_steps" not in command and "login" not in box.run(*flags, "--patch", "mock", "hi").stderr


@pytest.mark.parametrize(
    ("key", "given", "shown"),
    [
        ("headers.X-Team", "hush", "<masked>"),
        ("headers", "{X-Team: '${TEAM:-}'}", '{"X-Team": "${TEAM:-}"}'),
        ("oauth", """{client_id: a, client_secret: "hu'sh"}""", '{"client_id": "a", "client_secret": "<masked>"}'),
        ("url", "https://example.com/mcp?api_key=hush", "https://example.com/mcp?api_key=<masked>"),
    ],
)
def test_the_command_repeats_no_secret_of_a_flag(key, given, shown):
    setting, servers = f"mcp-client.servers.tracker.{key}", with_servers(tracker={"url": "https://example.com/mcp"})
    [login] = compose(Flags(patch=servers, set=f"{setting}={given}")).logins
    assert f"{setting}={shown}" in shlex.split(login.command())


@both_transports
async def test_a_login_or_a_logout_counts_in_a_chat_that_is_open(box, server, caplog):
    harness, model = scripted("none", SCOPES, "done", SCOPES, "done", SCOPES, "done", **USING)
    async with harness:
        id = (await harness.run("go")).session_id
        command = command_in(caplog.text)
        assert not offered(model) and len(server.authorizations) == 1
        log_in()
        await harness.run("go", resume=id)
        box.run("auth", "logout", "tracker")  # It needs no flags.
        await harness.run("go", resume=id)
        log_in()
        await harness.run("go", resume=id)
    first, refused, again = model.results
    assert (first.text, command_in(refused.text), again.text) == ("read", command, "read")


async def test_a_browser_on_another_machine_logs_in_by_a_pasted_address(box, server):
    process, page = start_login(box)
    address = httpx.get(page).headers["location"]
    print(f"\n{address[:-5]}\n {address.removeprefix('http://')}\r", file=process.stdin, flush=True)
    _, errors = process.communicate(timeout=60)
    assert errors.count("not from this login") == 1 and (await use(SCOPES, **USING)).text == "read"


def test_a_login_that_is_denied_stores_nothing(box, server):
    assert "access_denied" in run_login(box, more="&deny=1", status=1) and not store.read()


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_server_with_no_registration_takes_a_client_of_the_users(box, oauth, server, monkeypatch, host):
    del oauth.metadata["registration_endpoint"]
    with pytest.raises(SeamlineError, match=r"does not let Seamline register.*oauth.client_id"):
        log_in()
    uri = f"http://{host}:{(port := free_port())}/callback"
    oauth.clients["ours"] = Client("ours", SECRET, [uri])
    settings = {"client_id": "ours", "client_secret": "${TRACKER_KEY}", "scopes": ["read", "write"]}
    settings |= {"redirect_uri": uri} if host == "localhost" else {"redirect_port": port}
    with_servers(tracker={"url": server.url, "oauth": settings})
    monkeypatch.setenv("TRACKER_KEY", "wrong")
    with pytest.raises(SeamlineError, match=r"invalid_client.*oauth.client_secret"):
        log_in()
    monkeypatch.setenv("TRACKER_KEY", SECRET)
    log_in()
    expire_token()
    scopes, secrets = await play(SCOPES, calls("tracker__secrets"), **USING)
    assert scopes.text == "read write" and oauth.grants[-1] == "refresh_token"
    assert SECRET not in secrets.text + store.path().read_text()


@both_transports
async def test_a_token_is_refreshed_when_it_has_expired_or_dies_in_mid_session(box, oauth, server):
    log_in()
    expire_token()
    server.authorizations.clear()
    results = await play(SCOPES, lambda _: oauth.access_tokens.clear() or SCOPES, **USING)
    assert [each.text for each in results] == ["read"] * 2 and oauth.grants[1:] == ["refresh_token"] * 2
    assert f"Bearer {oauth.issued[0]['access_token']}".encode() not in server.authorizations
    assert {stored_tokens()["refresh_token"]} == oauth.refresh_tokens


def test_four_processes_make_one_refresh(box, oauth, server):
    log_in()
    expire_token()
    oauth.delay = 1
    runs = [box.fork("doctor", "--patch", "mcp.yaml", "--patch", "mock") for _ in range(4)]
    assert all("tracker: 2 tools" in run.communicate(timeout=120)[0] for run in runs)
    assert oauth.grants[1:] == ["refresh_token"] and {stored_tokens()["refresh_token"]} == oauth.refresh_tokens


async def test_a_refresh_that_is_cancelled_is_stored_all_the_same(box, oauth, server):
    log_in()
    expire_token()
    oauth.delay = 0.3
    starting = asyncio.create_task(use(SCOPES, **USING))
    assert await asyncio.to_thread(eventually, lambda: oauth.grants[1:])
    starting.cancel()
    await asyncio.wait([starting])
    assert (await use(SCOPES, **USING)).text == "read" and oauth.grants[1:] == ["refresh_token"]


async def test_a_process_that_is_killed_in_a_refresh_keeps_nobody_waiting(box, oauth, server):
    log_in()
    with store.editing() as entries:  # This is what such a process leaves.
        next(iter(entries.values()))["login"]["lock"] = {"id": "dead", "expires_at": time.time() + 3600}
    expire_token()
    assert (await use(SCOPES, **USING)).text == "read" and oauth.grants[1:] == ["refresh_token"]


@both_transports
async def test_a_revoked_login_names_the_command(box, oauth, server):
    log_in()
    result = await use(lambda _: oauth.access_tokens.clear() or oauth.refresh_tokens.clear() or SCOPES, **USING)
    assert result.is_error and "needs a new login" in result.text and "invalid_grant" in result.text
    [status] = parse_lines(box.run("auth", "status", "tracker", "--json", "--patch", "mcp.yaml").stdout)
    assert (status["server"], status["usable"], command_in(status["obstacle"])) == ("tracker", False, LOGIN)
    log_in()
    assert (await use(SCOPES, **USING)).text == "read"


async def test_a_login_server_that_is_down_erases_nothing(box, oauth, server, caplog):
    log_in()
    expire_token()
    oauth.http.shutdown()
    oauth.http.server_close()
    await play(**USING)
    assert f"cannot connect to 127.0.0.1:{oauth.http.port}" in caplog.text and "Try again later" in caplog.text
    assert {stored_tokens()["refresh_token"]} == oauth.refresh_tokens


async def test_a_call_that_needs_more_scope_names_a_command_that_adds_it(box, server):
    log_in()
    challenge = 'Bearer error="insufficient_scope", scope="issues:write $(x);y \x1b[2J"'
    refusing = Response(status_code=403, headers={"www-authenticate": challenge})
    result = await use(lambda _: setattr(server, "override", refusing) or SCOPES, **USING)
    server.override = None
    run_login(box, command_in(result.text))
    assert " '--scope=$(x);y' " in result.text and (await use(SCOPES, **USING)).text == "read issues:write $(x);y"


async def test_a_403_with_no_reason_names_the_command_too(server, caplog):
    server.override = Response(status_code=403)
    await play(**USING)
    assert "answered 403" in caplog.text and "mcp.yaml" in command_in(caplog.text)


@pytest.mark.parametrize("change", ["host", "query", "name"])
async def test_a_login_belongs_to_one_name_at_one_url(box, oauth, server, change, caplog):
    log_in()
    with HostedServer(oauth) as other:
        url = {"host": other.url, "query": f"{server.url}?team=2", "name": server.url}[change]
        server.authorizations.clear()
        await play(patch=with_servers(**{"other" if change == "name" else "tracker": {"url": url}}))
    assert server.authorizations + other.authorizations == [None] and "needs a login" in caplog.text


async def test_no_token_follows_a_redirect_to_another_host(box, oauth, server, caplog):
    log_in()
    with Site() as elsewhere:
        server.override = RedirectResponse(elsewhere.url)
        await play(**USING)
        assert "answered 307" in caplog.text
        expire_token()
        oauth.token_redirect = elsewhere.url
        await play(**USING)
    assert oauth.grants[1:] == ["refresh_token"] and not elsewhere.requests


async def test_tokens_and_a_registered_secret_are_masked_even_if_they_are_new(box, oauth, server):
    oauth.metadata["token_endpoint_auth_methods_supported"] = ["client_secret_basic"]
    log_in()
    harness, model = scripted(lambda _: oauth.access_tokens.clear() or calls("tracker__secrets"), "done", **USING)
    async with harness:
        log = log_of((await harness.run("go")).session_id).read_text()
    secrets = server._repeat_secrets().split(" and ")
    assert len(secrets) == 5 == model.results[0].text.count("<masked") and not any(each in log for each in secrets)


async def test_a_server_with_its_own_authorization_header_is_left_alone(box, server, caplog):
    log_in()
    server.authorizations.clear()
    await play(patch=with_servers(tracker={"url": server.url, "headers": {"authorization": "Bearer mine"}}))
    assert set(server.authorizations) == {b"Bearer mine"} and "auth login" not in caplog.text
    assert "takes a login" in box.run(*LOGIN.split()[1:], status=2).stderr


async def test_a_server_that_an_editor_names_says_where_it_can_log_in(server):
    seen = []
    editor = plugin(seen.append, "mcp_sessions", "sessions")
    harness, _ = scripted("done", patch=patch("plugins: [{name: mcp-sessions}]"), plugins=[editor])
    async with harness, seen[0].sessions.open(stored=False) as session:
        [found] = await seen[0].mcp_sessions.connect(session, {"tracker": {"url": server.url}})
    assert "to an mcp-client row" in found.fix


async def test_a_server_may_have_the_name_of_a_route(box, server):
    store.path().parent.mkdir(exist_ok=True)
    old = {"openai": {"api_key": "sk-old"}, "corp": {"oauth": {"access_token": "a", "expires_at": None}}}
    with store.editing() as entries:
        entries |= old
    flags = "--patch", with_servers(openai={"url": server.url}), "--patch", "mock"
    command = command_in(box.run(*flags, "hi").stderr)
    run_login(box, command)
    assert "login mcp-client:openai " in command and (await use(calls("openai__scopes"), **USING)).text == "read"
    assert "mcp-client:openai" in box.run("auth", "status", "openai", *flags).stderr
    box.run("auth", "logout", "mcp-client:openai", *flags)
    assert store.read() == old


def hosts_in_reach(box):
    powers = json.loads(box.run("reach", "--json", "--patch", "mcp.yaml").stdout)["powers"]
    return {power["target"] for power in powers if power["kind"] == "network"}


def test_reach_shows_the_login_server_and_diff_ignores_who_is_logged_in(box, oauth, server):
    host = oauth.url.removeprefix("http://")
    assert host not in hosts_in_reach(box)
    log_in()
    assert host in hosts_in_reach(box)
    patch("extends: [headless]", "old.yaml")
    patch("extends: [headless, ./mcp.yaml]", "new.yaml")
    assert host not in box.run("diff", "old.yaml", "new.yaml", status=1).stdout
    with_servers(tracker={"url": server.url, "oauth": {"issuer": "https://login.example.com"}})
    assert "login.example.com" in box.run("diff", "old.yaml", "new.yaml", status=1).stdout


async def test_a_policy_must_list_the_login_server(box, oauth, server):
    host = oauth.url.removeprefix("http://")
    Path("mcp.yaml").write_text(
        Path("mcp.yaml").read_text().replace("[", '[{"id": "tool-bash", "disabled": true}, ', 1)
    )
    narrow = patch(f'network: ["{server.address}"]', "narrow.yaml")
    wide = patch(f'network: ["{server.address}", "{host}"]', "wide.yaml")
    assert f"needs {host}, which a policy" in refusal(box, "--profile", "base", "--policy", narrow)
    assert list(oauth.clients) == ["tests"]
    harness, model = scripted("done", **USING, policy=narrow)
    async with harness:  # A login that is made outside the policy does not get into a run under the policy.
        await asyncio.to_thread(run_login, box, f"{LOGIN} --profile base --policy {wide}")
        await harness.run("go")
    assert not offered(model)
    assert f"the login of tracker can reach {host}" in problems(patch="mcp.yaml", profile="base", policy=narrow)
    assert (await use(SCOPES, **USING, policy=wide)).text == "read"


async def test_a_login_server_that_lists_no_pkce_needs_a_setting(box, oauth, server):
    del oauth.metadata["code_challenge_methods_supported"]
    with pytest.raises(SeamlineError, match=r"S256. If the login server .*oauth.assume_pkce"):
        log_in()
    with_servers(tracker={"url": server.url, "oauth": {"assume_pkce": True}})
    log_in()


async def test_a_server_whose_metadata_names_another_url_needs_a_setting(box, server):
    with_servers(tracker={"url": (alias := server.url.replace("127.0.0.1", "localhost"))})
    with pytest.raises(SeamlineError, match=r"different resource. Check .*oauth.resource"):
        log_in()
    with_servers(tracker={"url": alias, "oauth": {"resource": server.url}})
    log_in()
    assert (await use(SCOPES, **USING)).text == "read"


@pytest.mark.parametrize(
    "settings",
    [{"issuer": "http://example.com"}, {"resource": "https://a/../b"}, {"redirect_uri": "https://example.com/back"}],
)
def test_a_bad_setting_is_refused_by_name(settings):
    found = problems(patch=with_servers(tracker={"url": "https://example.com/mcp", "oauth": settings}))
    assert f"oauth.{next(iter(settings))}" in found and "this must be" in found


def test_a_login_of_a_later_release_is_kept_and_named(box, server):
    log_in()
    with store.editing() as entries:
        next(iter(entries.values()))["format"] = 2
    before = store.read()
    assert "Upgrade Seamline" in refusal(box) and store.read() == before


async def test_an_unusable_auth_json_is_named_as_the_cause(box, server, caplog):
    log_in()
    store.path().chmod(0o644)
    await play(**USING)
    assert "chmod 600" in caplog.text and "chmod 600" in refusal(box)


@pytest.mark.parametrize("path", ["mcp", "sse"])
@pytest.mark.parametrize("fault", ["proxy", "certificate"])
async def test_a_dead_proxy_or_an_unknown_certificate_is_not_blamed_on_the_server(
    box, monkeypatch, caplog, fault, path
):
    with Site(Authority(Path.cwd()).server(FAR)) as site, DeadPort() as dead:
        if fault == "proxy":
            monkeypatch.setenv("HTTPS_PROXY", box.env.setdefault("HTTPS_PROXY", f"http://{dead.address}"))
        await play(patch=with_servers(tracker={"url": f"{site.url}/{path}?key=hidden"}))
        texts = [record.getMessage() for record in caplog.records if record.name == "seamline"]
        texts += [refusal(box)] if path == "mcp" else []
    assert texts and all(fault in text and "hidden" not in text and "its url" not in text for text in texts)


async def test_a_server_that_needs_no_login_works_even_if_auth_json_is_damaged(server):
    store.path().parent.mkdir(exist_ok=True)
    store.path().write_text("{")
    public = MCPServer("tracker", log_level="CRITICAL")
    public.add_tool(lambda: "open", name="scopes")
    server.override = public.sse_app()
    with_servers(tracker={"url": f"http://{server.address}/sse"})
    assert (await use(SCOPES, **USING)).text == "open"
