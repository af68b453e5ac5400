import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

from rig.agent import logged, patch, plugin, scripted
from seamline import CompositionError, Harness, SeamlineError
from seamline.sessions import Session
from seamline.testing import calls


def saying(system):
    return patch(f"plugins: [{{id: agent-loop, config: {{system: {system}}}}}]")


def living(lives, fails=lambda: False):
    @asynccontextmanager
    async def life():
        if fails():
            raise OSError("no socket")
        lives.append("on")
        mine = len(lives) - 1
        async with anyio.create_task_group():  # Which must be left in the task that entered it.
            yield
        lives[mine] = "off"

    return plugin(lambda ctx: ctx.lifespan(life))


def opening(request):
    return request.system.partition("\n\nDate: ")[0]


async def test_the_conversation_stays_and_the_old_tree_stops():
    harness, model = scripted("one", "two", patch=saying("Old."), plugins=[living(lives := [])])
    async with harness, harness.session() as chat:
        await chat.run("a")
        saying("New.")
        await asyncio.create_task(harness.reload())
        assert lives == ["off", "on"]
        with pytest.raises(SeamlineError, match="SESSION_BUSY"):
            await harness.run("elsewhere", resume=chat.id)
        await chat.run("b")
    assert [opening(request) for request in model.requests] == ["Old.", "New."] and lives == ["off", "off"]
    assert [message.text for message in model.requests[1].messages] == ["a", "one", "b"]


async def test_a_plugins_file_is_read_again(box):
    source = "from seamline import hookimpl\ninject = ['agent']\n@hookimpl\ndef apply(ctx): ctx.agent.add_prompt('%s')"
    box.write("mine.py", source % "First.")
    harness, model = scripted("ok", patch=patch("plugins: [{name: ./mine.py}]"))
    async with harness:
        box.write("mine.py", source % "Second.")
        await harness.reload()
        await harness.run("go")
    assert opening(model.requests[0]).endswith("Second.")


async def test_a_bad_edit_or_a_failed_start_leaves_the_old_tree_running():
    lives, is_broken = [], []
    harness, model = scripted("ok", patch=saying("Old."), plugins=[living(lives, lambda: is_broken)])
    async with harness, harness.session() as chat:
        patch("plugins: [{id: agent-loop, config: {sistem: New.}}]")
        with pytest.raises(CompositionError, match='p.yaml:1.*Did you mean "system"'):  # noqa: RUF043
            await harness.reload()
        saying("New.")
        is_broken.append(True)
        with pytest.raises(SeamlineError, match="no socket"):
            await harness.reload()
        await chat.run("go")
        assert (opening(model.requests[0]), lives) == ("Old.", ["on"])


@pytest.mark.parametrize("in_a_session", [False, True])
async def test_a_running_turn_ends_in_its_own_tree_and_holds_up_no_other(in_a_session):
    lives, waiting, go = [], asyncio.Event(), asyncio.Event()

    async def wait():
        waiting.set()
        await go.wait()

    def reply(request):
        return calls("wait") if request.messages[-1].text == "slow" else opening(request)

    tools = plugin(lambda ctx: ctx.tools.tool(wait), "tools")
    harness, _ = scripted(reply, patch=saying("Old."), plugins=[tools, living(lives)])
    async with harness, harness.session() as chat:
        slow = asyncio.create_task((chat if in_a_session else harness).run("slow"))
        await waiting.wait()
        saying("New.")
        await harness.reload()
        assert ((await harness.run("quick")).text, lives) == ("New.", ["on", "on"])
        go.set()
        assert ((await slow).text, lives) == ("Old.", ["off", "on"])
        assert (await chat.run("next")).text == "New."


async def test_a_tool_may_reload_and_leaving_stops_every_tree(box):
    lives, reloaded = [], asyncio.Event()

    async def reload():
        await harness.reload()
        reloaded.set()
        await asyncio.Future()

    harness, _ = scripted(calls("reload"), plugins=[plugin(lambda ctx: ctx.tools.tool(reload), "tools"), living(lives)])
    async with harness:
        turn = asyncio.create_task(harness.run("go"))
        await reloaded.wait()
    await asyncio.wait([turn])
    assert lives == ["off", "off"] and logged(box.logs()[0].stem, "turn/end")[0]["outcome"] == "aborted"


async def test_a_harness_that_is_not_started_cannot_reload():
    with pytest.raises(SeamlineError, match="async with"):
        await Harness().reload()


async def test_a_tree_that_ends_badly_is_a_warning_and_not_the_callers_failure(caplog):
    @asynccontextmanager
    async def life():
        yield
        raise OSError("cannot close")

    harness, _ = scripted("ok", plugins=[plugin(lambda ctx: ctx.lifespan(life))])
    async with harness:
        await harness.reload()
        assert (await harness.run("go")).text == "ok" and "cannot close" in caplog.text


async def test_a_tree_that_has_died_takes_no_turn_until_it_is_reloaded(caplog):
    groups = []

    async def fail():
        raise OSError("the watcher died")

    harness, _ = scripted("ok", plugins=[plugin(lambda ctx: groups.append(ctx.lifespan(asyncio.TaskGroup())))])
    async with harness:
        groups[0].create_task(fail())
        while not caplog.text:
            await asyncio.sleep(0)
        with pytest.raises(SeamlineError, match="OSError: the watcher died"):
            await harness.run("go")
        await harness.reload()
        assert (await harness.run("go")).text == "ok"


async def test_cancelling_a_reload_cuts_no_cleaning_up_short_and_the_folder_does_not_matter(monkeypatch):
    closing, steps = asyncio.Event(), []

    @asynccontextmanager
    async def resource():
        yield
        closing.set()
        await asyncio.sleep(0.02)
        steps.append("closed")

    async def hold(session: Session):
        await session.resource("it", resource)

    tools = plugin(lambda ctx: ctx.tools.tool(hold), "tools")
    harness, _ = scripted(calls("hold"), "ok", patch=saying("Old."), plugins=[tools])
    async with harness, harness.session() as chat:
        await chat.run("go")
        monkeypatch.chdir("..")
        reloading = asyncio.create_task(harness.reload())
        await asyncio.wait_for(closing.wait(), 10)
        reloading.cancel()
        assert (await chat.run("on")).text == "ok" and steps == ["closed"]


async def test_a_turn_does_not_continue_after_its_tree_has_died(box):
    async def fail():
        raise OSError("the watcher died")

    def fragile(ctx):
        group = ctx.lifespan(asyncio.TaskGroup())

        @ctx.tools.tool
        async def topple():
            group.create_task(fail())
            await asyncio.sleep(10)

    harness, _ = scripted(
        calls("topple"), calls("write", path="x", content=""), "ok", plugins=[plugin(fragile, "tools")]
    )
    async with harness:
        with pytest.raises(SeamlineError, match="the watcher died"):
            await harness.run("go")
    assert not (box.work / "x").exists()
