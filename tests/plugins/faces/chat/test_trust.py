"""A project's profile that is not trusted: the question at the start, and at /reload."""

import pytest

from rig.project import PLUGIN, PROFILE, change, is_trusted, marks, write_project
from rig.pty_chat import CTRL_C, CTRL_D, ENTER, ESCAPE

pytestmark = pytest.mark.long

PROMPT = "or q, then Enter:"
AT_RELOAD = "Trust these files, until one changes?"


def prompts(terminal, count):
    return terminal.until(lambda: terminal.text.count(PROMPT) == count)


@pytest.fixture
def asked(box, start, model):
    """Starts a chat in an untrusted project, and waits for the question."""
    write_project(box)
    return lambda *args, **more: prompts(start(*model.flags, *args, **more), 1)


def test_trusting_starts_the_chat_with_the_projects_profile(box, asked):
    chat = asked().sees("is not trusted yet", "+ the model can run `make`", f"{PROFILE}, {PLUGIN}")
    assert "KIND" not in chat.text and not marks(box)
    prompts(chat.press("a" + ENTER), 2).sees("KIND", "ask_user")
    chat.press("y" + ENTER).wait_idle().run("Hello", "done").quit()
    assert "team-started" in marks(box) and is_trusted(box)


def test_going_without_lasts_for_the_run_and_trusts_nothing(box, asked):
    asked().press("w" + ENTER).wait_idle().run("Hello", "done").run("/reload", "Reloaded.").quit()
    assert not marks(box) and not is_trusted(box)


@pytest.mark.parametrize(("keys", "status"), [("q\r", 2), ("n\r", 2), (CTRL_D, 2), (f"y{CTRL_D}", 2), (CTRL_C, 130)])
def test_no_way_of_leaving_trusts_it(box, asked, keys, status):
    chat = prompts(asked().press(ENTER), 2)
    assert chat.press(keys).finish() == status
    assert chat.modes == chat.modes_before and ("seamline trust" in chat.text) == (status == 2)
    assert not marks(box) and not is_trusted(box)


def test_what_was_typed_ahead_does_not_answer(box, start):
    write_project(box)
    chat = prompts(start().press("y\ry\ry"), 1)
    assert prompts(chat.press(ENTER), 2).press("q" + ENTER).finish() == 2
    assert not is_trusted(box)


def test_a_file_that_changes_while_the_user_reads_is_shown_again(box, asked):
    chat = asked()
    change(box)
    prompts(chat.press("y" + ENTER), 2).sees("team.py, which has changed")
    assert not marks(box)
    chat.press("y" + ENTER).wait_idle().quit()


def test_a_file_that_only_the_projects_plugin_knows_of_gets_a_question_too(box, asked):
    box.write(PROFILE, "plugins: [{name: ./team.py}]")
    box.write(PLUGIN, "import seamline\n@seamline.hookimpl\ndef apply(ctx): ctx.add_sources(['check.sh'])")
    box.write("check.sh", "true")
    chat = asked()
    assert "check.sh" not in chat.text
    prompts(chat.press("y" + ENTER), 2).sees(f"{PLUGIN}, check.sh")
    chat.press("y" + ENTER).wait_idle().quit()


def test_a_long_review_ends_with_what_matters(box, start):
    rules = "".join(f"        - harmless-{number}\n" for number in range(40))
    approvals = (
        f"  - id: approvals\n    config:\n      allow: {{command: [curl]}}\n      deny:\n       command:\n{rules}"
    )
    box.write(PROFILE, f"plugins:\n{approvals}")
    chat = prompts(start(size=(80, 24)), 1)
    assert "can run `curl`" in chat.window and "- and 37 more" in chat.window and PROFILE in chat.window


@pytest.mark.parametrize(
    "args",
    [["Hi"], ["--profile", "chat", "Hi"], ["--json"], ["--profile", "acp"], ["--profile", "mcp-server"]],
    ids=str,
)
def test_a_run_for_a_script_or_a_program_never_asks(box, start, args):
    write_project(box)
    terminal = start(*args)
    assert (
        terminal.finish() == 2 and "seamline trust" in terminal.text.replace("\n", "") and PROMPT not in terminal.text
    )


def test_a_server_with_no_page_asks_on_its_terminal(box, asked):
    no_page = box.write("api.yaml", "plugins: [{id: web-app, disabled: true}, {id: server, config: {port: 0}}]")
    flags = "--profile", "web", "--patch", str(no_page)
    assert "seamline trust" in box.run(*flags, status=2).stderr
    asked(*flags).press("y" + ENTER).sees("Seamline is at")
    assert "team-started" in marks(box)


def test_going_without_is_not_offered_if_a_policy_needs_the_project(box, start):
    box.write(PROFILE, "plugins: [{id: approvals, config: {mode: none}}]")  # No command can then run.
    flags = "--profile", "web", "--set", "server.port=0", "--policy", str(box.write("policy.yaml", "confined: true"))
    assert "seamline trust" in box.run(*flags, status=2).stderr
    terminal = prompts(prompts(start(*flags), 1).press("w" + ENTER), 2)
    assert "Go without" not in terminal.text
    terminal.press("y" + ENTER).sees("Seamline is at")


def test_reload_asks_about_a_changed_file_and_declining_keeps_the_old_profile(box, chat, said):
    write_project(box)
    box.run("trust", "--yes")
    chat = chat().run("One", "done")
    change(box)
    (box.work / "team-imported").unlink()
    chat.send("/reload").asks(AT_RELOAD).sees("team.py, which has changed").press(ENTER)
    chat.send("n").sees("the old profile still runs").wait_idle().run("Two", "done")
    chat.send("/reload").asks(AT_RELOAD).press(ESCAPE).sees("Cancelled.").wait_idle()
    assert "team-imported" not in marks(box) and not is_trusted(box)

    chat.send("/reload").asks(AT_RELOAD).send("a").asks("KIND").send("y").sees("Reloaded.").wait_idle()
    chat.run("Three", "done").quit()
    assert said() == ["One", "Two", "Three"] and "team-imported" in marks(box)


def test_the_command_takes_only_a_yes_typed_after_its_question(box, start):
    write_project(box)
    assert start("trust").press("y\r").sees("[y/N]").press(ENTER).finish() == 1
    assert start("trust").sees("[y/N]").press(CTRL_C).finish() == 130
    assert not is_trusted(box)
    assert start("trust").sees("[y/N]").press("y\r").finish() == 0
    assert is_trusted(box)
