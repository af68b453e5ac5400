import json
import re
from functools import cache
from pathlib import Path

import yaml
from hypothesis import given
from hypothesis import strategies as st

from fuzz.mutations import damaged, examples, mutated
from rig.agent import dump_config
from rig.box import flatten

PROFILE = b"""\
extends: [headless, mock]
plugins:
  - id: agent-loop
    config: {system: "Be ${MOOD:-kind}.", max_steps: 9, temperature: 0.5, stop: [END]}
  - id: openai-chat
    config:
      routes:
        groq: null
        lab:
          base_url: http://lab/v1
          api_key: ${HOME}
          compat: {lacks: [temperature]}
          models: {m: {context_window: 8000, thinking: [low], cost: {input: 1, output: 2}}}
  - id: mock
    config: {replies: [Hi, {tool: read, input: {path: a}}]}
  - id: approvals
    config: {allow: {command: [git diff], read: ["*.md"]}}
  - {id: tool-bash, disabled: true}
  - id: far
    isolate: [fs]
    prefix: far_
    plugins: [{id: far-fs, name: fs-local}, {id: far-tools, name: tool-fs}]
"""
WORDS = [
    *("id", "name", "config", "plugins", "extends", "disabled", "isolate", "prefix", "base", "p.yaml", "./p.yaml"),
    *("fs", "llm", "tools", "mock", "agent-loop", "tool-*", "./x.py", "~no-user/x", ".", "a/b", "a.b", "[", "**", "("),
    *("${HOME}", "${UNSET}", "${UNSET:-}", "${UNSET:-1}", "${", "$${", "null", "no", "1.10", "<<", "http://[", "# a"),
]
SYNTAX = [b"&a ", b"*a", b"<<: ", b"!!binary ", b"!x ", b"? ", b"---\n", b"|\n", b"%YAML", b"\t", b'"\\ud800"', b"${"]
OVERLAYS = ["web", "sandbox", "ssh", "lsp", "otel", "fetch", "terminals", "search-exa", "bedrock", "vertex", "fleet"]


@cache
def shipped_rows(overlay):
    """Profiles that each spell out the settings of one row."""
    extends = ["base", overlay]
    Path("p.yaml").write_text(json.dumps({"extends": extends}))
    rows = [row for row in flatten(dump_config(as_json=True, profile="p.yaml")["plugins"]) if row["config"]]
    rows = [row for row in rows if len(json.dumps(row["config"])) < 2000]
    return [({"extends": extends}, row["id"], row["config"]) for row in rows]


@st.composite
def odd_settings(draw):
    profile, id, config = draw(st.sampled_from(shipped_rows(draw(st.sampled_from(OVERLAYS)))))
    return profile | {"plugins": [{"id": id, "config": draw(mutated(config, WORDS))}]}


def tree_of(dump):
    rows = [row | {"origin": None, "plugins": len(row["plugins"])} for row in flatten(dump["plugins"])]
    return json.dumps([rows, dump["seams"], dump["errors"]], sort_keys=True, indent=1)


def check(content):
    Path("p.yaml").write_bytes(content)
    dump, text = dump_config(as_json=True, profile="p.yaml"), dump_config(profile="p.yaml")
    for error in dump["errors"]:
        assert not re.search(r"INTERNAL|[a-z](Error|Exception): ", error), error
    if not dump["errors"] and "<masked>" not in text:
        Path("dumped.yaml").write_text(text, encoding="utf-8")
        assert tree_of(dump_config(as_json=True, profile="dumped.yaml")) == tree_of(dump)


@examples(4)
@given(damaged(PROFILE, SYNTAX))
def test_any_bytes_are_clear_errors_or_a_tree_that_survives_its_dump(content):
    check(content)


@examples(4)
@given(mutated(yaml.safe_load(PROFILE), WORDS) | odd_settings())
def test_any_document_is_clear_errors_or_a_tree_that_survives_its_dump(document):
    check(yaml.safe_dump(document, sort_keys=False).encode())
