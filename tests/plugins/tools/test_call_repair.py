import json
from types import SimpleNamespace
from typing import Literal

import jsonschema
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import log_of, logged, middleware, plugin, run, scripted, use
from rig.server import calls, says
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._harness.replay import replay
from seamline.llm import ToolCall
from seamline.testing import calls as call
from seamline.tools import FunctionTool
from seamline_plugins.tools.call_repair.calls import repair_call


class Label(pydantic.BaseModel, extra="forbid"):
    label_name: str
    weight: int = 1
    children: list["Label"] = []


def file_issue(
    title: str, labels: list[Label] | None = None, kind: Literal["bug", "idea"] = "bug", tags: list[str] = ()
):
    return title


def remote(description="", required=(), **properties):
    """A tool with an open schema, as most MCP servers have."""
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return SimpleNamespace(description=description, parameters=schema)


TEXT = {"type": "string"}
OTHERS = {
    "file_issue": FunctionTool(file_issue, False),
    "docs__get-page": remote(required=["file_path"], file_path=TEXT, maxLength={"type": "integer"}, note=TEXT),
    "docs__view": remote(),
    "a_b": remote(),
    "a-b": remote(),
    "slow": remote("timeout is in seconds.", timeout={"type": "number", "maximum": 600}),
    "quick": remote(timeout={"type": "number", "maximum": 60_000}),
}


@pytest.fixture
def tools():
    return compose(Flags("base")).service("tools").adapters | OTHERS


def written(name, arguments):
    return ToolCall("c", name, arguments if isinstance(arguments, str) else json.dumps(arguments))


A, LS = {"path": "a"}, {"command": "ls"}
REPAIRED = [
    *((name, A, "read", A) for name in ("Read", "functions.read", "functions.read:0", " read<|channel|>x", "ReadFile")),
    ("mcp__docs__get_page", A, "docs__get-page", {"file_path": "a"}),
    ("Read", {}, "read", {}),
    ("shell", {"command": ["bash", "-lc", "ls"], "timeout_ms": 1500}, "bash", LS | {"timeout": 1.5}),
    ("edit", {"filePath": "a", "old_string": 1, "new_str": "", "replaceAll": "True"}, "edit", None),
    ("read", {"path": "a", "file_path": "a", "offset": None, "encoding": None}, "read", A),
    ("read", A | {"limit": "5"}, "read", A | {"limit": 5}),
    ("bash", {"cmd": "ls", "description": "List", "run_in_background": False}, "bash", LS),
    *(("bash", LS | {"timeout": ms}, "bash", LS | {"timeout": int(ms) // 1000}) for ms in (120_000, "30000", 900_000)),
    ("slow", {"timeout": 60_000}, "slow", {"timeout": 60}),
    ("read", json.dumps(json.dumps(A)), "read", A),
    ("read", '```json\n{"path": "a",}\n```', "read", A),
    ("read", [A], "read", A),
    ("read", {"name": "read", "arguments": json.dumps(A)}, "read", A),
    ("write", '{"path": "a", "content": "[1,\n]"}', "write", A | {"content": "[1,\n]"}),
    ("file_issue", {"title": "5", "kind": "Bug", "tags": "ui"}, None, {"title": "5", "kind": "bug", "tags": ["ui"]}),
    (
        "file_issue",
        {"title": "t", "labels": '[{"labelName": "x", "weight": "2", "children": null}]'},
        None,
        {"title": "t", "labels": [{"label_name": "x", "weight": 2}]},
    ),
    ("docs__get-page", A | {"maxLength": "9", "note": None}, None, {"file_path": "a", "maxLength": 9}),
]
LEFT_ALONE = [
    ("A.B", {}),  # Two tools fit.
    ("reed", A),
    ("view", A),  # It may be docs__view.
    ("read_file", A | {"end_line": 3}),
    ("read", {"path": "a", "file_path": "b"}),
    ("read", {"file": "a", "file_path": "b"}),
    ("read", {"path": None}),
    ("write", A | {"content": "x", "append": True}),
    ("write", A | {"content": "x", "overwrite": False}),
    ("write", A | {"content": {"a": 1}}),
    ("write", A | {"content": 1.10}),
    ("write", A | {"content": '{"a": 1}'}),
    ("bash", LS | {"cwd": "/"}),
    ("bash", LS | {"run_in_background": True}),
    ("bash", {"command": ["ls", "pwd"]}),
    *(("bash", LS | {"timeout": seconds}) for seconds in (1000, 3600, 36_000, "1e999", "soon")),
    ("quick", {"timeout": 120_000}),
    ("slow", {"timeout": 3600}),
    ("file_issue", {"title": "t", "description": "The text of the issue"}),
    ("file_issue", {"title": "t", "tags": "a, b", "labels": None}),
    ("docs__get-page", {"file_path": "a", "path": "b", "max_length": 1}),
    ("read", '{"path": "a"}{"path": "b"}'),
    ("read", '{"path": "a", "limit": NaN}'),
    ("read", "[" * 100_000),
]


def test_a_call_with_one_reading_is_repaired(tools):
    for name, arguments, meant_name, meant in REPAIRED:
        repaired = repair_call(written(name, arguments), tools)
        meant = A | {"old": "1", "new": "", "replace_all": True} if meant is None else meant
        assert (repaired.id, repaired.name, repaired.input) == ("c", meant_name or name, meant)


def test_a_call_is_left_alone_if_a_repair_would_be_a_guess(tools):
    for name, arguments in LEFT_ALONE:
        assert repair_call(each := written(name, arguments), tools) is each


WORDS = st.sampled_from(["title", "Title", "labels", "labelName", "label_name", "weight", "kind", "tags", "arguments"])
SCALARS = st.none() | st.booleans() | st.integers(0, 3) | st.sampled_from(["1", "Bug", "bug", "[]", "{}", 'a",]', "\n"])
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner), max_leaves=6)
ARGUMENTS = st.builds(lambda more: {"title": "t"} | more, st.dictionaries(WORDS, VALUES, max_size=2))
VALIDATOR = jsonschema.Draft202012Validator(OTHERS["file_issue"].parameters)


@settings(max_examples=300)
@given(ARGUMENTS)
def test_a_valid_call_is_untouched_and_a_second_repair_changes_nothing(arguments):
    repaired = repair_call(first := written("file_issue", arguments), OTHERS)
    assert repaired is first or not VALIDATOR.is_valid(arguments)
    if VALIDATOR.is_valid(repaired.input):
        assert repair_call(repaired, OTHERS) is repaired
    assert len(repaired.input) >= len({key.lower() for key, value in arguments.items() if value is not None})


@given(ARGUMENTS, st.sampled_from([str, json.dumps, "```json\n{}\n```".format, "[{}]".format]))
def test_a_wrapped_call_is_found_whole_and_a_cut_call_is_never_completed(arguments, wrap):
    text = wrap(json.dumps(arguments))
    plain = repair_call(written("file_issue", arguments), OTHERS)
    assert repair_call(written("file_issue", text), OTHERS).input == plain.input
    assert all(repair_call(written("File_Issue", text[:end]), OTHERS).input is None for end in range(len(text)))


KEYWORDS = ["type", "properties", "required", "items", "anyOf", "$ref", "enum", "additionalProperties", "maximum"]
JUNK = st.recursive(
    st.sampled_from(["#", "#/properties/tags", "object", "array", "integer", "title", False, None, 7]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner),
    max_leaves=8,
)


@settings(max_examples=200)
@given(JUNK, JUNK, ARGUMENTS)
def test_no_schema_makes_the_repair_fail(root, part, arguments):
    for schema in (root, {"type": "object", "properties": dict.fromkeys(["title", "tags", "timeout"], part)}):
        tools = {"bash": SimpleNamespace(description="In seconds", parameters=schema)}
        assert repair_call(written("Bash", arguments | {"timeout": 10_000}), tools).name == "bash"


async def test_guards_the_log_and_the_next_request_see_only_the_repaired_call(box, model):
    async def guard(call, next):
        seen.append((call.name, call.input))
        return await next(call)

    seen, slip = [], calls("functions.Write", file_path="a.txt", content="x")
    model.script(slip, says("done"))
    rule = "approvals.deny.write=[a.txt]"
    id = (await run(plugins=[middleware("tools/call", guard)], set=rule, **model.keywords)).session_id
    assert seen == [("write", meant := {"path": "a.txt", "content": "x"})]
    assert "Not allowed" in model.tool_result() and not (box.work / "a.txt").exists()
    for each in (*logged(id, "tool/call"), model.requests[1]["messages"][-2]["tool_calls"][0]["function"]):
        assert (each["name"], json.loads(each["arguments"])) == ("write", meant)
    assert [each["name"] for each in logged(id, "tool/repaired")] == ["functions.Write"]
    assert (await replay(id, Flags("base", set=[rule]))).difference is None


async def test_a_rule_on_a_tool_holds_for_every_spelling(box):
    box.write("a.txt", "heron")
    for name in ("Read", "read_file"):
        result = await use(call(name, path="a.txt"), set="approvals.deny.tool=[read]")
        assert result.is_error and "heron" not in result.text


async def test_a_denied_tool_does_not_become_another_tool(box):
    plugins = [plugin(lambda ctx: ctx.tools.tool(lambda path, content: "", name="write_file"), "tools")]
    result = await use(
        call("write_file", path="a", content=""), plugins=plugins, set="approvals.deny.tool=[write_file]"
    )
    assert result.is_error and not (box.work / "a").exists()


@pytest.mark.needs("bash")
async def test_a_log_of_the_first_release_replays_with_its_slips_and_its_colours(box):
    async def colouring(call, next):
        return call.result("\x1b[1mok\x1b[m\r")

    slips = [call("Read", path="a"), call("bash", command=r"printf '\033[1mok\033[m\r\n'")], "done"
    harness, _ = scripted(*slips, set="call-repair.disabled=true", plugins=[middleware("tools/call", colouring)])
    async with harness:
        log = log_of(id := (await harness.run("go")).session_id)
    assert (await replay(id, Flags("base", approve="all"))).difference
    events = [json.loads(line) for line in log.read_text().splitlines()]
    next(each for each in events if each["type"] == "turn/start")["data"].pop("by")
    log.write_text("".join(json.dumps(each) + "\n" for each in events))
    assert (await replay(id, Flags("base", approve="all"))).difference is None


async def test_a_session_is_not_repaired_into_a_tool_that_it_lacks(box):
    def narrowing(ctx):
        ctx.on("agent/turn", lambda turn, next: ctx.tools.narrow(turn.session, "write".__ne__) or next(turn))

    result = await use(call("Write", path="a", content=""), plugins=[plugin(narrowing, "tools")])
    assert result.text.startswith('There is no tool "Write"') and not (box.work / "a").exists()


async def test_the_row_can_be_switched_off_and_errors_show_the_next_try():
    unknown = await use(call("Read", path="a"), set="call-repair.disabled=true")
    assert unknown.text.endswith('Did you mean "read"?\n[The tools are: bash, edit, glob, grep, read, write.]')
    missing = await use(call("edit", path="a", line=3))
    assert missing.text.endswith('\n[Call edit like this: {"path": "...", "old": "...", "new": "..."}]')


async def test_a_tool_with_its_own_schema_shows_its_arguments_when_a_required_one_is_missing():
    async def refuse(call):
        return call.result("Bad request.", is_error=True)

    rows = {"type": "array", "items": {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}}
    tool = SimpleNamespace(**vars(remote(required=["rows", "by"], rows=rows, by={"enum": ["a", "b"]})))
    tool.run, tool.read_only = refuse, True
    plugins = [plugin(lambda ctx: ctx.tools.register(["sum"], tool), "tools")]
    shown = (await use(call("sum"), plugins=plugins)).text
    assert shown == 'Bad request.\n[Call sum like this: {"rows": [{"n": <integer>}], "by": "a" or "b"}]'
    assert (await use(call("sum", rows=[], by="a"), plugins=plugins)).text == "Bad request."
