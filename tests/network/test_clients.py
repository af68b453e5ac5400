"""Each kind of client, through each kind of proxy, and what it says when it cannot connect."""

import asyncio
import logging
import time

import httpx
import httpx2
import pytest

from rig.proxies import FAR, DeadPort, Proxy, Site
from seamline.llm import LlmError
from seamline.network import explain_failure, make_client, open_socket, tls_context

KINDS = {"httpx": httpx.AsyncClient, "sync": httpx.Client, "httpx2": httpx2.AsyncClient, "sync2": httpx2.Client}
PASSWORD = "p@ss/w#rd"


async def get_by_socket(url, seconds):
    connection = await open_socket(url, seconds=seconds)
    tls, name = (tls_context(), httpx.URL(url).host) if url.startswith("https") else (None, None)
    reader, writer = await asyncio.open_connection(sock=connection, ssl=tls, server_hostname=name)
    try:
        writer.write(b"GET / HTTP/1.0\r\n\r\n")
        return (await reader.read()).partition(b"\r\n\r\n")[2].decode()
    finally:
        writer.transport.abort()


@pytest.fixture(params=[*KINDS, "socket"])
def get(request):
    """Return the text at a URL, or else the explained failure."""
    kind = KINDS.get(request.param)

    async def get_async(url, **options):
        async with make_client(kind, **options) as client:
            return await client.get(url)

    def get(url, **options):
        try:
            if not kind:
                return asyncio.run(get_by_socket(url, options.get("timeout", [30])[0]))
            if "Async" in kind.__name__:
                return asyncio.run(get_async(url, **options)).text
            with make_client(kind, **options) as client:
                return client.get(url).text
        except (httpx.TransportError, httpx2.TransportError) as error:
            failure, text = explain_failure(ExceptionGroup("", [error]), url), str(error)
        except (LlmError, OSError) as error:
            failure = explain_failure(error, url)
            text = failure.message
        assert failure.code == "TRANSPORT" and failure.message == text and PASSWORD not in text
        return failure

    return get


@pytest.mark.parametrize("is_secure", [False, True])
@pytest.mark.parametrize("scheme", ["http://", "", "https://", "socks5://", "socks5h://", "socks://"])
def test_a_request_goes_by_name_through_a_proxy_with_a_login(get, trusted, monkeypatch, scheme, is_secure):
    tls = trusted.server("127.0.0.1") if scheme == "https://" else None
    with (
        Site(trusted.server("api.corp.test") if is_secure else None) as site,
        Proxy(scheme, site, login=f"me:{PASSWORD}", tls=tls) as proxy,
    ):
        monkeypatch.setenv("ALL_PROXY", f"{scheme}me:{PASSWORD}@{proxy.address}")
        assert get(site.url.replace(FAR, "api.corp.test")) == "hello"
    assert proxy.asked == [("api.corp.test", site.port)]


async def test_one_client_chooses_the_proxy_for_each_request(monkeypatch):
    with Site() as outside, Site() as inside, Proxy("http", outside, inside) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", f"fd12:3456::/64, {FAR}:{inside.port}")
        async with make_client(httpx2.AsyncClient) as client:
            assert [(await client.get(site.url)).text for site in (inside, outside, inside)] == ["hello"] * 3
    assert proxy.asked == [(FAR, outside.port)]


@pytest.mark.parametrize("target", ["http", "https"])
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_a_dead_proxy_is_named_and_not_the_server(get, trusted, monkeypatch, scheme, target):
    with DeadPort() as dead:
        monkeypatch.setenv(f"{target}_proxy", f"{scheme}://me:{PASSWORD}@{dead.address}")
        failure = get(f"{target}://api.corp.test/secret-path")
    assert failure.retryable and failure.message == (
        f"cannot connect to the proxy {dead.address} in {target}_proxy (Connection refused). "
        "Check that the proxy runs there, or add api.corp.test to NO_PROXY."
    )


@pytest.mark.parametrize(
    ("scheme", "target", "settings", "login", "words", "retryable"),
    [
        ("http", "https", {"login": "me:right"}, "", "wants a login (407", False),
        ("http", "http", {"login": "me:right"}, "", "wants a login (407", False),
        ("http", "https", {"login": "me:right"}, f"me:{PASSWORD}@", "refused the login (407", False),
        ("http", "https", {"refusal": "403 Forbidden"}, "", "refuses api.corp.test (403 Forbidden)", False),
        ("http", "https", {"refusal": "503 Unavailable"}, "", "cannot reach api.corp.test (503", True),
        ("socks5", "https", {"login": "me:right"}, "", "wants a login", False),
        ("socks5", "http", {"login": "me:right"}, f"me:{PASSWORD}@", "refused the login", False),
        ("socks5", "https", {"refusal": 2}, "", "refuses api.corp.test", False),
        ("socks5", "http", {"refusal": 4}, "", "cannot reach api.corp.test", True),
    ],
)
def test_a_proxys_refusals_are_told_apart(get, trusted, monkeypatch, scheme, target, settings, login, words, retryable):
    with Proxy(scheme, **settings) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"{scheme}://{login}{proxy.address}")
        failure = get(f"{target}://api.corp.test")
    assert f"the proxy {proxy.address} in ALL_PROXY {words}" in failure.message and failure.retryable == retryable


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_silent_proxy_is_given_only_the_time_to_connect(get, trusted, monkeypatch, scheme):
    with DeadPort() as silent:
        silent.listen()
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://{silent.address}")
        failure = get("https://api.corp.test", timeout=(0.1, None, None, None))
    assert "in HTTPS_PROXY opened no connection to api.corp.test (timed out)" in failure.message


@pytest.mark.parametrize("kind", [httpx.AsyncClient, httpx2.AsyncClient])
async def test_with_no_tunnel_a_silent_proxy_is_told_from_a_slow_server(monkeypatch, kind):
    async def get(url, seconds):
        async with asyncio.timeout(20), make_client(kind, timeout=(seconds, None, None, None)) as client:
            return (await client.get(url)).text

    with DeadPort() as silent:
        silent.listen()
        monkeypatch.setenv("HTTP_PROXY", silent.address)
        with pytest.raises(Exception, match=r"in HTTP_PROXY opened no connection to api.corp.test \(timed out\)"):
            await get("http://api.corp.test", 0.1)
    with Site() as slow, Proxy("http", slow) as proxy:
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setattr(slow, "verify_request", lambda *_: not time.sleep(0.7))
        assert await get(slow.url, 0.6) == "hello"
    assert proxy.asked == [(FAR, slow.port)]


@pytest.mark.parametrize(
    ("settings", "words", "asked"),
    [({"login": "me:right"}, "wants a login", 2), ({"refusal": "503 Unavailable"}, "cannot reach", 3)],
)
async def test_the_next_address_is_tried_only_if_that_can_help(monkeypatch, settings, words, asked):
    with Proxy("http", **settings) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        with pytest.raises(LlmError, match=words):
            await open_socket("https://api.corp.test", ["::ffff:127.0.0.2", FAR, "127.0.0.3"])
    assert len(proxy.asked) == asked


def test_a_programs_debug_log_does_not_get_the_login(get, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    with Site() as site, Proxy("socks5", site, login=f"me:{PASSWORD}") as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://me:{PASSWORD}@{proxy.address}")
        assert get(site.url) == "hello" and PASSWORD not in caplog.text


def test_a_real_proxy_carries_requests_and_its_refusals_are_told_apart(get, trusted, monkeypatch, real_proxy):
    with Site() as plain, Site(trusted.server()) as secure, DeadPort(FAR) as dead:
        monkeypatch.setenv("ALL_PROXY", real_proxy.replace("://", "://me:right@"))
        assert get(plain.url) == get(secure.url) == "hello"
        for scheme in ("http", "https"):
            unreachable = get(f"{scheme}://{dead.address}")
            assert f"in ALL_PROXY cannot reach {dead.address}" in unreachable.message and unreachable.retryable
        for login, words in {"": "wants a login", "me:wrong@": "refused the login"}.items():
            monkeypatch.setenv("ALL_PROXY", real_proxy.replace("://", f"://{login}"))
            for refusal in get(plain.url), get(secure.url):
                assert words in refusal.message and not refusal.retryable
    assert len(plain.requests) == len(secure.requests) == 1


def test_a_proxy_of_another_kind_than_its_url_says_is_named(get, trusted, monkeypatch):
    with Site() as plain, Proxy("socks5") as socks:
        monkeypatch.setenv("HTTPS_PROXY", f"http://{socks.address}")
        assert "Check that it is an HTTP proxy" in get("https://api.corp.test").message
        monkeypatch.setenv("HTTPS_PROXY", plain.url.replace("http", "https"))
        assert "in HTTPS_PROXY does not speak TLS" in get("https://api.corp.test").message


@pytest.mark.parametrize("scheme", [None, "http", "socks5"])
@pytest.mark.parametrize(
    ("host", "days", "is_trusted", "words"),
    [(FAR, 1, False, "is not trusted"), (FAR, -1, True, "is out of date"), ("a.test", 1, True, "is for another name")],
)
def test_bad_certificates_are_told_apart(get, company, monkeypatch, scheme, host, days, is_trusted, words):
    monkeypatch.setenv("SSL_CERT_FILE", company.file if is_trusted else "")
    with Site(company.server(host, days=days)) as site, Proxy(scheme or "http", site) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url if scheme else "")
        failure = get(site.url)
    assert failure.message.startswith(f"the certificate of {FAR}:{site.port} ") and words in failure.message
    assert not failure.retryable and not site.requests and ("SSL_CERT_FILE" in failure.message) != is_trusted


async def test_failed_handshakes_do_not_use_up_a_clients_connections(trusted, monkeypatch):
    with Site() as site, Proxy("http", site) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setattr(site, "finish_request", lambda connection, _: connection.sendall(b"This is not TLS."))
        async with make_client(httpx.AsyncClient, timeout=httpx.Timeout(30, pool=0.1)) as client:
            for _ in range(101):
                with pytest.raises(httpx.ConnectError):
                    await client.get(site.url.replace("http", "https"))


def test_the_proxys_own_certificate_is_checked(get, company, monkeypatch):
    with Proxy("https", tls=company.server("127.0.0.1")) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        failure = get("https://api.corp.test")
    assert f"the certificate of the proxy {proxy.address} in HTTPS_PROXY is not trusted" in failure.message


def test_the_check_of_certificates_cannot_be_switched_off():
    with pytest.raises(TypeError, match="does not take verify"):
        make_client(httpx.Client, verify=False)


def test_a_dead_server_is_named_with_no_word_of_a_proxy(get):
    with DeadPort(FAR) as dead:
        failure = get(f"https://me:{dead.port}@{dead.address}/secret-path")
    expected = f"cannot connect to {dead.address} (Connection refused). Check that the server runs there."
    assert failure.retryable and failure.message == expected


def test_an_unsupported_proxy_matters_only_where_it_would_be_used(get, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", f"socks4://me:{PASSWORD}@127.0.0.1:1")
    with Site() as site:
        assert get(site.url) == "hello"
        failure = get(site.url.replace("http", "https"))
    assert "HTTPS_PROXY names a socks4 proxy" in failure.message and not failure.retryable
