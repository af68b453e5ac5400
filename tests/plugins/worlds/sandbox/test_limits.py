"""The limits on memory and processes. Each runaway here has a bound of its own, in case a limit fails."""

import pytest

from rig.agent import problems
from rig.sandbox import bash, in_both_worlds, inside, needs_sandbox, python_inside
from seamline.machine.limits import Watchdog
from seamline.testing import calls
from seamline_plugins.worlds.sandbox.network import HostList

pytestmark = pytest.mark.long


def holding(megabytes, then="time.sleep(20)"):
    return f"{python_inside()} -c 'import os, time; data = b\"x\" * ({megabytes} << 20); {then}'"


@needs_sandbox
@in_both_worlds
async def test_a_command_that_takes_too_much_memory_is_ended_and_a_small_job_is_not(box):
    _, greedy, job = await inside(
        calls("job", action="start", command="echo $$ > /tmp/job; echo up; exec sleep 60", wait_for="up"),
        bash(f"{holding(400)}; echo status $?"),
        bash("kill -0 $(cat /tmp/job) && echo alive"),
        patch=["jobs"],
        set="sandbox.memory=200m",
    )
    assert "status 137\n[sandbox] The largest process was ended" in greedy and job == "alive"
    assert not list(box.work.iterdir())  # Podman makes a file in the folder that it runs in.


@needs_sandbox
async def test_the_memory_of_all_processes_adds_up_and_shared_pages_count_once():
    shared, separate = await inside(
        bash(holding(100, "os.fork(); os.fork(); time.sleep(0.6); os.write(1, bytes([49]))") + " | cat"),
        bash(f"for n in 1 2 3; do {holding(100, 'time.sleep(1.5)')} & done; wait"),
        set="sandbox.memory=250m",
    )
    assert shared == "1111"
    assert "[sandbox] The largest process was ended" in separate and "sandbox.memory" in separate


@needs_sandbox
async def test_files_in_memory_count_and_can_be_deleted_afterwards():
    fill = "for n in $(seq 60); do head -c 10000000 /dev/zero >> /tmp/big; sleep 0.02; done"
    filled, freed = await inside(bash(fill), bash("sleep 0.3; rm /tmp/big; echo freed"), set="sandbox.memory=100m")
    assert "files in /tmp and ~ took over 100m" in filled and freed == "freed"


@needs_sandbox
async def test_a_temp_folder_on_disk_is_no_memory(box, monkeypatch):
    assert await inside(bash("sleep 0.3; echo fine"), set=["sandbox.memory=100m", "sandbox.read=['~']"]) == ["fine"]


@needs_sandbox
@in_both_worlds
@pytest.mark.parametrize("kind", ["processes", "threads"])
async def test_a_fork_bomb_is_ended_and_the_next_command_works(kind):
    threads = "import threading as t; [t.Thread(target=time.sleep, args=[20]).start() for _ in range(150)]"
    bomb = "f() { [ $1 = 0 ] || { f $(($1 - 1)) & f $(($1 - 1)) & }; sleep 20; }; f 8"
    bombed, after = await inside(
        bash(f"touch /tmp/kept; {bomb if kind == 'processes' else holding(1, threads)}"),
        bash("sleep 0.3; ls /tmp/kept; set -- /proc/[0-9]*; echo $#"),
        set="sandbox.processes=100",
    )
    assert "over 100 processes and threads" in bombed and after == "/tmp/kept\n3"


def test_the_watchdog_refuses_to_run_among_the_users_own_programs():
    with pytest.raises(ValueError, match="namespace"):
        Watchdog(1, 1, [])


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("memory: 2000", "such as 512m"),
        ("memory: 1m", "64m or more"),
        ("network: pypi.org", "a list of hosts"),
        ("network: [pypi.org, 'https://pypi.org/simple']", "entry 2 is no host"),
        ("network: ['*']", "entry 1 is no host"),
        ("network: ['a.example:0']", "entry 1 is no host"),
        ("network: true, keep_env: [NO_PROXY]", ""),
        ("network: [pypi.org], keep_env: [GOPROXY, NPM_CONFIG_NO_PROXY]", ""),
        ("memory: 1.5 GiB, network: [PyPI.org., '[::1]:80', 10.0.0.0/8]", ""),
    ],
)
def test_a_bad_setting_is_refused_with_its_form(setting, advice):
    found = problems(f"extends: sandbox\nplugins: [{{id: sandbox, config: {{{setting}}}}}]")
    assert advice in found and bool(found) == bool(advice)


@pytest.mark.parametrize("name", HostList([], None, "", None).variables(1, has_own_loopback=True))
@pytest.mark.parametrize(
    ("world", "setting"),
    [
        ("sandbox", "keep_env: [{}]"),
        ("container", "image: a, keep_env: [{}]"),
        ("container", "image: a, env: {{{}: a}}"),
    ],
)
def test_a_variable_that_a_list_of_hosts_would_replace_is_refused(world, setting, name):
    config = f"{{network: [pypi.org], {setting.format(name)}}}"
    assert f"Remove {name} from" in problems(f"extends: {world}\nplugins: [{{id: {world}, config: {config}}}]")
