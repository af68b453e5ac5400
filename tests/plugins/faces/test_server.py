"""The server's guards, and routes from plugins."""

import signal
import socket

import httpx
import pytest

from rig.web import TOKEN, WebServer

HELLO = """
from seamline import SeamlineError, hookimpl

inject = ["http"]

@hookimpl
def apply(ctx):
    @ctx.http.route("GET /hello/{name}")
    async def hello(request):
        return {"hello": request.path_params["name"]}

    @ctx.http.route("GET /hello/nobody")
    async def nobody(request):
        raise SeamlineError("USAGE", "name somebody.")

    @ctx.http.route("POST /size")
    async def size(request):
        return {"size": len(await request.body())}

    @ctx.http.route("GET /broken")
    async def broken(request):
        return 1 / 0
"""
BEARER = {"authorization": f"Bearer {TOKEN}"}


def with_hello(box, *args, **options):
    box.write("hello.py", HELLO)
    return WebServer(box, "--patch", box.write("hello.yaml", "plugins: [{name: ./hello.py}]"), *args, **options)


def test_strangers_are_refused_on_every_route_of_every_plugin(box):
    routes = [route for each in box.dump("--profile", "web")["seams"]["http"]["providers"] for route in each["routes"]]
    with with_hello(box) as served, httpx.Client(base_url=served.url) as client:
        port = served.url.rpartition(":")[2]
        refusals = [
            (401, {}),
            (401, {"authorization": "Bearer wrong"}),
            (401, {"authorization": f"Basic {TOKEN}"}),
            (401, {"x-api-key": "wröng".encode()}),
            (403, BEARER | {"origin": "https://elsewhere.example"}),
            (403, BEARER | {"origin": "null"}),
            (403, BEARER | {"origin": "http://127.0.0.1:1"}),
            (403, BEARER | {"host": f"elsewhere.example:{port}"}),
            (403, BEARER | {"host": f"elsewhere.example:{port}", "origin": f"http://elsewhere.example:{port}"}),
            (403, BEARER | {"host": "["}),
        ]
        for route in [*routes, "GET /hello/you", "GET /no/such/route"]:
            for status, headers in refusals:
                response = client.request(*route.split(), headers=headers)
                assert (response.status_code, response.json()["type"]) == (status, "error"), (route, headers)
        for headers in (BEARER | {"origin": served.url}, {"x-api-key": TOKEN, "host": f"localhost:{port}"}):
            assert client.get("/hello/you", headers=headers).json() == {"hello": "you"}
    assert len(routes) > 15
    assert not box.logs()


def test_a_probe_learns_that_the_server_is_up_and_nothing_else(box):
    with with_hello(box) as served, httpx.Client(base_url=served.url) as probe:
        for headers in ({}, {"host": "pod.example:8787"}, {"host": "["}, {"authorization": "Bearer wrong"}):
            answer = probe.get("/health", headers=headers)
            assert (answer.status_code, answer.json()) == (200, {"status": "ok"})
        assert answer.headers["cache-control"] == "no-store"
        assert probe.head("/health").status_code == 200
        # Or a page under any Host could use it to try tokens.
        assert "set-cookie" not in probe.get(f"/health?token={TOKEN}").headers

        for near in ("POST /health", "GET /health/", "GET /healthy", "GET /hello/health", "GET /health/..%2Fhello/you"):
            assert probe.request(*near.split()).status_code == 401, near
        assert probe.get("/hello/you", headers={"host": "localhost/health?"}).status_code == 401


def test_it_listens_on_loopback_and_prints_an_address_that_opens_the_page(box):
    with WebServer(box, token=None) as served, httpx.Client(base_url=served.url) as browser:
        assert served.url.startswith("http://127.0.0.1:") and len(served.token) >= 32
        asked = browser.get("/", headers={"accept": "text/html"})
        assert asked.status_code == 401 and 'name="token"' in asked.text

        page = browser.get(served.printed_url)
        assert page.status_code == browser.get("/app/app.js").status_code == 200
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        # Every other server on this host is sent the cookie too.
        assert served.token not in page.headers["set-cookie"]
        assert browser.get("/api/sessions").status_code == 401
        assert browser.get(f"/api/sessions?token={served.token}").status_code == 401
        assert browser.get("/app/..%2Froutes.py").status_code == browser.get("/app/routes.py").status_code == 404
    assert not served.errors


@pytest.mark.long
def test_a_plugins_routes_fail_in_one_shape_and_take_bodies_up_to_the_limit(box):
    with with_hello(box, "--set", "server.max_body=1000", "--set", "server.hosts=['https://Agent.example/']") as served:
        assert TOKEN not in served.printed_url
        client = served.client
        assert client.post("/size", content=b"x" * 1000).json() == {"size": 1000}
        answers = {
            "server.max_body": client.post("/size", content=b"x" * 1001),
            "over 1,000 bytes": client.post("/size", content=iter([b"x" * 600] * 2)),
            "name somebody": client.get("/hello/nobody"),
            "ZeroDivisionError": client.get("/broken"),
            "lists the routes": client.get("/missing"),
            "Method Not Allowed": client.delete("/size"),
        }
        assert [each.status_code for each in answers.values()] == [413, 413, 400, 500, 404, 405]
        assert all(words in each.json()["error"]["message"] for words, each in answers.items())
        proxied = {"host": "agent.example", "origin": "https://agent.example"}
        assert client.get("/hello/you", headers=proxied).status_code == 200
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(20) == 130


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [(["--set", "server.token=short"], 2, "8 or more"), (["Do this"], 2, "takes no task")],
)
def test_what_it_cannot_start_with_is_explained(box, arguments, status, words):
    assert words in box.run("--profile", "web", *arguments, status=status).stderr


def test_a_port_that_is_taken_is_explained(box):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = box.run("--profile", "web", "--set", f"server.port={taken.getsockname()[1]}", status=None)
    assert ran.returncode and "already in use. Set another server.host or port" in ran.stderr


def test_the_token_that_the_server_made_does_not_reach_the_model(box, model):
    with WebServer(box, *model.flags, token=None) as served:
        served.until(served.new(f"It is {served.token}"))
    assert model.requests[0]["messages"][-1]["content"] == "It is <masked credential>"
