import json
import re
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.mutations import damaged, examples, mutated
from rig.agent import patch
from rig.box import CHECKOUT
from rig.protocols import EVENTS, Thought, Use, frame, reply
from seamline import Harness
from seamline.agent import TurnFailed
from seamline.llm import ErrorCode

PARTS = [Thought("Hm"), "Zürich 🌤", Use("c1", "one", '{"a": 1}'), Use("c2", "two", "{}")]
BLOCK = r"block-start( (text|reasoning|tool-call)-delta)+ block-end"
FIELDS = {"index": int, "text": str, "id": str, "name": str, "arguments": str}


@cache
def good_replies(protocol):
    """Return each reply as a list of events. A Bedrock event is the headers and the payload of a frame."""
    made = list(EVENTS[protocol](PARTS))
    if protocol == "bedrock":
        sent = [[{":message-type": "event", ":event-type": kind}, event[kind]] for event in made for kind in event]
        return [sent, [*sent[:3], [{":message-type": "exception", ":exception-type": "x"}, {"message": "No."}]]]
    files = sorted((CHECKOUT / "tests/plugins/llm/replies").glob(f"{protocol}-*.json"))
    bodies = [json.loads(file.read_bytes())["response"]["body"] for file in files]
    found = [re.findall(r"(?m)^(?:data: ?)?(\{.*\})\r?$", body) for body in bodies]
    return [made, *([json.loads(each) for each in events] for events in found if events)]


def encoded(protocol, events):
    if protocol != "bedrock":
        return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
    pairs = [each for each in events if isinstance(each, list) and len(each) == 2 and isinstance(each[0], dict)]
    return b"".join(frame({ascii(k)[1:-1][:99]: ascii(v).strip("'") for k, v in h.items()}, it) for h, it in pairs)


def bodies(protocol):
    good = st.just(good_replies(protocol)[0]) | st.sampled_from(good_replies(protocol))
    spoilt = good.flatmap(mutated).map(lambda events: encoded(protocol, events))
    pieces = [b"data:", b"\nevent: error\n", b"\n\ndata: [DONE]\n\n", b"\r\n", b"\nretry: x\n", b"\n: note\n"]
    torn = good.flatmap(lambda events: damaged(encoded(protocol, events), pieces))
    return st.sampled_from([spoilt, spoilt, spoilt, torn]).flatmap(lambda each: each)


@pytest.fixture
async def harness(model, protocol):
    route = {"base_url": model.url, "api_key": "k", "models": {"m": {"cost": {"input": 1, "output": 2}}}}
    route |= {"region": "us-east-1"} if protocol == "bedrock" else {}
    rows = [{"name": protocol, "config": {"routes": {"lab": route}}}]
    async with Harness("base", patch=patch(json.dumps({"plugins": rows})), model="lab/m", retries=0, max_steps=1) as it:
        yield it


async def turn(harness, **keywords):
    """Return the session's id, the chunks, and the error code if the model failed."""
    events = []
    async with harness.session(on_event=events.append, **keywords) as session:
        try:
            result = await session.run("go")
        except TurnFailed as failed:
            result = failed.result
    code = result.error and result.error.code
    assert code in (None, "MAX_STEPS", "MAX_TOKENS", *ErrorCode.__args__), result.error
    chunks = [event.data["chunk"] for event in events if event.type == "assistant/chunk"]
    return result.session_id, chunks, code if code in ErrorCode.__args__ else None


def check_grammar(chunks):
    *body, usage, finish = chunks
    assert (usage["type"], finish["type"]) == ("usage", "finish")
    assert min(usage[name] for name in ("input", "output", "cache_read", "cache_write")) >= 0
    indexes = list(dict.fromkeys(chunk["index"] for chunk in body))
    assert indexes == list(range(len(indexes)))
    for index in indexes:
        assert re.fullmatch(BLOCK, " ".join(chunk["type"] for chunk in body if chunk["index"] == index))
    assert all(type(chunk[name]) is kind for chunk in body for name, kind in FIELDS.items() if name in chunk)


def outcome(chunks, code):
    """Drop what may differ between two readings: how text is cut into deltas, and generated ids."""
    whole = [chunk for chunk in chunks if not chunk["type"].endswith("-delta")]
    return code or re.sub(r"call_[0-9a-f]{16}", "", json.dumps(whole))


@pytest.mark.parametrize("protocol", EVENTS)
@examples(3)
@given(data=st.data())
async def test_any_reply_is_well_formed_chunks_or_an_error_and_the_session_continues(harness, model, protocol, data):
    body, good = data.draw(bodies(protocol)), reply(protocol, "Fine.") | {"split_at": []}
    cuts = sorted(data.draw(st.lists(st.sampled_from(range(len(body) + 1)), min_size=1, max_size=2)))
    model.script(good | {"body": body}, good | {"body": body, "split_at": cuts}, good)
    (id, *whole), (_, *split) = await turn(harness), await turn(harness)
    assert outcome(*split) == outcome(*whole)
    if not whole[1]:
        check_grammar(whole[0])
    assert (await harness.run("again", resume=id)).text == "Fine."
