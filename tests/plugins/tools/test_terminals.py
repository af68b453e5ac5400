import asyncio
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import patch, play, scripted
from rig.box import eventually, is_alive
from seamline.testing import calls
from seamline_plugins.terminals.pty.terminal import Screen
from seamline_plugins.tools.commands.persistent import MarkerParser

pytestmark = pytest.mark.needs("bash")
CODES = [
    "\x1b[",
    "\x1b",
    "?",
    ">",
    "4",
    "1049",
    ";",
    ":",
    "m",
    "h",
    "l",
    "n",
    "H",
    "J",
    "r",
    "\n",
    "ö",
    "字",
    "P",
    "\\",
]


def terminal(action, **input):
    return calls("terminal", action=action, **input)


def persistent_call(command, **input):
    return calls("persistent_bash", command=command, **input)


async def result_texts(*replies, **keywords):
    return [result.text for result in await play(*replies, **{"patch": "terminals", "approve": "all"} | keywords)]


def draw(*pieces, scrollback=0):
    screen = Screen(20, 3)
    for piece in pieces:
        screen.feed(piece)
    return screen.text(scrollback)


def test_a_screen_is_what_a_person_would_see():
    assert draw(b"10%\r\x1b[1;31m100%\x1b[0m\r\n\xe5\xad", b"\x97x") == "100%\n字x"
    assert draw(b"1\r\n2\r\n3\r\n4\r\n5", scrollback=1) == "2\n3\n4\n5"
    assert draw(b"$ vi\r\n\x1b[?1049h\x1b[Hediting") == "editing"
    assert draw(b"$ vi\r\n\x1b[?1049h\x1b[Hediting\x1b[?1049l$") == "$ vi\n$"
    assert draw(b"a\x1b[?4mb\x1b[?6nc\x1b[>4;", b"2md\x1bPzz\x1b\\e\x1b[4:3mf\x1b]0;title\x07g") == "abcdefg"


@given(st.lists(st.sampled_from(CODES), max_size=25).map("".join))
def test_no_code_breaks_the_screen_or_reaches_the_model(noise):
    text = draw(noise.encode(), b"\x18\x1b\\\x1b[m\x1bcok")
    assert text.endswith("ok") and "\x1b" not in draw(noise.encode())


@given(st.lists(st.sampled_from(["a", "\r\n", "\x1e", "\x1eab", "\x1b[0m", "é"]), max_size=12), st.integers(1, 9))
def test_marks_are_found_wherever_a_read_ends(parts, size):
    text, parser = "".join(parts), MarkerParser("abcd")
    data = f"\x1eabcd7\x1e\x1eabcd\x1e{text}\x1eabcd-2\x1e".encode()
    for start in range(0, len(data), size):
        parser.feed(data[start : start + size])
    parser.output.finish()
    assert (parser.output.start.decode(), parser.status) == (text.replace("\r", "").replace("\x1b[0m", ""), -2)


async def test_a_program_that_asks_is_answered_and_can_be_interrupted():
    command = "read -p 'Name? ' name; stty -echo; echo hello $name; sleep 300"
    _, answered, interrupted, late, closed, gone = await result_texts(
        terminal("open", command=command, wait_for="Name? "),
        terminal("send", text="Ada", wait_for="hello Ada"),
        terminal("send", keys=["Ctrl+C"], wait_for="never"),
        terminal("send", text="more"),
        terminal("close"),
        terminal("read", id=1),
    )
    assert answered == "Name? Ada\nhello Ada\n[Terminal 1 is running.]"
    assert interrupted.endswith("has ended with status -2. It has not newly shown 'never'.]")
    assert "has ended" in late and closed == "Closed terminal 1." and "No terminal is open" in gone


@pytest.mark.long
async def test_a_program_gets_its_answers_and_the_arrows_that_it_asked_for():
    command = r"stty raw -echo; printf 'ab\e[?1h\e[6n'; read -rd R at; echo ${at#??}; read -rn 3 key; echo ${key#?}"
    _, screen = await result_texts(terminal("open", command=command, wait_for="1;3"), terminal("send", keys=["up"]))
    assert re.match(r"ab1;3\s+OA\n", screen)


@pytest.mark.long
async def test_a_flood_leaves_its_end_and_closing_ends_every_job(box):
    flood = "sleep 300 & echo $! > pid; seq 30000; echo fin''ished"
    _, _, screen, unknown, _, check = await result_texts(
        terminal("open"),
        terminal("send", text=flood, wait_for="finished", timeout=60),
        terminal("read", scrollback=100),
        terminal("send", keys=["f13"]),
        terminal("close"),
        calls("bash", command="kill -0 $(cat pid)"),
    )
    assert "\n29900\n" in screen and "30000\nfinished" in screen and "Use ctrl-LETTER" in unknown
    assert "No such process" in check and not list(box.home.glob(".bash*"))


async def test_typing_needs_approval_that_no_allow_rule_gives(box):
    rules = {"approvals.allow.command": ["cat", "touch"], "approvals.deny.command": ["rm"]}
    _, typed, denied, stopped, lasting = await result_texts(
        terminal("open", command="cat", timeout=0.01),
        terminal("send", text="touch a"),
        terminal("send", text="rm a"),
        terminal("send", keys=["ctrl-c"], wait_for="never"),
        persistent_call("ls"),
        set=rules,
        approve="none",
    )
    assert "nobody has approved" in typed and 'rule "rm"' in denied and "has ended" in stopped
    assert "nobody has approved" in lasting


async def test_a_persistent_shell_keeps_its_folder_variables_and_jobs_through_mistakes(box):
    _, unclosed, unset, long, state = await result_texts(
        persistent_call(
            "mkdir a; cd a; x='ö!\t'; PS1=mine PROMPT_COMMAND=:; f() { echo f; }; sleep 300 & echo $! > ../pid"
        ),
        persistent_call("echo 'oops"),
        persistent_call("echo ${y:?}"),
        persistent_call(f"cat; wc -c <<END\n{'a' * 50_000}\nEND"),
        persistent_call('if true; then printf "%s|" "${PWD##*/}" "$x" $(f) $(jobs -r | wc -l); fi; (exit 3)'),
    )
    assert unclosed.endswith("[Exit status 2.]") and unset.endswith("[Exit status 1.]") and long.strip() == "50001"
    assert state == "a|ö!\t|f|1|\n[Exit status 3.]"
    assert not is_alive(int((box.work / "pid").read_text()))


@pytest.mark.long
async def test_the_model_is_told_when_its_shell_is_a_new_one(box):
    steps = (
        persistent_call("cd /; exit 4"),
        persistent_call("pwd"),
        persistent_call("sleep 300", timeout=0.2),
        persistent_call("x=1"),
        "done",
    )
    harness, model = scripted(*steps, persistent_call("echo $x."), "done", patch="terminals", approve="all")
    async with harness:
        await harness.run("again", resume=(await harness.run("go")).session_id)
    exited, fresh, stuck, _, resumed = (result.text for result in model.results)
    assert "Exit status 4. The shell has ended" in exited and fresh == str(box.work) and "The shell has ended" in stuck
    assert resumed.startswith(".\n[This ran in a new shell")


@pytest.mark.long
async def test_nothing_more_of_a_cancelled_line_runs_even_if_its_program_ends_gracefully(box):
    graceful = "sh -c 'trap exit INT HUP TERM; echo begun; touch started; sleep 300 & wait'; touch after"
    steps = persistent_call(graceful), persistent_call("ls"), "done"
    harness, model = scripted(*steps, patch="terminals", approve="all")
    async with harness, harness.session() as session:
        turn = asyncio.create_task(session.run("go"))
        await asyncio.to_thread(eventually, (box.work / "started").exists)
        await asyncio.sleep(0.2)
        turn.cancel()
        await asyncio.wait([turn])
        await session.run("go on")
    assert "begun" in model.results[0].text and model.results[1].text.startswith("started\n[This ran in a new")


@pytest.mark.long
@pytest.mark.needs("pwsh")
@pytest.mark.parametrize("tool", ["pwsh", "persistent_pwsh"])
async def test_powershell_shows_its_tables_errors_and_statuses(tool):
    commands = ["[pscustomobject]@{Bird='ö'}; sh -c 'exit 7'", "if (", "absent; 'it''s'", f"'{'a' * 99_000}'.Length"]
    profile = patch("extends: [pwsh, terminals]\nplugins: [{name: tool-persistent-pwsh}]")
    late = calls(tool, command="Start-Sleep 300", timeout=1)
    _, table, broken, absent, long = await result_texts(
        late, *(calls(tool, command=each) for each in commands), patch=profile
    )
    assert table.split() == ["Bird", "----", "ö", "[Exit", "status", "7.]"]
    assert "Missing condition" in broken and "not recognized" in absent and absent.endswith("it's") and long == "99000"


@pytest.mark.long
@pytest.mark.needs("pwsh")
@pytest.mark.parametrize("tool", ["pwsh", "persistent_pwsh"])
async def test_powershell_reports_no_false_success(tool):
    commands = [
        "Remove-Variable * -ErrorAction Ignore; 1",
        "throw 'x'",
        "sh -c 'exit 3'; return",
        "echo a |",
        "2; return",
    ]
    profile = patch("extends: [pwsh, terminals]\nplugins: [{name: tool-persistent-pwsh}]")
    results = await play([calls(tool, command=each) for each in commands], patch=profile, approve="all")
    assert [result.is_error for result in results] == [False, True, True, True, False]


async def test_the_echo_is_not_taken_for_what_is_waited_for():
    _, waited, empty = await result_texts(
        terminal("open", command="echo up; exec sleep 300", wait_for="up"),
        terminal("send", text="done", wait_for="done", timeout=0.2),
        terminal("send", command="y"),
    )
    assert "not newly shown 'done'" in waited and "Give the text" in empty


def test_a_cell_takes_only_a_few_combining_marks():
    assert len(draw(("a" + "\u0316\u0301" * 30_000 + "b").encode())) < 12
