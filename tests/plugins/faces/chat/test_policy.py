"""Routes that a policy closes."""

import pytest

from rig.project import only_routes
from rig.pty_chat import CTRL_U, ENTER, ESCAPE
from rig.server import json_reply
from seamline import defaults

pytestmark = pytest.mark.long


def test_a_closed_route_is_not_offered_and_cannot_be_chosen(box, start):
    box.env["ANTHROPIC_API_KEY"] = "a-key-for-the-test"
    chat = start("--patch", "mock", *only_routes(box, "mock")).wait_idle()
    chat.send("/model").asks("Which model?")
    assert "anthropic" not in chat.text
    chat.press(ESCAPE).wait_idle().type("/model anthropic/claude-sonnet-4-6").press(ENTER)
    chat.sees('the policy at policy.yaml:1 does not allow the route "anthropic"').wait_idle()
    chat.press(CTRL_U).run("Hello", "This is the mock model").quit()


def test_the_first_run_offers_only_the_vendors_that_are_allowed(box, start):
    box.env["ANTHROPIC_API_KEY"] = "a-key-for-the-test"
    chat = start(*only_routes(box, "openai", "groq")).asks("Where should the model come from?")
    assert "A policy does not allow anthropic" in chat.text and "its key is in" not in chat.text
    menu = chat.press(ENTER).asks("Which vendor?").text.rpartition("Which vendor?")[2]
    assert "groq" in menu and "anthropic" not in menu


@pytest.mark.parametrize("flags", [["--patch", "mock"], []], ids=["a model is named", "the default is used"])
def test_a_server_that_the_policy_does_not_list_leaves_the_model_alone(box, start, model, flags):
    box.env["OPENAI_API_KEY"] = "a-key-for-the-test"
    model.pages["/v1/models"] = json_reply({"data": [{"id": "local"}]})
    chat = start(*flags, *only_routes(box, "mock", "openai")).wait_idle().run("/model openai/chosen", "is now")
    chat.send("/setup").asks("Where should").send("3").asks("URL?").send(model.url).asks("Which model?").press(ENTER)
    chat.sees("policy.yaml:1").wait_idle()
    assert "openai/chosen" in chat.window.rpartition("\n")[2]
    assert defaults.path().exists() == ("Saved as the default, but" in chat.text) == bool(flags)
    assert "default model is now" not in chat.text


def test_the_first_run_is_reached_although_the_shipped_model_is_closed(box, start):
    box.env["ANTHROPIC_API_KEY"] = "a-key-for-the-test"
    chat = start(*only_routes(box, "anthropic")).asks("Where should the model come from?")
    chat.press(ENTER).asks("Which model?").send("claude-haiku-4-5").sees("The default model is now anthropic/")
