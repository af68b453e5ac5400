import json

import pytest

from rig.messages import IMAGE, THINK, TOOL, assistant, request_body, result, text, user
from rig.protocols import EVENTS, Thought, Use, reply
from rig.server import calls, fails, says

pytestmark = pytest.mark.long


@pytest.fixture
def sdk():
    import anthropic

    return anthropic


@pytest.fixture
def client(sdk, api):
    with sdk.Anthropic(base_url=api.url, api_key=api.token, max_retries=0, _strict_response_validation=True) as client:
        yield client


@pytest.fixture(params=["whole", "streamed"])
def create(request, client):
    def streamed(**fields):
        with client.messages.stream(**fields) as stream:
            return stream.get_final_message()

    return lambda **fields: (client.messages.create if request.param == "whole" else streamed)(**request_body(**fields))


def test_the_client_gets_text_and_usage(create):
    message = create()
    assert ([block.text for block in message.content], message.stop_reason) == (["Hello"], "end_turn")
    assert (message.usage.input_tokens, message.usage.output_tokens) == (10, 5)


def test_the_client_sends_images_and_runs_a_tool(create, model):
    model.script(calls("clock", city="Oslo"), says("Noon."))
    messages = [user("Where is this?", IMAGE)]
    first = create(messages=messages, tools=[TOOL])
    [call] = first.content
    assert (first.stop_reason, call.name, call.input) == ("tool_use", "clock", {"city": "Oslo"})
    messages += [assistant(call), user(result([text("12:00"), IMAGE], call.id))]
    assert create(messages=messages, tools=[TOOL]).content[0].text == "Noon."
    assert model.tool_result() == "12:00" and json.dumps(model.requests[1]).count("data:image/png;base64,UE5H") == 2


@pytest.mark.parametrize("thinking", [{}, {"thinking": THINK}], ids=["unasked", "asked"])
@pytest.mark.parametrize("protocol", EVENTS)
def test_a_signature_comes_back_through_the_client_to_its_own_model_alone(create, model, protocol, thinking):
    model.script(reply(protocol, Thought("Hm", "U0VDUkVU"), "Looking.", Use("t1", "clock", '{"city": "Oslo"}')))
    fields = {"model": f"my-{protocol}/m", "tools": [TOOL], **thinking}
    content = create(**fields).content
    assert (content[-1].input, content[0].type) == ({"city": "Oslo"}, "thinking" if thinking else "text")
    messages = [user("Hi"), assistant(*content), user(result(id=content[-1].id))]
    create(messages=messages, **fields)
    create(messages=messages, **fields | {"model": f"my-{protocol}/other"})
    assert ["U0VDUkVU" in json.dumps(sent) for sent in model.requests] == [False, True, False]


def test_the_signature_of_a_plain_answer_comes_back_too(create, model):
    model.script(reply("anthropic", Thought("Hm", "U0VDUkVU"), "Hello"))
    fields = {"model": "my-anthropic/m", "thinking": THINK}
    create(messages=[user("Hi"), assistant(*create(**fields).content), user("Again")], **fields)
    signed = {"type": "thinking", "thinking": "Hm", "signature": "U0VDUkVU"}
    assert model.requests[1]["messages"][1] == assistant(signed, "Hello")


def test_the_client_counts_tokens_without_a_request_to_the_model(client, model):
    def count(words, **more):
        return client.messages.count_tokens(model="any", messages=[user(words)], **more).input_tokens

    assert 0 < count("Hi") < count("Hi", tools=[TOOL]) < 900 < count("word " * 1000) < 1500
    assert not model.requests


@pytest.mark.parametrize(
    ("failure", "kind", "status", "type", "said"),
    [
        (fails(400, "Bad."), "BadRequestError", 400, "invalid_request_error", "Bad."),
        (fails(400, "maximum context length"), "BadRequestError", 400, "invalid_request_error", "prompt is too long"),
        (fails(401, "Wrong key."), "InternalServerError", 502, "api_error", "your token is right"),
        (fails(402, "Pay up."), "PaymentRequiredError", 402, "billing_error", "Pay up."),
        (fails(404, "model not found"), "NotFoundError", 404, "not_found_error", "model not found"),
        (fails(429, "Slow down."), "RateLimitError", 429, "rate_limit_error", "Slow down."),
        (fails(500, "Oops."), "InternalServerError", 502, "api_error", "Oops."),
        (fails(503, "Busy."), "OverloadedError", 529, "overloaded_error", "Busy."),
    ],
)
def test_the_client_raises_the_error_that_fits(sdk, create, model, failure, kind, status, type, said):
    model.script(failure)
    with pytest.raises(sdk.APIStatusError, match=said) as raised:
        create()
    error = raised.value
    assert (error.__class__.__name__, error.status_code, error.body["error"]["type"]) == (kind, status, type)


def test_the_client_tells_a_wrong_token_from_a_wrong_key_and_retries_only_what_may_pass(sdk, client, model):
    with pytest.raises(sdk.AuthenticationError):
        client.with_options(api_key="a-wrong-token").messages.create(**request_body())
    model.script(fails(429, "Slow down.", {"retry-after": "0.2"}), fails(401, "Wrong key."), says("Hello"))
    with pytest.raises(sdk.InternalServerError):
        client.with_options(max_retries=5).messages.create(**request_body())
    assert len(model.requests) == 2
