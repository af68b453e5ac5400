import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import dump_config, patch, problems
from rig.box import PYTHON, flatten, row
from rig.terminal import Terminal
from seamline._util import variables

texts = st.text(st.characters(exclude_categories=["Cs"]), max_size=10) | st.sampled_from(
    ["no", "null", "1.10", "~", "a: b", "#c", "${X}", "$${", "- a", "1e3", "true", "a:", "<<", "x\n"]
)
inputs = st.recursive(
    texts | st.integers(-9, 9) | st.booleans(), lambda inner: st.lists(inner, max_size=2), max_leaves=3
)

SECRETS = """
    plugins:
      - id: openai-chat
        config:
          routes:
            lab:
              base_url: http://me:secret-1@lab/v1
              api_key: ${LAB_KEY:-secret-2}
              headers: {x-team: secret-3}
              api_kye: secret-4
            more:
              base_url: http://secret-6@lab/v1?api-key=secret-7
              api_key: secret-8${X:-}
              api_key_env: secret-9
              headers: {cookie: "sid=secret-10; user=${HOME}", authorization: "Bearer ${HOME}"}
      - {name: ./absent.py, disabled: true, config: {token: secret-5}}
"""


def shape(**flags):
    dump = dump_config(as_json=True, **flags)
    assert not dump["errors"]
    return [{**each, "origin": None, "plugins": None} for each in flatten(dump["plugins"])], dump["seams"]


@settings(max_examples=25)
@given(texts.map(variables.escape), st.dictionaries(texts, inputs, max_size=2), st.booleans())
def test_a_dump_composes_to_the_same_tree(system, input, unfold):
    flags = {"patch": "mock", "set": {"agent-loop.system": system, "mock.replies": [{"tool": "t", "input": input}]}}
    assert shape(profile=patch(dump_config(unfold=unfold, **flags))) == shape(**flags)


@pytest.mark.parametrize(
    "change",
    [
        "{id: openai-chat, config: {routes: {groq: null}}}",
        "{id: openai-chat, config: {routes: {groq: {base_url: 'http://proxy/v1'}}}}",
        "{id: openai-chat, config: {routes: {mistral: {compat: null}}}}",
        "{id: google, config: {routes: {google: null}}}",
        "{id: anthropic, prefix: a_}",
        "{id: openai-chat, disabled: true}, {name: mock}",
        "{id: b, isolate: [fs], prefix: b_, plugins: [{id: b-fs, name: fs-local}, {id: b-tools, name: tool-fs}]}",
    ],
)
def test_folding_loses_no_change(change):
    flags = {"patch": patch(f"plugins: [{change}]")}
    assert shape(profile=patch(dump_config(**flags), "dumped.yaml")) == shape(**flags)


def test_each_value_has_its_origin_and_defaults_are_shown():
    flags = {"patch": patch("plugins:\n  - id: agent-loop\n    config: {retries: 1}"), "max_steps": 9}
    text = dump_config(**flags)
    for line in (r"retries: 1 +# p.yaml:3", r"max_steps: 9 +# --max-steps", r"idle_timeout: 300 +# default"):
        assert re.search(line, text)
    assert row(dump_config(as_json=True, **flags), "agent-loop")["origin"]["config"]["retries"] == "p.yaml:3"


def test_shipped_routes_are_folded_unless_asked_for():
    assert "api.groq.com" not in dump_config()
    assert "api.groq.com" in dump_config(unfold=True)


@pytest.mark.parametrize("as_json", [False, True])
def test_no_secret_is_shown_even_in_a_broken_or_disabled_row(as_json):
    text = str(dump_config(as_json=as_json, patch=patch(SECRETS)))
    assert all(kept in text for kept in ("${LAB_KEY:-<masked>}", "Bearer ${HOME}", "<masked>${HOME}"))
    assert "secret-" not in text + problems(SECRETS)


@pytest.mark.parametrize(
    "setting",
    [
        *(f"api_key={key}" for key in ("sk-1", "sk-${HOME}", "${HOME}-sk", "${X:-sk}")),
        *(f"base_url=http://{rest}" for rest in ("me:sk@lab/v1", "sk@lab/v1", "lab/v1?key=sk")),
    ],
)
def test_a_masked_value_is_refused_on_load(setting):
    assert "was masked by --dump-config" in problems(
        profile=patch(dump_config(set=f"openai-chat.routes.groq.{setting}"))
    )


def test_a_broken_composition_shows_what_it_can_and_fails(box):
    result = box.run("--dump-config", "--set", "shell.disabled=true", status=2)
    assert re.search(r"# shell +← nobody +→ tool-bash", result.stdout)
    assert '"tool-bash" needs the "shell" service' in result.stderr


def test_text_from_a_profile_cannot_drive_the_terminal():
    text = dump_config(patch=patch('plugins: [{id: "\\e[2J\\nx", name: mock, config: {replies: ["\\e]0;x\\a"]}}]'))
    assert "\x1b" not in text
    assert not problems(profile=patch(text, "dumped.yaml"))


def test_on_a_terminal_it_is_coloured_and_fits_a_tall_window(box):
    terminal = Terminal(box, "--dump-config")
    assert terminal.finish() == 0
    assert "\x1b[36m" in terminal.screen
    assert terminal.screen.count("\n") <= 72
    box.env["NO_COLOR"] = "1"
    plain = Terminal(box, "--dump-config")
    plain.finish()
    assert plain.screen.replace("\r", "") == re.sub(r"\x1b\[\d+m|\r", "", terminal.screen)


def test_a_dump_does_not_import_what_only_a_run_needs(box):
    code = "import sys, seamline; seamline.Harness(); print(*{'httpx', 'regex', 'mistralrs'} & set(sys.modules))"
    assert box.run("-c", code, program=PYTHON).stdout == "\n"


def test_seams_prints_the_map_alone_in_three_forms(box):
    assert all(f"# {line}\n" in dump_config() for line in box.run("seams").stdout.splitlines())
    assert json.loads(box.run("seams", "--json").stdout) == dump_config(as_json=True)["seams"]
    chart = box.run("seams", "--mermaid", "--patch", patch("plugins: [{id: 'a\"]-->b', name: mock}]")).stdout
    nodes = {label: node for node, label in re.findall(r'(n\d+)\(?\["(.*?)"', chart)}
    edges = re.sub(r'\(?\[".*?"\]\)?(:::seam)?', "", chart)
    assert f"{nodes['a#34;#93;--#62;b']} --> {nodes['llm']}\n" in edges
    assert f"{nodes['llm']} --> {nodes['agent-loop']}\n" in edges
