from pathlib import Path

import pytest

from rig.agent import adapter, failure, scripted
from seamline._harness.flags import Flags
from seamline._harness.replay import replay
from seamline.agent import TurnFailed
from seamline.llm import Finish, ReasoningDelta
from seamline.testing import calls

ALONE = {"constrained-calls.disabled": True}
JSON = '{"name": "write", "arguments": {"path": "made.txt", "content": "heron"}}'


async def answer(*replies, task="go", **settings):
    harness, model = scripted(*replies, set=ALONE | settings)
    async with harness:
        return await harness.run(task), model


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>\n{JSON}\n</tool_call>",
        f"I will save it.\n<tools>{JSON}</tools>",
        f"Saving.\n{JSON}",
        f"```json\n{JSON}\n```",
        f"I will write the file:\n```json\n{JSON}\n```",
        "<function=write>\n<parameter=path>\nmade.txt\n</parameter>\n</function>",
        '<invoke name="write"><parameter name="path">made.txt</parameter></invoke>',
        '[TOOL_CALLS]write[ARGS]{"path": "made.txt"}',
        '<|python_tag|>{"name": "write", "parameters": {}}',
        'Saving.\n```tool_code\nwrite(path="made.txt", content="heron")\n```',
        '[write(path="made.txt", content="heron")]',
        "<write>\n<path>made.txt</path>\n</write>",
    ],
)
async def test_a_call_written_as_text_is_not_run_and_is_asked_for_again(text):
    result, model = await answer(text, "done")
    assert result.text == "done" and not Path("made.txt").exists()
    assert "nothing was run" in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "text",
    [
        f"A call looks like this:\n```\n<tool_call>{JSON}</tool_call>\n```",
        "Qwen starts a call with `<tool_call>{` and ends it later.",
        f"The log says:\n> {JSON}",
        "The tag <tool_call> marks a call.",
        f"Let me show an example:\n```json\n{JSON}\n```",
        "It printed <function main at 0x7f3a>.",
        "```xml\n<tools><tool>hammer</tool></tools>\n```",
        '{"name": "Ada", "arguments": 3}',
        "Call read(fd, buffer, 10) to fill the buffer.",
    ],
)
async def test_an_answer_that_only_shows_a_call_is_an_answer(text):
    result, model = await answer(text)
    assert (result.text, len(model.requests)) == (text, 1)


async def test_a_call_that_is_quoted_from_a_file_is_an_answer_and_is_not_run():
    Path("log.txt").write_text(text := f"<tool_call>\n{JSON}\n</tool_call>")
    result, _ = await answer(calls("read", path="log.txt"), text)
    assert result.text == text and not Path("made.txt").exists()


@pytest.mark.parametrize("reply", ["", " \n", "[No reply.]\n", JSON])
async def test_the_turn_fails_if_the_model_never_answers(reply):
    harness, model = scripted(reply, set=ALONE)
    async with harness:
        for number in (1, 2):  # Each turn gets its own tries.
            with pytest.raises(TurnFailed, match="NO_ANSWER"):
                await harness.run("go")
            assert len(model.requests) == 3 * number


async def test_reasoning_alone_is_no_answer():
    async def stream(request):
        yield ReasoningDelta("I should answer.")
        yield Finish("stop")

    failed = await failure(model="own/m", plugins=[adapter(stream)])
    assert failed.code == "NO_ANSWER" and "reasoning and no answer" in failed.message


async def test_only_faults_in_a_row_count_and_the_session_replays():
    look = calls("glob", pattern="*")
    result, _ = await answer("", "", look, "", "", "done")
    assert result.text == "done"
    assert (await replay(result.session_id, Flags("base"))).difference is None


async def test_the_row_can_be_switched_off_or_fail_at_once():
    assert (await answer("", **{"answer-check.disabled": True}))[0].text == ""
    with pytest.raises(TurnFailed, match="was empty"):
        await answer("", "done", **{"answer-check.retries": 0})
