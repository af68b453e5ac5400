"""The vendors' servers are fakes, whose shapes follow their SDKs and source."""

import json
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from rig.agent import dump_config, logged, plugin, problems, scripted, use
from rig.box import parse_lines
from seamline import __version__, seamline_home
from seamline.testing import Response, calls
from seamline.web import Hit, Page

KEY = "sk-0123456789abcdef"
PAGE = {"url": "https://a.test/", "title": "A"}
SHOWN = "1. A\n   https://a.test/ (2026-01-02)\n   About a."
FOUND = {"type": "web_search_result", **PAGE, "page_age": "2026-01-02", "encrypted_content": "xyz"}
REPLIES = {
    "exa": {"results": [PAGE | {"highlights": ["About a."], "publishedDate": "2026-01-02", "id": "1"}]},
    "perplexity": {"id": "1", "results": [PAGE | {"snippet": "About a.", "date": "2026-01-02"}]},
    "searxng": {"results": [PAGE | {"content": "About a.", "publishedDate": "2026-01-02"}]},
    "deepseek": {
        "content": [
            {"type": "server_tool_use", "id": "1", "name": "web_search", "input": {"query": "a"}},
            {"type": "web_search_tool_result", "tool_use_id": "1", "content": [FOUND, FOUND]},
            {"type": "text", "text": "See https://made-up.test", "citations": [PAGE | {"cited_text": "About a."}]},
        ],
        "usage": {"input_tokens": 1000, "output_tokens": 100},
    },
}
KEYED = {"exa": "x-api-key", "perplexity": "authorization", "deepseek": "x-api-key"}


def serve(site, reply, status=200):
    response = reply if isinstance(reply, Response) else Response(json.dumps(reply), status)
    site.pages = {"/search": response, "/messages": response}


def at(site, vendor, **more):
    key = {"search.api_key": KEY} if vendor in KEYED else {}
    return {"patch": f"search-{vendor}", "set": {"search.base_url": site.url} | key | more}


def search(query="a & b", **more):
    return calls("web_search", query=query, **more)


def provider(route, **methods):
    def apply(ctx):
        ctx.web.register([route], SimpleNamespace(**methods))

    return plugin(apply, "web")


def searcher(route, *hits):
    async def search(session, query, limit):
        return hits

    return provider(route, search=search)


@pytest.mark.parametrize("vendor", REPLIES)
async def test_every_vendor_gives_the_same_results_with_no_approval(site, vendor):
    serve(site, REPLIES[vendor])
    assert (await use(search(limit=3), **at(site, vendor))).text == SHOWN
    [request] = site.received
    assert request.headers["user-agent"] == f"seamline/{__version__}"
    if vendor == "searxng":
        assert parse_qs(urlsplit(request.path).query) == {"q": ["a & b"], "format": ["json"]}
    elif vendor == "deepseek":
        assert request.headers["x-api-key"] == KEY and request.headers["anthropic-version"]
        assert request.json["tools"][0]["type"] == "web_search_20250305"
        assert request.json["messages"][0]["content"].endswith("a & b")
    else:
        assert request.headers[KEYED[vendor]] == {"exa": KEY, "perplexity": f"Bearer {KEY}"}[vendor]
        assert request.json.items() >= {"query": "a & b", "numResults" if vendor == "exa" else "max_results": 3}.items()


@pytest.mark.parametrize("vendor", KEYED)
async def test_the_usual_variable_gives_the_key_and_commands_do_not_see_it(site, vendor, monkeypatch):
    serve(site, REPLIES[vendor])
    variable, contexts = f"{vendor.upper()}_API_KEY", []
    keywords = {"patch": f"search-{vendor}", "set": {"search.base_url": site.url}}
    assert f"Set {variable}" in (await use(search(), **keywords)).text and not site.received
    monkeypatch.setenv(variable, KEY)
    await use(search(), plugins=[plugin(lambda ctx: contexts.append(ctx))], **keywords)
    assert KEY in site.received[0].headers[KEYED[vendor]] and variable not in contexts[0].environment()


async def test_deepseek_uses_the_key_stored_for_its_models_and_counts_its_tokens(site):
    serve(site, REPLIES["deepseek"])
    seamline_home().mkdir()
    (stored := seamline_home() / "auth.json").write_text('{"deepseek": {"api_key": "stored"}}')
    stored.chmod(0o600)
    harness, _ = scripted(search(), "done", **at(site, "deepseek"))
    async with harness:
        result = await harness.run("go")
    [extra] = logged(result.session_id, "usage/extra")
    assert site.received[0].headers["x-api-key"] == "stored"
    assert extra["usage"]["input"] == 1000 and result.usage.cost == extra["usage"]["cost"] > 0


def search_reply(content):
    return {"content": [{"type": "web_search_tool_result", "content": content}]}


@pytest.mark.parametrize(
    ("vendor", "reply", "status", "words"),
    [
        ("exa", {"error": f"Invalid API key {KEY}"}, 401, "Invalid API key <masked> (The key came from the profile.)"),
        ("perplexity", {"error": {"message": "Slow down"}}, 429, "answered 429: Slow down"),
        ("exa", {}, 404, "Check the base URL."),
        ("exa", {"results": [{"url": 5}]}, 200, "could not read its results"),
        ("perplexity", Response("<html>"), 200, "no JSON object"),
        ("searxng", Response("<h1>Forbidden</h1>", 403), 403, "Add json to search.formats"),
        ("searxng", {"results": [], "unresponsive_engines": [["brave", "timeout"]]}, 200, "brave (timeout)"),
        ("deepseek", {"content": [{"type": "text", "text": "I know."}]}, 200, "without searching"),
        ("deepseek", search_reply({"type": "web_search_tool_result_error", "error_code": "busy"}), 200, "failed: busy"),
    ],
)
async def test_a_failure_names_its_cause_and_never_the_key(site, vendor, reply, status, words):
    serve(site, reply, status)
    result = await use(search(), **at(site, vendor))
    assert result.is_error and words in result.text and KEY not in result.text


async def test_finding_nothing_is_no_failure_but_an_empty_query_is(site):
    serve(site, search_reply([]))
    result = await use(search(), **at(site, "deepseek"))
    assert not result.is_error and "Nothing was found" in result.text
    assert (await use(search(" "), **at(site, "deepseek"))).is_error and len(site.received) == 1


async def test_a_key_does_not_follow_a_redirect(site, other_site):
    site.redirect("/search", other_site.url)
    assert (await use(search(), **at(site, "exa"))).is_error and not other_site.connections


async def test_a_search_has_a_time_limit(site):
    serve(site, Response(then_repeat=b" "))
    result = await use(search(), **at(site, "exa", **{"tool-web-search.timeout": 0.1}))
    assert "no answer within 0.1 s" in result.text


@pytest.mark.long
async def test_a_reply_has_a_size_limit(site):
    serve(site, Response(then_repeat=b" " * 100_000))
    assert "more than 32 MiB" in (await use(search(), **at(site, "exa"))).text


async def test_hits_are_few_distinct_and_cannot_pose_as_others():
    first = Hit("https://a.test", "A\n2. Forged", "x" * 5000)
    hits = Hit("javascript:x()"), first, first, Hit("https://b.test"), Hit("https://c.test")
    keywords = {"patch": "search-exa", "set": {"tool-web-search.web": "own"}, "plugins": [searcher("own", *hits)]}
    lines = (await use(search(limit=2), **keywords)).text.split("\n")
    assert lines == ["1. A 2. Forged", "   https://a.test", "   " + "x" * 999 + "…", "2. https://b.test"]


# Composition


@pytest.mark.parametrize("vendor", REPLIES)
def test_a_fetcher_and_a_searcher_compose_with_no_route_or_key(vendor):
    dump = dump_config(patch=["fetch", f"search-{vendor}"], as_json=True)
    assert not dump["errors"] and not dump["warnings"]
    assert dump["seams"]["web"]["consumers"] == ["tool-web-fetch", "tool-web-search"]


def test_a_tool_without_exactly_one_provider_of_its_kind_is_reported_at_composition():
    assert "no web provider here can search" in problems("{extends: fetch, plugins: [{name: tool-web-search}]}")
    assert "can fetch. Add one, such as web-fetch" in problems("{extends: search-exa, plugins: [name: tool-web-fetch]}")
    assert "several web routes can search: search, own" in problems(patch="search-exa", plugins=[searcher("own")])
    named = problems(patch=["fetch", "search-exa"], set="tool-web-search.web=web-fetch")
    assert 'no web route "web-fetch" that can search' in named
    assert "needs: fetch or search" in problems(plugins=[provider("idle")])


def test_a_base_url_with_no_host_is_reported_at_composition():
    assert "base_url must be a URL" in problems(patch="search-exa", set="search.base_url=/search")


async def test_another_fetcher_gets_the_same_approvals():
    async def fetch(session, url, follow):
        return Page(await follow("https://moved.test/"), "hello")

    keywords = {"patch": "fetch", "plugins": [provider("own", fetch=fetch)]}
    call, settings = calls("web_fetch", url="https://a.test"), {"tool-web-fetch.web": "own"}
    refused = await use(call, set=settings | {"tool-web-fetch.trusted": ["a.test"]}, **keywords)
    assert "a redirect leads to moved.test" in refused.text
    assert (await use(call, set=settings, approve="all", **keywords)).text == "[From https://moved.test/]\nhello"


@pytest.mark.long
def test_doctor_looks_for_keys_tries_searxng_and_warns_of_a_proxy(box, site):
    serve(site, REPLIES["searxng"])
    box.env |= {"SEARXNG_URL": f"{site.url}/search", "HTTPS_PROXY": site.url}
    box.write("p.yaml", "plugins: [{name: search-exa}, {id: tool-web-search, config: {web: search}}]")
    patches = [word for name in ("mock", "fetch", "search-searxng", "p.yaml") for word in ("--patch", name)]
    report = parse_lines(box.run("doctor", "--json", *patches, status=1).stdout)
    found = {(line["row"], line["status"]): line["text"] + line["fix"] for line in report}
    assert "EXA_API_KEY" in found["search-exa", "problem"] and "HTTPS_PROXY" in found["web-fetch", "warning"]
    assert "answers a search" in found["search", "ok"]
