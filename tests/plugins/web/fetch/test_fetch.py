import asyncio
import base64
import gzip
import socket
import ssl
import subprocess
import time
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import pytest

from rig.agent import play, plugin, problems, use
from rig.box import eventually, is_alive
from seamline import __version__
from seamline.testing import Response, calls

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\0IEND"
SLOW_HTML = "<b>" * 100 + "<p>x" * 1_000_000  # About a minute of work, on any Python.
OPEN = {"web-fetch.allow": ["127.0.0.1"]}


def response_with_type(body, content_type, **headers):
    return Response(body, headers={"content-type": content_type, **headers})


def gzip_response(data, **more):
    return Response(data, headers={"content-type": "text/plain", "content-encoding": "gzip"}, **more)


def user(*answers):
    """Keywords for a harness whose user gives these answers, and the questions that are put."""
    asked, left = [], iter(answers)

    async def ask(session, question):
        asked.append(question.text)
        answer = next(left)
        return await answer() if callable(answer) else answer

    respondent = plugin(lambda ctx: ctx.user.register(["test"], SimpleNamespace(ask=ask)), "user")
    return {"patch": "fetch", "plugins": [respondent]}, asked


# What comes back


async def test_a_page_comes_as_markdown_with_links_from_where_it_was_found(site, fetch):
    site.redirect("/old", "/docs/new")
    html = "<meta charset=latin-1><title>Café</title><script>go()</script><p>See <a href=next>this</a>"
    site.pages["/docs/new"] = response_with_type(html.encode("latin-1"), "text/html")
    result = await fetch(f"{site.url}/old#top")
    assert result.text == f"[From {site.url}/docs/new]\n# Café\n\nSee [this]({site.url}/docs/next)"


@pytest.mark.parametrize(
    ("data", "content_type"),
    [
        ('{"é": "<b>“x”</b>"}'.encode(), "application/json"),
        ('{"é": "<b>“x”</b>"}'.encode("utf-8-sig"), "application/octet-stream"),
        ('{"é": "<b>“x”</b>"}'.encode("utf-16"), "text/plain; charset=utf-8"),
        ('{"é": "<b>“x”</b>"}'.encode("cp1252"), 'Text/Plain; charset="ISO-8859-1"'),
        *(('{"é": "<b>“x”</b>"}'.encode(), f"text/plain; charset={name}") for name in ("nonsense", "punycode", "zlib")),
    ],
)
async def test_text_comes_as_it_is_however_it_was_encoded(site, fetch, data, content_type):
    site.pages["/"] = response_with_type(data, content_type)
    assert (await fetch(site.url)).text == '{"é": "<b>“x”</b>"}'


async def test_an_image_is_shown_and_other_binaries_are_refused(site, fetch):
    site.pages = {
        "/a": response_with_type(PNG, "text/html"),
        "/b": response_with_type("%PDF", "application/pdf"),
        "/c": response_with_type("PK\0", "x/y"),
    }
    [image] = (await fetch(f"{site.url}/a")).content
    assert (image.media_type, base64.b64decode(image.data)) == ("image/png", PNG)
    assert "is binary (application/pdf, 4 bytes)" in (await fetch(f"{site.url}/b")).text
    assert "is binary (x/y, 3 bytes)" in (await fetch(f"{site.url}/c")).text


async def test_the_parts_of_a_long_page_add_up_and_cost_one_request(site):
    site.pages["/"] = text = "".join(f"line {n} é\n" for n in range(25)) + "x" * 150

    def go_on(request):
        last = request.messages[-1].content[0].text
        offset = last.rpartition("offset=")[2].rstrip(".]")
        return calls("web_fetch", url=site.url, offset=int(offset)) if "There is more" in last else "done"

    settings = OPEN | {"tool-web-fetch.part_size": 100}
    parts = await play(calls("web_fetch", url=site.url), *[go_on] * 8, patch="fetch", approve="all", set=settings)
    texts = [part.text.partition("\n[There is more")[0] for part in parts]
    assert "".join(texts) == text and max(map(len, texts)) <= 100 and texts[0].endswith("é\n")
    assert len(site.received) == 1


async def test_an_offset_past_the_end_says_how_long_the_page_is(site):
    site.pages["/"] = "short"
    result = await use(calls("web_fetch", url=site.url, offset=9), patch="fetch", approve="all", set=OPEN)
    assert result.is_error and "It has 5 characters" in result.text


async def test_a_failure_says_what_went_wrong(site, fetch):
    site.pages = {
        "/api": Response('{"message": "slow down"}', 429),
        "/cut": Response("half", drop=True),
        "/torn": gzip_response(gzip.compress(b"whole")[:-9]),
        "/br": response_with_type("?", "text/plain", **{"content-encoding": "br"}),
    }
    site.redirect("/loop", "/loop")
    for path, words in {
        "/none": "answered 404 Not Found.",
        "/api": 'answered 429 Too Many Requests. {"message": "slow down"}',
        "/cut": "failed: peer closed",
        "/torn": "failed: Compressed file ended",
        "/br": 'the encoding "br"',
        "/loop": "after 10 redirects",
    }.items():
        result = await fetch(site.url + path)
        assert result.is_error and words in result.text
    assert "Cannot find the host" in (await fetch("http://unknown.test")).text


async def test_only_plain_web_urls_are_fetched_or_asked_about(site):
    urls = ["file:///notes.txt", "a.test/page", "ftp://a.test", "http://", "http://a.test:99999", "http://a.test/\nb"]
    urls += ["http://[::1", "http://a\\.b.test", "http://xn--a.test", f"http://me:pw@127.0.0.1:{site.port}"]
    keywords, asked = user()
    results = await play([calls("web_fetch", url=url) for url in urls], set=OPEN | {"user.disabled": True}, **keywords)
    assert [url for url, result in zip(urls, results, strict=True) if "cannot be fetched" not in result.text] == []
    assert not asked and not site.connections


# The guard


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "2130706433", "0x7f.1", "017700000001", "[::ffff:7f00:1]"])
async def test_loopback_is_refused_however_it_is_spelt(site, fetch, host):
    result = await fetch(f"http://{host}:{site.port}/", allow=[])
    assert result.is_error and "the loopback address" in result.text and "web-fetch.allow" in result.text
    assert not site.connections


async def test_one_refused_address_of_a_name_refuses_the_name(site, fetch, names):
    names["mixed.test"] = ["127.0.0.1", "10.0.0.1"]
    assert "the private address 10.0.0.1" in (await fetch(f"http://mixed.test:{site.port}")).text
    assert not site.connections


async def test_a_redirect_is_guarded_like_the_first_request(site, other_site, fetch, names):
    names["inner.test"] = ["127.0.0.1"]
    site.redirect("/name", f"http://inner.test:{other_site.port}/")
    site.redirect("/file", "file:///notes.txt")
    site.redirect("/password", f"http://me:pw@127.0.0.1:{site.port}/")
    allow = [f"127.0.0.1:{site.port}"]
    assert "the loopback address" in (await fetch(f"{site.url}/name", allow=allow)).text
    assert "must start with http" in (await fetch(f"{site.url}/file", allow=allow)).text
    assert "never sent" in (await fetch(f"{site.url}/password", allow=allow)).text
    assert not other_site.connections


async def test_the_connection_goes_to_the_address_that_was_checked(site, fetch, names):
    answers = [["10.0.0.1"], ["127.0.0.1"]]
    names["fickle.test"] = answers.pop
    site.pages["/"] = lambda request: request.headers["host"]
    assert (await fetch(f"http://fickle.test:{site.port}")).text == f"fickle.test:{site.port}"
    assert answers == [["10.0.0.1"]]


async def test_an_allowed_name_is_tried_at_each_of_its_addresses(site, fetch, names):
    names["wiki.test"] = ["::1", "127.0.0.1"]
    site.pages["/"] = "hello"
    assert (await fetch(f"http://WIKI.test:{site.port}", allow=["wiki.test"])).text.endswith("hello")


@pytest.mark.long
@pytest.mark.needs("openssl")
async def test_the_certificate_must_be_for_the_name_though_the_address_is_pinned(site, fetch, names, monkeypatch):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=good.test"
    subprocess.run(["openssl", *request.split(), "-addext", "subjectAltName=DNS:good.test"], capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    site._server.socket = context.wrap_socket(site._server.socket, server_side=True)
    monkeypatch.setenv("SSL_CERT_FILE", "cert.pem")
    names["good.test"] = names["bad.test"] = ["127.0.0.1"]
    site.pages["/"] = "secure"
    assert (await fetch(f"https://good.test:{site.port}")).text == "secure"
    assert "not valid for 'bad.test'" in (await fetch(f"https://bad.test:{site.port}")).text


async def test_no_cookie_or_netrc_is_used_and_this_machine_needs_no_proxy(box, site, other_site, fetch, monkeypatch):
    (box.home / ".netrc").write_text("default login me password pw\n")
    monkeypatch.setenv("HTTP_PROXY", other_site.url)
    site.redirect("/a", "/b")
    site.pages["/b"] = "hello"
    await fetch(f"{site.url}/a")
    headers = site.received[1].headers
    assert {*map(str.lower, headers)} == {"host", "user-agent", "accept", "accept-encoding"}
    assert headers["user-agent"] == f"seamline/{__version__}" and not other_site.connections


def test_a_setting_that_would_match_nothing_is_reported():
    found = problems(patch="fetch", set={"web-fetch.allow": ["10.0.0"], "tool-web-fetch.trusted": ["https://a.test"]})
    assert "a network or a host" in found and "a host alone" in found


# Limits


async def test_the_size_limit_applies_to_plain_endless_and_compressed_bodies(site, fetch):
    site.pages = {
        "/fits": gzip_response(gzip.compress(b"x" * 600) + gzip.compress(b"x" * 400)),
        "/plain": "x" * 1001,
        "/endless": Response(then_repeat=b"x" * 4000),
        "/packed": gzip_response(gzip.compress(b"x" * 1001)),
        "/endless-nothing": gzip_response(b"", then_repeat=gzip.compress(b"") * 100),
    }
    assert (await fetch(f"{site.url}/fits", max_bytes=1000)).text == "x" * 1000
    for path in site.pages.keys() - {"/fits"}:
        assert "larger than 1,000 bytes (web-fetch.max_bytes)" in (await fetch(site.url + path, max_bytes=1000)).text


@pytest.mark.long
async def test_a_compressed_body_is_unpacked_no_further_than_the_limit(site, fetch):
    site.pages["/"] = gzip_response(gzip.compress(bytes(50_000_000)))
    await fetch(f"{site.url}/imports")
    tracemalloc.start()
    result = await fetch(site.url, max_bytes=1_000_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "larger than" in result.text and peak < 20_000_000


@pytest.mark.parametrize("filler", [b"", b"drip"])
async def test_the_time_limit_applies_to_a_silent_or_dripping_body(site, fetch, filler):
    site.pages["/"] = Response(then_repeat=filler)
    assert "did not arrive within 0.1 s (web-fetch.timeout)" in (await fetch(site.url, timeout=0.1)).text


@pytest.mark.long
async def test_redirects_share_one_time_limit(site, fetch):
    site.pages["/"] = lambda request: time.sleep(0.2) or Response(status=302, headers={"location": "/"})
    assert "did not arrive within 0.5 s" in (await fetch(site.url, timeout=0.5)).text


def converters(parent):
    wanted = f"to_markdown.py\0{parent}\0".encode()
    found = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True).stdout.split()
    return [int(pid) for pid in found if is_alive(int(pid)) and wanted in Path(f"/proc/{pid}/cmdline").read_bytes()]


@pytest.mark.long
async def test_a_page_that_takes_too_long_or_grows_too_much_is_refused(site):
    site.pages = {
        "/slow": response_with_type(SLOW_HTML, "text/html"),
        "/deep": response_with_type("<blockquote>x" * 600, "text/html"),
    }
    settings = OPEN | {"web-fetch.timeout": 1.5}
    slow = await use(calls("web_fetch", url=f"{site.url}/slow"), patch="fetch", approve="all", set=settings)
    assert "did not become Markdown within 1.5 s" in slow.text
    deep = await use(calls("web_fetch", url=f"{site.url}/deep"), patch="fetch", approve="all", set=OPEN)
    assert "would grow to over 20 times its size" in deep.text


@pytest.mark.long
@pytest.mark.needs("pgrep")
def test_a_conversion_does_not_outlive_a_killed_harness(box, site):
    site.pages["/"] = response_with_type(SLOW_HTML, "text/html")
    replies = f"mock.replies=[{{tool: web_fetch, input: {{url: '{site.url}'}}}}]"
    flags = "--patch", "mock", "--patch", "fetch", "--approve", "all", "--set", "web-fetch.allow=[127.0.0.1]"
    harness = box.start(*flags, "--set", replies, "go")
    [converter] = eventually(lambda: converters(harness.pid))
    time.sleep(1)  # So that it has its page, and would not end merely for want of one.
    harness.kill()
    assert eventually(lambda: not is_alive(converter))


# Approval


async def test_with_nobody_to_approve_nothing_is_sent_or_looked_up(names):
    lookups = []
    names["secret.example.test"] = lambda: lookups.append(1)
    result = await use(calls("web_fetch", url="http://secret.example.test"), patch="fetch")
    assert result.is_error and "nobody has approved it" in result.text and not lookups


@pytest.mark.parametrize("rule", [{"approvals.allow.tool": ["web_fetch"]}, {"tool-web-fetch.trusted": ["*.Docs.test"]}])
async def test_a_rule_or_a_trusted_host_needs_no_approval(site, names, rule):
    names["en.docs.test"] = ["127.0.0.1"]
    site.pages["/"] = "hello"
    call = calls("web_fetch", url=f"http://en.docs.test:{site.port}")
    assert (await use(call, patch="fetch", set=OPEN | rule)).text == "hello"
    assert (await use(call, patch="fetch", set=OPEN | rule | {"approvals.deny.tool": ["web_*"]})).is_error
    assert "loopback" in (await use(call, patch="fetch", set=rule)).text


async def test_a_trusted_host_cannot_pass_data_on_by_a_redirect(site, other_site, names):
    names["docs.test"] = ["127.0.0.1"]
    site.redirect("/out", f"{other_site.url}/?data=1")
    keywords, asked = user("no")
    settings = OPEN | {"user.disabled": True, "tool-web-fetch.trusted": ["docs.test"]}
    result = await use(calls("web_fetch", url=f"http://docs.test:{site.port}/out"), set=settings, **keywords)
    [question] = asked
    assert "a redirect leads to 127.0.0.1" in question and f"{other_site.url}/?data=1" in question
    assert result.is_error and not other_site.connections


@pytest.mark.long
async def test_the_user_is_asked_once_for_each_host_and_may_take_their_time(site, names):
    names["xn--bcher-kva.test"] = ["127.0.0.1"]
    site.redirect("/a", "/b")
    site.redirect("/b", f"{site.url}/c")
    site.pages["/c"] = "hello"
    keywords, asked = user("yes", lambda: asyncio.sleep(1.1, "yes"))
    settings = OPEN | {"user.disabled": True, "web-fetch.timeout": 1}
    result = await use(calls("web_fetch", url=f"http://bücher.test:{site.port}/a"), set=settings, **keywords)
    assert result.text.endswith("hello")
    assert [each.split()[-1] for each in asked] == [f"http://xn--bcher-kva.test:{site.port}/a", f"{site.url}/c"]


async def test_a_port_where_nothing_listens_is_named(fetch):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused.getsockname()[1]}"
        assert (await fetch(url)).text.startswith(f"Fetching {url} failed: ")
