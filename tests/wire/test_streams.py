"""Replies with the wrong content type, and replies that only ping for a while."""

import asyncio
import json

import pytest

from rig.agent import failure, logged, run
from rig.protocols import EVENTS, anthropic, reply
from rig.server import says, sse
from rig.vendors import VENDORS

chat = VENDORS["chat"].keywords
WHOLE = {"choices": [{"message": {"content": "a\u2028b"}}]}
LABELS = ["application/json", "text/plain", "text/event-stream", "application/x-ndjson", None]


def labelled(body, label):
    return {"body": body, "headers": {"content-type": label} if label else {}, "split_at": [1, 2, 5]}


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "google"])
async def test_events_that_are_labelled_as_json_are_read(model, name):
    model.script(labelled(reply(VENDORS[name].protocol, "done")["body"], "application/json"))
    assert (await run(**VENDORS[name].keywords(model))).text == "done"


@pytest.mark.parametrize(
    ("body", "label"),
    [
        *((says("a\u2028b")["body"], label) for label in LABELS[1:]),
        ("\ufeff\r\n: hello\r\n\r\n" + says("a\u2028b")["body"].replace("\n", "\r\n"), "application/json"),
        ("\ufeff" + says("a\u2028b")["body"].replace("\n", "\r"), "text/event-stream"),
        (json.dumps(WHOLE, ensure_ascii=False), "text/event-stream"),
        ("\n \n" + json.dumps(WHOLE, indent=1), "text/event-stream"),
        (json.dumps([WHOLE]), None),
        ("\n".join(map(json.dumps, EVENTS["openai-chat"](["a\u2028", "b"]))), "application/json"),
    ],
)
async def test_the_content_of_a_reply_decides_how_it_is_read(model, body, label):
    model.script(labelled(body, label))
    assert (await run(**chat(model))).text == "a\u2028b"


async def test_mislabelled_events_are_shown_as_they_come_and_a_cut_is_noticed(model):
    start = sse({"choices": [{"delta": {"content": "So far"}}]}, done=False)["body"]
    model.script(labelled(start, "application/json") | {"then_repeat": b""})
    error = await failure(**chat(model), set="agent-loop.idle_timeout=1")
    assert "So far" in str(logged(error.result.session_id, "assistant/chunk"))
    model.script(labelled(start, "application/json"))
    assert (await failure(**chat(model))).code == "PROTOCOL"


@pytest.mark.parametrize(
    ("body", "words"), [('{"error": {"message": "No luck."}}', "No luck."), ("<html>Log in</html>", "Log in")]
)
async def test_an_error_that_is_labelled_as_events_is_shown(model, body, words):
    model.script(labelled(body, "text/event-stream"))
    assert words in (await failure(**chat(model))).message


async def test_an_error_in_bare_json_after_some_events_is_shown(model):
    start = sse({"candidates": [{"content": {"parts": [{"text": "So far"}]}}]}, done=False)["body"]
    error = json.dumps({"error": {"code": 429, "message": "No luck."}}, indent=2)
    model.script(labelled(start + error, "text/event-stream"))
    failed = await failure(**VENDORS["google"].keywords(model))
    assert failed.code == "RATE_LIMIT" and "No luck." in failed.message


@pytest.mark.long
async def test_a_reply_that_pings_outlasts_the_idle_timeout(model):
    first, *rest = anthropic(["done"])
    pings = [": ping\n", 'event: ping\ndata: {"type": "ping"}\n\n', 'data: {"type": "alive"}\n\n']

    def pinging(ping):
        start, count = sse(first, done=False)["body"], 130  # The server pauses for 10 ms after each ping.
        body = start + ping * count + sse(*rest, done=False)["body"]
        return sse() | {"body": body, "split_at": [len(start) + len(ping) * at for at in range(count)]}

    model.script(*map(pinging, pings))
    keywords = VENDORS["anthropic"].keywords(model) | {"set": "agent-loop.idle_timeout=1"}
    assert [result.text for result in await asyncio.gather(*(run(**keywords) for _ in pings))] == ["done"] * 3
    assert len(model.requests) == 3
