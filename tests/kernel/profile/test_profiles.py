import codecs

import pytest

from rig.agent import dump_config, patch, problems, run
from rig.box import GREETER, flatten, routes, row
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel.profile.yaml_nodes import MAX_DEPTH

PROFILE = """\
# Приветствие
extends: base
plugins:
  - id: hi
    name: ./greeter.py
    config:
      greeting: |
        Grüße,
        世界
  - id: agent-loop
    config: {model: greeter/any}
"""
SAVED = {
    "clean": lambda text: text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "no-final-newline": lambda text: text.rstrip().encode(),
    "markers": lambda text: f"---\n{text}...\n\n\n".encode(),
}


def config(id, **flags):
    return row(dump_config(as_json=True, **flags), id)["config"]


@pytest.mark.parametrize("saved", SAVED)
async def test_a_profile_reads_the_same_however_it_was_saved(box, saved):
    box.write("Моя папка (2)/greeter.py", SAVED["bom"](GREETER.replace("\n", "\r\n")))
    profile = box.write("Моя папка (2)/agent.yaml", SAVED[saved](PROFILE))
    assert (await run(profile=profile)).text == "Grüße,\n世界\n"


def test_maps_merge_across_layers_and_one_inherited_entry_can_go(box):
    def lab(names):
        entries = ", ".join(f"{name}: {{base_url: 'http://{name}/v1'}}" for name in names)
        return f"plugins: [{{id: openai-chat, config: {{routes: {{{entries}}}}}}}]"

    box.write("../home/.seamline/config.yaml", lab("ab"))
    found = routes(dump_config(as_json=True, patch=patch(lab("c")), set="openai-chat.routes.groq=null"), "llm")
    assert {"a", "b", "c", "openai"} <= found
    assert "groq" not in found


def test_a_list_is_replaced():
    first = patch("plugins: [{id: approvals, config: {allow: {command: [ls, cat], read: [/a]}}}]")
    allow = config("approvals", patch=first, set="approvals.allow.command=[git]")["allow"]
    assert (allow["command"], allow["read"]) == (["git"], ["/a"])


def test_a_new_name_swaps_the_plugin_and_empties_its_config():
    first = patch("plugins: [{id: limits, config: {repeats: 9}}]", "first.yaml")
    swap = patch("plugins: [{id: limits, name: mock}]")
    assert list(config("limits", patch=[first, swap])) == ["replies"]


def test_keep_config_carries_the_settings_over_a_swap():
    first = patch("plugins: [{id: limits, config: {repeats: 9}}]", "first.yaml")
    patch("from seamline_plugins.agent.limits import *", "own.py")
    swap = patch("plugins: [{id: limits, name: ./own.py, keep_config: true, config: {tokens: 5}}]")
    assert config("limits", patch=[first, swap]).items() >= {"repeats": 9, "tokens": 5}.items()


def test_a_parent_shared_by_two_profiles_is_read_once():
    patch("extends: base\nplugins: [{id: limits, config: {repeats: 9}}]", "a.yaml")
    patch("extends: [./a.yaml, headless]", "both.yaml")
    assert config("limits", profile="both.yaml")["repeats"] == 9


def test_a_users_profile_may_extend_the_shipped_one_of_its_name(box):
    box.write("../home/.seamline/profiles/headless.yaml", "extends: headless\nplugins: [{name: mock}]")
    assert {"mock", "openai"} <= routes(dump_config(as_json=True), "llm")


def test_home_config_for_a_row_that_is_not_here_is_skipped_and_the_dump_says_so(box):
    box.write("../home/.seamline/config.yaml", "plugins: [{id: web, config: {port: 1}}]")
    assert not problems()
    assert 'config.yaml:1: skipped, because this profile has no row "web"' in dump_config()


def test_nothing_in_the_working_directory_is_loaded_unless_named(box):
    box.write("trap.py", "open('ran', 'w')")
    for name in ("headless.yaml", "base.yaml", "seamline.yaml", ".seamline/config.yaml", "profiles/headless.yaml"):
        box.write(name, f"plugins: [{{name: '{box.work}/trap.py'}}]")
    box.write("yaml.py", "open('ran', 'w')")
    whole_process = box.start("--dump-config")
    assert "agent-loop" in whole_process.communicate()[0] and not (box.work / "ran").exists()


def test_a_disabled_row_needs_neither_its_plugin_nor_its_variables():
    assert not problems("plugins: [{name: not-installed, disabled: true, config: {key: '${UNSET}'}}]")


@pytest.mark.parametrize(
    ("setting", "key", "value"),
    [
        ("agent-loop.system=a: b #c", "system", "a: b #c"),
        ("agent-loop.system=1.10", "system", "1.10"),
        ("agent-loop.system='null'", "system", "null"),
        ("agent-loop.thinking=off", "thinking", "off"),
        ("agent-loop.max_steps='7'", "max_steps", 7),
        ("agent-loop.max_steps=7", "max_steps", 7),
        ({"agent-loop.temperature": 0.5}, "temperature", 0.5),
    ],
)
def test_set_takes_text_as_typed(setting, key, value):
    assert config("agent-loop", set=setting)[key] == value


def test_set_reaches_a_key_with_a_dot_and_can_disable_a_row():
    settings = ['openai-chat.routes.openai.models."gpt-4.1".max_tokens=5', "tool-bash.disabled=true"]
    dump = dump_config(as_json=True, set=settings)
    assert row(dump, "openai-chat")["config"]["routes"]["openai"]["models"]["gpt-4.1"]["max_tokens"] == 5
    assert "bash" not in routes(dump, "tools")


def test_a_nested_row_is_changed_by_its_id_alone():
    tree = patch("plugins: [{id: outer, plugins: [{id: inner, plugins: [{name: mock}]}]}]", "tree.yaml")
    dump = dump_config(as_json=True, patch=[tree, patch("plugins: [{id: mock, config: {replies: [x]}}]")])
    assert [each["id"] for each in flatten([row(dump, "outer")])] == ["outer", "inner", "mock"]
    assert row(dump, "mock")["config"] == {"replies": ["x"]}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("plugin: []", "p.yaml:1: a profile has no key 'plugin'. Did you mean \"plugins\"?"),
        ("extends: headles", 'Did you mean "headless"?'),
        ("plugins: [{id: agent-loop, config: {system: Review, be kind}}]", '"agent-loop.be kind" has no value'),
        ("plugins: [{id: agent-loop, config: {api_key:sk-1}}]", '"agent-loop.api_key:…" has no value'),
        ("plugins:\n- id: approvals\n  config:\n    deny:\n", 'p.yaml:4: "approvals.deny" has no value'),
        ("plugins: [{id: agent-loop, config: {sytem: null}}]", 'Did you mean "system"?'),
        ("plugins: [{id: approvals, config: {deny: {command: rm}}}]", "such as [one]"),
        ("- name: mock", 'under "plugins:"'),
        ("plugins: [mock]", "a row is a mapping"),
        ("plugins: [{id: limits, disable: true}]", 'Did you mean "disabled"?'),
        ("plugins: [{id: limits, disabled: no}]", "disabled is true or false"),
        ("plugins: [{id: agent-loop, config: {modle: x}}]", "agent-loop.modle: there is no such setting. Did you mean"),
        ("plugins: [{id: agent-loop, config: {thinking: hihg}}]", 'Did you mean "high"?'),
        ("plugins: [{id: agent-loop, config: {max_steps: 0}}]", "agent-loop.max_steps: Input should be greater"),
        ("plugins: [{id: agent-loop, config: {model: null}}]", "agent-loop.model: this setting is required"),
        ("plugins: [{id: agent-loop, config: {system: '${TOKEN}'}}]", "agent-loop.system: the variable TOKEN is not"),
        ("plugins: [{id: openai-chat, config: {routes: {a: {base_url: host}}}}]", "routes.a.base_url: this must be"),
        ("plugins:\n- name: mock\n- name: mock", 'p.yaml:3: the id "mock" is already used at p.yaml:2'),
        ("plugins: [{id: b, plugins: [{id: fs, name: fs-local}]}]", "Ids are unique in the whole tree"),
        ("plugins: [{id: b, plugins: [], config: {a: 1}}]", "names no plugin"),
        ("plugins: [{id: b, plugins: [], isolate: [shel]}]", 'Did you mean "shell"?'),
        ("plugins: [{id: b, plugins: [], prefix: 'a b'}]", "a prefix is a letter"),
        ("plugins: [{id: shell, disabled: true}]", 'Enable "shell", which p.yaml:1 disables'),
    ],
)
def test_a_mistake_names_its_place_and_its_fix(text, said):
    assert said in problems(text)


@pytest.mark.parametrize(
    ("keywords", "said"),
    [
        ({"set": "agent-loop.config.model=a"}, 'Leave out "config"'),
        ({"set": "openai-chat.routes.groq.models.a-4.1.images=true"}, "double quotes"),
        ({"set": "agent-loop.system=[a] b"}, "read as YAML"),
        ({"base_url": "http://lab", "api": "x"}, "Check --api"),
        ({"set": "model"}, "ID.KEY=VALUE"),
        ({"set": "agent.model=a"}, "agent-loop"),
        ({"api": "x"}, "--base-url"),
    ],
)
def test_a_mistake_in_a_flag_names_the_flag(keywords, said):
    found = problems(**keywords)
    assert found.startswith("--")
    assert said in found


def test_extends_has_a_limit_of_depth():
    for level in range(MAX_DEPTH + 5):
        patch(f"extends: ./{level + 1}.yaml", f"{level}.yaml")
    assert f"more than {MAX_DEPTH} files deep" in problems(profile="0.yaml")


def test_an_overlay_given_as_the_profile_says_how_to_use_it():
    assert "--patch" in problems(profile="mock")


def test_set_reaches_a_row_whose_id_is_a_path(box):
    box.write("greeter.py", GREETER)
    row_id = "./greeter.py"
    assert (
        config(row_id, patch=patch(f"plugins: [{{name: {row_id}}}]"), set=f"{row_id}.greeting=Hej")["greeting"] == "Hej"
    )


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ("{name: bash, disabled: true}", '"shell" still runs'),
        ("{name: tool-bsh, disabled: true}", '"tool-bash" still runs'),
        ("{id: approvals, config: {deny: {tool: [Bash, edit]}}}", "has Bash, which matches no tool"),
        ("{id: openai-chat, config: {routes: {groq: {api_key: $MY_KEY}}}}", "A variable is ${NAME}"),
    ],
)
def test_a_row_that_does_not_do_what_it_seems_to_is_a_warning_in_a_run_too(box, row, said):
    assert said in box.run("--patch", "mock", "--patch", patch(f"plugins: [{row}]"), "hi").stderr


@pytest.mark.parametrize(("id", "is_said"), [("approval", True), ("tool-pwsh", False), ("sandbox", False)])
def test_a_misspelt_row_of_the_home_config_is_a_warning_in_a_run_too(box, id, is_said):
    box.write("../home/.seamline/config.yaml", f"plugins: [{{id: {id}, disabled: true}}]")
    assert ("skipped, because" in str(compose(Flags()).profile.notices.lines())) == is_said
    assert "skipped, because" in dump_config()


@pytest.mark.parametrize("name", ["nope/x", "no-such-model"])
def test_the_dump_warns_of_a_model_that_a_run_would_not_find(name):
    assert f'has its model, "{name}"' in dump_config(model=name) and "warning" not in dump_config(model="haiku")


def test_a_bad_value_from_a_variable_names_the_variable(monkeypatch):
    monkeypatch.setenv("HEAT", "hot")
    assert "It comes from ${HEAT}." in problems(set="agent-loop.temperature=${HEAT:-1}")


def test_deleting_what_is_not_there_is_a_warning():
    assert "routes.grok: there was nothing" in dump_config(set="openai-chat.routes.grok=null")
    assert "warning" not in dump_config(model="groq/m", set=["agent-loop.system=null", "tool-bash.shell=null"])


def test_home_config_reaches_a_row_that_a_patch_adds_and_the_patch_has_the_last_word(box):
    (box.home / ".seamline").mkdir()
    (box.home / ".seamline/config.yaml").write_text("plugins: [{id: more, config: {tokens: 5, repeats: 7}}]")
    added = patch("plugins: [{id: more, name: limits, config: {repeats: 9}}]")
    config = row(dump_config(as_json=True, patch=added), "more")["config"]
    assert (config["tokens"], config["repeats"]) == (5, 9) and "skipped" not in dump_config(patch=added)


def test_a_name_with_a_star_stands_for_a_row_for_each_plugin_so_named():
    rows = patch("""
        plugins:
          - {name: agent-cli-co*, config: {timeout: 5}}
          - {id: dex, config: {model: m}}
    """)
    dump = dump_config(as_json=True, patch=rows)
    assert [each["id"] for each in dump["seams"]["subagents"]["providers"]] == ["debuddy", "dex", "pilot"]
    assert [row(dump, "dex")["config"][key] for key in ("timeout", "model")] == [5, "m"]
    assert 'p.yaml:1: no installed plugin has a name such as "agent-cil-*"' in problems("plugins: [name: agent-cil-*]")


def test_home_config_may_not_have_an_id_twice_even_for_a_row_that_is_not_here(box):
    (box.home / ".seamline").mkdir()
    (box.home / ".seamline/config.yaml").write_text("plugins: [{id: web, disabled: true}, {id: web, config: {}}]")
    assert 'the id "web" is already used' in problems()
