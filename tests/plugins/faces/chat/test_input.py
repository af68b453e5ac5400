import signal
import stat
import termios

import pytest

from rig.box import SEAMLINE, eventually, is_alive
from rig.pty_chat import CTRL_C, CTRL_D, CTRL_Z, ENTER, ESCAPE, PROMPT, TAB, UP, stalled_reply
from rig.server import calls, says

long = pytest.mark.long

WAITS = "while [ ! -e go ]; do sleep 0.02; done"
BLOCKER = """
import time
from seamline import hookimpl

inject = ["tools"]

@hookimpl
def apply(ctx):
    @ctx.tools.tool
    async def block() -> str:
        "Blocks the loop."
        open("blocked", "w").close()
        time.sleep(60)
"""
REFUSER = """
from seamline import SeamlineError, hookimpl

inject = ["agent"]

@hookimpl
def apply(ctx):
    async def refuse(turn, next):
        if "careful" in turn.content[0].text:
            raise SeamlineError("DENIED", "not today.")
        return await next(turn)

    ctx.on("agent/turn", refuse)
    ctx.on("agent/steer", refuse)
"""
ELSEWHERE = """
import itertools
from seamline import hookimpl
from seamline.fs import Place

inject = ["fs"]

class Endless:
    async def resolve(self, session, path):
        return Place("/far", "/far", "/far", "workspace")

    async def walk(self, session, root, depth):
        for number in itertools.count():
            yield f"remote-{number}.txt"

    async def stat(self, *_):
        return None

    read = write = remove = scratch = search = stat

@hookimpl
def apply(ctx):
    ctx.fs.register(["endless"], Endless())
"""


@long
@pytest.mark.parametrize(("start_mark", "end_mark"), [("\x1b[200~", "\x1b[201~"), ("", "")], ids=["marked", "bare"])
def test_a_paste_sends_nothing(model, chat, said, start_mark, end_mark):
    lines = [f"\tline {number} of the paste" for number in range(200)]
    screen = chat().press(start_mark + "\r".join(lines) + "\r" + end_mark).sees("line 199").type("the end")
    assert not model.requests
    screen.press(ENTER).sees("done", "181 more lines")
    assert said() == ["\n".join([*lines, "the end"])]


@long
def test_each_newline_key_and_text_from_an_input_method_send_nothing(model, chat, said):
    screen = chat()
    for text, key in (("你好", "\x1b\r"), ("two", "\n"), ("three\\", ENTER)):
        screen.type(text).press(key).until(lambda: not screen.input)
    screen.run("four", "done")
    assert (said(), len(model.requests)) == (["你好\ntwo\nthree\nfour"], 1)


@long
def test_the_history_has_no_known_secret(box, chat):
    box.env["OPENAI_API_KEY"] = key = "sk-Zq81mVx03LpTr7Yw2KdN"
    box.write(".env", "DB_PASSWORD=h7Gk2Pq9Xw4Rt6Bn\n")
    chat().run(f"use {key} and h7Gk2Pq9Xw4Rt6Bn", "done").quit()
    assert (box.home / ".seamline/history").read_text().startswith('"use <masked> and <masked>"\n')


@long
def test_the_history_is_private_and_outlives_the_chat(box, chat, said):
    chat().run("remember me", "done").quit()
    history = box.home / ".seamline/history"
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    history.write_bytes(history.read_bytes() + b'"torn')

    screen = chat().type("x").press("\x7f")
    screen.until(lambda: not screen.input).press(UP).until(lambda: screen.input == "remember me")
    screen.press(ENTER).sees("done")
    assert said() == ["remember me"]


@long
def test_a_mention_completes_from_any_folder_and_skips_what_git_ignores(box, chat, said):
    for name in ("src/deep/parser.py", "my notes.txt", "build/parser.o", "par\x1b[2J"):
        box.write(name, "")
    box.write(".gitignore", "build/\n")
    screen = chat().type("see @pars").sees("src/deep/parser.py")
    assert "parser.o" not in screen.text
    screen.press(TAB).until(lambda: screen.input.endswith("parser.py"))
    screen.type("and @my").sees("my notes.txt").press(TAB).until(lambda: screen.input.endswith('"'))
    screen.run("me@home", "done")
    assert said() == ['see @src/deep/parser.py and @"my notes.txt" me@home']


@long
def test_completion_goes_through_the_fs_seam_and_ends_in_an_endless_tree(box, chat):
    box.write("endless.py", ELSEWHERE)
    patch = box.write("far.yaml", "plugins: [{id: fs, name: ./endless.py}, {id: same-world, disabled: true}]")
    screen = chat("--patch", str(patch)).type("@te-19999").sees("remote-19999.txt")
    screen.press(TAB).until(lambda: screen.input == "@remote-19999.txt")


@long
def test_a_message_during_a_turn_is_queued_can_be_withdrawn_and_steers(box, model, chat, said):
    model.script(calls("bash", command=WAITS), says("Steered."))
    screen = chat("--approve", "all", "--set", "chat.bell=true").send("go").sees("○ bash")
    screen.send("use tabs").send("a slip").sees("queued use tabs", "queued a slip")
    screen.press(UP).until(lambda: screen.input == "a slip" and "queued a slip" not in screen.text)
    assert b"\a" not in screen.raw
    box.write("go", "")

    screen.sees("Steered.").wait_idle().until(lambda: b"\a" in screen.raw)
    assert (said(), len(model.requests)) == (["go", "use tabs"], 2)
    assert f"{PROMPT} use tabs" in screen.text and screen.input == "a slip"


@long
def test_escape_interrupts_and_gives_the_queue_back(model, chat, said):
    model.script(stalled_reply("Let me see"), says("Resumed."))
    screen = chat().send("go").sees("Let me see").send("queued one").sees("queued queued one").type("half")
    screen.press(ESCAPE).sees("Interrupted.").wait_idle()
    assert eventually(model.hung_up.is_set) and len(model.requests) == 1
    screen.press(ENTER).sees("Resumed.")
    assert said()[-1].endswith("queued one\nhalf")


@long
def test_a_message_that_is_refused_goes_back_into_the_input(box, model, chat, plugin):
    screen = chat(*plugin(REFUSER), "--approve", "all").run("my careful words", "not today")
    assert screen.input == "my careful words"

    model.script(calls("bash", command=WAITS))
    screen.press(CTRL_C).until(lambda: not screen.input).send("go").sees("○ bash").send("be careful").sees("queued")
    box.write("go", "")
    screen.until(lambda: screen.input == "be careful").wait_idle()
    assert screen.text.count("not today") == 2


@long
def test_ctrl_c_interrupts_then_clears_then_quits(box, model, chat):
    model.script(calls("bash", command="echo $$ > pid; sleep 60"))
    screen = chat("--approve", "all").send("go").type("draft")
    assert eventually(lambda: (box.work / "pid").exists() and (box.work / "pid").read_text())
    screen.press(CTRL_C).sees("Interrupted.").wait_idle()
    assert eventually(lambda: not is_alive(int((box.work / "pid").read_text()))) and screen.input == "draft"
    screen.press(CTRL_C).until(lambda: not screen.input).press(CTRL_C).sees("again to quit")
    assert screen.press(CTRL_C).finish() == 0
    assert screen.modes == screen.modes_before and "draft" not in (box.home / ".seamline/history").read_text()


@long
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_restores_the_terminal_and_ends_the_turn(box, model, chat, number):
    model.script(stalled_reply("Let me see"))
    screen = chat().send("go").sees("Let me see")
    assert screen.kill(number).finish() == 128 + number
    assert screen.modes == screen.modes_before and not screen.screen.cursor.hidden
    assert screen.raw.rfind(b"\x1b[?2004l") > screen.raw.rfind(b"\x1b[?2004h")
    assert '"outcome":"aborted"' in box.logs()[0].read_text()


@long
def test_the_terminal_is_restored_even_if_a_plugin_blocks_the_loop(box, model, chat, plugin):
    model.script(calls("block"))
    screen = chat(*plugin(BLOCKER)).type("go").press(ENTER).until((box.work / "blocked").exists)
    screen.kill().until(lambda: screen.modes == screen.modes_before)
    assert screen.kill().finish() == 143


@long
def test_closing_the_window_ends_the_chat(box, model, chat):
    model.script(stalled_reply("Let me see"))
    screen = chat().send("go").sees("Let me see")
    screen.close()
    assert screen.process.wait(40) in (0, 129)  # It may see the end of its input before the signal.
    assert '"outcome":"aborted"' in box.logs()[0].read_text()


@long
@pytest.mark.needs("bash")
def test_ctrl_z_hands_the_terminal_back_and_fg_resumes(model, start):
    script = 'set -m; "$@"; echo suspended; read; fg'
    screen = start("-c", script, "bash", SEAMLINE, *model.flags, program="/bin/bash").wait_idle().type("draft")
    screen.press(CTRL_Z).sees("\nsuspended")
    assert screen.modes[3] & termios.ECHO
    screen.press(ENTER).wait_idle().until(lambda: screen.input == "draft").press(ENTER).sees("done")
    assert screen.press(CTRL_D).finish() == 0


def test_without_a_terminal_the_error_says_what_to_do(box):
    assert "needs a terminal" in box.run("--profile", "chat", "hello", status=2).stderr
    assert "--profile headless" in box.run("--profile", "chat", "--json", status=2).stderr
    assert not box.logs()


@long
def test_keys_that_a_stall_has_bunched_up_are_not_sent_and_backspace_still_erases(model, chat, said):
    screen = chat()
    screen.press("helo\x7flo\rthere").until(lambda: screen.input == "there")
    assert not model.requests
    screen.press(ENTER).sees("done")
    assert said() == ["hello\nthere"]
