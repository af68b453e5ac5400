import asyncio
import re
import sys
import tracemalloc
from pathlib import Path

import pytest

from rig.agent import logged, middleware, patch, play, plugin, scripted, use
from rig.box import is_alive
from seamline.sessions import Session
from seamline.subprocess import Launch
from seamline.testing import calls

pytestmark = pytest.mark.needs("bash")


async def bash(command, keywords=None, **input):
    return await use(calls("bash", command=command, **input), approve="all", **keywords or {})


async def test_output_errors_and_status_reach_the_model(box):
    result = await bash("pwd; printf 'é\\377\\n' >&2; exit 3")
    assert (result.text, result.is_error) == (f"{box.work}\né\ufffd\n[Exit status 3.]", True)
    assert (await bash("kill -9 $$")).text == "[Ended by signal 9.]"
    assert (await bash("yes | head -1")).text == "y"


@pytest.mark.parametrize(
    "child",
    [
        "sleep 300",
        "yes >&2",
        "(trap '' TERM; sleep 300)",
        pytest.param("setsid sleep 300", marks=pytest.mark.needs("setsid")),
    ],
)
async def test_a_background_child_does_not_hold_the_call_and_ends_with_the_session(box, child):
    start = calls("bash", command=f"{child} & echo $! > pid", timeout=600)
    _, check = await play(start, calls("bash", command="kill -0 $(cat pid) && echo alive"), approve="all")
    assert check.text == "alive"
    assert not is_alive(int((box.work / "pid").read_text()))


@pytest.mark.long
async def test_a_timeout_keeps_the_output_and_kills_the_children(box):
    slow = calls("bash", command="sleep 300 & echo $! > pid; echo begun; wait", timeout=2)
    result, check = await play(slow, calls("bash", command="kill -0 $(cat pid)"), approve="all")
    assert result.text.startswith("begun\n[Stopped after 2 s")
    assert check.is_error


async def test_a_cancellation_keeps_the_output_and_kills_the_children(box):
    command = "echo begun; sleep 0.3; sleep 300 & echo $! > tmp; mv tmp pid; wait"
    harness, _ = scripted(calls("bash", command=command), approve="all")
    async with harness:
        turn = asyncio.create_task(harness.run("go"))
        while not (box.work / "pid").exists() and not turn.done():
            await asyncio.sleep(0.01)
        turn.cancel()
        await asyncio.wait([turn])
    [result] = logged(box.logs()[0].stem, "tool/result")
    assert re.search("interrupted.*begun", result["content"][0]["text"], re.DOTALL)
    assert not is_alive(int((box.work / "pid").read_text()))


@pytest.mark.needs("git")
async def test_there_is_no_pager_editor_input_or_terminal(box):
    git = "git -c user.name=a -c user.email=a@example.com"
    result = await bash(f"git init -q; {git} commit --allow-empty; {git} commit -q --allow-empty -m one; git -p log")
    assert "empty commit message" in result.text
    assert result.text.endswith("    one")
    assert (await bash("read -r line || read -r line < /dev/tty")).is_error


@pytest.mark.needs("git")
async def test_git_asks_nobody_for_a_password_and_continues_with_a_rebase(box, monkeypatch):
    (helper := box.write("ask", "#!/bin/sh\ntouch asked\n")).chmod(0o700)
    monkeypatch.setenv("GIT_ASKPASS", str(helper))
    refused = await bash("printf 'protocol=https\\nhost=example.com\\n' | git credential fill")
    assert "prompts disabled" in refused.text and not (box.work / "asked").exists()
    result = await bash(
        "git init -q; git config user.name a; git config user.email a@example.com;"
        "for n in 1 2 3; do echo $n > f; git add f; git commit -qm $n; done;"
        "git rebase --onto HEAD~2 HEAD~1; echo 4 > f; git add f; git rebase --continue"
    )
    assert "Successfully rebased" in result.text


async def test_a_flood_gives_its_head_its_tail_and_a_file_that_the_model_can_read():
    def read_saved(request):
        return calls("read", path=re.search(r"is in (.*)\]", request.messages[-1].text)[1], offset=50_000, limit=1)

    flood, saved = await play(calls("bash", command="seq 100000"), read_saved, approve="all")
    assert re.fullmatch(
        r"1\n2\n.*\[558,895 bytes are left out here\. All of it is in .*\n100000", flood.text, re.DOTALL
    )
    assert saved.text.startswith("50000\n")
    assert not Path(re.search(r"is in (.*)\]", flood.text)[1]).exists()


async def test_a_flood_is_not_kept_in_memory():
    harness, model = scripted(calls("bash", command="head -c 200000000 /dev/zero"), "done", approve="all")
    async with harness:
        tracemalloc.start()
        await harness.run("go")
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert "199,970,000 bytes are left out here. The first 8 MiB" in model.requests[1].messages[-1].text
    assert peak < 40_000_000


async def test_commands_see_no_credential_under_any_name(monkeypatch):
    secrets = {"LAB": "secret-lab", "COPY": "secret-lab", "NAMED": "secret-2", "ACME_API_KEY": "secret-3"}
    for name, value in (secrets | {"MAPS_API_KEY": "wanted"}).items():
        monkeypatch.setenv(name, value)
    profile = """
        plugins:
          - id: openai-chat
            config: {routes: {lab: {base_url: "http://lab/v1", api_key: "${LAB}", api_key_env: NAMED}}}
          - {id: subprocess, config: {keep_env: [MAPS_API_KEY]}}
    """
    text = (await bash("env", {"patch": patch(profile)})).text
    assert "MAPS_API_KEY=wanted" in text
    assert "secret-" not in text


async def test_a_plugin_talks_to_a_program_through_the_subprocess_seam():
    def apply(ctx):
        @ctx.tools.tool
        async def talk(session: Session, program: str):
            code = "import sys; print(input().upper()); print('aside', file=sys.stderr)"
            process = await ctx.subprocess.spawn(session, [program, "-c", code], Launch(stdin=True))
            await process.write(b"hello\n")
            await process.close_stdin()
            return [await process.wait(), await process.stdout.read(99), await process.stderr.read(99)]

    talks = [calls("talk", program=program) for program in (sys.executable, "not-installed")]
    good, bad = await play(talks, plugins=[plugin(apply, "tools", "subprocess")])
    assert good.text == '[0,"HELLO\\n","aside\\n"]'
    assert "FileNotFoundError" in bad.text


async def test_output_is_shown_as_on_a_terminal_before_it_is_cut():
    bar = r"printf '\r\033[32m%s\033[0m' $(seq 20000); printf '\n\303'; sleep 0.01; printf '\251\r\n'; exit 3"
    result = await bash(bar)
    assert (result.text, result.is_error) == ("20000\né\n[Exit status 3.]", True)


@pytest.mark.parametrize("gap", [r"\033[1m", r"\033]0;title\a", r"?\b", r"\017"])
async def test_a_secret_that_is_split_by_an_escape_sequence_is_masked(box, monkeypatch, gap):
    monkeypatch.setenv("ACME_API_KEY", secret := "sk-Zq81mVx04LpT7cRb52Ny")
    box.write("show.sh", f"printf '{gap.join(secret)}'")
    assert (await bash("bash show.sh")).text == "<masked credential>"


async def test_output_is_cut_to_suit_a_small_window():
    async def shrink(call, next):
        call.session.append("model/window", {"result_characters": 2000})
        return await next(call)

    result = await bash("seq 2000; exit 1", {"plugins": [middleware("tools/call", shrink)]})
    assert re.fullmatch(r"(?s)1\n2\n.*All of it is in .*\n2000\n\[Exit status 1\.\]", result.text)
    assert 1500 < len(result.text) <= 2000
