"""Lists of hosts, with real clients in the real sandbox and container, and servers on loopback."""

import asyncio
import hashlib
import json
import os
import shutil
import socket
import ssl
import subprocess
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pip
import pytest

from rig import sandbox
from rig.agent import logged, middleware, patch, plugin, scripted
from rig.box import eventually
from rig.proxies import Proxy
from rig.sandbox import GIT, bash, in_both_worlds, inside, needs_sandbox, python_inside
from rig.wheels import write_wheel
from seamline.sessions import Denied
from seamline.testing import calls
from seamline_plugins.worlds.sandbox import network

pytestmark = [needs_sandbox, pytest.mark.needs("curl"), pytest.mark.long]
PUBLIC = "127.0.0.2"  # The fixture `site` has the proxy take this address for a public one.


class Files(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append(self.headers)
        super().do_GET()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-length", "64")
        self.end_headers()
        self.wfile.write(hashlib.sha256(body).hexdigest().encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def site(box, monkeypatch):
    """Starts servers of one folder. `*.test` leads to them, except `private.test`, which leads to 127.0.0.1."""
    folder, servers, looked_up = box.write("../site/bird", "heron").parent.resolve(), [], []
    real_lookup, real_check = socket.getaddrinfo, network.blocked_reason

    def look_up(host, *arguments, **keywords):
        looked_up.append(name := os.fsdecode(host))
        address = "127.0.0.1" if name in ("private.test", "localhost") else PUBLIC if name.endswith(".test") else name
        return real_lookup(address, *arguments, **keywords | {"flags": socket.AI_NUMERICHOST})

    def start(address=PUBLIC, tls=None):
        servers.append(server := ThreadingHTTPServer((address, 0), partial(Files, directory=folder)))
        server.seen, server.port = [], server.server_port
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, port, *rest, **keywords: look_up(host, port, type=socket.SOCK_STREAM)
    )
    monkeypatch.setattr(network, "blocked_reason", lambda *args: None if args[2] == PUBLIC else real_check(*args))
    yield SimpleNamespace(start=start, folder=folder, looked_up=looked_up)
    for server in servers:
        server.shutdown()
        server.server_close()


def answering(*answers, delay=0):
    """Return the keywords for a run whose user gives these answers, and the list of the questions."""
    asked = []

    async def ask(session, question):
        asked.append(question.text)
        await asyncio.sleep(delay)
        return answers[len(asked) - 1]

    user = plugin(lambda ctx: ctx.user.register(["test"], SimpleNamespace(ask=ask)), "user")
    return {"plugins": [user], "set": {"user.disabled": True, "sandbox.network": ["good.test"]}}, asked


@in_both_worlds
@pytest.mark.needs("node", "npm", "openssl")
async def test_pip_npm_curl_and_git_work_through_the_list_over_tls(box, site):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ../key -out ca.crt -subj /CN=t"
    box.run(*request.split(), "-addext", "subjectAltName=DNS:files.good.test", program="openssl")
    (tls := ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)).load_cert_chain("ca.crt", "../key")
    url = f"https://files.good.test:{site.start(tls=tls).port}"
    (index := site.folder / "simple/heron").mkdir(parents=True)
    write_wheel(index, "heron", "1.0", {"heron.py": ""})
    with tarfile.open(site.folder / "egret.tgz", "w:gz") as package:
        package.add(box.write("../package.json", '{"name": "egret", "version": "1.0.0"}'), "package/package.json")
    version = {"name": "egret", "version": "1.0.0", "dist": {"tarball": f"{url}/egret.tgz"}}
    listing = {"name": "egret", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
    (site.folder / "egret").write_text(json.dumps(listing))
    script = f"git init -q r; {GIT} -C r commit -qm stork --allow-empty; git -C r update-server-info"
    subprocess.run(["bash", "-ec", script], cwd=site.folder, check=True)
    shutil.copytree(Path(pip.__file__).parent, box.work / "tools/pip")
    node = Path(shutil.which("node")).resolve().parents[1]
    shown = await inside(
        bash(f"curl -sS --cacert ca.crt {url}/bird"),
        bash(f"GIT_SSL_CAINFO=ca.crt git clone -q {url}/r/.git /tmp/r && git -C /tmp/r log --format=%s"),
        bash(f"PYTHONPATH=tools {python_inside()} -m pip -q install --cert ca.crt -i {url}/simple -t lib heron"),
        bash(f"PATH={node}/bin:$PATH npm install --prefix js --no-audit --cafile ca.crt --registry {url} egret"),
        set={"sandbox.network": ["*.good.test"], "sandbox.read": ["/usr", str(node)]},
    )
    assert shown[:2] == ["heron", "stork"] and "Not allowed" not in "".join(shown)
    assert (box.work / "lib/heron.py").exists() and (box.work / "js/node_modules/egret").exists(), shown


@in_both_worlds
async def test_an_unlisted_host_is_refused_logged_and_told_and_is_not_even_looked_up(site):
    listed, other = site.start(), site.start()
    attempts = [
        f"good.test:{listed.port}/bird",
        f"bad.test:{listed.port}",
        f"-p good.test:{other.port}",  # Through CONNECT, and to another port.
        f"--noproxy '*' {PUBLIC}:{other.port}",
        f"{PUBLIC}:{other.port}",
    ]
    settings = {"sandbox.network": [f"good.test:{listed.port}"]}
    replies = *(bash(f"curl -sm 9 {each}") for each in attempts), "done"
    harness, model = scripted(*replies, patch=["sandbox", *sandbox.LAST_PATCHES], set=settings)
    async with harness:
        result = await harness.run("go")
    reached, by_name, by_port, direct, by_address = (each.text for each in model.results)
    assert reached == "heron" and (len(listed.seen), other.seen) == (1, []) and "bad.test" not in site.looked_up
    assert f"] Not allowed to reach `bad.test:{listed.port}`: it is not in sandbox.network" in by_name
    assert f"`good.test:{other.port}`" in by_port and "status 7" in direct and "loopback address" in by_address
    refused = f"bad.test:{listed.port}", f"good.test:{other.port}", f"{PUBLIC}:{other.port}"
    assert logged(result.session_id, "network/host") == [
        {"format": 1, "host": each, "allowed": False} for each in refused
    ]
    assert f"good.test:{listed.port}" in model.requests[0].system


@pytest.mark.parametrize(("answer", "visits", "questions"), [("yes", 12, 2), ("session", 12, 1), ("no", 0, 2)])
async def test_the_user_is_asked_once_in_a_turn_however_many_connections_there_are(site, answer, visits, questions):
    server, (keywords, asked) = site.start(), answering(answer, answer, delay=0.05)
    fetch = bash(f"for n in 1 2 3; do curl -s new.test:{server.port}/bird & done; wait")
    harness, _ = scripted(fetch, fetch, "done", fetch, fetch, "done", patch="sandbox", **keywords)
    async with harness, harness.session() as session:
        await session.run("one")
        await session.run("two")
    assert (len(server.seen), len(asked)) == (visits, questions)
    assert asked[0].startswith(
        f"Allow the agent to reach this? (it is not in sandbox.network)\n    new.test:{server.port}"
    )


@pytest.mark.parametrize("approve", ["ask", "all"])
async def test_a_yes_ends_with_the_turn_and_a_jobs_later_host_is_logged(box, site, approve):
    server, (keywords, _) = site.start(), answering("yes")
    fetch = f"curl -s new.test:{server.port}/bird"
    command = f"{fetch}; echo; until test -e go; do sleep 0.02; done; {fetch} > got; mv got later"
    job = calls("job", action="start", command=command, wait_for="heron")
    harness, _ = scripted(job, "done", patch=["sandbox", "jobs"], approve=approve, **keywords)
    async with harness, harness.session() as session:
        result = await session.run("go")
        box.write("go", "")
        assert await asyncio.to_thread(eventually, (box.work / "later").exists)
    assert "asked only during a tool call" in (box.work / "later").read_text()
    assert [each["allowed"] for each in logged(result.session_id, "network/host")] == [True, False]


async def test_a_server_that_never_closes_does_not_use_up_the_connections(site, monkeypatch):
    monkeypatch.setattr("seamline_plugins.worlds.sandbox.proxy.MAX_CONNECTIONS", 3)
    monkeypatch.setattr("seamline_plugins.worlds.sandbox.proxy.HALF_CLOSED_SECONDS", 0.2)
    with socket.create_server((PUBLIC, 0)) as hung:
        abandon = f"for n in 1 2 3 4; do curl -sm 0.1 good.test:{hung.getsockname()[1]}; done"
        fetch = bash(f"{abandon}; curl -sm 9 good.test:{site.start().port}/bird")
        assert await inside(fetch, set={"sandbox.network": ["good.test"]}) == ["heron"]


async def test_an_answer_counts_even_if_the_command_has_stopped_waiting(site):
    server, (keywords, asked) = site.start(), answering("yes", delay=1)
    first, second = await inside(*(bash(f"curl -sm {n} new.test:{server.port}/bird") for n in (0.3, 9)), **keywords)
    assert "status 28" in first and second == "heron" and len(asked) == 1


async def test_an_abort_withdraws_the_question(site):
    server, (keywords, asked) = site.start(), answering("yes", delay=60)
    harness, _ = scripted(bash(f"curl new.test:{server.port}"), patch="sandbox", **keywords)
    async with harness, harness.session() as session:
        turn = asyncio.create_task(session.run("go"))
        while not asked:
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.wait([turn])
        await asyncio.sleep(0.05)
        assert not [each for each in asyncio.all_tasks() if "_ask" in each.get_coro().__name__] and not server.seen


async def test_no_approval_and_no_name_opens_a_private_address(site):
    private, public = site.start("127.0.0.1"), site.start()
    keywords, _ = answering(*["yes"] * 7)
    keywords["set"]["sandbox.network"] = ["private.test"]
    names = "private.test", "127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]"
    request = r"exec 3<>/dev/tcp/127.0.0.1/%d; printf 'GET http://%s:%d/bird HTTP/1.0\r\n\r\n' >&3; cat <&3"
    *refused, approved = await inside(
        *(bash(request % (network.PROXY_PORT, name, private.port)) for name in names),
        bash(f"curl -s new.test:{public.port}/bird"),
        **keywords,
    )
    assert all(each.startswith("HTTP/1.1 403") for each in refused) and not private.seen and approved == "heron"
    assert "leads to the loopback address 127.0.0.1" in refused[0]


@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.0.0/8"])
async def test_a_listed_name_may_lead_to_a_listed_private_address(site, address):
    fetch = bash(f"curl -s private.test:{site.start('127.0.0.1').port}/bird")
    assert await inside(fetch, set={"sandbox.network": ["private.test", address]}) == ["heron"]


@in_both_worlds
async def test_a_listed_port_of_this_machine_is_a_tunnel_and_a_commands_own_server_still_works(site):
    listed, other = site.start("127.0.0.1"), site.start("127.0.0.1")
    serve = f"{python_inside()} -u -m http.server 8123 -b 127.0.0.1"
    _, *shown = await inside(
        calls("job", action="start", command=serve, wait_for="Serving"),
        bash("echo own > page; curl -s localhost:8123/page"),
        bash(rf"exec 3<>/dev/tcp/127.0.0.1/{listed.port}; printf 'GET /bird HTTP/1.0\r\n\r\n' >&3; tail -c 5 <&3"),
        bash(f"curl -s localhost:{other.port}"),
        patch=["jobs"],
        set={"sandbox.network": [f"localhost:{listed.port}"]},
    )
    assert shown[:2] == ["own", "heron"] and "status 7" in shown[2] and not other.seen


async def test_requests_arrive_whole_and_a_connection_is_not_reused_for_another_host(box, site):
    server, content = site.start(), os.urandom(5_000_000)
    box.write("big", content)
    (site.folder / "big").write_bytes(content)
    url = f"good.test:{server.port}"
    posted, fetched, _, refused, broken = await inside(
        bash(f"curl -s --data-binary @big {url}"),
        bash(f"curl -s -H 'Host: bad.test' -U a:b '{url}/big?x=%20' | cmp - big && echo same"),
        bash(f"curl -s {url}/bird bad.test:{server.port}/bird"),
        bash(f"curl -s -H Expect: --data-binary @big bad.test:{server.port}"),
        bash(rf"exec 3<>/dev/tcp/127.0.0.1/{network.PROXY_PORT}; printf 'junk\0\r\n\r\n' >&3; cat <&3"),
        set={"sandbox.network": ["good.test"]},
    )
    assert (posted, fetched) == (hashlib.sha256(content).hexdigest(), "same")
    assert [(each["host"], each["proxy-authorization"]) for each in server.seen] == [(url, None)] * 2
    assert refused.startswith("Not allowed to reach") and broken.startswith("HTTP/1.1 400")


async def test_more_connections_than_the_limit_wait_their_turn(site, monkeypatch):
    monkeypatch.setattr("seamline_plugins.worlds.sandbox.proxy.MAX_CONNECTIONS", 2)
    server, own = site.start(), site.start("127.0.0.1")
    fetch = bash(f"for n in $(seq 9); do curl -sm 9 good.test:{server.port}/bird & done; wait")
    assert await inside(fetch, set={"sandbox.network": ["good.test", f"localhost:{own.port}"]}) == ["heron" * 9]


async def test_a_policy_is_the_most_that_an_approval_can_open(site):
    server, policy = site.start(), patch("network: [good.test, also.test]", "policy.yaml")
    fetches = (bash(f"curl -s {name}.test:{server.port}/bird") for name in ("also", "bad"))
    keywords, asked = answering("yes", "yes")
    also, bad = await inside(*fetches, policy=policy, **keywords)
    assert also == "heron" and "a policy does not list it" in bad and len(server.seen) == len(asked) == 1


async def test_approving_all_does_not_open_a_host_that_the_list_lacks(site):
    server = site.start()
    fetches = (bash(f"curl -s {name}.test:{server.port}/bird") for name in ("good", "bad"))
    good, bad = await inside(*fetches, approve="all", set={"sandbox.network": ["good.test"]})
    assert good == "heron" and "nobody has approved it" in bad and len(server.seen) == 1


async def test_a_guard_can_refuse_a_listed_host(site):
    async def guard(permit, next):
        if permit.action == "network":
            raise Denied("Not today.")
        return await next(permit)

    server, plugins = site.start(), [middleware("sessions/permit", guard)]
    [shown] = await inside(bash(f"curl -s good.test:{server.port}"), plugins=plugins, set="sandbox.network=[good.test]")
    assert shown.endswith("[sandbox] Not today.") and not server.seen


@in_both_worlds
async def test_the_users_own_proxy_stays_outside(monkeypatch):
    for name in ("HTTPS_PROXY", "all_proxy", "ftp_proxy"):
        monkeypatch.setenv(name, "http://me:hidden-value@proxy.test")
    for setting in (False, ["good.test"]):
        [shown] = await inside(bash("env; cat /proc/1/environ"), set={"sandbox.network": setting})
        assert "HOME=" in shown and "proxy.test" not in shown


@pytest.fixture
def company_proxy(site, monkeypatch, request):
    """A server, and a proxy with a login that leads to it. `*.unknown` has no address on this machine."""
    server, scheme = site.start(), getattr(request, "param", "http")
    with Proxy(scheme, server, login="me:hidden-value") as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://me:hidden-value@{proxy.address}")
        yield server, proxy


@pytest.mark.parametrize("company_proxy", ["http", "socks5"], indirect=True)
async def test_the_list_holds_behind_a_companys_proxy(company_proxy):
    server, proxy = company_proxy
    urls = [f"{host}:{server.port}/bird" for host in ("good.test", "other.test", "private.test", "listed.unknown")]
    shown = await inside(
        bash(f"curl -s {urls[0]}; curl -s --proxytunnel {urls[0]}"),
        *(bash(f"curl -s {url}") for url in urls[1:]),
        set={"sandbox.network": ["good.test", "private.test", "listed.unknown"]},
    )
    assert shown[0] == "heronheron" and all("Not allowed" in text for text in shown[1:])
    assert "sandbox.proxy_resolves" in shown[3] and proxy.asked == [(PUBLIC, server.port)] * 2
    assert not any("proxy-authorization" in headers for headers in server.seen)


async def test_with_the_setting_the_companys_proxy_gets_only_listed_names(company_proxy):
    server, proxy = company_proxy
    keywords, _ = answering("yes", "yes")
    hosts = "listed.unknown", "good.test", "private.test", "approved.unknown", "approved.test"
    keywords["set"] |= {"sandbox.network": list(hosts[:3]), "sandbox.proxy_resolves": True}
    shown = await inside(*(bash(f"curl -s {host}:{server.port}/bird") for host in hosts), **keywords)
    assert [text == "heron" for text in shown] == [True, True, False, False, True]
    assert [host for host, _ in proxy.asked] == ["listed.unknown", "good.test", PUBLIC]


async def test_the_model_is_told_why_the_companys_proxy_gave_no_tunnel(company_proxy):
    server, proxy = company_proxy
    proxy.refusal = "403 Forbidden"
    [shown] = await inside(bash(f"curl -sS https://good.test:{server.port}"), set="sandbox.network=[good.test]")
    assert "in ALL_PROXY refuses good.test" in shown and "sandbox.proxy_resolves" in shown
    assert "hidden-value" not in shown and not server.seen
