import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline import SeamlineError
from seamline_plugins.commands.batch import tasks as module
from seamline_plugins.commands.batch.tasks import KEYS, LineParser, read_tasks

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "a"]), inner, max_size=2),
    max_leaves=3,
)
LINES = st.text(max_size=20) | st.dictionaries(st.sampled_from([*KEYS, "x"]), VALUES, max_size=3).map(
    lambda fields: json.dumps({"task": "t"} | fields)
)
WITHOUT_IDS = st.fixed_dictionaries({"task": st.sampled_from("ab")}, optional={"meta": st.integers(0, 1)})
GOOD = '{"task": "é\u2028x"}\n{"task": "b", "id": 2}\n'


def read(content):
    Path("t.jsonl").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_tasks("t.jsonl")


def parse(lines):
    parser = LineParser()
    return parser.tasks, [bad for number, line in enumerate(lines, 1) if (bad := parser.add(number, line))]


@settings(max_examples=60)
@given(st.lists(LINES, max_size=4))
def test_each_line_is_a_task_with_its_own_id_or_is_reported(lines):
    tasks, bad_lines = parse(lines)
    assert sorted(each.line for each in [*tasks.values(), *bad_lines]) == list(range(1, len(lines) + 1))
    assert all(task.text == json.loads(lines[task.line - 1])["task"] for task in tasks.values())


@settings(max_examples=40)
@given(st.lists(WITHOUT_IDS, max_size=5), st.lists(WITHOUT_IDS, max_size=2), st.randoms())
def test_ids_survive_inserting_and_reordering(lines, added, random):
    def by_id(lines, **style):
        tasks, _ = parse(json.dumps(line, **style) for line in lines)
        return {id: (task.text, task.meta) for id, task in tasks.items()}

    before, shuffled = by_id(lines), random.sample(lines + added, len(lines + added))
    assert len(before) == len(lines)
    assert before.items() <= by_id(shuffled, sort_keys=True, separators=(",", ":")).items()


def test_ids_and_fingerprints_are_those_of_stored_results():
    [task], _ = read('{"task": "a", "model": null}')
    assert (task.id, task.fingerprint) == ("63c2c8869955a0e7-1", "1e62bd11a1fc43f3")


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.encode("utf-16-be"),
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("\n", "\r"),
        GOOD.replace("\n{", "\n\ufeff{"),
        GOOD.rstrip(),
        GOOD + " \n\n",
    ],
    ids=range(8),
)
def test_it_makes_no_difference_how_the_file_was_saved(content):
    assert read(content) == read(GOOD)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"task": "a"', "not JSON"),
        (b'"a bare string"', 'such as {"task"'),
        (b'{"task": "a", "modle": "m"}', 'Did you mean "model"?'),
        (b'{"id": 1}', 'no "task"'),
        (b'{"task": " "}', "not empty"),
        (b'{"task": "a", "id": true}', '"id" must be'),
        (b'{"task": "a", "id": "2"}', 'line 2 has the id "2" too'),
        (b'{"task": "a", "thinking": "lots"}', "one of off"),
        (b'{"task": "a", "schema": {"type": "thing"}}', "not a JSON Schema"),
        (b'{"task": "caf\xe9"}', "not UTF-8"),
        pytest.param(b"[" * 100_000, "not JSON", id="deep"),
    ],
)
def test_a_bad_line_is_named_and_the_next_is_read(line, problem):
    tasks, [bad] = read(GOOD.encode() + b"\n" + line + b'\n{"task": "last"}')
    assert bad.line == 4 and problem in bad.problem
    assert [task.line for task in tasks] == [1, 2, 5]


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        ('[{"task": "a"}]', "jq -c '.[]'"),
        ('[\n{"task": "a"},\n{"task": "b"}\n]', "jq -c '.[]'"),
        ('{\n  "task": "a"\n}', "jq -c ."),
        (GOOD.encode("utf-16")[:-1], "Save it as UTF-8"),
        ("\n", "is empty"),
    ],
)
def test_a_file_in_another_form_is_refused_entirely(content, advice):
    with pytest.raises(SeamlineError) as refused:
        read(content)
    assert refused.value.code == "USAGE" and advice in refused.value.message


def test_the_limits_are_named(monkeypatch):
    monkeypatch.setattr(module, "MAX_LINE_CHARACTERS", 20)
    assert "over 20 characters" in read(GOOD)[1][0].problem
    monkeypatch.setattr(module, "MAX_FILE_BYTES", 20)
    with pytest.raises(SeamlineError, match="Split it"):
        read(GOOD)
