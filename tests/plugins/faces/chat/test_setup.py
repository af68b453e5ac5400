import json
import stat

import pytest

from rig.box import row
from rig.pty_chat import ENTER, ESCAPE
from rig.server import fails, json_reply
from seamline import SeamlineError, defaults
from seamline_plugins.faces.chat.setup import parse_base_url

long = pytest.mark.long

FIRST_QUESTION = "Where should the model come from?"


def save(model):
    with defaults.saving([{"id": "agent-loop", "config": {"model": model}}]):
        pass


def model_of(box, *flags):
    loop = row(box.dump(*flags), "agent-loop")
    return loop["config"]["model"], loop["origin"]["config"]["model"]


def test_the_default_beats_only_the_shipped_model(box):
    save("ollama/mine")
    assert model_of(box) == ("ollama/mine", "~/.seamline/default-model.yaml:5")
    profile = box.write("p.yaml", "{extends: chat, plugins: [{id: agent-loop, config: {model: vllm/named}}]}")
    assert model_of(box, "--profile", str(profile))[0] == "vllm/named"
    box.write("../home/.seamline/config.yaml", "plugins: [{id: agent-loop, config: {model: vllm/shared}}]")
    assert model_of(box)[0] == "vllm/shared"


@pytest.mark.parametrize("old", [None, "ollama/old"])
def test_a_default_that_does_not_work_is_taken_back(old):
    if old:
        save(old)
    with pytest.raises(SeamlineError), defaults.saving([{"name": "broken"}]):
        raise SeamlineError("COMPOSITION", "no")
    assert old in defaults.path().read_text() if old else not defaults.path().exists()


@pytest.mark.parametrize(
    "typed", ["localhost:8000", "http://localhost:8000/", "http://localhost:8000/v1/chat/completions"]
)
def test_a_url_may_be_typed_loosely(typed):
    assert parse_base_url(typed) == "http://localhost:8000/v1"


@pytest.mark.parametrize(
    "typed", ["ftp://host", "two words", "http://", "host:99999", "host:port", "http://me:pw@host"]
)
def test_what_is_no_url_is_refused(typed):
    with pytest.raises(SeamlineError, match="must be a URL"):
        parse_base_url(typed)


@long
def test_the_first_run_finds_a_server_then_sends_the_task_and_headless_follows(box, model, start, said):
    config = box.write("../home/.seamline/config.yaml", "# Mine.\nplugins: []\n")
    model.pages["/v1/models"] = json_reply({"data": [{"id": "small"}, {"id": "large"}]})
    screen = start("--profile", "chat", "my task").asks(FIRST_QUESTION).send("2")
    screen.asks("URL").send("no url").sees("must be a URL").asks("URL").send(model.url)
    screen.asks("large").send("lar").sees(
        f"The default model is now {model.url.split('/')[2]}/large", "done"
    ).wait_idle().quit()

    assert said() == ["my task"] and "authorization" not in model.headers[-1]
    assert config.read_text() == "# Mine.\nplugins: []\n"
    assert box.run("again").stdout == "done\n" and model.requests[-1]["model"] == "large"
    screen = start().wait_idle()
    assert FIRST_QUESTION not in screen.text

    first, second = model.url.split("/")[2], model.url.split("/")[2].replace("127.0.0.1", "localhost")
    screen.send("/setup").asks(FIRST_QUESTION).send("2").asks("URL").send(second).asks("large")
    screen.press(ENTER).sees("Choose one of the options first.").send("sma").sees(f"now {second}/small").wait_idle()
    screen.send("/model").asks("Which model?").send(f"{first} small").sees(f"The model is now {first}/small")


@long
def test_a_server_that_wants_a_key_gets_one(model, start):
    listing = json_reply({"data": [{"id": "guarded"}]})
    model.pages["/v1/models"] = lambda _: listing if model.received[-1].headers["authorization"] else fails(401, "no")
    screen = start().asks(FIRST_QUESTION).send("2").asks("URL").send(model.url).asks("wants a key")
    screen.press("sesame").sees("••••••").press(ENTER).asks("guarded").press(ENTER).sees("is now").wait_idle()
    screen.run("hello", "done")
    assert model.headers[-1]["authorization"] == "Bearer sesame" and b"sesame" not in screen.raw


@long
def test_a_key_is_typed_unseen_and_kept_only_in_auth_json(box, start):
    screen = start().asks(FIRST_QUESTION).press(ENTER).asks("Which vendor?").send("anth").asks("The key for anthropic")
    screen.press("Bearer sk-secret").sees("•" * 16).press(ENTER).sees("that is not a key").asks("The key for anthropic")
    screen.press("sk-secret").sees("•" * 9).press(ENTER).asks("Which model?").send("sonnet-4-6")
    screen.sees("is now anthropic/claude-sonnet-4-6").wait_idle().quit()

    auth = box.home / ".seamline/auth.json"
    assert json.loads(auth.read_text()) == {"anthropic": {"api_key": "sk-secret"}}
    assert stat.S_IMODE(auth.stat().st_mode) == 0o600 and b"secret" not in screen.raw
    assert [file for file in box.home.rglob("*") if file.is_file() and b"sk-secret" in file.read_bytes()] == [auth]


@long
def test_a_key_that_is_there_is_offered_and_the_embedded_model_too(box, start):
    screen = start(GEMINI_API_KEY="g").asks("1. google").sees("its key is in $GEMINI_API_KEY").press(ESCAPE)
    screen.sees("Cancelled.").wait_idle()
    assert not defaults.path().exists()
    screen.send("/setup").asks("4. A small model").send("4").sees("is now embedded/default").wait_idle()
    assert model_of(box)[0] == "embedded/default"


@long
def test_a_model_that_a_profile_names_starts_no_wizard(start):
    screen = start("--model", "anthropic/claude-sonnet-4-6").wait_idle()
    assert "cannot be used yet: set ANTHROPIC_API_KEY" in screen.text and FIRST_QUESTION not in screen.text
