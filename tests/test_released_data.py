"""Data stored by release 0.1.0 still opens. That release wrote released/0.1.0, where only the paths are changed."""

import shutil
from pathlib import Path

import pytest

from rig.box import parse_lines

STORED = Path(__file__).parent / "released/0.1.0"
SESSION = "20261231-0b8e862fdf"  # With --thinking high and checkpoints: two greps, and a write over a.txt.


@pytest.fixture(autouse=True)
def stored(box):
    shutil.copytree(STORED / "home", box.home / ".seamline", dirs_exist_ok=True)
    shutil.copytree(STORED / "work", box.work, dirs_exist_ok=True)
    for log in box.logs():
        log.write_text(log.read_text().replace("/WORKSPACE", str(box.work)))
    box.write("a.txt", "new\n"), box.write(".gitignore", "build\n"), box.write("build/x", "old")


def test_a_session_is_listed_and_shown(box):
    assert {each["first_message"] for each in parse_lines(box.run("sessions", "list", "--json").stdout)} == {
        "real work",
        "of the batch",
    }
    shown = box.run("sessions", "show", SESSION, "--json").stdout
    assert parse_lines(shown) == parse_lines((box.home / f".seamline/sessions/{SESSION}.jsonl").read_text())


def test_continue_skips_the_batch_and_keeps_the_thinking_level(box, model):
    box.run(*model.flags, "--continue", "go on")
    [request] = model.requests
    assert request["reasoning_effort"] == "high"
    said = [message["content"] for message in request["messages"][1:] if message["content"]]
    assert said == ["real work", "a.txt:1:old", "No matches.", "Wrote a.txt.", "Changed it.", "go on"]


def test_a_turn_is_undone(box):
    box.run("sessions", "undo", SESSION, "--yes")
    assert (box.work / "a.txt").read_text() == "old\n"


def test_a_session_replays(box):
    box.write("a.txt", "old\n")
    assert box.run("sessions", "replay", SESSION).stdout == "Nothing differs, in 1 turn and 4 requests.\n"


def test_a_batch_keeps_its_results_and_continues(box, model):
    box.write("tasks.jsonl", (box.work / "tasks.jsonl").read_text() + '{"id": "b", "task": "more"}\n')
    box.run("batch", "tasks.jsonl", "--out", "out.jsonl", *model.flags)
    assert [each["text"] for each in parse_lines((box.work / "out.jsonl").read_text())] == ["An old answer.", "done"]


def test_the_stored_key_the_default_model_and_the_record_of_packages_are_used(box, model):
    shutil.copytree(STORED / "settings", box.home / ".seamline", dirs_exist_ok=True)
    (box.home / ".seamline/auth.json").chmod(0o600)
    box.run("--set", f"openai-chat.routes.lab.base_url={model.url}", "go")
    assert model.requests[0]["model"] == "saved"
    assert model.headers[0]["authorization"] == "Bearer sk-dummy-stored-by-0-1-0"
    box.write("p.yaml", "plugins: [{name: hi}]")
    assert "acme==1.0" in box.run("--patch", "p.yaml", "go", status=2).stderr


@pytest.mark.needs("bash")
def test_a_session_with_edits_commands_and_tool_errors_resumes_undoes_and_replays(box, model):
    session, home = "20261231-5fa6c89988", shutil.copytree(STORED / "two-turns", box.root / "other home")
    log = home / f"sessions/{session}.jsonl"
    log.write_text(recorded := log.read_text().replace("/WORKSPACE", str(box.work)))
    box.env["SEAMLINE_HOME"] = str(home)
    (box.work / "a.txt").unlink()
    box.write("list.txt", "1\ntwo\ntwo\n"), box.write("new/b.txt", "made\n")

    box.run(*model.flags, "--resume", session, "and now?")
    assert sum(message["role"] == "tool" for message in model.requests[0]["messages"]) == 10

    box.run("sessions", "undo", session, "--turn", "2", "--yes")
    partial = box.run("sessions", "undo", session, "--turn", "1", "--yes", status=1)  # A command cannot be undone.
    assert "Restored list.txt" in partial.stdout
    assert (box.work / "list.txt").read_text() == "one\ntwo\ntwo\n" and not (box.work / "new").exists()

    log.write_text(recorded)
    replayed = box.run("sessions", "replay", session, "--approve", "all").stdout
    assert replayed == "Nothing differs, in 2 turns and 12 requests.\n"
