"""Each part of Seamline that connects, inside a company whose hosts only a SOCKS proxy knows."""

import ast
import json
import os
import re
from contextlib import contextmanager

import pytest

from rig.agent import failure, llm_of, run, use
from rig.box import CHECKOUT, PYTHON, of_type, parse_lines
from rig.protocols import responses
from rig.proxies import DeadPort, Proxy, Site
from rig.tracing import run_traced
from rig.vendors import VENDORS
from seamline.auth import OAuth
from seamline.auth.tokens import post_form
from seamline.testing import ModelServer, Response, calls

pytestmark = pytest.mark.long
HOST = "api.corp.test"
STS = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>id</AccessKeyId><SecretAccessKey>a-secret-key</SecretAccessKey><SessionToken>from-sts</SessionToken>
<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleWithWebIdentityResult>
</AssumeRoleWithWebIdentityResponse>"""


@pytest.fixture
def behind_proxy(box, company, monkeypatch):
    """Starts a server that answers `body` over TLS. The variables are those that libraries stumble on."""

    @contextmanager
    def behind_proxy(body, server=None):
        content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        with Site(company.server(HOST), content, "application/json") as site, Proxy("socks", server or site) as proxy:
            site.url = f"https://{HOST}:{(server or site).server_address[1]}"
            variables = {"ALL_PROXY": proxy.url, "NO_PROXY": "fd12::/64, [::2]", "NODE_EXTRA_CA_CERTS": company.file}
            for name, value in variables.items():
                monkeypatch.setenv(name, value)
            yield site
        assert {host for host, _ in proxy.asked} == {HOST}

    return behind_proxy


async def test_a_model(behind_proxy):
    with behind_proxy({"choices": [{"message": {"content": "done"}, "finish_reason": "stop"}]}) as site:
        assert (await run(base_url=site.url, model="m")).text == "done"


async def test_a_websocket(behind_proxy, company, monkeypatch):
    from websockets.asyncio.server import serve

    async def answer(socket):
        await socket.recv()
        for event in responses(["done"], "resp_1"):
            await socket.send(json.dumps(event))
        await socket.wait_closed()

    async with serve(answer, "127.0.0.1", 0, ssl=company.server(HOST)) as server:
        server.server_address = server.sockets[0].getsockname()
        with behind_proxy("", server) as site:
            keywords = VENDORS["responses"].keywords(site, transport="websocket")
            assert (await run(**keywords)).text == "done"
            monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
            assert "is not trusted" in (await failure(**keywords)).message


def test_a_login(behind_proxy):
    with behind_proxy({"access_token": "t"}) as site:
        oauth = OAuth(client_id="c", token_url=site.url, device_url=site.url)
        assert post_form(oauth, site.url) == {"access_token": "t"}


async def test_a_search(behind_proxy):
    with behind_proxy({"results": [{"url": "https://a.test", "title": "Heron"}]}) as site:
        found = await use(calls("web_search", query="q"), patch="search-searxng", set={"search.base_url": site.url})
    assert "Heron" in found.text


async def test_the_chats_probe(behind_proxy):
    from seamline_plugins.faces.chat.setup import probe_server

    with behind_proxy({"data": [{"id": "m"}]}) as site:
        assert await probe_server(site.url, None) == ["m"]


def test_googles_token(behind_proxy):
    from seamline_plugins.llm.vertex.credentials import _send

    with behind_proxy("token") as site:
        assert _send(site.url, "POST", b"grant").data == b"token"


@pytest.mark.parametrize("own_bundle", [False, True])
async def test_awss_token_service(behind_proxy, box, company, monkeypatch, own_bundle):
    with behind_proxy(STS) as site:
        variables = {"ENDPOINT_URL": site.url, "REGION": "us-east-1", "EC2_METADATA_DISABLED": "true"}
        variables |= {
            "ROLE_ARN": "arn:aws:iam::123456789012:role/r",
            "WEB_IDENTITY_TOKEN_FILE": box.write("t", "token"),
        }
        for name, value in (variables | ({"CA_BUNDLE": company.file} if own_bundle else {})).items():
            monkeypatch.setenv(f"AWS_{name}", str(value))
        if own_bundle:
            monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
        assert (await llm_of(patch="bedrock").describe("bedrock").credentials.find()).secret == "from-sts"


@pytest.mark.parametrize("own_bundle", [False, True])
async def test_the_exporter_of_spans(behind_proxy, company, monkeypatch, own_bundle):
    monkeypatch.setattr("seamline_plugins.agent.otel.export.SHUTDOWN_SECONDS", 30)
    with behind_proxy("") as site:
        if own_bundle:  # The collector also wants a client's certificate.
            site.tls.load_verify_locations(company.file)
            site.tls.verify_mode = 2
            monkeypatch.delenv("NODE_EXTRA_CA_CERTS")
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_CERTIFICATE", company.file)
            monkeypatch.setenv("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", str(company.folder / "server.pem"))
        await run_traced("done", set={"otel.endpoint": site.url})
    assert [path for _, path in site.requests] == ["/v1/traces"]


def test_a_collector_that_redirects_does_not_get_the_proxys_login(monkeypatch):
    from seamline_plugins.agent.otel.transport import new_session

    monkeypatch.setenv("HTTP_PROXY", "socks5://me:hidden@proxy.test")
    with ModelServer() as collector, new_session() as session:
        collector.script(Response("", 307, {"location": f"{collector.url}/moved"}), Response("{}"))
        assert session.post(collector.url, b"{}", timeout=30).ok
    assert ["proxy-authorization" in each.headers for each in collector.received] == [False, False]


def test_the_download_of_a_model(behind_proxy, box, company):
    program = """
from seamline_plugins.llm.embedded.download import model_folder
try: model_folder("a/b")
except Exception as error: exit(error.message)
"""
    with behind_proxy("[]") as site:
        box.env |= {name: os.environ[name] for name in ("ALL_PROXY", "NO_PROXY")} | {"HF_ENDPOINT": site.url}
        box.env["HF_HUB_DISABLE_TELEMETRY"] = "1"
        shown = box.run("-c", program, program=PYTHON, status=1).stderr
        assert f"the certificate of {HOST}" in shown and not site.requests
        box.env["NODE_EXTRA_CA_CERTS"] = company.file
        box.run("-c", program, program=PYTHON, status=1)  # The fake is no hub.
    assert any("/a/b" in path for _, path in site.requests)


@pytest.mark.parametrize(("refusal", "retries"), [("407 Login", 0), ("403 Forbidden", 0), ("503 Unavailable", 1)])
def test_only_a_failure_that_may_pass_is_retried(box, refusal, retries):
    with Proxy("http", refusal=refusal) as proxy:
        box.env["HTTPS_PROXY"] = proxy.url
        events = box.events("--base-url", f"https://{HOST}", "--model", "m", "--retries", "1", "go", status=1)
    assert len(of_type(events, "request/retry")) == retries and refusal in json.dumps(events[-1])


async def test_an_error_page_over_plain_http_may_be_the_proxys(monkeypatch):
    with Proxy("http", refusal="403 Forbidden") as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        message = (await failure(base_url=f"http://{HOST}", model="m")).message
    assert f"the answer of the proxy {proxy.address} in HTTP_PROXY" in message


def test_doctor_shows_the_proxy_and_the_trust(box, company):
    with DeadPort() as dead:
        box.env |= {"HTTPS_PROXY": f"me:hidden@{dead.address}", "http_proxy": "ftp://p", "NO_PROXY": "10/8, a=b"}
        box.env |= {"SSL_CERT_FILE": company.file, "CURL_CA_BUNDLE": "/missing"}
        output = box.run("doctor", "--json", "--patch", "mock").stdout
    found = [f"{line['status']} {line['text']}" for line in parse_lines(output) if line["row"] in ("network", "start")]
    assert "hidden" not in output and [line[:60] for line in found] == [
        line[:60]
        for line in [
            f"ok https goes through http://{dead.address} (HTTPS_PROXY), with a login",
            "warning http cannot set up a connection: http_proxy names a ftp proxy",
            "ok no proxy is used for this machine, 10/8",
            "warning these entries of NO_PROXY are no hosts or ranges: a=b",
            f"ok certificates are checked against SSL_CERT_FILE ({company.file})",
            "warning CURL_CA_BUNDLE names /missing, which cannot be read (No such file or directory).",
        ]
    ]


@pytest.mark.parametrize("is_dump", [True, False])
def test_a_dump_and_a_plain_local_run_load_no_certificates_and_no_library_for_them(box, model, is_dump):
    program = """
import ssl, sys, _seamline_start
def load(*_, **__): raise SystemExit("certificates were loaded")
ssl.SSLContext.load_verify_locations = ssl.SSLContext.set_default_verify_paths = load
class Watch:
    def find_spec(name, *_): assert name not in ("truststore", "socksio", "python_socks"), name
sys.meta_path.insert(0, Watch)
sys.exit(_seamline_start.main())
"""
    box.env["ALL_PROXY"] = "socks5://proxy.test"
    output = box.run("-c", program, *model.flags, "--dump-config" if is_dump else "go", program=PYTHON).stdout
    assert ("openai-chat" if is_dump else "done") in output


def test_no_source_file_makes_a_client_or_a_tls_context_of_its_own():
    elsewhere = re.compile(
        r"httpx2?\.((Async)?(Client|HTTPTransport)|request|stream|get|post|put|patch|delete|head|create_ssl_context)"
        r"|requests\.(Session|request|get|post)|(aiohttp|urllib3|httpcore2?|truststore|http\.client)\.\w+"
        r"|urllib\.request\.(urlopen|build_opener)|ssl\.(SSLContext|create_default_context)"
        r"|mcp\.\S*create_mcp_http_client"
    )
    found = set()
    for file in (*(CHECKOUT / "core").rglob("*.py"), *(CHECKOUT / "plugins").rglob("*.py")):
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        origins = {
            alias.asname or alias.name: ".".join(filter(None, [getattr(node, "module", ""), alias.name]))
            for node in imports
            for alias in node.names
        }
        for node in nodes:
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
                first, dot, rest = ast.unparse(node.func).partition(".")
                if first in origins and elsewhere.fullmatch(origins[first] + dot + rest):
                    found.add(f"{file.parent.name}/{file.name}")
    # The exporter's session sends through make_client.
    assert found == {"network/certificates.py", "network/clients.py", "otel/transport.py"}, "use seamline.network"
