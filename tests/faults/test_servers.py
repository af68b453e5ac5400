"""Endless replies. Each fake reply stops unfinished, well after the point where it should be refused."""

import gzip

import pytest

from rig.agent import failure
from rig.protocols import frames
from rig.server import says, sse
from rig.vendors import VENDORS

_PIECE = "s" * 10_000
OPAQUE = {
    "chat": lambda at: {"choices": [{"delta": {"reasoning_details": [{"type": "encrypted", "data": _PIECE}]}}]},
    "responses": lambda at: {
        "type": "response.output_item.done",
        "output_index": at,
        "item": {"type": "reasoning", "id": f"rs_{at}", "encrypted_content": _PIECE},
    },
    "anthropic": lambda at: {
        "type": "content_block_start",
        "index": at,
        "content_block": {"type": "redacted_thinking", "data": _PIECE},
    },
    "google": lambda at: {"candidates": [{"content": {"parts": [{"thoughtSignature": _PIECE}]}}]},
    "bedrock": lambda at: {
        "contentBlockDelta": {"contentBlockIndex": at, "delta": {"reasoningContent": {"signature": _PIECE}}}
    },
}


def call_piece(index, **function):
    return {"choices": [{"delta": {"tool_calls": [{"index": index, "function": function}]}}]}


async def refusal(model, reply, vendor="chat", **keywords):
    model.script(reply)
    return await failure(**VENDORS[vendor].keywords(model), **keywords)


@pytest.mark.parametrize("vendor", OPAQUE)
async def test_what_is_kept_for_the_vendor_counts_against_the_size_of_a_reply(model, vendor, monkeypatch):
    monkeypatch.setattr("seamline.wire.http.MAX_REPLY_BYTES", 100_000)
    events = map(OPAQUE[vendor], range(40))
    error = await refusal(model, frames(events) if vendor == "bedrock" else sse(*events, done=False), vendor)
    assert error.code == "PROTOCOL" and "more than" in error.message


async def test_a_reply_has_a_limit_of_calls(model, monkeypatch):
    monkeypatch.setattr("seamline.llm.streams.MAX_BLOCKS", 10)
    error = await refusal(model, sse(*(call_piece(at, name="glob") for at in range(12)), done=False))
    assert error.code == "PROTOCOL" and "more than" in error.message


async def test_compression_does_not_bypass_the_size_of_an_event(model):
    reply = says("unpacked")
    reply["body"] = gzip.compress(reply["body"].encode())
    reply["headers"]["content-encoding"] = "gzip"
    assert "compressed" in (await refusal(model, reply)).message


@pytest.mark.long
async def test_empty_pieces_of_a_call_are_silence(model):
    reply = sse(call_piece(0, name="glob"), *[call_piece(0, arguments="")] * 300, done=False)
    slowly = reply | {"split_at": range(1, len(reply["body"]), 80)}
    assert "sent nothing" in (await refusal(model, slowly, set="agent-loop.idle_timeout=0.3")).message
