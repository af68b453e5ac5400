"""What needs no model. The rest is in `real_model/`."""

import asyncio
import sys
import threading
import time
from types import SimpleNamespace

import pytest

from rig.agent import problems
from seamline import Harness
from seamline.llm import TextDelta, ToolCallDelta


def response(content=None, call=None, finish=None):
    calls = call and [SimpleNamespace(function=SimpleNamespace(name=call, arguments="{}"))]
    delta = SimpleNamespace(content=content, reasoning_content=None, tool_calls=calls)
    return SimpleNamespace(choices=[SimpleNamespace(delta=delta, finish_reason=finish)], usage=None)


@pytest.mark.parametrize(
    ("responses", "text", "tools"),
    [
        ([response("Sure.<tool"), response("_call>\n"), response(call="read", finish="stop")], "Sure.", ["read"]),
        ([response("a <"), response(" b <to", finish="stop")], "a < b <to", []),
        (
            [response("<think>Hm.<"), response("/think>\nSure."), response(call="read", finish="stop")],
            "Sure.",
            ["read"],
        ),
    ],
)
def test_the_marker_of_a_call_is_kept_out_of_the_text(responses, text, tools):
    from seamline_plugins.llm.embedded.engine import _chunks

    chunks = list(_chunks(responses))
    assert "".join(chunk.text for chunk in chunks if isinstance(chunk, TextDelta)) == text
    assert [chunk.name for chunk in chunks if isinstance(chunk, ToolCallDelta)] == tools


@pytest.fixture
def harness_on(monkeypatch):
    """A harness whose runner is the given function of a request."""
    from seamline_plugins.llm.embedded import engine

    def harness(send):
        monkeypatch.setattr(engine, "load", lambda *_: SimpleNamespace(send_chat_completion_request=send))
        monkeypatch.setattr(engine, "_chat_request", lambda request, config: request)
        return Harness("base", patch=["embedded"], set={"constrained-calls.disabled": True})

    return harness


async def test_requests_are_handed_over_one_at_a_time_and_answered_side_by_side(harness_on):
    borrowed, all_are_answering = threading.Lock(), threading.Barrier(4, timeout=30)

    def reply():
        all_are_answering.wait()
        yield response("Hello", finish="stop")

    def send(request):
        if not borrowed.acquire(blocking=False):
            raise RuntimeError("Already borrowed")
        time.sleep(0.02)
        borrowed.release()
        return reply()

    async with harness_on(send) as harness:
        results = await asyncio.gather(*(harness.run("hi") for _ in range(4)))
    assert [result.text for result in results] == ["Hello"] * 4


async def test_an_abandoned_reply_has_left_the_engine_when_the_harness_closes(harness_on):
    begun, left = threading.Event(), threading.Event()

    def endless(request):
        try:
            while True:
                begun.set()
                time.sleep(0.2)
                yield response("word")
        finally:
            left.set()

    async with harness_on(endless) as harness:
        running = asyncio.create_task(harness.run("hi"))
        await asyncio.to_thread(begun.wait, 30)
        running.cancel()
        await asyncio.wait([running])
    assert left.is_set()


@pytest.mark.long
def test_a_failed_download_says_why_and_what_to_do(box, model):
    box.env["HF_ENDPOINT"] = model.url  # It serves no models.
    errors = box.run("--patch", "embedded", "hi", status=1).stderr
    assert all(
        part in errors for part in ("DOWNLOAD: cannot get the model", "embedded.model=FOLDER", "make run MODEL=")
    )


def test_a_folder_that_holds_no_model_is_named(box):
    errors = box.run("--patch", "embedded", "--set", f"embedded.model={box.work}", "hi", status=1).stderr
    assert f"MODEL_LOAD: mistral.rs cannot load {box.work}" in errors


def test_without_the_extra_the_row_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    assert "seamline plugins install 'seamline[embedded]'" in problems("extends: embedded")
