import re

import pytest

from rig.agent import patch
from rig.command import command
from seamline import SeamlineError


def config(*arguments):
    """Each line as its cells."""
    return [re.split(r" {2,}", line) for line in command("config", *arguments).stdout.splitlines()]


def test_it_shows_what_each_layer_said_of_a_setting(box, monkeypatch):
    monkeypatch.setenv("STEPS", "40")
    box.write("../home/.seamline/config.yaml", "plugins: [{id: agent-loop, config: {max_steps: null}}]")
    own = patch("extends: headless\nplugins: [{id: agent-loop, config: {max_steps: 30}}]", "own.yaml")
    later = patch('plugins: [{id: agent-loop, config: {max_steps: "${STEPS:-5}"}}]')
    assert config("agent-loop.max_steps", "--profile", own, "--patch", later, "--max-steps", "50") == [
        ["agent-loop.max_steps = 50"],
        ["Model requests in one turn."],
        [""],
        ["LAYER (the last wins)", "VALUE"],
        ["default", "100"],
        ["own.yaml:2", "30"],
        ["~/.seamline/config.yaml:1", "deleted"],
        ["p.yaml:1", '"${STEPS:-5}"', "STEPS is set, so it is 40"],
        ["--max-steps", "50"],
    ]


def test_a_swap_of_the_plugin_shows_as_what_deleted_a_setting():
    first = patch("plugins: [{id: mine, name: compaction, config: {model: a/b}}]", "first.yaml")
    swap = patch("plugins: [{id: mine, name: agent-cli-codex}]")
    *_, given, deleted = config("mine.model", "--patch", first, "--patch", swap)
    assert given == ["first.yaml:1", "a/b"] and deleted == ["p.yaml:1", "deleted", "with all the row's settings"]


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("", ["limits.repeats", "5", "default"]),
        ("tool-fs.disabled", ["tool-fs.disabled", "false", "default"]),
        ("shell.name", ["shell", "bash", "shipped/base.yaml"]),
        ("tool-bash", ["tool-bash.disabled", "true", "--set"]),
        ("openai-chat.routes.groq", ["openai-chat.routes.groq.api_key_env", "GROQ_API_KEY", "shipped/vendors.yaml"]),
        ("openai-chat.routes.ollama.compat.stream_usage", ["default", "true"]),
        ('openai-chat.routes.groq.models."a.b".max_tokens', ["--set", "7"]),
    ],
)
def test_it_takes_nothing_a_row_or_any_depth_of_key(name, line):
    flags = "--set", "tool-bash.disabled=true", "--set", 'openai-chat.routes.groq.models."a.b".max_tokens=7'
    assert line in [[re.sub(r":\d+$", "", cell) for cell in cells] for cells in config(name, *flags)]


@pytest.mark.parametrize("key", ["", ".api_key", ".base_url", ".headers.x-team", ".catalog"])
def test_no_layer_shows_a_secret(monkeypatch, key):
    for name in ("A", "B", "C", "MY_TOKEN"):
        monkeypatch.setenv(name, "groq" if name == "MY_TOKEN" else "secret")
    row = "plugins: [{id: openai-chat, config: {routes: {lab: {%s}}}}]"
    old = patch(row % 'base_url: "http://me:secret@lab/v1", api_key: secret, headers: {x-team: secret}', "old.yaml")
    new = 'base_url: "http://lab/${A}/v1", api_key: "${B}", headers: {x-team: "${C}"}, catalog: "${MY_TOKEN}"'
    shown = str(config(f"openai-chat.routes.lab{key}", "--patch", old, "--patch", patch(row % new)))
    assert "p.yaml:1" in shown and "secret" not in shown and "groq" not in shown


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("max_steps", "Write agent-loop.max_steps."),
        ("agent-lop.model", 'Did you mean "agent-loop"?'),
        ("agent-loop.modle", 'Did you mean "agent-loop.model"?'),
    ],
)
def test_a_wrong_name_gets_the_right_one(name, said):
    with pytest.raises(SeamlineError, match=re.escape(said)):
        config(name)
