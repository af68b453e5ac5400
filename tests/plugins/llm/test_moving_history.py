"""A history that one protocol made is fit for any other."""

import copy
import json
from dataclasses import replace
from itertools import product
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import llm_of
from rig.history_rules import check_rules
from rig.protocols import EVENTS, Thought, Use
from rig.sdk_shapes import check_shape
from rig.vendors import VENDORS
from seamline.llm import BlockEnd, Image, Message, Request, Source, Text, ToolResult, ToolSpec
from seamline.llm.request import prepare_messages
from seamline.llm.streams import Framer
from seamline.text import to_json
from seamline.wire.history import encode

SIGNATURE = "U0lHTkVE"
PICTURE = Image("image/png", "AA==")
MISTRAL = {"compat": {"call_ids": "nine-characters", "assistant_after_tool": True}}
SPEAKERS = {name: VENDORS[name] for name in ("chat", "responses", "anthropic", "google", "bedrock")} | {
    "mistral": VENDORS["chat"]._replace(settings=MISTRAL),
    "bedrock-llama": VENDORS["bedrock"]._replace(id="meta.llama"),
}

texts = st.sampled_from(["", " \n", "words", "half \ud83d"])
ids = st.sampled_from(["call_1", "functions.read:0", "x" * 70, "é|/", ""])
uses = st.builds(Use, ids, st.sampled_from(["read", "no such.tool"]), st.sampled_from(['{"a": 1}', '{"cut": "o', ""]))
contents = st.lists(st.builds(Text, texts) | st.just(PICTURE), max_size=2)
replies = st.tuples(
    st.integers(0, 1),  # Which of the two protocols speaks.
    st.lists(texts | uses | st.sampled_from([Thought(""), Thought("hm")]), max_size=4),
    st.lists(st.none() | contents, min_size=4, max_size=4),  # The result of each call. None is an interruption.
)
scripts = st.lists(contents | replies, max_size=6)


class Speaker:
    def __init__(self, name):
        self.name, self.vendor = name, SPEAKERS[name]
        self.llm = llm_of(patch=self.vendor.keywords(SimpleNamespace(url="http://lab.invalid/v1"))["patch"])
        self.source = Source("lab", name, self.vendor.id)

    def prepare(self, history, session=None):
        adapter, messages = self.llm.adapter("lab"), prepare_messages(self.source, history)
        request = Request(route="lab", model=self.vendor.id, messages=messages, session=session, cache="off")
        request = replace(request, system="Be brief.", tools=[ToolSpec("read", "", {})])
        return adapter.prepare(request, adapter._target("lab", self.vendor.id))

    def answer(self, history, parts):
        """Through the protocol's own reader, so that the replay state is real."""
        reader, framer = self.prepare(history).reader, Framer(self.source)
        chunks = [chunk for event in EVENTS[self.vendor.protocol](parts) for chunk in reader.read(event)]
        ends = [end for chunk in [*chunks, *reader.end()] for end in framer.feed(chunk) if isinstance(end, BlockEnd)]
        content = [end.block for end in sorted(ends, key=lambda end: end.index)]
        stored = to_json(Message("assistant", content, self.source, framer.end()[-1].replay).as_json())
        return Message.from_json(json.loads(stored))

    def history_in(self, history, session=None):
        body = json.loads(encode(self.prepare(history, session).body))
        return body, body.get("messages") or body.get("input") or body["contents"]


def play(script, pair):
    history = [Message("user", [Text("first")])]
    for step in script:
        if isinstance(step, list):
            history.append(Message("user", step))
            continue
        who, parts, results = step
        history.append(answer := pair[who].answer(history, parts))
        answered = [
            (call, result) for call, result in zip(answer.tool_calls, results, strict=False) if result is not None
        ]
        history += [Message("tool", [ToolResult(call.id, result, not result)]) for call, result in reversed(answered)]
        yield list(history)
    yield [*history, Message("user", [Text("last"), PICTURE])]


@pytest.mark.parametrize(("one", "other"), list(product(SPEAKERS, SPEAKERS)))
@pytest.mark.long
def test_every_pair(one, other):
    pair = Speaker(one), Speaker(other)
    target, protocol = pair[1], SPEAKERS[other].protocol

    @settings(max_examples=12)
    @given(scripts)
    def check(script):
        kept, earlier = {}, []
        session = SimpleNamespace(memo=lambda key, make: kept.setdefault(key, make()))
        for history in play(script, pair):
            body, wire = target.history_in(history)
            assert wire[: len(earlier)] == earlier, "each request begins with the last, so caches stay warm"
            assert target.history_in(history, session)[0] == body, "what a session keeps changes nothing"
            earlier = wire
        said = check_rules(protocol, body, "[A-Za-z0-9]{9}" if other == "mistral" else None)
        assert "".join(said).count("words") == sum(message.text.count("words") for message in history)
        assert json.dumps(body).count("AA==") == sum(len(message.images) for message in history)
        own = [message for message in history if message.source == target.source and SIGNATURE in str(message.replay)]
        assert own or SIGNATURE not in json.dumps(body)
        for message in wire:  # OpenRouter's addition.
            message.pop("reasoning_details", None)
        check_shape(protocol, body)

    check()


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "google", "bedrock"])
@pytest.mark.long
def test_the_checks_themselves_notice_a_lost_result_and_an_unknown_field(name):
    speaker, protocol = Speaker(name), SPEAKERS[name].protocol
    *_, history = play([(0, [Use("a", "read", "{}")], [[Text("found")]])], [speaker])
    body, wire = speaker.history_in(history)
    spoilt = copy.deepcopy(body)
    wire[-1]["nonsense"] = 1
    with pytest.raises(Exception, match="nonsense"):
        check_shape(protocol, body)
    key = next(key for key in ("messages", "input", "contents") if key in spoilt)
    spoilt[key] = [message for message in spoilt[key] if "found" not in str(message)]
    with pytest.raises(AssertionError):
        check_rules(protocol, spoilt)
