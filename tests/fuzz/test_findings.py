"""Inputs that the fuzz tests found, each reduced to a minimal case."""

import json

import pytest

from rig.agent import failure, log_of, problems, run
from rig.command import command
from rig.protocols import Use, reply
from rig.server import sse
from rig.vendors import VENDORS
from seamline import SeamlineError


@pytest.mark.parametrize("call", [Use("c", 7, "{}"), Use(["c"], "read", "{}")])
async def test_a_call_whose_name_or_id_is_no_text_is_a_protocol_error(model, call):
    model.script(reply("anthropic", call))
    assert (await failure(**VENDORS["anthropic"].keywords(model))).code == "PROTOCOL"


@pytest.mark.parametrize("count", [-1, 10**400], ids=["negative", "huge"])
async def test_a_count_of_tokens_that_cannot_be_is_left_out(model, count):
    usage = {"prompt_tokens": 10, "completion_tokens": count}
    model.script(sse({"choices": [{"delta": {"content": "Hi"}, "finish_reason": "stop"}], "usage": usage}))
    result = await run(**VENDORS["chat"].keywords(model, models={"m": {"cost": {"input": 1, "output": 2}}}))
    assert (result.text, result.usage.input, result.usage.output) == ("Hi", 10, 0)


def stored(type, data):
    events = enumerate([("session/start", {"format": 1, "cwd": "."}), (type, data)], 1)
    log_of("s").parent.mkdir(parents=True)
    lines = [json.dumps({"seq": seq, "time": 1, "type": type, "data": data}) for seq, (type, data) in events]
    log_of("s").write_text("\n".join(lines))


@pytest.mark.parametrize(
    ("type", "data"),
    [("session/move", {"cwd": None}), ("usage/extra", {"usage": {"cost": 10**400}}), ("turn/model", {"model": [1]})],
)
async def test_an_event_with_a_value_of_the_wrong_kind_is_damage(type, data):
    stored(type, data)
    with pytest.raises(SeamlineError, match="SESSION_DAMAGED: event 2"):
        await run(resume="s", patch="mock")


@pytest.mark.parametrize(
    ("type", "data"), [("subagent/start", {"task": None}), ("worker/start", {}), ("turn/end", {"error": "x"})]
)
def test_an_event_that_is_only_shown_is_skipped_if_it_has_another_shape(type, data):
    stored(type, data)
    assert command("sessions", "list").stdout.startswith("s  ")
    assert command("sessions", "show", "s").stdout == "[in .]\n"


@pytest.mark.parametrize(
    ("name", "said"), [("x" * 300, "no profile"), ("~no-user/p", "cannot read")], ids=["long", "~"]
)
def test_a_profile_with_a_name_that_no_file_can_have_is_not_found(name, said):
    assert said in problems(f"extends: {name}")
