import json
from datetime import date

import pydantic
import pytest

from rig.agent import failure, logged, run, scripted
from rig.server import calls, says
from seamline import Harness, SeamlineError
from seamline.agent import TurnFailed

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}, "required": ["n"]}


class Visit(pydantic.BaseModel):
    city: str
    day: date


async def ask(model, output, *answers):
    model.script(*map(says, answers))
    async with Harness("base", **model.keywords) as harness:
        return await harness.run("go", output=output)


async def test_a_pydantic_type_gives_an_object_of_it(model):
    visit = {"city": "Oslo", "day": "2030-01-02"}
    assert (await ask(model, Visit, json.dumps(visit))).output == Visit(**visit)
    assert (await ask(model, list[Visit], json.dumps({"value": [visit]}))).output == [Visit(**visit)]
    assert model.requests[0]["response_format"]["json_schema"]["schema"]["type"] == "object"


async def test_a_wrong_answer_is_corrected_twice_at_most(model):
    assert (await ask(model, SCHEMA, "Sure! {}", '{"n": 0}', '{"n": 1}')).output == {"n": 1}
    corrections = [message["content"] for message in model.requests[-1]["messages"][3::2]]
    assert "is not JSON" in corrections[0] and "$.n, 0 is less than the minimum" in corrections[1]
    with pytest.raises(TurnFailed, match=r"BAD_OUTPUT.*'n' is a required"):
        await ask(model, SCHEMA, "{}")
    assert len(model.requests) == 3


async def test_what_only_the_type_can_check_fails_with_the_text_kept(model):
    with pytest.raises(TurnFailed, match=r"BAD_OUTPUT.*day") as failed:
        await ask(model, Visit, '{"city": "Oslo", "day": "soon"}')
    assert "soon" in failed.value.result.text


@pytest.mark.parametrize("output", [Harness, {"type": "nonsense"}])
async def test_an_output_that_makes_no_schema_is_refused_before_any_request(model, output):
    with pytest.raises(SeamlineError, match="USAGE"):
        await ask(model, output)
    assert not model.requests


async def test_json_mode_wants_an_object_and_a_correction_counts_as_a_step(model):
    model.script(says("[]"))
    assert (await failure(set="agent-loop.json_mode=true", max_steps=2, **model.keywords)).code == "MAX_STEPS"
    assert "JSON" in model.requests[0]["messages"][0]["content"]


async def test_the_flag_applies_to_one_turn_with_its_tools(box, model):
    box.write("n.json", json.dumps(SCHEMA, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    model.script(calls("glob", pattern="*"), says('{"n": 2}'), says("plain"))
    assert box.run(*model.flags, "--schema", "n.json", "count").stdout == '{"n": 2}\n'
    await run(resume=box.logs()[0].stem, **model.keywords)
    assert ["response_format" in sent for sent in model.requests] == [True, True, False]


@pytest.mark.parametrize(("content", "said"), [(None, "cannot read"), ("{\n,}", "line 2"), ('{"type": 3}', "$.type")])
def test_a_bad_schema_file_is_a_usage_error(box, model, content, said):
    if content:
        box.write("n.json", content)
    assert said in box.run(*model.flags, "--schema", "n.json", "count", status=2).stderr
    assert not box.logs()


class Even(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_even(cls, n):
        if n % 2:
            raise ValueError("it must be even")
        return n


async def test_a_validators_refusal_goes_back_to_the_model():
    harness, model = scripted('{"n": 1}', '{"n": 2}')
    async with harness:
        assert (await harness.run("An even number", output=Even)).output.n == 2
    assert "at $.n, Value error, it must be even" in model.requests[-1].messages[-1].text


@pytest.mark.parametrize("settings", [{}, {"structured-output.disabled": True}])
async def test_a_turn_whose_answer_is_refused_ends_as_failed(settings):
    harness, _ = scripted('{"n": 1}', set=settings)
    async with harness:
        with pytest.raises(TurnFailed, match=r"BAD_OUTPUT.*it must be even") as failed:
            _ = [event async for event in harness.stream("An even number", output=Even)]
    assert [end["outcome"] for end in logged(failed.value.result.session_id, "turn/end")] == ["failed"]


@pytest.mark.parametrize("form", ["```json\n%s\n```", "\n```\r\n%s\r\n```\n", "~~~JSON\n%s\n~~~", "````json %s````"])
async def test_a_right_answer_in_a_code_fence_is_used_and_stored_without_it(model, form):
    result = await ask(model, SCHEMA, form % (answer := '{"n": 1, "code": "```"}'))
    assert (result.text, result.output, len(model.requests)) == (answer, json.loads(answer), 1)
    await run(resume=result.session_id, **model.keywords)
    assert [each["content"] for each in model.requests[1]["messages"] if each["role"] == "assistant"] == [answer]


@pytest.mark.parametrize("text", ['I do not know. It may look like:\n```json\n{"n": 1}\n```', '```json\n{"n": 1}'])
async def test_an_example_or_an_open_fence_is_no_answer(model, text):
    assert (await ask(model, SCHEMA, text, '{"n": 2}')).output == {"n": 2}


async def test_an_answer_with_no_schema_keeps_its_fence(model):
    assert (await ask(model, None, "```json\n{}\n```")).text == "```json\n{}\n```"
