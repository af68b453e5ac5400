"""Small cases of `reach` and `diff`. `end_to_end/test_reach_is_true.py` checks both against what really happens."""

import json
import sys

import pytest

from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._harness.reach import reach
from seamline._harness.reach.changes import compare
from seamline._harness.reach.words import place_of, target_of
from seamline._util.powers import matching

SANDBOX = "sandbox"


def tree(*patches, **settings):
    """Compose `headless`. In the name of a setting, "__" stands for a dot."""
    changes = {name.replace("__", "."): value for name, value in settings.items()}
    composed = compose(Flags(patch=patches, set=changes))
    composed.raise_problems()
    return composed


def gates(composed, kind, by="file tools"):
    return {name_of(each): each.gate for each in reach(composed) if (each.kind, each.by) == (kind, by)}


def wider(old, new):
    changes = (each.power for each in compare(old, new) if each.direction == "wider")
    return {(each.kind, name_of(each), each.by) for each in changes}


def name_of(power):
    return ", ".join(filter(None, [target_of(power), place_of(power)]))


@pytest.fixture(autouse=True)
def files(box):
    for name in ("src/app.py", ".husky/pre-push", "notes.txt", "../home/docs/todo.txt"):
        box.write(name, "text")


@pytest.mark.parametrize(
    ("rule", "opened"),
    [
        ("~/*/todo.txt", {"~/docs/todo.txt"}),
        ("~/**/*.txt", {"~/docs/**/*.txt"}),
        ("~/docs/*.txt", {"~/docs/*.txt"}),
        ("~/*/.env", set()),
        ("~/m*/todo.txt", set()),
    ],
)
def test_an_allow_rule_opens_only_what_the_sandbox_shows(box, rule, opened):
    lines = gates(tree(SANDBOX, sandbox__read=["~/docs"], approvals__allow__read=[rule]), "read")

    assert {name for name, gate in lines.items() if gate == "unasked"} == {"the workspace", *opened}


def test_an_allow_rule_for_the_home_does_not_make_the_sandbox_write_there(box, monkeypatch):
    monkeypatch.chdir(box.write("../home/code/app/main.py", "").parent)

    lines = gates(tree(SANDBOX, approvals__allow__write=["~/*/todo.txt"]), "write")

    assert not [name for name in lines if name.startswith("~")]


@pytest.mark.parametrize("rule", ["./**", "./", "."])
def test_an_allow_rule_for_the_workspace_opens_its_protected_and_private_files(rule):
    lines = gates(tree(approvals__allow__write=[rule]), "write")

    assert (lines["protected files"], lines[rule], lines["outside files"]) == ("unasked", "unasked", "asks")


def test_protected_files_still_ask_in_a_folder_that_a_read_only_sandbox_can_write():
    lines = gates(tree("read-only", sandbox__write=["src", ".husky"]), "write")

    assert {name: gate for name, gate in lines.items() if gate != "denied"} == {
        "the workspace, in ./src": "unasked",
        "protected files, in ./src": "asks",
        "./.husky": "asks",
    }


def test_leaving_the_sandbox_lets_file_tools_write_more_protected_files():
    assert ("write", "protected files", "file tools") in wider(tree(SANDBOX), tree())
    assert not [each for each in wider(tree(), tree(SANDBOX)) if each[::2] == ("write", "file tools")]


def test_naming_a_profile_in_a_writable_folder_is_wider(box):
    own = str(box.write("src/own.yaml", "extends: sandbox"))
    old, new = tree(own, sandbox__write=["src"]), tree(own, sandbox__write=["src", own])

    assert wider(old, new) == {("write", "./src/own.yaml", "commands"), ("write", "./src/own.yaml", "file tools")}
    assert gates(new, "write")["./src/own.yaml"] == "asks"


def test_commands_and_file_tools_can_write_a_single_file_in_a_read_only_folder():
    composed = tree("read-only", sandbox__write=["notes.txt"])

    assert gates(composed, "write", "commands")["./notes.txt"] == "unasked"
    assert gates(composed, "write")["./notes.txt"] == "asks"  # A file that a setting names is protected.


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize(("write", "is_listed"), [([], False), (["notes.txt"], False), (["src"], True)])
def test_commands_can_create_private_files_if_they_can_write_a_folder(write, is_listed):
    composed = tree("read-only", sandbox__write=write)

    assert ("new private files" in gates(composed, "write", "commands")) == is_listed
    assert "new private files" not in gates(composed, "write")


def test_naming_a_folder_of_the_workspace_is_wider_since_seamline_may_import_from_it():
    assert ("write", "./src", "commands") in wider(tree(SANDBOX), tree("read-only", sandbox__write=["src"]))


def test_the_sandbox_passes_on_an_api_key_that_is_named():
    lines = gates(tree(SANDBOX, sandbox__keep_env=["DEMO_API_KEY", "CI"]), "variable", "commands")

    assert lines == {"basic variables": "unasked", "DEMO_API_KEY": "unasked", "CI": "unasked"}


@pytest.mark.parametrize("patches", [[], [SANDBOX]])
def test_a_variable_that_a_route_names_is_hidden_whatever_its_name(patches):
    route = {"base_url": "http://localhost:1/v1", "api_key_env": "LAB_ROOT"}
    hiding = tree(*patches, **{"openai-chat__routes__lab": route})

    assert gates(hiding, "variable", "commands")["LAB_ROOT"] == "denied"
    assert wider(hiding, tree(*patches)) == {("variable", "LAB_ROOT", "commands")}


def test_edit_alone_reads_nothing():
    lines = gates(tree(approvals__deny__tool=["read", "grep", "glob"]), "read")

    assert lines == {}


def test_a_removed_rule_for_reading_matters_to_a_profile_that_only_writes():
    tools = {"approvals__deny__tool": ["read", "g*", "bash"]}

    changes = wider(tree(**tools, approvals__deny__read=["notes.txt"]), tree(**tools))

    assert changes == {("read", "notes.txt", "file tools")}


def test_a_removed_rule_matters_to_an_allowed_command_with_other_words():
    allowed = {"approvals__mode": "none", "approvals__allow__command": ["rm -i"]}  # It allows `rm -i -rf`.

    changes = wider(tree(**allowed, approvals__deny__command=["rm -rf"]), tree(**allowed))

    assert changes == {("command", "rm -rf", "commands")}


@pytest.mark.parametrize(("old", "new"), [("*.txt", "./"), ("docs/a.txt", "{work}"), ("**/lib", "./")])
def test_a_deny_rule_for_the_workspace_does_not_replace_a_rule_that_also_applies_outside(box, old, new):
    changes = wider(tree(approvals__deny__read=[old]), tree(approvals__deny__read=[new.format(work=box.work)]))

    assert changes == {("read", old, "file tools")}


@pytest.mark.parametrize(("old", "new"), [("uv.lock", "*.lock"), ("src/lib", "src"), ("~/docs/a.txt", "~/docs")])
def test_a_broader_deny_rule_is_not_wider(old, new):
    assert not wider(tree(approvals__deny__write=[old]), tree(approvals__deny__write=[new]))


@pytest.mark.parametrize("setting", ["allow", "deny"])
def test_the_comparisons_grow_in_step_with_the_rules(box, monkeypatch, setting):
    def count_comparisons(size):
        trees = []
        for start in (0, size // 2):
            numbers = range(start, start + size)
            paths = [form.format(n) for n in numbers for form in ("a{}.txt", "*.b{}", "src/c{}/*.py", "~/d{}")]
            commands = [form.format(n) for n in numbers for form in ("run{}", "git sub{}", "make{}-* all")]
            rules = {"command": commands, "read": paths, "write": paths, "tool": [f"mcp__t{n}*" for n in numbers]}
            overlay = {"plugins": [{"id": "approvals", "config": {setting: rules}}]}
            trees.append(tree(str(box.write(f"{start}.json", json.dumps(overlay)))))
        calls.clear()
        assert compare(*trees)
        return len(calls)

    calls, covers = [], matching.covers
    monkeypatch.setattr(matching, "covers", lambda wide, narrow: calls.append(wide) or covers(wide, narrow))

    assert count_comparisons(40) < 3 * count_comparisons(20)
