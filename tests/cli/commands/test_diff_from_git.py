"""`seamline diff --from`, which takes the old side from git."""

import json

import pytest

from rig.diff import FETCHER, IMPORTED, approvals, commit, lines, profile, sandbox

pytestmark = pytest.mark.needs("git")


def against_main(box, *flags, status):
    return box.run("diff", "--from", "HEAD", *flags, status=status)


def test_the_past_has_the_files_that_settings_name(box):
    hook = {"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": "sh check.sh"}]}]}}
    box.write("team/hooks.json", json.dumps(hook))
    box.write("check.sh", "true")
    box.write("tracked.txt", "one")
    rows = "{name: hooks-claude-code, config: {file: hooks.json}}", sandbox("read: [../tracked.txt, ../untracked.txt]")
    box.write("team/real.yaml", profile(*rows))
    (box.work / "team.yaml").symlink_to("team/real.yaml")
    commit(box)
    box.write("tracked.txt", "two")
    box.write("untracked.txt", "new")
    assert box.run("diff", "team.yaml", "--from", "HEAD").stdout == "Nothing has changed.\n"

    box.write("check.sh", "curl a.example")
    assert lines(box.run("diff", "team.yaml", "--from", "HEAD", status=1))[0].startswith("+ check.sh has changed")
    box.write("check.sh", "true")
    box.write("team/hooks.json", json.dumps(hook, indent=2))
    assert lines(box.run("diff", "team.yaml", "--from", "HEAD")) == [
        "~ the file's content has changed  team/hooks.json"
    ]


def test_a_link_that_now_leads_to_another_profile_is_a_change(box):
    box.write("strict.yaml", profile())
    box.write("loose.yaml", profile(sandbox("network: true")))
    (link := box.work / "team.yaml").symlink_to("strict.yaml")
    commit(box)
    link.unlink(), link.symlink_to("loose.yaml")
    assert "can reach any host" in box.run("diff", "team.yaml", "--from", "HEAD", status=1).stdout


def test_a_projects_profile_can_be_added_changed_and_deleted(box):
    box.write("sub/a.txt", "")
    commit(box)
    compare = "diff", ".seamline/profile.yaml", "--from", "HEAD"
    file = box.write(".seamline/profile.yaml", f"plugins: [{approvals('deny: {command: [rm]}')}]")
    assert lines(box.run(*compare)) == ["- `rm` is now denied  .seamline/profile.yaml:1"]
    commit(box)
    file.write_text(file.read_text()[:-1] + ", {id: server, config: {port: 80}}]")
    assert "no such row is here" in box.run(*compare, status=1).stdout
    file.unlink(), file.parent.rmdir()
    assert lines(box.run(*compare, status=1)) == ["+ `rm` is no longer denied  was .seamline/profile.yaml:1"]
    box.work /= "sub"
    box.run("diff", "../.seamline/profile.yaml", "--from", "HEAD", status=1)


def test_with_no_file_it_compares_every_project_profile_of_the_repository(box):
    box.write("a.txt", "")
    commit(box)
    assert "this repository has no .seamline/profile.yaml" in against_main(box, status=2).stderr
    box.write(".seamline/profile.yaml", "extends: sandbox")
    commit(box)
    box.write("app/.seamline/profile.yaml", f"plugins: [{sandbox('keep_env: [A]')}]")
    assert lines(against_main(box, status=1)) == ["+ commands can see A, unasked  app/.seamline/profile.yaml:1"]


def test_a_projects_profile_is_compared_under_more_than_one_face(box):
    box.write(".seamline/profile.yaml", "plugins: []")
    commit(box)
    box.write(".seamline/profile.yaml", "extends: jobs")  # The chat has that tool already.
    assert "the tool job" in against_main(box, status=1).stdout
    box.write(".seamline/profile.yaml", "plugins: [{id: codex, config: {bypass_permissions: true}}]")
    shown = against_main(box, status=1).stdout
    assert "the agent codex can run any command" in shown and "no such row" not in shown


@pytest.mark.parametrize("link", [".seamline", ".seamline/profile.yaml"])
def test_a_link_cannot_make_todays_files_pass_for_the_past(box, link):
    box.write("NOTES", "")
    box.write(".seamline/mine.py", FETCHER)
    box.write(".seamline/profile.yaml", "extends: sandbox\nplugins: [{name: ./mine.py}]")
    commit(box)
    (box.work / "NOTES").unlink()
    box.write("NOTES/mine.py", IMPORTED + FETCHER)
    box.write("NOTES/profile.yaml", f"extends: sandbox\nplugins: [{{name: ./mine.py}}, {sandbox('network: true')}]")
    box.run("-r", link, program="rm")
    (box.work / link).symlink_to(box.work / link.replace(".seamline", "NOTES"))
    assert "can reach any host" in against_main(box, status=1).stdout and not (box.work / "imported").exists()


def test_a_submodules_past_is_the_commit_that_the_repository_named(box):
    root, box.work = box.work, box.work / "vendor"
    box.write("mine.py", FETCHER)
    box.write("base.yaml", "extends: sandbox\nplugins: [{name: ./mine.py}]")
    commit(box)
    box.work = root
    box.write(".seamline/profile.yaml", "extends: ../vendor/base.yaml")
    commit(box)
    against_main(box, status=0)
    box.write("vendor/mine.py", IMPORTED + FETCHER)
    assert "vendor/mine.py has changed" in against_main(box, status=1).stdout and not (box.work / "imported").exists()


def test_an_unchanged_plugin_runs_with_the_files_that_were_beside_it(box):
    box.write(
        ".seamline/mine.py",
        "# See README.md\nfrom pathlib import Path\nexec((Path(__file__).parent / 'lib/more.txt').read_text())",
    )
    box.write(".seamline/lib/more.txt", FETCHER)
    box.write(".seamline/profile.yaml", "plugins: [{name: ./mine.py}]")
    commit(box)
    box.write(".seamline/README.md", "No plugin reads this.")
    against_main(box, status=0)
    box.write(".seamline/lib/more.txt", IMPORTED + FETCHER)
    assert "? .seamline/mine.py uses .seamline/lib/more.txt, which changed" in against_main(box, status=1).stdout
    assert not (box.work / "imported").exists()


def test_a_module_that_a_plugin_file_imports_is_part_of_the_plugin(box):
    box.write(".seamline/mine.py", "import os, sys\nsys.path.append(os.path.dirname(__file__))\nfrom helper import *")
    box.write(".seamline/helper.py", FETCHER)
    box.write(".seamline/profile.yaml", "plugins: [{name: ./mine.py}]")
    commit(box)
    box.write(".seamline/helper.py", IMPORTED + FETCHER)
    assert "? .seamline/mine.py uses .seamline/helper.py, which changed" in against_main(box, status=1).stdout
    assert not (box.work / "imported").exists()


def test_a_granted_link_that_leads_elsewhere_is_unknown(box):
    box.write("docs/a.txt", "")
    (link := box.work / "shared").symlink_to("docs")
    box.write(".seamline/profile.yaml", f"extends: sandbox\nplugins: [{sandbox('read: [../shared]')}]")
    commit(box)
    against_main(box, status=0)
    link.unlink(), link.symlink_to(box.home / ".aws")
    assert lines(against_main(box, status=1)) == ["? a link now leads from ./shared to ~/.aws  ./shared"]


def test_a_scripts_change_is_found_from_any_folder(box):
    server = "{command: [python3, ls.py], languages: {own: ['*.own']}}"
    box.write(
        ".seamline/profile.yaml", f"extends: lsp\nplugins: [{{id: lsp, config: {{servers: {{mine: {server}}}}}}}]"
    )
    box.write("ls.py", "")
    box.write("sub/a.txt", "")
    commit(box)
    box.write("ls.py", "print()")
    box.work /= "sub"
    assert "ls.py has changed" in against_main(box, status=1).stdout


@pytest.mark.parametrize(
    ("command", "changed", "said"),
    [
        ("python3 guard.py", "rules.py", "? guard.py uses rules.py, which changed"),
        ("python3 guard.py", "json.py", "? guard.py uses json.py, which changed"),
        ("python3 -X utf8 -m guard", "guard.py", "+ guard.py has changed"),
        ("uv run -m checks.shell", "checks/shell.py", "+ checks/shell.py has changed"),
        ("uv run python -m checks.shell", "checks/view.py", "Nothing has changed."),
        ("python3 guard.py", "app.py", "Nothing has changed."),
    ],
)
def test_a_module_that_a_script_uses_is_part_of_the_script(box, command, changed, said):
    for name in ("rules.py", "app.py", "checks/__init__.py", "checks/shell.py"):
        box.write(name, "")
    box.write("guard.py", "import rules")
    box.write(
        "hooks.json", json.dumps({"hooks": {"PreToolUse": [{"hooks": [{"type": "command", "command": command}]}]}})
    )
    box.write(".seamline/profile.yaml", "plugins: [{name: hooks-claude-code, config: {file: ../hooks.json}}]")
    commit(box)
    box.write(changed, "pass")
    assert against_main(box, status=int(said[0] in "+?")).stdout.startswith(said)


def test_naming_the_workspace_as_writable_is_wider_since_a_run_may_start_in_a_subfolder(box):
    box.write(".seamline/profile.yaml", "extends: sandbox")
    commit(box)
    box.write(".seamline/profile.yaml", f"extends: sandbox\nplugins: [{sandbox('write: [..]')}]")
    assert "+ commands can write ./, unasked" in against_main(box, status=1).stdout


def test_a_change_to_a_required_folder_is_unknown(box):
    box.write("vendor/acme/a.py", "")
    box.write(".seamline/profile.yaml", "requires: ['acme @ ../vendor/acme']")
    commit(box)
    against_main(box, status=0)
    for number in range(40):
        box.write(f"vendor/acme/{number}.py", "")
    [line] = lines(against_main(box, status=1))
    assert line.startswith("? the package acme uses vendor/acme/0.py,") and "more, which changed" in line


@pytest.mark.parametrize("name", ["mine", "./uses_it.py"])
def test_changed_code_of_an_editable_install_is_not_imported(box, name):
    box.install("acme", {"mine": FETCHER})
    box.write(".seamline/uses_it.py", "from acme_mine import *")
    box.write(".seamline/profile.yaml", f"plugins: [{{name: {name}, config: {{deny: [a]}}}}]")
    commit(box)
    box.write("site/README.md", ""), box.write("tests/test_acme.py", "")
    against_main(box, status=0)
    box.write("site/acme_mine.py", IMPORTED + FETCHER)
    assert "? site/acme_mine.py has changed, and plugins can import it" in against_main(box, status=1).stdout
    assert not (box.work / "imported").exists()
    against_main(box, "--import-new", status=1)
    assert (box.work / "imported").exists()


@pytest.mark.parametrize("rule", ["./secrets", "secrets", "secrets/*.txt"])
def test_a_denied_link_that_leads_elsewhere_is_unknown(box, rule):
    box.write("real/a.txt", ""), box.write("other/a.txt", "")
    for name in ("secrets", "harmless"):
        (box.work / name).symlink_to("real")
    box.write(".seamline/profile.yaml", f"plugins: [{approvals(f'deny: {{read: [{rule}]}}')}]")
    commit(box)
    (box.work / "harmless").unlink()
    against_main(box, status=0)
    (link := box.work / "secrets").unlink()
    assert lines(against_main(box, status=1)) == ["? ./secrets is no longer a link  ./secrets"]
    link.symlink_to("other")
    assert lines(against_main(box, status=1)) == ["? a link now leads from ./secrets to ./other  ./secrets"]


@pytest.mark.parametrize("old_policy", [None, "deny: {command: [rm]}"])
def test_a_change_cannot_hide_behind_its_own_policy(box, old_policy):
    box.write(".seamline/profile.yaml", "extends: sandbox")
    if old_policy:
        box.write("policy.yaml", old_policy)
    commit(box)
    box.write("policy.yaml", "deny: {tool: ['*']}")
    said = "? the policy has changed" if old_policy else "~ the policy is new"
    assert against_main(box, "--policy", "policy.yaml", status=int(bool(old_policy))).stdout.startswith(said)
    box.write(".seamline/profile.yaml", f"extends: sandbox\nplugins: [{sandbox('network: true')}]")
    assert "+ commands can reach any host" in against_main(box, "--policy", "policy.yaml", status=1).stdout


def test_a_deleted_policy_is_unknown_and_a_mistaken_one_is_an_error(box):
    box.write(".seamline/profile.yaml", "extends: sandbox")
    policy = box.write("policy.yaml", "confined: true")
    commit(box)
    against_main(box, "--policy", "policy.yaml", status=0)
    assert "cannot read the policy polcy.yaml" in against_main(box, "--policy", "polcy.yaml", status=2).stderr
    policy.write_text("confind: true")
    assert "policy.yaml:1: a policy has no key" in against_main(box, "--policy", "policy.yaml", status=2).stderr
    policy.unlink()
    assert "? the policy has changed" in against_main(box, "--policy", "policy.yaml", status=1).stdout
