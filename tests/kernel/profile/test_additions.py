"""A key that ends in `+` adds to a list."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import dump_config, patch, problems, run
from rig.box import row
from rig.command import command
from seamline import SeamlineError
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel.profile.yaml_nodes import entries_of

PLUGIN = """
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from pydantic import SecretStr
from seamline import PluginConfig, hookimpl

class Server(PluginConfig):
    program: str = ""
    args: list[str] = ["-q"]

@dataclass
class Plain:
    tags: list[str] = field(default_factory=lambda: ["t"])

class Config(PluginConfig):
    renamed_keys = {"old_words": "words"}
    words: list[str] = ["w"]
    inner: Server = Server()
    servers: dict[str, Server] = {"py": Server(program="pyls", args=["--stdio"]), "c": Server(program="ccls")}
    many: list[Server] = []
    plain: Plain = Plain()
    odd: tuple[Path | None, ...] = (Path("relative"), None)
    literal: list[str] = ["${NOT_A_VARIABLE}"]
    passwords: list[SecretStr] = [SecretStr("hunter2-hunter2")]
    either: str | list[str] = []
    only: list[str] | None = None
    count: int = 1
    languages: dict[str, list[str]] = {}
    extra: dict[str, Any] = {}
    deny: list[str] = []

@hookimpl
def apply(config):
    global received
    received = config
"""


def layers(*configs):
    """Return the flags for a row of the plugin above, with one patch for each config."""
    patch(PLUGIN, "mine.py")
    files = [patch("plugins: [{id: mine, name: ./mine.py}]", "row.yaml")]
    for number, config in enumerate(configs, 1):
        text = config if isinstance(config, str) else json.dumps(config)
        files.append(patch(f"plugins: [{{id: mine, config: {text}}}]", f"{number}.yaml"))
    return {"patch": files}


def received(*configs, **flags):
    tree = compose(Flags(**layers(*configs), **flags))
    tree.raise_problems()
    return tree.plugins[tree.profile.rows["mine"]].module.received


def setting(id, key, **flags):
    return row(dump_config(as_json=True, **flags), id)["config"][key]


def home(box, rows):
    box.write("../home/.seamline/config.yaml", f"plugins: [{rows}]")


items = st.lists(st.sampled_from("abc"), max_size=2)


def edits_of(key):
    return st.fixed_dictionaries({}, optional={f"{key}+": items, key: st.none() | items})


stacks = st.lists(st.none() | st.tuples(edits_of("words"), st.none() | edits_of("args")), max_size=5)


@settings(max_examples=60)
@given(stacks)
def test_a_list_is_the_last_one_that_was_set_and_then_each_later_addition(stack):
    defaults = {"words": [("w", "default")], "args": [("-q", "default")]}
    expected = dict(defaults)
    for number, layer in enumerate(stack, 1):
        for key, edit in zip(defaults, layer or (None, None), strict=True):
            if edit is None or edit.get(key, []) is None:
                expected[key] = defaults[key]
            elif key in edit:
                expected[key] = [(item, f"{number}.yaml") for item in edit[key]]
            expected[key] = expected[key] + [(item, f"{number}.yaml") for item in (edit or {}).get(f"{key}+", [])]

    flags = layers(*(layer and layer[0] | {"inner": layer[1]} for layer in stack))
    tree = compose(Flags("./row.yaml", **flags))
    mine = tree.profile.rows["mine"]
    config, nodes = tree.plugins[mine].module.received, entries_of(mine.config)
    assert not tree.profile.problems
    for key, values, node in (
        ("words", config.words, nodes.get("words")),
        ("args", config.inner.args, entries_of(nodes.get("inner")).get("args")),
    ):
        sources = [item.origin.source for item in node.value] if node else ["default"]
        assert list(zip(values, sources, strict=True)) == expected[key]

    patch(dump_config(profile="./row.yaml", **flags), "dump.yaml")
    again = compose(Flags("dump.yaml"))
    assert again.plugins[again.profile.rows["mine"]].module.received.model_dump()["inner"]["args"] == config.inner.args
    assert setting("mine", "words", profile="dump.yaml") == config.words


@pytest.mark.parametrize("given", [["mine.words+=[a]", "mine.words+=[a]"], {"mine.words+": ["a", "a"]}])
def test_a_flag_or_a_program_adds_too(given):
    assert received("{words: [x]}", set=given).words == ["x", "a", "a"]


def test_adding_loses_no_part_of_a_default():
    config = received("{servers: {py: {args+: [-v]}}, plain: {tags+: [u]}, odd+: [/b], literal+: [b], passwords+: [b]}")
    assert config.model_dump()["servers"] == {
        "py": {"program": "pyls", "args": ["--stdio", "-v"]},
        "c": {"program": "ccls", "args": ["-q"]},
    }
    assert (config.plain.tags, list(map(str, config.odd))) == (["t", "u"], ["relative", "None", "/b"])
    assert config.literal == ["${NOT_A_VARIABLE}", "b"]
    assert [each.get_secret_value() for each in config.passwords] == ["hunter2-hunter2", "b"]
    assert "hunter2" not in dump_config(**layers("{passwords+: [b]}"))


@pytest.mark.parametrize("keys", [("old_words", "words+"), ("words", "old_words+"), ("old_words", "old_words+")])
def test_a_renamed_setting_is_one_list(keys):
    assert received({keys[0]: ["a"]}, {keys[1]: ["b"]}).words == ["a", "b"]


def test_each_path_starts_at_the_file_that_has_it(box):
    first = box.write("a/p.yaml", "plugins: [{id: sandbox, config: {read: [one]}}]")
    second = box.write("b/p.yaml", "plugins: [{id: sandbox, config: {read+: [two]}}]")
    dump = row(dump_config(as_json=True, patch=["sandbox", first, second], set="sandbox.read+=[three]"), "sandbox")
    assert dump["config"]["read"] == [str(first.parent.parent / name) for name in ("a/one", "b/two", "three")]
    assert dump["origin"]["config"]["read"] == "a/p.yaml:1, b/p.yaml:1, --set sandbox.read+:1"


def test_a_key_that_the_user_chose_keeps_its_plus():
    config = received("{languages: {c: [.c], c++: [.cc]}, extra: {A+: 1}}", "{languages: {c++: [.cpp]}}")
    assert (config.languages, config.extra) == ({"c": [".c"], "c++": [".cpp"]}, {"A+": 1})
    assert not compose(Flags(**layers("{languages: {c++: [.cc]}, extra: {A+: 1}}"))).profile.notices
    [notice] = compose(Flags(**layers("{languages: {go+: [.go]}}"))).profile.notices.lines()
    assert notice.startswith("1.yaml:1: mine.languages.go+ adds to no list.")


@pytest.mark.parametrize(
    ("config", "said"),
    [
        ("{count+: [1]}", 'count+: "+" adds to a list, and this setting is not a list. Write "count" without'),
        ("{inner+: {args: [a]}}", 'inner+: "+" adds to a list, and this setting is not a list.'),
        ("{words+: a}", "words+: this should be a list, such as [one]"),
        ("{words+: null}", 'words+: "+" needs a list of items to add. To delete the inherited list, set "words"'),
        ("{only+: [a]}", "only+: there is no list to add to, since no earlier layer sets it"),
        ("{either+: [a]}", "either+: there is no list to add to, since the value at 1.yaml:1 is not a list."),
        ("{wrods+: [a]}", 'wrods+: there is no such setting. Did you mean "words+"?'),
        ("{many: [{args+: [a]}]}", 'many.0.args+: an item of a list inherits nothing. Write "args" without'),
        ("{deny+: [a]}", 'deny+: deny lists always add up. Write "deny" without the "+".'),
        ("{words+: [[a]]}", "words.1: Input should be a valid string."),
    ],
)
def test_a_bad_addition_is_one_error_with_its_line(config, said):
    [found] = problems(**layers("{either: text}", config)).splitlines()
    assert found.startswith(f"2.yaml:1: mine.{said}")


@pytest.mark.parametrize("value", ["[rm]", "null"])
def test_deny_rules_take_no_plus_and_survive_one_beside_them(value):
    assert 'deny lists always add up. Write "command" without' in problems(set=f"approvals.deny.command+={value}")
    sets = ["approvals.deny.command=[a]", "approvals.deny.command=[b]", "approvals.allow.command+=[ls]"]
    assert setting("approvals", "deny", set=sets)["command"] == ["a", "b"]


def test_a_swap_drops_the_additions_for_the_old_plugin():
    swap = patch("plugins: [{id: mine, name: mock, config: {replies+: [Bye]}}]")
    files = [*layers("{words+: [a], replies+: no-list}")["patch"], swap]
    assert not problems(patch=files) and setting("mine", "replies", patch=files)[1:] == ["Bye"]


def test_the_dump_of_a_disabled_row_has_the_whole_list():
    sets = ["constrained-calls.never=[a]", "constrained-calls.never+=[b]", "constrained-calls.never+=[c]"]
    assert setting("constrained-calls", "never", set=[*sets, "constrained-calls.disabled=true"]) == ["a", "b", "c"]


def test_isolate_takes_a_plus_and_plugins_needs_none():
    first = patch("plugins: [{id: far, isolate: [fs], plugins: [{id: far-fs, name: fs-local}]}]", "first.yaml")
    more = patch("plugins: [{id: far, isolate+: [lsp, fs]}]", "more.yaml")
    assert row(dump_config(as_json=True, patch=[first, more]), "far")["isolate"] == ["fs", "lsp"]
    assert 'p.yaml:1: "isolate+" needs the seams to add' in problems("plugins: [{id: fs, isolate+: null}]")
    assert 'add up from layer to layer. Remove the "+"' in problems("plugins: [{id: fs, plugins+: []}]")
    assert 'Remove the "+"' in problems("extends+: [mock]")


@pytest.mark.parametrize("key", ["write", "write+"])
def test_config_yaml_makes_no_exception_to_a_strict_profile(box, key):
    home(box, f"{{id: sandbox, config: {{{key}: [/home]}}}}")
    strict = patch("{extends: [base, sandbox], plugins: [{id: sandbox, config: {read_only: true, write: [/own]}}]}")
    dump = dump_config(as_json=True, profile=strict, set="sandbox.write+=[/flag]")
    assert row(dump, "sandbox")["config"]["write"] == ["/own", "/flag"]
    assert any("config.yaml:1: sandbox.write is ignored here" in line for line in dump["warnings"])
    assert "ignored, since" in command("config", "sandbox.write", "--profile", strict).stdout


@pytest.mark.parametrize("key", ["write", "write+"])
def test_config_yaml_gains_nothing_by_repeating_a_relative_path(box, key):
    home(box, f"{{id: sandbox, config: {{{key}: [out]}}}}")
    strict = patch("{extends: [base, sandbox], plugins: [{id: sandbox, config: {read_only: true, write: [out]}}]}")
    assert setting("sandbox", "write", profile=strict) == [str(box.work / "out")]


def test_config_yaml_adds_rights_for_a_user_but_not_for_a_program(box):
    home(box, "{id: approvals, config: {allow: {command+: [rm]}}}")
    flag = "approvals.allow.command+=[ls]"
    assert setting("approvals", "allow", set=flag)["command"] == ["rm", "ls"]
    assert setting("approvals", "allow", set=flag, embedded=True)["command"] == ["ls"]


async def test_a_session_misses_the_patch_that_set_a_list_although_the_patch_that_adds_is_given():
    wide = patch("{extends: headless, plugins: [{id: approvals, config: {allow: {command: [rm]}}}]}", "wide.yaml")
    narrow = patch("plugins: [{id: approvals, config: {allow: {command: [ls]}}}]", "narrow.yaml")
    more = patch("plugins: [{id: approvals, config: {allow: {command+: [cat]}}}]", "more.yaml")
    id = (await run(profile=wide, patch=["mock", narrow])).session_id
    await run(resume=id, profile=wide, patch=["mock", narrow, more])
    with pytest.raises(SeamlineError, match=r"approvals\.allow\. Give --patch narrow\.yaml again"):
        await run(resume=id, profile=wide, patch=["mock", more])


@pytest.mark.parametrize("name", ["mine.inner.args", "mine.inner.args+"])
def test_the_config_command_shows_what_each_layer_added(name):
    files = layers("{inner: {args+: [--token]}}", "{inner: {args+: [hunter2-hunter2, -v]}}")["patch"]
    out = command("config", name, *(word for file in files for word in ("--patch", file))).stdout
    *_, default, first, second = (re.split(r" {2,}", line) for line in out.splitlines())
    assert (default, first) == (["default", '["-q"]'], ["1.yaml:1", '["--token"]', "added to the list"])
    assert second[1].endswith(', "-v"]') and "hunter2" not in out
