"""What spans quote of a conversation."""

import pytest

from rig.tracing import CHAT, TURN, run_traced, with_tools
from seamline.agent import TurnFailed
from seamline.llm import Image, Text
from seamline.scripted import Fails, calls


@pytest.mark.parametrize(
    ("variable", "setting", "is_sent"),
    [("", None, False), ("EVENT_ONLY", None, False), ("SPAN_ONLY", False, False), ("SPAN_ONLY", None, True)],
)
async def test_no_content_leaves_unless_it_is_asked_for(collector, box, monkeypatch, variable, setting, is_sent):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_CONTENT", variable)
    box.write("AGENTS.md", "PRIVATE-rules")
    box.write("PRIVATE-path", "PRIVATE-result")

    async def crash():
        """PRIVATE-description"""
        raise ValueError("PRIVATE-crash")

    def bug(request):
        raise KeyError("PRIVATE-bug")

    replies = [
        Fails(error="SERVER", message="PRIVATE-complaint"),
        ["PRIVATE-answer", calls("read", path="PRIVATE-path"), calls("crash"), calls("PRIVATE-name")],
        bug,
    ]
    settings = {} if setting is None else {"otel.content": setting}
    with pytest.raises(TurnFailed):
        await run_traced(*replies, task="PRIVATE-task", plugins=[with_tools(crash)], set=settings)

    tools = ["execute_tool read", "execute_tool crash: TOOL"]
    assert collector.tree() == [f"{TURN}: INTERNAL", [f"{CHAT}: SERVER", CHAT, *tools, f"{CHAT}: KeyError"]]
    assert (b"PRIVATE" in collector.bytes) == is_sent
    for word in ("rules", "path", "result", "description", "crash", "bug", "complaint", "answer", "name", "task"):
        assert (f"PRIVATE-{word}".encode() in collector.bytes) == is_sent, word


async def test_content_has_the_shapes_of_the_conventions(collector, box):
    box.write("notes.txt", "hello")
    task = [Text("half an emoji: \ud83d"), Image("image/png", "cGl4ZWxz")]
    await run_traced(calls("read", path="notes.txt"), "Done.", task=task, set={"otel.content": True})

    turn, _, tool, chat = (span.attributes for span in collector.spans)
    picture = {"type": "blob", "modality": "image", "mime_type": "image/png"}
    asked = {"role": "user", "parts": [{"type": "text", "content": "half an emoji: \ufffd"}, picture]}
    id, read = tool["gen_ai.tool.call.id"], tool["gen_ai.tool.call.result"]
    call = {"type": "tool_call", "id": id, "name": "read", "arguments": {"path": "notes.txt"}}
    assert "hello" in read and tool["gen_ai.tool.call.arguments"] == {"path": "notes.txt"}
    assert turn["gen_ai.input.messages"] == [asked]
    assert chat["gen_ai.input.messages"] == [
        asked,
        {"role": "assistant", "parts": [call]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": id, "response": read}]},
    ]
    answer = [{"role": "assistant", "parts": [{"type": "text", "content": "Done."}]}]
    assert turn["gen_ai.output.messages"] == chat["gen_ai.output.messages"] == answer


async def test_content_holds_no_secret(collector, box):
    secret = "Zq7Lm2Xv9Rt4Bn8Kd3Wp6Hs1"
    box.write("api/.env", f"TOKEN={secret}")
    box.write("notes.txt", f"it is {secret}")
    await run_traced(calls("read", path="notes.txt"), "Done.", set={"otel.content": True})
    assert b"it is <masked>" in collector.bytes and secret.encode() not in collector.bytes
