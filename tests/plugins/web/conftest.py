import socket

import pytest

from rig.agent import use
from seamline.testing import ModelServer, Response, calls


class Site(ModelServer):
    """Serves `pages` by path. A page is text, a `Response`, or a function of the request."""

    def __init__(self):
        super().__init__()
        self.url = self.url.removesuffix("/v1")
        self.port = int(self.url.rpartition(":")[2])
        self.pages = {}

    def answer(self, request):
        page = self.pages.get(request.path.partition("?")[0], Response("<h1>Lost</h1>", 404, {}))
        page = page(request) if callable(page) else page
        return Response(page, headers={"content-type": "text/plain"}) if isinstance(page, str) else page

    def redirect(self, path, target):
        self.pages[path] = Response(status=302, headers={"location": target, "set-cookie": "seen=1"})


@pytest.fixture
def site():
    with Site() as server:
        yield server


@pytest.fixture
def other_site():
    with Site() as server:
        yield server


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """The only names that resolve, each to a list of addresses or by a function. Only 127.0.0.1 can be reached."""
    names, resolve, connect = {}, socket.getaddrinfo, socket.socket.connect

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        found = names.get(host.decode() if isinstance(host, bytes) else host, [host])
        addresses = found() if callable(found) else found
        return [each for one in addresses for each in resolve(one, port, family, type, proto, socket.AI_NUMERICHOST)]

    def connect_to_loopback(self, address):
        if address[0] != "127.0.0.1":
            raise ConnectionRefusedError(f"the tests do not connect to {address[0]}")
        return connect(self, address)

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    monkeypatch.setattr(socket.socket, "connect", connect_to_loopback)
    return names


@pytest.fixture
def fetch():
    """One approved call of the tool. Keywords are settings of the fetcher, which by default may reach 127.0.0.1."""

    async def fetch(url, **settings):
        settings = {f"web-fetch.{name}": value for name, value in ({"allow": ["127.0.0.1"]} | settings).items()}
        return await use(calls("web_fetch", url=url), patch="fetch", approve="all", set=settings)

    return fetch
