import pytest

from rig.pty_chat import DOWN, ENTER, ESCAPE, PROMPT, UP
from rig.server import calls, parallel_calls, says
from seamline_plugins.faces.chat.terminal.menu import Menu, Option

long = pytest.mark.long


@long
def test_an_approval_is_for_once_for_the_session_or_refused(box, model, chat):
    count = calls("bash", command="echo x >> count")
    model.script(count, count, count, calls("bash", command="rm count"), says("Finished."))
    screen = chat("--set", "chat.bell=true").send("go").asks("Yes, once")
    assert b"\a" in screen.raw
    screen.press(ENTER).sees("Choose one of the options first.").send("y")
    screen.asks("Yes, once").press(DOWN + DOWN).sees(f"{PROMPT} 2. Yes, for this session")
    screen.press(ENTER).asks("rm count").send("n").sees("Finished.")

    assert (box.work / "count").read_text() == "x\n" * 3
    assert screen.text.count("Allow the agent") == 3 and "did not allow" in model.tool_result()


@long
def test_type_ahead_never_answers_an_approval(box, model, chat, said):
    # The keys are in the terminal before the model has answered, and may be read before or after it does.
    model.script(lambda _: screen.press("y\r") and calls("bash", command="touch ran"), says("Finished."))
    screen = chat()
    screen.type("go").press(ENTER).asks("Yes, once")
    assert not (box.work / "ran").exists()
    screen.send("n").sees("Finished.")
    assert said() == ["go", "y"] and not (box.work / "ran").exists()


@long
def test_a_question_sets_the_draft_aside_and_gives_it_back(box, model, chat):
    model.script(lambda _: screen.press("yes") and calls("bash", command="touch ran"), says("Finished."))
    screen = chat()
    screen.type("go").press(ENTER).asks("Yes, once")
    assert screen.input == ""
    screen.press(ESCAPE).sees("Interrupted.").wait_idle()
    assert screen.input == "yes" and not (box.work / "ran").exists()


@long
def test_an_approval_shows_all_of_a_long_command_and_the_intended_change(box, model, chat):
    box.write(".env", "MODE=old\n")
    command = "\n".join(f"echo step-{number}" for number in range(80)) + f" {'x' * 500}-end"
    model.script(
        calls("bash", command=command), calls("edit", path=".env", old="MODE=old", new="MODE=new"), says("Ok.")
    )
    screen = chat(size=(60, 12)).send("go").asks("Yes, once")
    assert "".join(command.split()) in "".join(screen.text.split())
    assert "It starts: echo step-0" in screen.window
    screen.send("n").asks("    -MODE=old\n    +MODE=new").send("y").sees("Ok.")
    assert (box.work / ".env").read_text() == "MODE=new\n"


@long
def test_a_subagents_approval_shows_its_change_too(box, model, chat):
    write = calls("write", path=".env", content="MODE=new\n")
    model.script(calls("subagent", agent="spawn", task="configure"), write, says("Ok."))
    screen = chat().send("go").asks("Yes, once")
    assert 'Allow the subagent "spawn"' in screen.text and "    +MODE=new" in screen.text


@long
def test_questions_come_one_at_a_time_and_take_a_choice_or_text(model, chat):
    colour = {"question": "Which colour?", "choices": ["red", "blue"]}
    model.script(
        parallel_calls(("ask_user", colour), ("ask_user", colour), ("ask_user", {"question": "Why?"})), says("Ok.")
    )
    screen = chat().send("go").asks("2. blue")
    assert "Why?" not in screen.text
    screen.send("2").sees("→ blue").asks("2. blue").send("re").sees("→ re\n").asks("Why?").send("Because").sees("Ok.")
    answers = [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "tool"]
    assert answers == [f"The user answered: {each}" for each in ("blue", "re", "Because")]


@pytest.mark.parametrize(
    ("values", "traits", "typed", "answer"),
    [
        (["yes", "no"], {}, " Y ", "yes"),
        (["yes", "no"], {}, "yes please", None),
        (["yes", "no"], {}, "3", None),
        (["yes", "yonder"], {}, "y", None),
        (["2", "1"], {}, "1", "1"),
        (["4", "8"], {"takes_text": True}, "2", "2"),
        (["red"], {"takes_text": True}, "r", "r"),
        (["gpt-5.1", "gpt-5"], {"is_searchable": True}, "gpt-5", "gpt-5"),
        (["gpt-4", "gpt-5-mini"], {"is_searchable": True}, "mini 5", "gpt-5-mini"),
        (["gpt-4"], {"is_searchable": True, "takes_text": True}, "lab/Other", "lab/Other"),
    ],
)
def test_what_is_typed_names_an_option_or_none(values, traits, typed, answer):
    menu = Menu([], [Option(value, value) for value in values], **traits)
    menu.on_typed(typed)
    assert menu.answer(typed) == answer


def test_a_name_that_is_part_of_a_listed_one_can_be_chosen():
    menu = Menu([], [Option("qwen3-coder", "qwen3-coder")], is_searchable=True, takes_text=True)
    menu.on_typed("qwen3")
    menu.move(1)
    assert menu.answer("qwen3") == "qwen3"


@long
def test_other_output_waits_while_a_question_is_open(box, model, chat, plugin):
    chatty = """
        import asyncio, pathlib
        from seamline import hookimpl

        async def chatter():
            await asyncio.sleep(0.2)
            print("noise\\n" * 60)
            pathlib.Path("printed").touch()

        async def around(call, next):
            return (await asyncio.gather(next(call), chatter()))[0]

        @hookimpl
        def apply(ctx):
            ctx.on("tools/call", around)
    """
    model.script(calls("write", path=".env", content=""), says("Ok."))
    screen = chat(*plugin(chatty)).send("go").asks("Yes, once").until((box.work / "printed").exists)
    screen.type("use tabs").press(UP).sees(f"{PROMPT} 3. No")
    assert "in place of all that the file holds" in screen.window and "noise" not in screen.text
    screen.press(ENTER).sees("noise", "Ok.").wait_idle()
    assert screen.input == "use tabs"
