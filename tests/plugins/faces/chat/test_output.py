import re

import pytest

from rig.pty_chat import ESCAPE, PROMPT, stalled_reply
from rig.server import calls, fails, parallel_calls, says

long = pytest.mark.long

PRICED = """
plugins:
  - id: openai-chat
    config: {routes: {adhoc: {models: {test-model: {context_window: 100000, cost: {input: 1000, output: 2000}}}}}}
"""
PRINTER = """
import logging, os
from seamline import hookimpl

inject = ["tools"]

@hookimpl
def apply(ctx):
    @ctx.tools.tool
    async def noisy() -> str:
        "Makes noise."
        print("printed \\x1b[2J")
        logging.getLogger("seamline").warning("logged")
        os.write(2, b" " * 200_000 + b"\\nfrom C\\n")
        return "ok"
"""


def test_a_turn_shows_its_tools_its_diff_its_answer_and_what_it_cost(box, model, chat):
    box.write("notes.txt", "one\ntwo\n")
    edit = calls("edit", path="notes.txt", old="two", new="three")
    model.script(calls("read", path="notes.txt"), edit, calls("read", path="gone.txt"), says("It is **done**."))
    screen = chat("--patch", str(box.write("priced.yaml", PRICED)))
    assert not box.logs()

    screen.run("Change it", "It is done.")

    rows = [" ".join(row.split()) for row in screen.text.split("\n") if row]
    assert rows[1:7] == [
        f"{PROMPT} Change it",
        "● read notes.txt 2 lines",
        "● edit notes.txt +1 -1",
        "1 one",
        "2 - two",
        "2 + three",
    ]
    assert rows[7] == "✗ read gone.txt" and "gone.txt" in rows[8]
    assert "adhoc/test-model · 15/100k tokens (0%) · $0.0800" in rows[-1]
    assert {"subagent", "job"} <= {t["function"]["name"] for t in model.requests[0]["tools"]}
    screen.quit()
    assert f"seamline --resume {box.logs()[0].stem}" in screen.text


@long
def test_a_reply_taller_than_the_window_streams_and_is_written_once(model, chat):
    code, words = [f"line_{n:03}\n" for n in range(60)], [f"w{n:04} " for n in range(600)]
    model.script(stalled_reply("```python\n", *code, "```\n", *words) | {"split_at": range(0, 50_000, 1500)})
    screen = chat(size=(60, 12)).send("go").sees("w0599")

    assert "w0400" in "\n".join(screen.screen.scrollback)  # Though the paragraph has not ended.
    screen.press(ESCAPE).sees("Interrupted").quit()
    assert re.findall(r"line_\d+|w\d{4}", screen.text) == [each.strip() for each in code + words]
    assert "Writing" not in screen.text
    assert not re.search(rb"\x1b\[([23]J|6n|\?1049h|\d*;?\d*H)|\x1bc", screen.raw)  # Clear, ask, switch or jump.


@long
@pytest.mark.parametrize(("flags", "env"), [(["--set", "chat.plain=true"], {}), ([], {"TERM": "dumb"})])
def test_the_plain_mode_has_whole_lines_and_no_escape_sequence(model, start, flags, env):
    model.script(calls("bash", command="echo hi"), says("All **well**."), stalled_reply("Thinking\n"))
    screen = start(*model.flags, *flags, **env)
    screen.until(lambda: screen.window.endswith(">")).type("helo").press("\x1b[D").until(lambda: screen.input == "hel")
    screen.type("l").press("\r").asks("2. Yes, for this session").send("1").sees("All well.", "15 tokens")
    screen.send("more").sees("Thinking").send("and this").sees("Queued: and this").press(ESCAPE).sees("Interrupted")

    assert f"{PROMPT} hello" in screen.text and "  hi" in screen.text
    assert b"\x1b" not in screen.raw


@long
def test_no_color_leaves_out_colours(model, chat):
    model.script(says("# Title\n```python\nimport os\n```"))
    screen = chat(NO_COLOR="1").run("go", "import os")
    codes = {int(code) for codes in re.findall(rb"\x1b\[([\d;]+)m", screen.raw) for code in codes.split(b";")}
    assert 1 in codes and max(codes) < 30


@long
def test_text_from_models_tools_and_files_is_inert(box, model, chat):
    nasty = "\x1b]0;title\x07\x1b[2J[/bold]<script>\u202e"
    box.write("nasty.txt", nasty.encode())
    model.script(
        parallel_calls(
            ("bash", {"command": f"cat nasty.txt # {nasty}"}),
            ("write", {"path": "copy.txt", "content": nasty}),
            ("display", {"title": nasty, "table": [[nasty], [nasty]]}),
            ("ask_user", {"question": nasty, "choices": [nasty]}),
        ),
        says(f"{nasty}\n`{nasty}`\n```\n{nasty}\n```\nend"),
    )
    screen = chat().send("go").asks("Yes, once").send("y").asks("1. \\x1b").send("1").sees("\nend").wait_idle()

    assert (
        screen.text.count(r"\x1b]0;title\x07\x1b[2J[/bold]<script>\u202e") == 11
    )  # A command's output has no escapes.
    assert not re.search("\x1b]|\x07|\x1b\\[2J|\u202e".encode(), screen.raw)


@long
def test_a_retry_voids_what_had_come_and_a_failure_ends_only_the_turn(model, chat):
    broken = stalled_reply("Half an ans") | {"then_repeat": None, "drop": True}
    model.script(broken, says("A whole answer"), fails(401, "bad key"), says("Back again"))
    screen = chat().run("go", "A whole answer")
    assert re.search(r"Half an ans\s+↻ The reply above broke off, and does not count\. Retry 1 of 3", screen.text)
    screen.run("again", "✗ AUTH", "bad key").run("once more", "Back again")


@long
def test_thinking_is_seen_while_it_lasts(model, chat):
    model.script(stalled_reply({"reasoning": "weighing the options"}))
    screen = chat().send("go").sees("weighing the options", "Thinking…").press(ESCAPE).sees("Interrupted").wait_idle()
    assert "weighing" not in screen.text


@long
def test_displays_are_drawn(box, model, chat):
    box.write("dot.gif", b"GIF89a\x01\x00\x01\x00\x00\x00\x00,\x00\x00\x00\x00\x01\x00\x01\x00\x00\x02\x02D\x01\x00;")
    displays = [
        {"markdown": "- **item**"},
        {"table": [["a", "n"], ["x", 1]]},
        {"diff": "-old\n+new"},
        {"image": "dot.gif"},
    ]
    model.script(parallel_calls(*(("display", each | {"title": "Look"}) for each in displays)), says("Seen?"))
    screen = chat().run("go", "Seen?")
    for drawn in ("• item", "a     n\n──   ──\nx     1", "-old\n+new", "Image: dot.gif"):
        assert f"Look\n{drawn}" in screen.text
    assert model.tool_result() == "Shown to the user."


@long
def test_subagents_jobs_and_long_outputs_get_compact_lines(model, chat):
    model.script(
        calls("subagent", agent="spawn", task="take notes"),
        calls("write", path="notes.txt", content="noted\n"),
        says("Written."),
        calls("job", action="start", command="echo ready; sleep 60", wait_for="ready"),
        calls("bash", command="seq 100000"),
        says("All over."),
    )
    screen = chat("--approve", "all").run("go", "All over.")
    for line in ("● subagent spawn take notes", "  spawn: → write notes.txt", "1 + noted", "  spawn: completed"):
        assert screen.text.count(line) == 1
    assert "[Job 1 is running.]" in screen.text and "  100000" in screen.text
    assert len(screen.text.split("\n")) < 35


@long
def test_what_plugins_print_and_log_joins_the_scrollback(model, chat, plugin):
    model.script(calls("noisy"), stalled_reply("Listening"))
    screen = chat(*plugin(PRINTER)).send("go").sees("Listening", "from C")
    screen.type("my draft")
    assert "\nprinted \\x1b[2J\n" in screen.text and "\nlogged\n" in screen.text
    assert screen.text.count("adhoc/test-model") == 1


@long
def test_a_window_of_any_size_keeps_working(model, chat):
    model.script(calls("bash", command="echo hi"), says("The end of it"))
    screen = chat()
    screen.resize(20, 4)
    screen.sees("adhoc/test-model ·…").send("go").asks("Yes").send("y").sees("The end of it")
    screen.resize(70, 20)
    screen.wait_idle().quit()
