import json

import pytest

import seamline
from rig.agent import log_of, scripted
from seamline import Harness, SeamlineError
from seamline.agent import TurnFailed
from seamline_plugins.llm.mock import Fails, calls


def test_the_export_list_is_short_and_deliberate():
    names = "CompositionError Context Harness Invocation PluginConfig Seam SeamlineError"
    assert seamline.__all__ == [*names.split(), "__version__", "hookimpl", "require_extra", "seamline_home"]


async def test_a_stream_gives_the_events_of_the_log():
    harness, _ = scripted(calls("glob", pattern="*"), "done")
    async with harness:
        events = [event async for event in harness.stream("go")]
    assert b"".join(event.as_line() for event in events) == log_of(events[0].data["id"]).read_bytes()


async def test_a_session_continues_and_usage_is_that_of_the_turn():
    harness, model = scripted("one", "two")
    async with harness:
        first = await harness.run("a")
        second = await harness.run("b", resume=first.session_id)
    assert [message.text for message in model.requests[1].messages] == ["a", "one", "b"]
    assert (second.text, second.usage.output, second.session_id) == ("two", 1, first.session_id)


async def test_a_failure_has_its_code_and_the_session_to_resume():
    harness, _ = scripted(Fails(error="QUOTA"))
    async with harness:
        with pytest.raises(TurnFailed) as failed:
            await harness.run("go")
    last = json.loads(log_of(failed.value.result.session_id).read_text().splitlines()[-1])
    assert failed.value.code == last["data"]["error"]["code"] == "QUOTA"


async def test_the_workspace_is_cwd(box):
    box.write("project/a.txt", "alpha")
    harness, _ = scripted(calls("read", path="a.txt"), lambda request: request.messages[-1].text, cwd="project")
    async with harness:
        assert (await harness.run("go")).text == "alpha"


async def test_misuse_says_what_to_do():
    with pytest.raises(SeamlineError, match="async with"):
        await Harness().run("go")
    with pytest.raises(SeamlineError, match="not a folder"):
        Harness(cwd="absent")
    with pytest.raises(SeamlineError, match="extends: base"):
        Harness("vendors")
