import json
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import dump_config, problems, use
from rig.box import parse_lines
from rig.diff import commit
from seamline import SeamlineError
from seamline.testing import calls
from seamline_plugins.hooks.bridges.answer import BrokenHook, CommandResult, parse_answer
from seamline_plugins.hooks.bridges.claude_code import DIALECT
from seamline_plugins.hooks.bridges.config import Config
from seamline_plugins.hooks.bridges.file import read_hooks

long = pytest.mark.long
CLEAN = '{\n"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "echo é"}]}]}\n}\n'


def read(content, name="hooks.json"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    ctx = SimpleNamespace(id="hooks", _original_path=Path, _add_input=Path)
    return read_hooks(Config(file=Path(name)), DIALECT, ctx)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_reads_the_same(encoding):
    assert read(CLEAN.replace("\n", "\r\n").encode(encoding)) == read(CLEAN)


def test_hooks_in_a_codex_config_read_the_same():
    toml = 'model = "x"\n[[hooks.PreToolUse]]\n[[hooks.PreToolUse.hooks]]\ntype = "command"\ncommand = "echo é"\n'
    assert read(toml + '[hooks.state."a:0"]\ntrusted_hash = "1"\n', "config.toml") == read(CLEAN)


def test_a_matcher_with_our_name_for_a_tool_is_reported():
    _, [warning] = read(CLEAN.replace('[{"hooks"', '[{"matcher": "bash|write|Write", "hooks"'))
    assert '"bash", which hooks know as "Bash"' in warning


@pytest.mark.parametrize("no_hooks", [{}, {"hooks": {}}, {"hooks": {"Stop": []}}])
def test_deny_rules_stop_the_run_only_beside_hooks(no_hooks):
    rules = {"permissions": {"deny": ["Read(.env)"]}}
    _, [empty, unenforced] = read(json.dumps(rules | no_hooks))
    assert "has no hooks" in empty and "Write them in approvals.deny" in unenforced
    with pytest.raises(SeamlineError, match=r"Write them in approvals\.deny"):
        read(json.dumps(rules | json.loads(CLEAN)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("mine.json", '{"permissions": {"allow": ["Bash(ls:*)"]}}'),
        ("mine.json", '{"$schema": "x"}'),
        ("mine.json", '{"hooks": null}'),
        (".claude/settings.local.json", '{"aSettingOfTomorrow": 1}'),
        ("config.toml", 'model = "x"'),
        ("kit/.claude-plugin/plugin.json", '{"name": "kit"}'),
    ],
)
def test_settings_without_hooks_only_warn(name, content):
    assert read(content, name) == ([], [f"{name} has no hooks, so this row does nothing."])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("package.json", '{"name": "x", "env": {}}'),
        (".vscode/settings.json", '{"editor.tabSize": 2}'),
        (".claude/settings.json", '{"model": "x", "Hook": {"PreToolUse": []}}'),
        (".claude/settings.json", '{"model": "x", "PreToolUse": []}'),
        ("kit/.claude-plugin/plugin.json", '{"name": "kit", "Hooks": {"PreToolUse": []}}'),
    ],
)
def test_another_kind_of_file_or_a_misplaced_guard_is_an_error(name, content):
    with pytest.raises(SeamlineError, match="hooks is missing"):
        read(content, name)


def test_a_manifest_brings_its_usual_named_and_inline_hooks():
    read(CLEAN.replace("é", "usual"), "kit/hooks/hooks.json")
    read(CLEAN.replace("é", "named"), "kit/more.json")
    listed = ["./hooks/hooks.json", "./more.json", json.loads(CLEAN)["hooks"]]
    found, _ = read(json.dumps({"name": "kit", "hooks": listed}), "kit/.claude-plugin/plugin.json")
    assert [hook.command for hook in found] == ["echo usual", "echo named", "echo é"]
    with pytest.raises(SeamlineError, match=r"cannot read kit/gone\.json"):
        read('{"hooks": "./gone.json"}', "kit/.claude-plugin/plugin.json")


@long
def test_diff_finds_a_plugins_folder_in_the_past_too(hooks, box):
    box.write("kit/hooks/guard.sh", "true")
    file = hooks.file({"PreToolUse": 'sh "$CLAUDE_PLUGIN_ROOT/hooks/guard.sh"'}, "kit/hooks/hooks.json")
    box.write("team.yaml", f"extends: headless\nplugins: [{{name: hooks-claude-code, config: {{file: {file}}}}}]")
    commit(box)
    box.run("diff", "team.yaml", "--from", "HEAD")
    box.write("kit/hooks/guard.sh", "false")
    assert "guard.sh" in box.run("diff", "team.yaml", "--from", "HEAD", status=1).stdout


def test_a_mistake_names_the_file_and_the_cause():
    for content, cause in {
        CLEAN.replace("]}\n", "],}\n"): "hooks.json:2: this is not JSON",
        CLEAN.encode("latin-1"): "Save it as UTF-8",
        '{"PreToolUse": []}': "hooks is missing. The shape is",
        '{"hooks": {"Stop": [{"command": "x"}]}}': "hooks.Stop.0.hooks is missing",
        '{"hooks": {"Stop": [], "Stop": []}}': '"Stop" appears twice',
        CLEAN.replace("echo é", " "): 'has no "command"',
        CLEAN.replace('"type"', '"timeout": -1, "type"'): "timeout is wrong",
        CLEAN.replace('[{"hooks"', '[{"matcher": "Bash(", "hooks"'): "not a regular expression",
        CLEAN.replace("PreToolUse", "pre_tool_use"): 'If you meant "PreToolUse"',
        "[" * 100_000: "nested too deeply",
        " " * 5_000_000: "larger than 4 MiB",
    }.items():
        with pytest.raises(SeamlineError, match=r"hooks\.json") as raised:
            read(content)
        assert cause in raised.value.message


def test_a_guard_that_cannot_be_run_stops_the_composition_unless_the_profile_skips_it(hooks):
    events = {"PreToolUse": {"type": "prompt", "prompt": "Is it safe?"}}
    assert 'add "prompt" to hooks.skip' in problems(**hooks(**events))
    assert not problems(**hooks(config={"skip": ["prompt"]}, **events))


@long
def test_a_missing_file_stops_the_composition(hooks):
    assert "cannot read" in problems(**hooks(config={"file": "gone.json"}))


def test_other_hooks_that_cannot_be_run_are_reported(hooks):
    keywords = hooks(
        Notification="beep", PermissionDenied="beep", Stop={"type": "agent"}, config={"skip": ["PermissionDenied"]}
    )
    notification, stop = sorted(dump_config(as_json=True, **keywords)["warnings"])
    assert "Notification hooks" in notification and 'Stop hooks of type "agent"' in stop


@long
async def test_a_plugins_hooks_find_its_folders(hooks, box):
    Path("kit/hooks").mkdir(parents=True)
    command = 'touch "$CLAUDE_PLUGIN_ROOT/found" "${CLAUDE_PLUGIN_DATA:?}/kept"'
    file = hooks.file({"PreToolUse": command}, "kit/hooks/hooks.json")
    await use(calls("glob", pattern="*"), **hooks(config={"file": file}))
    assert Path("kit/found").exists() and list(box.home.glob(".seamline/plugin-data/kit-*/kept"))


@long
def test_doctor_finds_a_missing_guard_and_runs_no_hook(hooks, box):
    hooks(PreToolUse=['"$CLAUDE_PROJECT_DIR"/guard.sh --strict', "touch ran", "A=1 true"])
    findings = parse_lines(box.run("doctor", "--patch", "mock", "--patch", "hooks.yaml", "--json", status=1).stdout)
    listed, missing = (each for each in findings if each["row"] == "hooks")
    assert "3 hooks" in listed["text"] and not Path("ran").exists()
    assert missing["status"] == "problem" and "guard.sh" in missing["text"]


FIELDS = ["hookSpecificOutput", "decision", "permissionDecision", "behavior", "updatedInput", "continue", "reason"]
WORDS = st.sampled_from([*FIELDS, "allow", "deny", "block"])
VALUES = st.recursive(
    st.none() | st.booleans() | WORDS, lambda inner: st.dictionaries(WORDS, inner, max_size=3), max_leaves=6
)


@settings(max_examples=50)
@given(VALUES, st.sampled_from([0, 1, 2, 127]))
def test_whatever_a_guard_prints_only_a_clean_exit_lets_the_tool_run(printed, status):
    [guard], _ = read(CLEAN)
    with suppress(BrokenHook):
        assert (
            parse_answer(guard, CommandResult(status, json.dumps(printed), ""), ()).decision == "block" or status == 0
        )
