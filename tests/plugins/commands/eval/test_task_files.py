"""Both forms of tasks are refused by line before anything is spent."""

import json
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.harbor import write_task
from seamline_plugins.commands.eval.harbor_tasks import read_harbor_tasks
from seamline_plugins.commands.eval.toml_file import TomlFile
from seamline_plugins.commands.eval.toml_tasks import read_toml_tasks

GOOD = '[good]\nask = """\n[bad]\ncheck = 1\n"""\ncheck = "true"\nfiles."ö.txt" = """\na\nb"""\n'
BAD = '[bad]\nask = "Go."\ncheck = "true"\n'


@pytest.mark.parametrize(
    ("text", "line", "advice"),
    [
        ('[bad]\nask = "Go."', 10, "bad.check: this key is missing"),
        (BAD + 'soluton = "a"', 13, 'Did you mean "solution"?'),
        (BAD + 'files.a.txt = "x"', 13, "put a file name in quotes"),
        (BAD + '[bad.files]\nok = ""\n"../up" = "x"', 15, "inside the workspace"),
        (BAD + 'files = {"/etc/x" = "x"}', 13, "inside the workspace"),
        (BAD + 'files.a = ""\nfiles."a/b" = ""', 14, '"a" is a file at that path too'),
        (BAD + 'files.a = ""\nfiles."./a" = ""', 13, "at that path too"),
        (BAD + "timeout = true", 13, "bad.timeout"),
        (BAD.replace('"true"', '" "'), 12, "this is empty"),
        (BAD.replace('"Go."', "[1]"), 11, "this is text"),
        (BAD.replace("bad", "fix.py"), 10, "put a name that has a dot in quotes"),
        (BAD.replace("[bad]", "[[bad]]"), 10, "this is no task"),
        (BAD.replace('"Go."', "Go."), 11, "not valid TOML"),
        (BAD.replace("bad", "good"), 10, "not valid TOML"),
        (BAD + 'setup = """open', 13, "not valid TOML"),
    ],
)
def test_a_mistake_is_refused_with_its_line(evaluation, box, model, text, line, advice):
    box.write("tasks.toml", GOOD + text)
    refusal = evaluation.refusal()
    assert f"tasks.toml:{line}: " in refusal and advice in refusal
    assert not model.requests and not (box.work / "run.jsonl").exists()


def test_no_tasks_and_repeated_names_are_refused(evaluation, box):
    assert "cannot read tasks.toml" in evaluation.refusal()
    box.write("tasks.toml", "# none")
    assert "there is no task" in evaluation.refusal()
    box.write("tasks.toml", GOOD.encode("latin-1"))
    assert "tasks.toml:7: this is not UTF-8" in evaluation.refusal()
    box.write("tasks.toml", GOOD)
    assert 'tasks.toml:1 has the name "good" too' in evaluation.refusal(str(box.write("more.toml", GOOD)))
    assert "has a task.toml" in evaluation.refusal(str(box.home))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_gives_the_same_tasks(box, encoding):
    clean = read_toml_tasks(box.write("tasks.toml", GOOD), [])
    assert read_toml_tasks(box.write("tasks.toml", GOOD.replace("\n", "\r\n").encode(encoding)), []) == clean != []


VALUES = ['"a # ["', "'\"{'", '"""\n[x]\n\\""" """""', "'''\n]y = 1\n''''", "[\n1, # ]\n[2],\n]", '{a = "}"}', '"\\\\"']


@given(
    st.lists(st.tuples(st.booleans(), st.text(max_size=4), st.sampled_from(VALUES), st.sampled_from(["", " # '\n"])))
)
def test_every_key_has_the_line_on_which_it_is_written(statements):
    text, table, lines = "", (), {}
    for number, (is_table, name, value, comment) in enumerate(statements):
        quoted = json.dumps(name := f"{name}{number}", ensure_ascii=False).replace("\x7f", r"\u007f")
        table = (name,) if is_table else table
        lines[table if is_table else (*table, name)] = text.count("\n") + 1
        text += (f" [{quoted}]" if is_table else f"{quoted} = {value}") + f"{comment}\n"
    Path("t.toml").write_bytes(text.encode())
    file = TomlFile(Path("t.toml"), [])
    assert file.values == tomllib.loads(text)
    assert {keys: file.origin(*keys) for keys in lines} == {keys: f"t.toml:{line}" for keys, line in lines.items()}


@pytest.mark.parametrize(
    ("toml", "line", "need"),
    [
        ("gpus = 1", 4, "needs a GPU"),
        ('os = "windows"', 4, "needs windows"),
        ('[[environment.mcp_servers]]\nname = "a"', 4, "needs MCP servers"),
        ('[environment.healthcheck]\ncommand = "true"', 4, "needs a health check"),
        ('[verifier]\nuser = "tester"', 5, "needs another user"),
        ('[verifier]\nenvironment_mode = "separate"', 5, "needs a separate container"),
        ('[agent]\nnetwork_mode = "public"', 5, "needs a network of its own"),
        ('[verifier.env]\nKEY = "${OPENAI_API_KEY}"', 5, "needs a variable from your environment"),
        ('[[steps]]\nname = "one"', 4, "needs several steps"),
        ("memory_md = 1", 4, 'Did you mean "memory_mb"?'),
        ("cpus = -1", 4, "greater than 0"),
    ],
)
def test_what_a_harbor_task_needs_and_we_lack_is_refused_by_name(evaluation, box, toml, line, need):
    write_task(box.work / "tasks/one", toml=toml)
    evaluation.tasks = "tasks"
    refusal = evaluation.refusal()
    assert f"tasks/one/task.toml:{line}: " in refusal and need in refusal


@pytest.mark.parametrize(
    ("name", "content", "advice"),
    [
        ("environment/docker-compose.yaml", "", "needs Docker Compose"),
        ("tests/test.sh", None, "there is no tests/test.sh"),
        ("tests/test.sh", "#!/bin/bash\r\n", "CRLF"),
        ("instruction.md", "<!-- a canary -->\n\n", "there is no instruction"),
        ("instruction.md", None, "cannot read"),
        ("task.toml", "", "there is no image"),
    ],
)
def test_a_harbor_task_with_a_wrong_file_is_refused(box, name, content, advice):
    folder, problems = write_task(box.work / "one"), []
    (folder / name).unlink() if content is None else box.write(folder / name, content.encode())
    read_harbor_tasks(folder, problems)
    assert len(problems) == 1 and advice in problems[0]


@pytest.mark.parametrize("part", ["tests", "solution"])
@pytest.mark.parametrize(
    ("target", "is_refused"), [("../../shared", True), ("{here}/beside", True), ("beside", False), ("link", False)]
)
def test_a_link_that_would_break_in_the_container_is_refused(box, part, target, is_refused):
    folder, problems = write_task(box.work / "one"), []
    box.write("shared", "")
    box.write(folder / part / "beside", "")
    (link := folder / part / "link").symlink_to(target.format(here=folder / part))
    read_harbor_tasks(folder, problems)
    assert [each.split(", so")[0] for each in problems] == [f"{link}: this link leads out of {part}/"] * is_refused


def test_a_harbor_task_does_not_get_the_network_by_asking(evaluation, box):
    write_task(box.work / "one", network="public")
    evaluation.tasks = "one"
    assert "--set 'container.network=true'" in evaluation.refusal()


@pytest.mark.parametrize(
    ("toml", "advice"), [("memory_mb = 4", "64m or more"), ('env = {NO_PROXY = "db"}', "Remove NO_PROXY from env")]
)
def test_a_setting_that_the_container_refuses_gets_the_line_of_its_task(evaluation, box, toml, advice):
    write_task(box.work / "one", network="public", toml=toml)
    evaluation.tasks = "one"
    said = evaluation.refusal("--set", "container.network=[pypi.org]")
    assert "one/task.toml:1: " in said and advice in said and "--set" not in said
