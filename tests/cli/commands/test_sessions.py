"""Continuing a session, and inspecting sessions."""

import asyncio
import os

import pytest

from rig.agent import run
from rig.box import parse_lines
from rig.fleet import NEEDS_POSTGRES
from rig.server import calls, says

OWN_STORE = """
from seamline import hookimpl
from seamline.sessions import Summary

inject = ["sessions"]

class Store:
    create = open = read = print

    async def summaries(self):
        yield Summary("id", 0, "/", "kept elsewhere", None)

@hookimpl
def apply(ctx):
    ctx.sessions.register(["own"], Store())
"""


def first_task(model):
    return model.requests[-1]["messages"][1]["content"]


def session_of(box, *arguments):
    return box.events(*arguments)[0]["data"]["id"]


def in_home(box, name, text):
    (box.home / ".seamline").mkdir(exist_ok=True)
    (box.home / ".seamline" / name).write_text(text)


@pytest.mark.parametrize("store", ["jsonl", pytest.param("postgres", marks=NEEDS_POSTGRES)])
def test_continue_takes_the_last_conversation_that_the_user_had(box, model, request, store):
    stored = ("--patch", "postgres") if store == "postgres" and request.getfixturevalue("database") else ()
    flags = *model.flags, *stored
    model.script(calls("write", path="a.txt", content="x"), says("done"))
    older = session_of(box, *flags, "--patch", "checkpoints", "older work")
    box.run(*flags, "real work")
    box.write("tasks.jsonl", '{"task": "of the batch"}\n')
    box.run("batch", "tasks.jsonl", "--out", "out.jsonl", *flags)
    box.run("delegate", "spawn", "delegated", *flags)
    box.run("sessions", "undo", older, "--yes", *stored)
    box.env["SEAMLINE_SUBAGENT_DEPTH"] = "1"
    box.run(*flags, "of another Seamline's subagent")
    del box.env["SEAMLINE_SUBAGENT_DEPTH"]
    asyncio.run(run("of a program", profile="headless", patch=stored[1:], **model.keywords))
    box.run(*flags, "--continue", "go on")
    assert first_task(model) == "real work"

    box.run(*flags, "--resume", parse_lines((box.work / "out.jsonl").read_text())[0]["session"], "mine now")
    box.run(*flags, "--continue", "go on")
    assert first_task(model) == "of the batch"


def test_continue_reports_damage_and_then_takes_the_repaired_copy(box, model):
    ids = [session_of(box, *model.flags, task) for task in ("older work", "real work")]
    for log in box.logs():
        log.write_text(log.read_text().replace('"type":"assistant/chunk"', "spoilt", 1))
    assert f"sessions repair {ids[1]}" in box.run(*model.flags, "--continue", "go on", status=1).stderr
    for id in reversed(ids):
        box.run("sessions", "repair", id)
    box.run(*model.flags, "--continue", "go on")
    assert first_task(model) == "real work"


def test_a_session_whose_folder_is_gone_says_where_it_moves(box, model):
    id, gone = session_of(box, *model.flags, "start"), box.work
    box.work = gone.rename(box.root / "renamed")
    said = box.run(*model.flags, "--json", "--resume", id, "go on").stderr
    assert f"{gone}, is gone. It moves to {box.work}" in said


def test_a_session_keeps_the_thinking_level_that_was_chosen(box, model):
    in_home(box, "config.yaml", "plugins: [{id: agent-loop, config: {thinking: low}}]")
    id = session_of(box, *model.flags, "--thinking", "high", "start")
    for more in (
        ["--fork", id],
        ["--continue"],
        ["--continue", "--set", "agent-loop.thinking=medium"],
        ["--continue"],
        ["--continue", "--set", "agent-loop.thinking=null"],
        ["--continue"],
    ):
        box.run(*model.flags, *more, "go on")
    levels = [request.get("reasoning_effort") for request in model.requests]
    assert levels == ["high", "high", "high", "medium", "medium", None, "low"]
    assert "Nothing differs" in box.run("sessions", "replay", id).stdout
    (box.home / ".seamline/config.yaml").unlink()
    ran = box.run("--patch", "mock", "--resume", id, "go on")
    assert 'mock/scripted has no thinking level "high"' in ran.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("config.yaml", "plugins: [{id: aprovals, config: {deny: {read: [a]}}}]"),
        ("config.yaml", "plugins: [{id: approvals, disabled: true, config: {deny: {read: [a]}}}]"),
        ("config.yaml", "plugins: [{id: limits, confg: {}}]"),
        ("config.yaml", "plugins: [{id: limits, config: {repeats: none}}]"),
        ("default-model.yaml", "plugins: [{id: agent-loop, config: {model: "),
    ],
)
def test_commands_that_need_little_work_though_something_else_is_broken(box, model, name, text):
    id = session_of(box, *model.flags, "real work")
    in_home(box, name, text)
    for command in (["sessions", "list"], ["sessions", "show", id]):
        ran = box.run(*command)
        assert "real work" in ran.stdout and name in ran.stderr
    box.run("auth", "status")
    box.run("go", status=2)


@pytest.mark.parametrize(
    "text",
    [
        "plugins: [{id: sessions, name: ./gone.py}]",
        "plugins: [{id: sessions, disabled: true}, {name: ./gone.py}]",
        "plugins: [{id: sessions, confg: {}}]",
        "plugins: [{id: sessions, confg: {}}, {name: ./gone.py}]",
        "extends: postgres",
        "plugins: [{id: sessions, ",
    ],
)
def test_no_other_store_is_read_in_place_of_one_that_is_broken(box, model, text):
    box.run(*model.flags, "real work")
    in_home(box, "config.yaml", text)
    ran = box.run("sessions", "list", status=None)
    assert ran.returncode and not ran.stdout


@pytest.mark.parametrize("store", ["jsonl", pytest.param("postgres", marks=NEEDS_POSTGRES)])
def test_a_plugin_that_the_store_does_not_need_is_not_imported(box, model, request, store):
    stored = ("--patch", "postgres") if store == "postgres" and request.getfixturevalue("database") else ()
    id = session_of(box, *model.flags, *stored, "real work")
    in_home(box, "other.py", "open('imported', 'w').close()")
    in_home(box, "config.yaml", "plugins: [{name: ./other.py}, {name: ./gone.py}, {id: fs, name: ./other.py}]")
    for command in (["list"], ["show", id]):
        assert "real work" in box.run("sessions", *command, *stored).stdout
    assert not (box.work / "imported").exists()


@pytest.mark.parametrize("rows", ["{id: sessions, name: ./own.py}", "{id: sessions, disabled: true}, {name: ./own.py}"])
def test_a_store_from_a_plugin_is_the_one_that_is_listed(box, model, rows):
    box.run(*model.flags, "real work")
    in_home(box, "own.py", OWN_STORE)
    in_home(box, "config.yaml", f"plugins: [{rows}]")
    [line] = box.run("sessions", "list").stdout.splitlines()
    assert line.endswith("kept elsewhere")


def test_a_broken_default_model_does_not_stop_a_run_that_names_its_own(box, model):
    in_home(box, "default-model.yaml", "plugins: [{id: agent-loop, config: {modle: x}}]")
    assert "default model is left out" in box.run(*model.flags, "go").stderr
    box.run("--patch", "mock", "go")


def test_a_bad_entry_among_the_sessions_hides_no_other(box, model):
    box.run(*model.flags, "real work")
    folder = box.logs()[0].parent
    (folder / "link.jsonl").symlink_to(box.root / "unmounted")
    (folder / "folder.jsonl").mkdir()
    os.mkfifo(folder / "pipe.jsonl")
    ran = box.run("sessions", "list")
    assert "real work" in ran.stdout and ran.stderr.count("is left out") == 3
    box.run(*model.flags, "--continue", "go on")
