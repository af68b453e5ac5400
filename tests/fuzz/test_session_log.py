import asyncio
import json
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.mutations import damaged, examples, mutated
from rig.agent import log_of, patch
from rig.command import command
from seamline import Harness, SeamlineError
from seamline.testing import ScriptedModel, calls

CLEAR = ("SESSION_DAMAGED", "SESSION_FORMAT", "MODEL_NOT_FOUND")
SUMMARY = {"role": "user", "content": [{"type": "text", "text": "So far."}]}
RARER = [
    ("session/move", {"cwd": "gone"}),
    ("usage/extra", {"purpose": "compaction", "usage": {"input": 1, "cost": 0.5}}),
    ("history/replace", {"start": 2, "end": 3, "messages": [SUMMARY], "reason": "compaction"}),
    ("subagent/start", {"id": "1", "agent": "spawn", "task": "Look."}),
    ("subagent/end", {"id": "1", "agent": "spawn", "outcome": "failed", "error": {"code": "X", "message": "No."}}),
    ("turn/start", {"turn": 2, "model": "mock/m"}),
    ("turn/model", {"model": "mock/m"}),
    ("worker/start", {"worker": "w", "for": 1, "steps": 0, "lacks": []}),
    ("turn/end", {"outcome": "failed", "error": {"code": "SERVER", "message": "No."}}),
]


@pytest.fixture
def turn(box):
    """A function that runs one turn. The harness's event loop is paused between turns, so a command can run."""
    box.write("notes.txt", "egret")
    patch("plugins: [{name: sessions-jsonl}]", "store.yaml")
    model = ScriptedModel(calls("read", path="notes.txt"), "Done.")
    harness = Harness("base", set="agent-loop.model=mock/m", plugins=[model])
    with asyncio.Runner() as runner:
        runner.run(harness.__aenter__())
        yield lambda resume: runner.run(harness.run("go", resume=resume))
        runner.run(harness.__aexit__())


@pytest.fixture
def good(turn):
    """The events of a real turn, and then some of the rarer kinds."""
    events = [json.loads(line) for line in log_of(turn(None).session_id).read_bytes().splitlines()]
    events = [event for event in events if event["type"] != "assistant/chunk" or event["data"]["step"] > 1]
    for event in events:
        event["data"] |= {"tools": event["data"]["tools"][:1]} if "tools" in event["data"] else {}
    events += [{"time": 1, "type": type, "data": data} for type, data in RARER]
    return [event | {"seq": seq} for seq, event in enumerate(events, 1)]


def as_log(events):
    return b"".join(json.dumps(event).encode() + b"\n" for event in events)


def with_one_mutated(events):
    places = st.sampled_from(range(len(events)))
    return places.flatmap(lambda at: mutated([events[at]]).map(lambda new: [*events[:at], *new, *events[at + 1 :]]))


def sessions(*arguments):
    return command("sessions", *arguments, "--profile", "store.yaml").stdout


def refusal(action, *arguments):
    try:
        action(*arguments)
    except SeamlineError as error:
        if error.code not in CLEAR:
            raise
        return error.code
    return None


def check(content, turn):
    shutil.rmtree((log := log_of("s")).parent)
    log.parent.mkdir()
    log.write_bytes(content)
    assert sessions("list").startswith("s  ")
    refusal(sessions, "show", "s")
    refusal(sessions, "show", "s", "--requests")
    if code := refusal(turn, "s"):
        assert log.read_bytes() == content
    if code == "SESSION_DAMAGED" and not refusal(sessions, "repair", "s"):
        [copy] = {path.stem for path in log.parent.glob("*.jsonl")} - {"s"}
        assert turn(copy).text == "Done."


@examples(4)
@given(st.data())
def test_any_log_is_listed_and_either_resumes_or_is_left_alone_and_can_be_repaired(good, turn, data):
    spoilt = with_one_mutated(good).map(as_log)
    check(data.draw(data.draw(st.sampled_from([spoilt, spoilt, spoilt, damaged(as_log(good))]))), turn)
