import pytest

from rig.pty_chat import CTRL_C, ENTER, ESCAPE, PROMPT, TAB, stalled_reply
from rig.server import calls, says

long = pytest.mark.long

COMMANDS = """
from seamline import hookimpl
from seamline.slash import Prompt

inject = ["slash"]

@hookimpl
def apply(ctx):
    @ctx.slash.command
    def greet(typed):
        "Says hello."
        return f"**Hello** {typed.argument}"

    @ctx.slash.command
    def review(typed):
        "Starts a review."
        return Prompt("Review the code")
"""
SLOW_START = """
import asyncio, os
from contextlib import asynccontextmanager
from seamline import hookimpl

@hookimpl
def apply(ctx):
    @ctx.lifespan
    @asynccontextmanager
    async def wait():
        while os.path.exists("hold"):
            await asyncio.sleep(0.02)
        yield
"""
LAB = """
plugins:
  - id: openai-chat
    config: {routes: {lab: {base_url: "%s", models: {deep: {thinking: [low, high]}, quick: {}}}}}
"""


@long
def test_plugins_add_commands_which_complete_and_are_in_the_help(chat, plugin, said):
    screen = chat(*plugin(COMMANDS)).run("/help", "Says hello.", "/compact", "/undo", "Alt+Enter")
    screen.type("/gr").until(lambda: screen.text.count("Says hello.") == 2).press(TAB)
    screen.until(lambda: screen.input == "/greet").run("you", "Hello you").run("/review", "done")
    assert said() == ["Review the code"]
    screen.run("/seams slash", "mine (greet, review)").run("/seams", "approvals", "tool-fs")


def test_a_command_that_the_chat_hides_is_a_warning(box, plugin):
    dump = box.dump("--profile", "chat", *plugin(COMMANDS.replace("greet", "model")))
    assert any("/model hides a plugin's" in warning for warning in dump["warnings"])


@long
def test_a_path_is_a_message_and_a_mistake_is_given_back(box, model, chat, said):
    screen = chat().run("/modle gpt", 'Did you mean "/model"?')
    assert screen.input == "/modle gpt" and not box.logs()
    screen.press(CTRL_C).until(lambda: not screen.input).run("/etc/hosts is odd", "done").run("/etc is full", "done")
    assert said() == ["/etc/hosts is odd", "/etc is full"]
    assert screen.type("/quit").press(ENTER).finish() == 0


@long
def test_model_reads_a_changed_config_and_thinking_follows_the_model(box, model, chat, said):
    screen = chat().run("first", "done").run("/model adhoc/other", "The model is now adhoc/other.")
    assert "read again" not in screen.text
    box.write("../home/.seamline/config.yaml", LAB % model.url)

    screen.send("/model").sees("was read again").asks("lab/quick").send("dee").sees("now lab/deep").wait_idle()
    screen.run("/thinking max", "Choose from: low, high").press(CTRL_C).until(lambda: not screen.input)
    screen.send("/thinking").asks("high").send("h").sees("lab/deep · thinking high").run("second", "done")

    assert (model.requests[-1]["model"], model.requests[-1]["reasoning_effort"]) == ("deep", "high")
    assert said() == ["first", "second"] and len(box.logs()) == 1
    screen.run("/model openai/gpt-5.4", "set OPENAI_API_KEY")


@long
def test_reload_takes_new_plugins_and_survives_a_broken_config(box, chat, plugin, said):
    screen = chat(*plugin(COMMANDS)).run("first", "done")
    config = box.write("../home/.seamline/config.yaml", "plugins: [{name: no-such-plugin}]")
    screen.run("/reload", "config.yaml:1").run("/model adhoc/other", "config.yaml:1", "now adhoc/other")
    config.unlink()
    plugin(COMMANDS.replace("Hello", "Howdy"))
    screen.run("/reload", "Reloaded.").run("/greet", "Howdy").run("second", "done")
    assert said() == ["first", "second"] and "adhoc/other" in screen.window.rpartition("\n")[2]
    screen.quit()
    assert screen.modes == screen.modes_before


@long
def test_a_slow_reload_can_be_cancelled_and_loses_nothing_that_is_typed(box, chat, plugin, said):
    screen = chat(*plugin(SLOW_START))
    hold = box.write("hold", "")
    screen.send("/reload").sees("Esc cancels").press(ESCAPE).sees("Cancelled.").wait_idle()
    screen.send("/reload").sees("Esc cancels").send("a message").type("a draft")
    hold.unlink()
    screen.sees("Reloaded.", "done").wait_idle()
    assert (said(), screen.input) == (["a message"], "a draft")


@long
def test_new_resume_and_fork_move_between_sessions(box, model, chat, said):
    model.script(lambda request: says(f"Heard {request['messages'][-1]['content']}."))
    screen = chat().run("/resume", "no earlier session").run("/fork", "nothing to copy").run("apples", "Heard apples.")
    [first] = box.logs()
    screen.run("/new", "new session").run("pears", "Heard pears.")
    assert said() == ["pears"]

    screen.run("/resume nowhere", "NO_SESSION").press(CTRL_C).until(lambda: not screen.input)
    screen.send("/resume").asks("apples").press(ENTER).sees(f"This is session {first.stem}").wait_idle()
    assert screen.text.count("Heard apples.") == 2
    screen.run("/fork", "This is a copy").run("plums", "Heard plums.")
    assert said() == ["apples", "plums"] and len(box.logs()) == 3 and "plums" not in first.read_text()


@long
@pytest.mark.parametrize("flag", ["--continue", "--resume", "--fork"])
def test_an_earlier_session_shows_its_end_and_takes_a_task(box, model, start, said, flag):
    model.script(calls("glob", pattern="*"), says("Earlier answer"), says("Later answer"))
    box.run(*model.flags, "Earlier task")
    id = [box.logs()[0].stem] * (flag != "--continue")
    screen = start("--profile", "chat", *model.flags, flag, *id, "Later task").sees("Later answer")
    assert f"{PROMPT} Earlier task\n\n● glob *" in screen.text and screen.text.count("Earlier answer") == 1
    assert said() == ["Earlier task", "Later task"] and len(box.logs()) == 1 + (flag == "--fork")


@long
def test_undo_and_compact_come_from_their_plugins(box, model, chat, said):
    notes = box.write("notes.txt", "old\n")
    model.script(
        calls("edit", path="notes.txt", old="old", new="new"), says("Lengthy. " * 600 + "Over."), says("In short.")
    )
    screen = chat("--set", "compaction.keep=0").run("go", "Over.")
    screen.send("/undo").asks("Undo turn 1?").send("y").sees("Restored notes.txt").wait_idle()
    assert notes.read_text() == "old\n"
    screen.run("/compact", "A summary has replaced").run("next", "In short.")
    assert "Lengthy" not in str(model.requests[-1]["messages"])


@long
def test_during_a_turn_only_harmless_commands_run(model, chat):
    model.script(stalled_reply("Busy"))
    screen = chat().send("go").sees("Busy").send("/new").sees("/new runs between turns")
    screen.send("/compact").sees("/compact runs between turns").send("/model").asks("in use").press(ESCAPE)
    screen.sees("Cancelled.", "Esc interrupts").send("/model adhoc/next").sees("from the next turn on")
    assert "Interrupted" not in screen.text


@long
def test_a_new_session_has_the_configs_model_and_not_the_last_sessions(box, model, start):
    def configure(id):
        rows = f"{{id: openai-chat, config: {{routes: {{lab: {{base_url: '{model.url}'}}}}}}}}"
        box.write(
            "../home/.seamline/config.yaml", f"plugins: [{rows}, {{id: agent-loop, config: {{model: lab/{id}}}}}]"
        )

    configure("one")
    screen = start().wait_idle().run("first", "done")
    configure("two")
    screen.run("/reload", "Reloaded.").run("second", "done").run("third", "done")
    screen.run("/new", "new session").run("fourth", "done")
    assert [each["model"] for each in model.requests] == ["one", "one", "one", "two"]
    assert screen.text.count("keeps its model") == 1 and screen.type("/exit").press(ENTER).finish() == 0
