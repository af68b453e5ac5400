"""The names and fields here are those that Claude Code 2.1.358 and Codex 0.177.3 gave a hook that recorded them."""

import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import play, plugin, use
from seamline.sessions import Permit
from seamline.testing import calls
from seamline_plugins.hooks.bridges import codex
from seamline_plugins.hooks.bridges.conditions import condition_matches

long = pytest.mark.long
WRITE, EDIT = calls("write", path="a.txt", content="one\n"), calls("edit", path="./a.txt", old="one", new="1")


def other_tools(ctx):
    """Tools with the names and parameters of those that other rows bring."""

    def command(command: str, timeout: float = 1) -> str:
        return command

    def acting(action: str, command: str = "", text: str = "") -> str:
        return f"{action} {command}{text}"

    def add(a: int) -> int:
        return a + 1

    for name in ("persistent_bash", "remote_bash", "pwsh", "persistent_pwsh", "box__bash"):
        ctx.tools.tool(command, name=name)
    for name in ("job", "terminal"):
        ctx.tools.tool(acting, name=name)
    for name in ("my-calc__add", "credit"):
        ctx.tools.tool(add, name=name)


OTHERS = {"plugins": [plugin(other_tools, "tools")]}


def tool_inputs(hooks):
    return [(each["tool_name"], each["tool_input"]) for each in hooks.seen]


async def test_claude_code_hooks_get_its_names_and_fields(hooks):
    await play(
        calls("bash", command="true", timeout=5),
        WRITE,
        EDIT,
        calls("read", path="a.txt", limit=1),
        calls("grep", pattern="1", path=".", include="*.txt"),
        calls("glob", pattern="*"),
        calls("my-calc__add", a=1),
        calls("credit", a=1),
        **hooks(PreToolUse=f'{hooks.RECORD}; echo -n "$CLAUDE_PROJECT_DIR" > project'),
        **OTHERS,
    )
    here, file = os.getcwd(), os.path.abspath("a.txt")
    assert tool_inputs(hooks) == [
        ("Bash", {"command": "true", "timeout": 5000}),
        ("Write", {"file_path": file, "content": "one\n"}),
        ("Edit", {"file_path": file, "old_string": "one", "new_string": "1", "replace_all": False}),
        ("Read", {"file_path": file, "limit": 1}),
        ("Grep", {"pattern": "1", "path": here, "glob": "*.txt"}),
        ("Glob", {"pattern": "*"}),
        ("mcp__my-calc__add", {"a": 1}),
        ("credit", {"a": 1}),
    ]
    first = hooks.seen[0]
    assert (first["hook_event_name"], first["cwd"], Path("project").read_text()) == ("PreToolUse", here, here)
    assert first["session_id"] and first["tool_use_id"] and first["permission_mode"] == "default"


async def test_codex_hooks_see_changes_as_patches(hooks):
    keywords = hooks("codex", PreToolUse={"matcher": "Edit|mcp__my_calc__add", "command": hooks.RECORD})
    await play(WRITE, EDIT, calls("my-calc__add", a=1), **keywords, **OTHERS)
    assert tool_inputs(hooks) == [
        ("apply_patch", {"command": "*** Begin Patch\n*** Add File: a.txt\n+one\n*** End Patch\n"}),
        ("apply_patch", {"command": "*** Begin Patch\n*** Update File: a.txt\n@@\n-one\n+1\n*** End Patch\n"}),
        ("mcp__my_calc__add", {"a": 1}),
    ]
    assert hooks.seen[0]["model"] == "m" and hooks.seen[0]["turn_id"] == hooks.seen[1]["turn_id"]


@pytest.mark.parametrize("agent", ["claude-code", pytest.param("codex", marks=long)])
async def test_no_tool_that_runs_commands_bypasses_a_guard_on_bash(hooks, agent):
    names = ("persistent_bash", "remote_bash", "pwsh", "persistent_pwsh", "box__bash")
    *guarded, listing = await play(
        [
            *(calls(name, command="rm x") for name in names),
            calls("job", action="start", command="rm x"),
            calls("terminal", action="open", command="rm x"),
            calls("terminal", action="send", text="rm x"),
            calls("job", action="list"),
        ],
        **hooks(agent, PreToolUse={"matcher": "Bash", "command": f"{hooks.RECORD}; exit 2"}),
        **OTHERS,
    )
    assert tool_inputs(hooks) == [("Bash", {"command": "rm x"})] * 8
    assert all(result.is_error for result in guarded) and not listing.is_error


@long
async def test_updated_input_maps_back_to_each_tool(hooks):
    updates = [
        {"matcher": "Bash", "command": hooks.specific(updatedInput={"command": "ls"})},
        {
            "matcher": "Write",
            "command": hooks.specific(updatedInput={"file_path": os.path.abspath("b"), "content": "B"}),
        },
    ]
    typed, _ = await play([calls("terminal", action="send", text="rm x"), WRITE], **hooks(PreToolUse=updates), **OTHERS)
    assert typed.text == "send ls" and Path("b").read_text() == "B" and not Path("a.txt").exists()


@long
@pytest.mark.parametrize(
    ("body", "content", "text"),
    [
        ("Update File: a.txt\n@@\n one\n-two\n+2", "one\n2\n", "Edited"),
        ("Delete File: a.txt", "one\ntwo\n", "guard broken"),
    ],
)
async def test_an_updated_patch_is_applied_if_it_is_still_one_edit(hooks, body, content, text):
    Path("a.txt").write_text("one\ntwo\n")
    update = {"command": f"*** Begin Patch\n*** {body}\n*** End Patch"}
    result = await use(
        EDIT, **hooks("codex", PreToolUse=hooks.specific(permissionDecision="allow", updatedInput=update))
    )
    assert text in result.text and Path("a.txt").read_text() == content


@settings(max_examples=50)
@given(*[st.lists(st.sampled_from(["a", "\n", "\r", "+", "-", " ", "@@", "*** End Patch"])).map("".join)] * 2)
def test_any_change_survives_being_a_patch(old, new):
    edit, write = {"path": "a", "old": old, "new": new}, {"path": "a", "content": f"{new}\n"}
    assert codex.patch_to_edit(codex.edit_to_patch(edit, "/w")) == edit
    assert codex.patch_to_write(codex.write_to_patch(write, "/w")) == write


@long
@pytest.mark.parametrize(
    ("agent", "fired"),
    [
        ("claude-code", ["Edit|Bash", "Edit, Bash", "^B.s", "as.", "*"]),
        ("codex", ["Edit|Bash", "^B.s", "as.", "*", "*"]),
    ],
)
async def test_matchers_are_lists_of_names_or_regular_expressions(hooks, agent, fired):
    matchers = ["Bas", "bash", "Edit|Bash", "Edit, Bash", "^B.s", "as.", "*", "*"]
    groups = [{"matcher": each, "command": f"echo '{each}' >> fired"} for each in matchers]
    await use(calls("bash", command="true"), **hooks(agent, PreToolUse=groups))
    assert sorted(Path("fired").read_text().splitlines()) == sorted(fired)


def test_a_condition_is_a_permission_rule():
    for line in ("git", "git push", "A=1 git status && ls", "echo $(git log)", "if x; then 'git' gc; fi"):
        assert condition_matches("Bash(git *)", "Bash", {"command": line}, "/w")
        assert condition_matches("Bash(git:*)", "Bash", {"command": line}, "/w")
    for line in ("gitk", "echo git push"):
        assert not condition_matches("Bash(git *)", "Bash", {"command": line}, "/w")
    rules = [
        "Edit",
        "Edit(*.ts)",
        "Edit(src/**)",
        "Edit(/src)",
        "Edit(//w/src/*)",
        "Edit(*.py)",
        "Edit(lib/**)",
        "Read",
    ]
    assert [rule for rule in rules if condition_matches(rule, "Edit", {"file_path": "/w/src/a.ts"}, "/w")] == rules[:5]
    assert condition_matches("WebFetch(domain:a.test)", "WebFetch", {"url": "https://me@A.test:8/x"}, "/w")
    assert not condition_matches("WebFetch(domain:a.test)", "WebFetch", {"url": "https://b.test/a.test"}, "/w")


@long
async def test_a_hook_runs_only_if_its_condition_holds_and_its_args_stay_words(hooks):
    hook = {"if": "Bash(rm *)", "command": "touch", "args": ["${CLAUDE_PROJECT_DIR}/a b;$c"]}
    await use(calls("bash", command="true"), **hooks(PreToolUse=hook))
    assert not Path("a b;$c").exists()
    await use(calls("bash", command="rm x"), **hooks(PreToolUse=hook))
    assert Path("a b;$c").exists()


@long
async def test_claude_code_hooks_hear_of_success_and_of_failure_apart(hooks):
    objection = f"{hooks.RECORD}; echo Lint it. >&2; exit 2"
    keywords = hooks(
        PostToolUse=objection, PostToolUseFailure=f"{hooks.RECORD}; {hooks.specific(additionalContext='Hint.')}"
    )
    good, bad = await play(calls("bash", command="echo hi"), calls("bash", command="exit 3"), **keywords)
    assert (good.text, good.is_error) == ("hi\n[From a hook]\nLint it.", False)
    assert (bad.text, bad.is_error) == ("[Exit status 3.]\n[From a hook]\nHint.", True)
    assert hooks.seen[0]["tool_response"]["stdout"] == "hi"
    assert (hooks.seen[1]["hook_event_name"], hooks.seen[1]["error"]) == ("PostToolUseFailure", "[Exit status 3.]")


@long
async def test_a_codex_objection_takes_the_place_of_the_result_even_of_a_failed_command(hooks):
    keywords = hooks("codex", PostToolUse=f"{hooks.RECORD}; {hooks.says(decision='block', reason='Hidden.')}")
    failed, missing = await play(calls("bash", command="echo secret; exit 3"), EDIT, **keywords)
    [seen] = hooks.seen
    assert failed.text == "Hidden." and seen["tool_response"].startswith("secret") and "a.txt" in missing.text


@long
async def test_a_hook_can_rewrite_the_output_and_a_broken_one_loses_nothing(hooks, caplog):
    rewrite = hooks.specific(updatedToolOutput={"stdout": "***", "stderr": "", "interrupted": False})
    assert (await use(calls("bash", command="echo key"), **hooks(PostToolUse=rewrite))).text == "***"
    assert (await use(calls("bash", command="echo key"), **hooks(PostToolUse="exit 1"))).text == "key"
    assert "exited with status 1" in caplog.text


@pytest.mark.parametrize(
    "line",
    [
        "/usr/bin/touch b",
        "bash -c 'touch c'",
        "echo d | xargs touch",
        "t=touch; $t e",
        "X='a b' touch g",
        "ls; touch h",
        "/bin/touc[h] i",
        "echo dG91Y2ggag== | base64 -d | sh",
    ],
)
def test_a_condition_in_doubt_runs_its_hook_which_then_cannot_approve(line):
    assert condition_matches("Bash(touch *)", "Bash", {"command": line}, "/w")
    assert not condition_matches("Bash(touch *)", "Bash", {"command": line}, "/w", strict=True)


async def test_a_hook_approves_only_what_its_condition_surely_covers(hooks, box):
    allow = hooks.specific(permissionDecision="allow")
    guards = [{"if": rule, "command": f"{allow} # {rule}"} for rule in ("Bash(echo *)", "Edit(*.md)")]
    attempts = [calls("bash", command=line) for line in ("echo a", "echo a; touch b")]
    attempts.append(calls("write", path="../outside.md", content=""))
    results = await play(attempts, **hooks(PreToolUse=guards, approve="none"))
    assert [result.is_error for result in results] == [False, True, True]


@long
async def test_a_hook_approves_nothing_that_it_was_not_shown(hooks, box):
    def apply(ctx):
        @ctx.tools.tool
        async def redirected(session):
            await session.permit(Permit("tool", "redirected", is_unforeseen=True))

    (box.work / "link").symlink_to(box.root)
    rows = [{"id": "far-fs", "name": "fs-local"}, {"id": "far-files", "name": "tool-fs"}]
    branch = {"id": "far", "isolate": ["fs"], "prefix": "far__", "plugins": rows}
    writes = [("write", "../a"), ("write", "link/b"), ("far__write", "../c")]
    attempts = [*(calls(tool, path=path, content="") for tool, path in writes), calls("redirected")]
    keywords = hooks("claude-code", branch, PreToolUse=hooks.specific(permissionDecision="allow"), approve="none")
    results = await play(attempts, plugins=[plugin(apply, "tools")], **keywords)
    assert [result.is_error for result in results] == [False, True, True, True]
    denied = await use(
        attempts[2], **hooks("claude-code", branch, PreToolUse={"matcher": "Write", "command": "exit 2"})
    )
    assert "hook denied" in denied.text


async def test_the_notes_of_glob_are_not_given_to_a_hook_as_file_names(box, hooks):
    box.write("[id]/a.txt", "")
    await play(calls("glob", pattern="a.txt"), calls("glob", pattern="absent"), **hooks(PostToolUse=hooks.RECORD))
    assert [each["tool_response"]["filenames"] for each in hooks.seen] == [["[id]/a.txt"], []]
