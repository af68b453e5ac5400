"""The address guard behind a proxy. The proxy leads only to the test's own site, whatever it is asked for."""

import pytest

from rig.box import parse_lines
from rig.proxies import FAR, Authority, DeadPort, Proxy, Site

ALLOW = [FAR]


@pytest.fixture
def inside(tmp_path, monkeypatch, request):
    """Gives a plain site, a site with TLS for `good.test`, and the proxy."""
    company, scheme = Authority(tmp_path), getattr(request, "param", "http")
    monkeypatch.setenv("SSL_CERT_FILE", company.file)
    tls = company.server("127.0.0.1") if scheme == "https" else None
    with Site() as plain, Site(company.server("good.test")) as secure, Proxy(scheme, plain, secure, tls=tls) as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url)
        yield plain, secure, proxy


@pytest.fixture(autouse=True)
def far_can_be_reached(names, monkeypatch):
    monkeypatch.delattr("socket.socket.connect")


@pytest.mark.parametrize("inside", ["http", "https", "socks5"], indirect=True)
async def test_the_proxy_is_asked_for_the_checked_address_and_the_server_for_the_name(inside, fetch, names):
    plain, secure, proxy = inside
    names["good.test"] = names["bad.test"] = [FAR]
    for url in f"http://good.test:{plain.port}/", f"https://good.test:{secure.port}/", f"{plain.url}/":
        assert (await fetch(url, allow=ALLOW)).text == "hello"
    assert "is for another name" in (await fetch(f"https://bad.test:{secure.port}", allow=ALLOW)).text
    assert {host for host, _ in proxy.asked} == {FAR} and secure.requests == [(f"good.test:{secure.port}", "/")]


@pytest.mark.parametrize("proxy_resolves", [False, True])
async def test_a_private_host_never_reaches_the_proxy(inside, fetch, names, proxy_resolves):
    plain, _, proxy = inside
    names["inner.test"] = [FAR]
    for host in (
        FAR,
        f"{FAR}.",
        "127.2",
        "0x7f.2.",
        "[::ffff:7f00:2]",
        "inner.test",
        "wiki",
        "a.localhost",
        "localhost.",
    ):
        assert (await fetch(f"http://{host}:{plain.port}", allow=[], proxy_resolves=proxy_resolves)).is_error
    assert not proxy.asked and not plain.requests


async def test_a_name_that_only_the_proxy_knows_needs_the_setting(inside, fetch):
    _, secure, proxy = inside
    url = f"https://good.test:{secure.port}/"
    assert "set web-fetch.proxy_resolves to true" in (await fetch(url)).text and not proxy.asked
    assert (await fetch(url, proxy_resolves=True)).text == "hello" and proxy.asked == [("good.test", secure.port)]


@pytest.mark.parametrize(("scheme", "proxy_resolves"), [("socks5", False), ("http", True)])
async def test_a_silent_proxy_is_blamed_within_the_time_of_a_fetch(fetch, names, monkeypatch, scheme, proxy_resolves):
    names["good.test"] = [FAR, "127.0.0.3"]
    with DeadPort() as silent:
        silent.listen()
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{silent.address}")
        result = await fetch("http://good.test", allow=["127.0.0.0/8"], proxy_resolves=proxy_resolves, timeout=2)
    assert f"the proxy {silent.address} in ALL_PROXY" in result.text and "timed out" in result.text


async def test_a_proxy_that_refuses_addresses_is_named_with_the_setting(inside, fetch, names):
    _, secure, proxy = inside
    names["good.test"], proxy.refusal = [FAR], "403 Forbidden"
    text = (await fetch(f"https://good.test:{secure.port}", allow=ALLOW)).text
    assert "in ALL_PROXY refuses good.test" in text and "web-fetch.proxy_resolves" in text


@pytest.mark.parametrize("proxy_resolves", [False, True])
async def test_a_name_that_leads_into_a_range_in_no_proxy_is_fetched_directly(
    inside, fetch, names, monkeypatch, proxy_resolves
):
    plain, _, proxy = inside
    names["good.test"] = [FAR]
    monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
    assert (await fetch(f"http://good.test:{plain.port}/", allow=ALLOW, proxy_resolves=proxy_resolves)).text == "hello"
    assert not proxy.asked


@pytest.mark.long
@pytest.mark.parametrize(
    ("overlay", "row", "settings"), [("fetch", "web-fetch", "allow: []"), ("sandbox", "sandbox", "network: [pypi.org]")]
)
def test_leaving_names_to_the_proxy_is_a_wider_profile(box, overlay, row, settings):
    for name in ("false", "true"):
        rows = f"[{{id: {row}, config: {{{settings}, proxy_resolves: {name}}}}}]"
        box.write(f"{name}.yaml", f"extends: [headless, {overlay}]\nplugins: {rows}")
    [change] = parse_lines(box.run("diff", "false.yaml", "true.yaml", "--json", status=1).stdout.replace("\n", ""))
    assert "any address that the proxy finds" in str(change["wider"])
