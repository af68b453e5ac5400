import asyncio
import re

import pytest

from rig import sshd as ssh
from rig.agent import play, problems, scripted
from rig.box import eventually, is_alive
from seamline import SeamlineError
from seamline.testing import calls

pytestmark = [pytest.mark.long, pytest.mark.needs(*ssh.PROGRAMS, "bash")]


def bash(command):
    return calls("bash", command=command)


def ssh_harness(*replies, **settings):
    settings = {f"ssh.{key}": value for key, value in ({"host": "far"} | settings).items()}
    return scripted(*replies, "done", patch=["ssh", "jobs"], set=settings, approve="all")


async def run_remotely(*replies, **settings):
    harness, model = ssh_harness(*replies, **settings)
    async with harness:
        await harness.run("go")
    return [result.text for result in model.results]


async def refusal(**settings):
    with pytest.raises(SeamlineError) as refused:
        await run_remotely(**settings)
    return refused.value.message


async def test_commands_need_approval_and_get_nothing_of_ours_whatever_the_ssh_config_says(sshd, monkeypatch):
    monkeypatch.setenv("OURS", "hidden-value")
    [shown] = await run_remotely(bash("env"), env={"ADDED": "it's"})
    assert "ADDED=it's" in shown and f"HOME={sshd.remote_home}" in shown and "hidden-value" not in shown
    [refused] = await play(bash("true"), patch="ssh", set="ssh.host=far")
    assert "nobody has approved it" in refused.text


async def test_a_host_that_is_unknown_or_has_changed_is_refused(box, sshd):
    known = box.home / ".ssh/known_hosts"
    known.write_text(f"[127.0.0.1]:{sshd.port} {(box.home / '.ssh/far_key.pub').read_text()}")
    assert "Run ssh far once" in await refusal()
    known.unlink()
    assert "not in your known hosts" in await refusal()
    with open(box.home / ".ssh/config", "a") as config:
        config.write("Match final all\n UserKnownHostsFile none\n StrictHostKeyChecking no\n")
    assert "not in your known hosts" in await refusal()


@pytest.mark.parametrize("only", ["yes", "no"])
async def test_a_file_that_is_missing_is_skipped_and_the_model_is_told_where_it_is(box, sshd, only):
    with open(box.home / ".ssh/config", "a") as config:
        config.write(" UserKnownHostsFile ~/.ssh/known_hosts ~/.ssh/absent\n IdentityFile ~/.ssh/half\n")
        config.write(f" IdentitiesOnly {only}\nMatch final all\n IdentityFile ~/.ssh/absent\n")
    box.write("../home/.ssh/half.pub", (sshd.folder / "host.pub").read_bytes())
    harness, model = ssh_harness(bash("echo in"))
    async with harness:
        await harness.run("go")
    assert model.results[0].text == "in" and "over ssh, on far" in model.requests[0].system


async def test_each_other_failure_to_start_names_its_remedy(box, sshd):
    assert re.search("absent.*not found.*ssh.python", await refusal(python="absent"))
    assert "there is no folder /absent in far" in await refusal(workspace="/absent")
    (sshd.folder / "authorized").write_text("")
    assert "ssh-agent" in await refusal()
    sshd.__exit__()
    assert "that this works: ssh far" in await refusal()
    assert "ssh.host" in problems("extends: ssh") and "ssh.host" in problems(patch="ssh", set="ssh.host=-oProxyCommand")
    assert all("host alone" in problems(patch="ssh", set=f"ssh.host={host}") for host in ("far:22", "me@far:/srv"))


async def test_a_start_up_file_that_talks_does_no_harm(sshd):
    (sshd.remote_home / ".bashrc").write_text("echo Welcome; printf '\\377 no line break'; echo warning >&2")
    (sshd.remote_home / "project").mkdir()
    assert await run_remotely(bash("pwd"), workspace="~/project") == [str(sshd.remote_home / "project")]


async def test_more_programs_than_a_server_has_channels_share_one_connection(sshd):
    jobs = [calls("job", action="start", command="echo up; sleep 300", wait_for="up") for _ in range(12)]
    assert all(shown.startswith("up") for shown in await run_remotely(jobs))
    assert len(sshd.servers) == 1


@pytest.mark.parametrize("how", ["cancelled", "cut", "frozen"])
async def test_the_remote_processes_end_and_the_next_call_works(box, sshd, how):
    command = "echo once >> log; echo begun; sleep 0.1; setsid sleep 300 & echo $! > tmp; mv tmp pid; wait"
    harness, model = ssh_harness(
        bash(command), lambda _: setattr(sshd, "is_frozen", False) or bash("echo again"), timeout=2
    )
    async with harness, harness.session() as session:
        turn = asyncio.create_task(session.run("go"))
        await asyncio.to_thread(eventually, (box.work / "pid").exists)
        {"cancelled": turn.cancel, "cut": sshd.cut, "frozen": lambda: setattr(sshd, "is_frozen", True)}[how]()
        await asyncio.wait([turn])
        if how == "cancelled":
            assert not is_alive(int((box.work / "pid").read_text()))
            await session.run("go on")
        assert await asyncio.to_thread(eventually, lambda: not is_alive(int((box.work / "pid").read_text())))
    first, second = (result.text for result in model.results)
    assert "begun" in first and ("was lost" in first) == (how != "cancelled") and second == "again"
    assert (box.work / "log").read_text() == "once\n" and len(sshd.servers) == 1 + (how != "cancelled")


async def test_a_quiet_connection_is_kept_alive(sshd):
    assert await run_remotely(bash("sleep 3; echo awake"), timeout=2) == ["awake"]


async def test_grep_runs_where_the_files_are(box, sshd):
    for number in range(20):
        box.write(f"{number}.txt", "hay\n" * 100_000 + "needle\n" * (number == 7))
    found, odd = await run_remotely(calls("grep", pattern="ne+dle"), calls("grep", pattern="(?|a)"))
    assert found == "7.txt:100001:needle" and "not valid for Python's re" in odd
    assert sshd.bytes_carried < 400_000  # The files have 8 MB.


async def test_a_long_listing_comes_in_pages(box, sshd):
    for number in range(2100):
        box.write(f"{number:04}", b"")
    assert await run_remotely(calls("glob", pattern="2?99")) == ["2099"]


@pytest.mark.needs("python3.9")
async def test_the_oldest_python_will_do(box, sshd):
    box.write(".gitignore", "b")
    write = calls("write", path="a", content="word")
    shown = await run_remotely(write, calls("grep", pattern="w.rd"), bash("cat a"), python="python3.9")
    assert shown == ["Wrote a.", "a:1:word", "word"]


async def test_a_session_does_not_continue_in_another_remote_folder_because_a_setting_was_forgotten(sshd):
    async with ssh_harness(workspace="~")[0] as harness:
        id = (await harness.run("go")).session_id
    async with ssh_harness()[0] as harness:
        with pytest.raises(SeamlineError, match=f'works in the folder "{sshd.remote_home}"'):
            await harness.run("go on", resume=id)


async def test_the_hooks_folder_of_a_repository_there_is_asked_about(sshd, box):
    box.write(".git/config", "[core]\n\thooksPath = checks\n")
    writes = [calls("write", path=path, content="x") for path in ("checks/pre-commit", "checks.txt")]
    assert [result.is_error for result in await play(writes, patch="ssh", set="ssh.host=far")] == [True, False]
