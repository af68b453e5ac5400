"""A project's profile, and `seamline trust`."""

import json
import shutil

import pytest

from rig.agent import run
from rig.box import GREETER, row
from rig.server import calls, says

IMPORTED = "open('imported', 'w').close()\n" + GREETER
PROFILE = ".seamline/profile.yaml"
STEPS = "plugins: [{id: agent-loop, config: {max_steps: %d}}]"


@pytest.fixture(autouse=True)
def repository(box):
    (box.work / ".git").mkdir()


def steps(box, *flags):
    return row(box.dump(*flags), "agent-loop")["config"]["max_steps"]


def refusal(box, *flags):
    said = box.run("--dump-config", *flags, status=2).stderr
    assert "seamline trust" in said and "--no-project" in said
    return said


@pytest.mark.parametrize(
    "command",
    [["go"], ["--dump-config"], ["reach"], ["seams"], ["doctor"], ["delegate", "spawn", "go"], ["--profile", "acp"]],
)
def test_an_untrusted_profile_is_neither_run_nor_skipped(box, command):
    box.write(".seamline/mine.py", IMPORTED)
    box.write(PROFILE, "plugins: [{name: ./mine.py}]")
    ran = box.run(*command, status=2)
    assert ".seamline/profile.yaml: this project's profile is not trusted" in ran.stderr + ran.stdout
    assert not (box.work / "imported").exists()


def test_a_command_that_needs_no_agent_warns_and_continues(box):
    box.write(PROFILE, STEPS % 7)
    assert "not trusted yet" in box.run("sessions", "list").stderr


def test_the_review_shows_reach_changes_and_files_before_any_import(box):
    box.write(".seamline/mine.py", IMPORTED)
    box.write(PROFILE, "extends: sandbox\nplugins:\n- name: ./mine.py\n- {id: sandbox, config: {network: true}}")
    ran = box.run("trust", "--set", "./mine.py.name=greeter", status=2)
    assert not (box.work / "imported").exists()
    ran = box.run("trust", status=2)
    assert "add --yes" in ran.stderr and not (box.work / "imported").exists()
    assert "+ commands can reach any host" in ran.stdout and ".seamline/profile.yaml:4" in ran.stdout
    assert "mine.py is new code" in ran.stdout and "\n.seamline/mine.py\n" in ran.stdout
    refusal(box)


def test_it_is_a_layer_between_the_profile_and_config_yaml(box):
    box.write("mine.yaml", "extends: headless\n" + STEPS % 5)
    box.write(PROFILE, STEPS % 7)
    box.run("trust", "--yes")
    assert [steps(box, "--profile", "mine.yaml", *flags) for flags in ([], ["--no-project"], ["--max-steps=9"])] == [
        7,
        5,
        9,
    ]
    (box.home / ".seamline/config.yaml").write_text(STEPS % 8)
    assert steps(box) == 8


def test_config_yaml_cannot_loosen_it(box):
    box.write(PROFILE, "extends: read-only")
    box.run("trust", "--yes")
    (box.home / ".seamline/config.yaml").write_text("plugins: [{id: sandbox, config: {read_only: false}}]")
    assert row(box.dump(), "sandbox")["config"]["read_only"] is True


def test_it_may_change_a_row_of_another_face_but_not_a_row_that_nothing_has(box):
    box.write(PROFILE, "plugins: [{id: tool-subagent, disabled: true}]")
    box.run("trust", "--yes")
    assert not box.run("--dump-config").stderr
    assert row(box.dump("--profile", "chat"), "tool-subagent")["disabled"]
    assert row(box.dump("--patch", "subagents"), "tool-subagent")["disabled"]

    box.write(PROFILE, "plugins: [{id: sandbox, config: {read_only: true}}]")
    assert 'profile.yaml:1: there is no row "sandbox"' in box.run("trust", "--yes", status=2).stderr
    refusal(box)


@pytest.mark.parametrize("changed", [PROFILE, "team/base.yaml", "team/mine.py", "team/hooks.json", "team/check.sh"])
def test_a_change_to_any_file_that_it_names_ends_the_trust(box, changed):
    hook = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "sh team/check.sh"}]}]}}
    box.write("team/hooks.json", json.dumps(hook))
    box.write("team/check.sh", "true")
    box.write("team/mine.py", IMPORTED)
    box.write("team/base.yaml", "plugins: [{name: ./mine.py}, {name: hooks-claude-code, config: {file: hooks.json}}]")
    box.write(PROFILE, "extends: ../team/base.yaml")
    box.run("trust", "--yes")
    box.dump()
    (box.work / "imported").unlink()

    before = (box.work / changed).read_bytes()
    box.write(changed, before + b"\n")
    assert changed in refusal(box) and not (box.work / "imported").exists()
    box.write(changed, before)
    box.dump()


def test_a_file_that_the_projects_own_plugin_takes_as_a_setting_is_recorded_too(box):
    box.write(
        ".seamline/mine.py", "from pathlib import Path\n" + GREETER.replace('greeting: str = "Hello"', "greeting: Path")
    )
    box.write(".seamline/words.txt", "one")
    box.write(PROFILE, "plugins: [{name: ./mine.py, config: {greeting: words.txt}}]")
    box.run("trust", "--yes")
    box.dump()
    box.write(".seamline/words.txt", "two")
    refusal(box)


def test_a_file_that_the_agent_may_write_is_not_part_of_the_profile(box):
    box.write("NOTES.md", "one")
    box.write(PROFILE, "extends: read-only\nplugins: [{id: sandbox, config: {write: [../NOTES.md]}}]")
    box.run("trust", "--yes")
    box.write("NOTES.md", "two")
    box.dump()


def test_a_variable_cannot_swap_in_a_file_that_was_not_trusted(box):
    box.write(".seamline/good.py", GREETER)
    box.write(".seamline/other.py", IMPORTED)
    box.write(PROFILE, "plugins: [{id: mine, name: './${WHICH:-good}.py'}]")
    box.run("trust", "--yes")
    box.env["WHICH"] = "other"
    assert "other.py" in refusal(box) and not (box.work / "imported").exists()


def test_a_trusted_profile_that_is_gone_stops_the_run_until_the_user_agrees(box):
    box.write(PROFILE, "extends: sandbox")
    box.run("trust", "--yes")
    shutil.rmtree(box.work / ".seamline")
    assert "is gone" in refusal(box)
    assert "no longer apply" in box.run("trust", "--yes").stdout
    box.dump()
    assert "there is no .seamline/profile.yaml" in box.run("trust", status=2).stderr


def test_trust_can_be_revoked_and_belongs_to_one_folder(box):
    box.write(PROFILE, STEPS % 7)
    box.run("trust", "--yes")
    original, box.work = box.work, shutil.copytree(box.work, box.root / "copy")
    refusal(box)
    box.work = original
    box.run("trust", "--revoke")
    refusal(box)


def test_a_subfolder_gets_the_roots_profile_and_then_its_own(box):
    box.write(PROFILE, "plugins: [{id: approvals, config: {deny: {command: [rm]}}}]")
    box.run("trust", "--yes")
    box.write("app/src/a.txt", "")
    (box.work / "app/src/vendored/.git").mkdir(parents=True)
    root, box.work = box.work, box.work / "app/src/vendored"
    assert row(box.dump(), "approvals")["config"]["deny"]["command"] == ["rm"]

    box.work = root / "app"
    box.write(PROFILE, "plugins: [{id: approvals, config: {deny: {command: [curl]}}}]")
    assert "\n  .seamline/profile.yaml: " in refusal(box)
    box.run("trust", "--yes")
    assert row(box.dump(), "approvals")["config"]["deny"]["command"] == ["rm", "curl"]


def test_a_folder_above_that_is_no_repository_is_not_searched(box):
    (box.work / ".git").rmdir()
    (box.root / ".seamline").mkdir()
    (box.root / PROFILE).write_text(STEPS % 7)
    assert steps(box) == 100


def test_a_damaged_record_trusts_nothing_and_a_later_format_is_left_alone(box):
    box.write(PROFILE, STEPS % 7)
    box.run("trust", "--yes")
    [record] = (box.home / ".seamline/trusted").iterdir()
    stored = json.loads(record.read_text())
    assert stored["format"] == 1 and record.stat().st_mode & 0o777 == 0o600
    record.write_text("{")
    refusal(box)
    record.write_text(later := json.dumps(stored | {"format": 2}))
    assert "Upgrade Seamline" in box.run("trust", "--yes", status=2).stderr and record.read_text() == later


def test_a_session_in_a_project_that_this_run_lacks_is_refused(box, model):
    box.write("other/.git/HEAD", "")
    box.write("tasks.jsonl", '{"id": "a", "task": "go", "cwd": "other"}')
    box.write(f"other/{PROFILE}", "plugins: [{id: approvals, config: {deny: {tool: [write]}}}]")
    model.script(calls("write", path="made", content="x"), says("done"))
    batch = "batch", "tasks.jsonl", *model.flags, "--out"
    box.run(*batch, "one.jsonl", status=None)
    assert "--no-project" in (box.work / "one.jsonl").read_text() and not model.requests
    box.run(*batch, "two.jsonl", "--no-project")
    assert (box.work / "other/made").exists()


async def test_a_program_takes_the_profile_only_by_name(box):
    box.write(".seamline/mine.py", IMPORTED)
    box.write(PROFILE, "plugins: [{name: ./mine.py}]")
    await run(patch="mock", set="mock.replies=[Hi]")
    assert not (box.work / "imported").exists()
    assert (await run(patch=PROFILE, model="greeter/m")).text == "Hello"


def test_a_profile_can_be_trusted_before_its_packages_are_installed(box):
    box.write(PROFILE, "requires: [acme-audit==1.2.0]\nplugins: [{name: audit, config: {key: '${AUDIT_KEY}'}}]")
    assert "acme-audit==1.2.0" in box.run("trust", "--yes").stdout
    assert "seamline plugins install" in box.run("--dump-config", status=2).stderr


def test_another_spelling_is_refused_and_not_skipped(box):
    box.write(".seamline/profile.yml", STEPS % 7)
    for command in ["--dump-config"], ["trust", "--yes"]:
        assert "Rename it to profile.yaml" in box.run(*command, status=2).stderr
    assert steps(box, "--no-project") == 100


def test_a_projects_file_cannot_pass_for_the_users_own(box):
    (box.home / ".seamline").mkdir()
    (box.home / ".seamline/config.yaml").write_text("plugins: []")
    box.write("~/.seamline/mine.py", IMPORTED)
    box.write("~/.seamline/config.yaml", "plugins: [{name: ./mine.py}]")
    box.write(PROFILE, "extends: ../~/.seamline/config.yaml")
    assert "\n~/.seamline/mine.py\n" in box.run("trust", status=2).stdout and not (box.work / "imported").exists()


def test_a_granted_link_that_leads_elsewhere_ends_the_trust(box):
    box.write("docs/a.txt", "")
    (link := box.work / "shared").symlink_to("docs")
    box.write(PROFILE, "extends: sandbox\nplugins: [{id: sandbox, config: {read: [../shared]}}]")
    box.run("trust", "--yes")
    box.dump()
    link.unlink(), link.symlink_to(box.root)
    assert "names shared, which has changed" in refusal(box)


def test_a_script_that_a_subfolder_lacks_needs_no_trust(box):
    hook = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "sh check.sh"}]}]}}
    box.write(".seamline/hooks.json", json.dumps(hook))
    box.write("check.sh", "true")
    box.write("sub/a.txt", "")
    box.write(PROFILE, "plugins: [{name: hooks-claude-code, config: {file: hooks.json}}]")
    box.run("trust", "--yes")
    box.work /= "sub"
    box.dump()
    box.write("check.sh", "false")
    assert "check.sh, which you have not trusted yet" in refusal(box)


def test_a_face_in_its_extends_is_left_out_with_a_warning(box):
    box.write(PROFILE, "extends: [headless, sandbox]")
    box.run("trust", "--yes")
    dumped = box.dump("--profile", "chat")
    assert row(dumped, "sandbox") and "headless is left out" in dumped["warnings"][0]


def test_the_review_prints_no_variables_value(box):
    box.env["CI_VALUE"] = "Heron-Pond"
    box.write(PROFILE, "extends: '${CI_VALUE}'")
    assert 'no profile named "${CI_VALUE}"' in box.run("trust", status=2).stderr
