import json
import stat

import pytest

from rig.box import parse_lines
from rig.terminal import Terminal


def stored(box):
    file = box.home / ".seamline/auth.json"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    return json.loads(file.read_text())


@pytest.mark.long
def test_login_status_and_logout_never_show_the_secret(box, model):
    box.env["GROQ_API_KEY"] = "secret-variable"
    runs = [box.run("auth", "login", "groq", input="\ufeffsecret-stored\r\n"), box.run("auth", "status")]
    assert "auth.json, ahead of $GROQ_API_KEY" in runs[1].stdout and "no: set OPENAI_API_KEY" in runs[1].stdout
    box.run("--set", f"openai-chat.routes.groq.base_url={model.url}", "--model", "groq/m", "hi")
    assert model.headers[0]["authorization"] == "Bearer secret-stored"
    runs += box.run("auth", "logout", "groq"), box.run("auth", "status", "groq", "--json")
    assert "a key in $GROQ_API_KEY" in runs[2].stdout and stored(box) == {}
    assert parse_lines(runs[3].stdout)[0]["sources"] == ["$GROQ_API_KEY"]
    assert not [run for run in runs if "secret" in run.stdout + run.stderr]


def test_on_a_terminal_the_key_is_asked_for_and_not_echoed(box):
    terminal = Terminal(box, "auth", "login", "anthropic")
    terminal.answer("not shown", "secret\n")
    assert terminal.finish() == 0 and "secret" not in terminal.screen
    assert stored(box) == {"anthropic": {"api_key": "secret"}}


def test_a_login_keeps_the_other_entries_and_a_link_and_status_runs_no_command(box):
    others = {"kimi": {"api_key": "!touch ran", "note": "mine"}}
    (real := box.write("../vault/keys.json", json.dumps(others))).chmod(0o600)
    (box.home / ".seamline").mkdir()
    (box.home / ".seamline/auth.json").symlink_to(real)
    box.run("auth", "login", "groq", input="key")
    assert stored(box) == json.loads(real.read_text()) == others | {"groq": {"api_key": "key"}}
    assert "a command in auth.json" in box.run("auth", "status").stdout and not (box.work / "ran").exists()


@pytest.mark.parametrize(
    ("route", "typed", "content", "said"),
    [
        ("grok", "key", "{}", 'Did you mean "groq"'),
        ("groq", "\n", "{}", "nothing was stored"),
        ("groq", "key", "{oops", "must be JSON"),
    ],
)
def test_a_login_that_fails_changes_nothing(box, route, typed, content, said):
    (file := box.write("../home/.seamline/auth.json", content)).chmod(0o600)
    assert said in box.run("auth", "login", route, input=typed, status=None).stderr
    assert file.read_text() == content
