"""The real SDK, against the fake service in `rig.e2b`. These tests never use the vendor's service."""

import asyncio
import logging
import os
import random
import signal
import threading
import tracemalloc
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from rig.agent import dump_config, patch, play, plugin, problems, scripted, use
from rig.box import eventually
from rig.e2b import KEY, FakeE2B, HttpError
from rig.server import calls as asks_for
from rig.server import says
from seamline import Harness, SeamlineError, testing
from seamline.testing import calls

HERE = {"e2b.workspace": "~", "e2b.domain": "localhost"}  # The fake has no /home/user.
FLAGS = ("--patch", "e2b", "--set", "e2b.workspace='~'")
long = pytest.mark.long


@pytest.fixture(autouse=True)
def cloud(box, monkeypatch):
    with FakeE2B(box.root / "cloud") as cloud:
        box.env |= cloud.env
        cloud.set_env(monkeypatch)
        yield cloud


def keywords(**settings):
    return {"patch": "e2b", "set": HERE | {f"e2b.{name}": value for name, value in settings.items()}}


@asynccontextmanager
async def world(**settings):
    seen = []
    with_seams = plugin(seen.append, "fs", "subprocess", "sessions")
    async with Harness("base", plugins=[with_seams], **keywords(**settings)):
        [ctx] = seen
        async with ctx.sessions.open(stored=False) as session:

            async def spawn(script):
                return await ctx.subprocess.spawn(session, ["sh", "-c", script])

            async def sh(script):
                process, output = await spawn(script), b""
                while data := await process.stdout.read(1 << 16):
                    output += data
                return output.decode().strip()

            yield SimpleNamespace(fs=ctx.fs, session=session, spawn=spawn, sh=sh)


async def refusal(**settings):
    with pytest.raises(SeamlineError) as failed:
        async with world(**settings):
            pass
    assert failed.value.code == "START"
    return failed.value.message


async def soon(condition):
    return await asyncio.to_thread(eventually, condition)


def refusing(status, message):
    def refuse():
        raise HttpError(status, message)

    return refuse


def states(cloud):
    return [sandbox.state for sandbox in cloud.sandboxes]


@pytest.mark.long
async def test_files_and_commands_share_one_sandbox_that_is_paused_after_the_run(cloud, box, caplog):
    caplog.set_level(logging.INFO, "seamline")
    script = calls("write", path="hi.sh", content="echo $WORD from $PWD"), calls("bash", command="sh hi.sh; env")
    _, ran = await play(*script, profile="headless", **keywords(env={"WORD": "hello"}))

    [sandbox] = cloud.sandboxes
    assert f"hello from {sandbox.home}" in ran.text and KEY not in ran.text  # The command ran without approval.
    assert (sandbox.home / "hi.sh").exists() and not (box.work / "hi.sh").exists()
    assert sandbox.state == "paused" and f"--set e2b.sandbox_id={sandbox.id}" in caplog.text


@long
async def test_a_resumed_session_does_not_continue_in_an_empty_sandbox_unless_its_own_is_gone(cloud, caplog):
    async def turn(resume=None, **settings):
        async with scripted("done", "done", "done", **keywords(workspace=os.getcwd(), **settings))[0] as harness:
            return (await harness.run("go", resume=resume)).session_id

    id = await turn()
    [own] = cloud.sandboxes
    with pytest.raises(SeamlineError, match=f"--set e2b.sandbox_id={own.id}"):
        await turn(id)
    assert states(cloud) == ["paused", "killed"]
    await turn(id, sandbox_id=own.id)
    own.end()
    await turn(id)
    assert f"{own.id} is gone" in caplog.text


def test_the_overlay_dumps_with_no_key_and_masks_one(cloud, monkeypatch):
    monkeypatch.delenv("E2B_API_KEY")
    assert "fs-e2b" in dump_config(patch="e2b")
    assert KEY not in dump_config(patch="e2b", set={"e2b.api_key": KEY})
    assert not cloud.connections


@pytest.mark.parametrize("setting", ["sandbox_id: ../teams", "timeout: 0", "template: ''"])
def test_a_bad_setting_is_named(setting):
    assert setting.partition(":")[0] in problems(f"extends: e2b\nplugins: [{{id: e2b, config: {{{setting}}}}}]")


async def test_no_key_says_where_to_put_one(cloud, monkeypatch):
    monkeypatch.delenv("E2B_API_KEY")
    assert "Set E2B_API_KEY, or e2b.api_key" in await refusal()
    assert not cloud.connections


@pytest.mark.parametrize(
    ("settings", "cause", "remedy"),
    [
        ({"api_key": "e2b_wrong-key"}, "Invalid API key <masked>", "Check the key in e2b.api_key"),
        ({"api_key": "e2b_wrong\nkey"}, "holds a line break", "Copy it again"),
        ({"template": "absent"}, "template 'absent' not found", "Check e2b.template"),
        ({"timeout": 7200}, "cannot be greater than 1 hours", "e2b.timeout"),
        ({"sandbox_id": "iabsent"}, "has expired or was killed", "start again without e2b.sandbox_id"),
        ({"template": "no-python"}, "python3: not found", "Its template needs python3"),
    ],
)
async def test_a_failed_start_names_the_cause_and_leaves_no_sandbox(cloud, settings, cause, remedy):
    message = await refusal(**settings)
    assert cause in message and remedy in message and "e2b_wrong" not in message
    assert "running" not in states(cloud)


@long
async def test_a_full_quota_says_how_to_make_room(cloud):
    cloud.quota = 0
    message = await refusal()
    assert "maximum number of concurrent" in message and "e2b sandbox list" in message


@long
def test_the_domain_is_where_requests_go(cloud, box):
    del box.env["E2B_API_URL"]
    box.env |= {"HTTPS_PROXY": cloud.url.removeprefix("http://"), "NO_PROXY": "fd12::/64"}
    shown = box.run("--patch", "mock", *FLAGS, "--set", "e2b.domain=own.localhost", "go", status=1).stderr
    assert set(cloud.tunnels) == {"api.own.localhost:443"}
    assert "Check the network and e2b.domain" in shown and "in HTTPS_PROXY" in shown


@pytest.mark.parametrize("settings", [{}, pytest.param({"network": True}, marks=long)])
async def test_there_is_no_network_unless_it_is_allowed(cloud, monkeypatch, settings):
    monkeypatch.setenv("E2B_DEBUG", "true")  # With this set, the SDK would create no sandbox at all.
    async with world(**settings):
        [sandbox] = cloud.sandboxes
    assert (
        sandbox.request["allow_internet_access"] is sandbox.request["network"]["allowPublicTraffic"] is bool(settings)
    )


@pytest.mark.parametrize("made", [{"allow_internet_access": None}, {"network": {"allowOut": ["example.com"]}}])
async def test_a_named_sandbox_has_no_more_network_than_the_profile(cloud, made):
    sandbox = cloud.add(**made)
    assert "set e2b.network to true" in await refusal(sandbox_id=sandbox.id)
    assert sandbox.state == "running" and not sandbox.programs


@long
@pytest.mark.parametrize("template", ["base", "old"])
async def test_a_named_sandbox_is_resumed_and_left_with_its_files_and_its_time(cloud, template):
    sandbox = cloud.add(templateID=template, timeout=3000, allow_internet_access=True)
    sandbox.pause()
    ends_at = sandbox.ends_at
    async with world(sandbox_id=sandbox.id, network=True) as remote:
        await remote.sh("echo kept > notes")

    assert await soon(lambda: not sandbox.running)
    assert (states(cloud), sandbox.ends_at, (sandbox.home / "notes").read_text()) == (["running"], ends_at, "kept\n")


@long
async def test_the_key_is_hidden_from_commands_of_this_machine(monkeypatch):
    monkeypatch.setenv("A_COPY", KEY)
    rows = "[{name: e2b, config: {workspace: '~'}}, {name: fs-e2b}, {name: subprocess-e2b}]"
    beside = patch(f"plugins: [{{id: there, isolate: [e2b, fs, subprocess], plugins: {rows}}}]")
    result = await use(calls("bash", command="env"), profile="headless", patch=beside, approve="all")
    assert "E2B_API_URL" in result.text and KEY not in result.text


@long
async def test_it_is_renewed_even_after_a_failure_and_its_program_has_no_time_limit(cloud, caplog):
    async with world(timeout=3) as remote:
        cloud.before["connect"] = refusing(500, "Error when setting sandbox timeout")
        assert await remote.sh("sleep 3.5; echo alive") == "alive"
        [program] = cloud.sandboxes[0].programs
    assert not program.deadline
    assert caplog.text.count("was not renewed") == 1


@long
@pytest.mark.parametrize("fault", ["cut", "pause"])
async def test_a_lost_stream_ends_what_ran_and_reconnects_to_the_same_sandbox(cloud, fault):
    async with world() as remote:
        [sandbox] = cloud.sandboxes
        await remote.sh("echo kept > notes")
        sleeper = await remote.spawn("sleep 60")
        getattr(sandbox, fault)()

        assert await sleeper.wait() == -signal.SIGHUP
        assert await remote.sh("cat notes") == "kept"
        assert await soon(lambda: sandbox.running == sandbox.programs[1:])
    assert states(cloud) == ["killed"]


@long
async def test_a_failed_input_fails_its_call_and_is_not_sent_again(cloud):
    async with world() as remote:
        await remote.sh("true")
        cloud.before["SendInput"] = refusing(500, "the proxy has a bad day")
        with pytest.raises(OSError, match=r"bad day.*may have taken effect"):
            await remote.sh("echo once >> log")
        assert await remote.sh("echo twice >> log; cat log") == "twice"


async def test_a_sandbox_that_is_gone_is_not_replaced(cloud):
    async with world() as remote:
        sleeper = await remote.spawn("sleep 60")
        cloud.sandboxes[0].end("expired")
        await sleeper.wait()
        for _ in range(2):
            with pytest.raises(OSError, match="has expired or was killed, and its files are gone"):
                await remote.sh("true")
    assert states(cloud) == ["expired"]


@pytest.mark.parametrize(("step", "is_named"), [("create", False), ("Start", False), ("Start", True)])
async def test_a_cancel_during_the_start_leaves_nothing_behind(cloud, step, is_named):
    arrived, may_answer = threading.Event(), threading.Event()
    cloud.after[step] = lambda: (arrived.set(), may_answer.wait(20))
    starting = asyncio.create_task(refusal(sandbox_id=cloud.add().id if is_named else ""))
    assert await soon(arrived.is_set)

    starting.cancel()
    await asyncio.sleep(0.05)
    may_answer.set()
    with pytest.raises(asyncio.CancelledError):
        await starting
    assert states(cloud) == ["running" if is_named else "killed"]
    assert await soon(lambda: not cloud.sandboxes[0].running)


@long
async def test_a_request_that_is_repeated_makes_one_sandbox(cloud):
    cloud.after["create"] = refusing(504, "the gateway gave up")
    async with world():
        assert states(cloud) == ["running"]


@long
async def test_a_failure_to_kill_is_a_warning_with_the_id(cloud, caplog):
    cloud.before["kill"] = refusing(500, "no luck")
    async with world():
        pass
    assert f"left to pause, within 300 s: cannot kill the E2B sandbox {cloud.sandboxes[0].id}" in caplog.text


@long
async def test_a_file_larger_than_a_request_arrives_intact(cloud):
    content = random.Random(0).randbytes(3_000_000)
    async with world() as remote:
        path = cloud.sandboxes[0].home / "large"
        await remote.fs.write(remote.session, str(path), content)
        assert path.read_bytes() == content == await remote.fs.read(remote.session, str(path), 0, 1 << 22)


@long
async def test_memory_stays_flat_under_much_output():
    async with world() as remote:
        process, size = await remote.spawn("head -c 20000000 /dev/zero"), 0
        tracemalloc.start()
        try:
            while data := await process.stdout.read(1 << 16):
                size += len(data)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert size == 20_000_000 and peak < 10_000_000


@long
@pytest.mark.parametrize(("number", "timeout"), [(signal.SIGINT, 300), (signal.SIGKILL, 2)])
def test_the_sandbox_is_paused_after_a_signal(cloud, box, model, number, timeout):
    model.script(asks_for("bash", command="touch started; sleep 60"), says("done"))
    run = box.start(*FLAGS, "--set", f"e2b.timeout={timeout}", *model.flags, "go")
    assert eventually(lambda: cloud.sandboxes and (cloud.sandboxes[0].home / "started").exists())
    run.send_signal(number)

    assert cloud.sandboxes[0].id in run.communicate(timeout=20)[1]
    assert eventually(lambda: states(cloud) == ["paused"])


class InOneSandbox:
    """Uses a named sandbox, so that a second harness works in the same sandbox."""

    @pytest.fixture(autouse=True)
    def _overlay(self, cloud, box, workspace, monkeypatch, request):
        cloud.set_env(monkeypatch)  # Again, since `workspace` has cleaned the environment.
        # A dead harness is detected only by its silence, and that test allows two seconds.
        timeout = 1 if request.node.name == "test_nothing_outlives_the_harness" else 300
        settings = f"{{sandbox_id: {cloud.add().id}, domain: localhost, workspace: '~/work', timeout: {timeout}}}"
        (cloud.sandboxes[0].home / "work").mkdir()
        self.patch = str(box.write("../overlay.yaml", f"extends: e2b\nplugins: [{{id: e2b, config: {settings}}}]"))


@long
class TestE2bFs(InOneSandbox, testing.PosixFsSuite):
    plugin = "fs-e2b"


@long
class TestE2bSubprocess(InOneSandbox, testing.SubprocessSuite):
    plugin = "subprocess-e2b"
