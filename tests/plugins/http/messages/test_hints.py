import json
import re

import pytest

from rig.messages import IMAGE, THINK, TOOL, assistant, header_values, text, user
from rig.protocols import reply
from rig.server import fails, says


@pytest.mark.parametrize("stream", [False, True])
def test_hints_that_the_model_cannot_honour_are_left_out_and_named(api, model, stream):
    response = api.ask(
        model="my-openai-chat/plain",
        max_tokens=64000,
        messages=[user(IMAGE), assistant({"type": "thinking", "thinking": "Hm", "signature": "Eu8B"}, "A"), user("B")],
        system=[text("Be kind.", cache_control={"type": "ephemeral"})],
        tools=[TOOL | {"strict": True}],
        thinking=THINK,
        output_config={"effort": "high"},
        top_k=5,
        metadata={"user_id": "me"},
        stream=stream,
        headers={"anthropic-beta": "some-beta"},
    )
    assert header_values(response) == {
        *("thinking", "output_config.effort", "cache_control", "top_k", "metadata", "anthropic-beta"),
        *("tools.strict", "messages.content.image", "messages.content.thinking"),
    }
    assert (
        header_values(response, "seamline-changed") == {"max_tokens=1000"} and model.requests[0]["max_tokens"] == 1000
    )
    assert not re.search("reasoning|cache|top_k|user_id|strict|Eu8B", json.dumps(model.requests))


def test_a_temperature_is_a_hint(api, model):
    assert header_values(api.ask(model="my-openai-chat/fixed", temperature=0)) == {"temperature"}
    assert not header_values(api.ask(temperature=0))
    assert [sent.get("temperature") for sent in model.requests] == [None, 0]


def test_a_made_up_field_cannot_break_the_header(api):
    fields = {"a\r\nset-cookie: é, b": 1} | {f"{number}{'€' * 5000}": 1 for number in range(100)}
    response = api.ask(**fields)
    assert re.fullmatch(
        r"a%0D%0Aset-cookie%3A%20%C3%A9%2C%20b(, [\w%.]{1,80}){30}", response.headers["seamline-ignored"]
    )


@pytest.mark.parametrize(
    ("id", "fields", "effort", "changed", "ignored"),
    [
        ("deep", {"thinking": THINK}, "high", set(), set()),
        ("deep", {"thinking": {"type": "enabled", "budget_tokens": 2048}}, "low", set(), set()),
        ("deep", {"thinking": THINK, "output_config": {"effort": "max"}}, "high", {"thinking=high"}, set()),
        (
            "deep",
            {"messages": [user("Hi"), {"role": "system", "output_config": {"effort": "low"}}]},
            "low",
            set(),
            set(),
        ),
        ("deep", {"thinking": {"type": "disabled"}}, None, set(), {"thinking"}),
        ("plain", {"thinking": {"type": "disabled"}}, None, set(), set()),
        ("unknown", {"thinking": {"type": "disabled"}}, "none", set(), set()),
    ],
)
def test_thinking_becomes_the_nearest_level(api, model, id, fields, effort, changed, ignored):
    response = api.ask(model=f"my-openai-chat/{id}", **fields)
    assert model.requests[0].get("reasoning_effort") == effort
    assert (header_values(response, "seamline-changed"), header_values(response)) == (changed, ignored)


@pytest.mark.parametrize("stream", [False, True])
def test_thinking_that_a_server_refuses_is_left_out(api, model, stream):
    model.script(fails(400, '"test-model" does not support thinking'), says("Hello"))
    response = api.ask(thinking=THINK, stream=stream)
    assert header_values(response) == {"thinking"} and "Hello" in response.text
    assert [sent.get("reasoning_effort") for sent in model.requests] == ["high", None]


def test_claude_gets_the_hints_that_it_can_honour(api, model):
    model.script(reply("anthropic", "Hello"))
    marked = [text("Be kind.", cache_control={"type": "ephemeral", "ttl": "1h"})]
    assert not header_values(api.ask(model="my-anthropic/deep", thinking=THINK, temperature=1, system=marked))
    assert header_values(api.ask(model="my-anthropic/budgeted", thinking=THINK, max_tokens=2000)) == {"thinking"}
    with_hints, without = model.requests
    assert with_hints["thinking"]["type"] == "adaptive" and with_hints["system"] == marked
    assert "thinking" not in without and "cache_control" not in json.dumps(without)
