import json
import socket
from urllib.parse import urlsplit

import pytest

from rig.box import eventually
from rig.messages import Api, request_body
from rig.server import fails, sse

SILENCE = sse(done=False) | {"then_repeat": b""}
BEGINNING = sse({"choices": [{"delta": {"content": "Well"}}]}, done=False)


def test_a_failure_after_the_first_chunk_is_an_error_event(api, model):
    model.script(BEGINNING | {"body": BEGINNING["body"] + 'data: {"error": {"message": "Overloaded"}}\n\n'})
    *before, last = api.events()
    assert before[-1]["delta"]["text"] == "Well"
    assert (last["type"], last["error"]["type"]) == ("error", "overloaded_error")


def test_a_silence_is_filled_with_pings(api, model):
    model.script(BEGINNING | {"then_repeat": b""})
    with api.streaming() as response:
        pings = (line for line in response.iter_lines() if line == "event: ping")
        assert next(pings) and next(pings)
    assert model.hung_up.wait(20)


@pytest.mark.long
def test_a_stream_begins_without_a_model_that_is_slow_to(box, model):
    model.script(SILENCE)
    with Api(box, "--set", "messages-api.status_wait=0.1", *model.flags) as api, api.streaming() as response:
        names = (line for line in response.iter_lines() if line.startswith("event:"))
        assert [next(names), next(names)] == ["event: message_start", "event: ping"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_hang_up_before_the_answer_closes_the_models_request(api, model, stream):
    model.script(SILENCE)
    body, url = json.dumps(request_body(stream=stream)), urlsplit(api.url)
    head = f"POST /v1/messages HTTP/1.1\r\nhost: {url.netloc}\r\nx-api-key: {api.token}\r\ncontent-length: {len(body)}"
    with socket.create_connection((url.hostname, url.port)) as connection:
        connection.sendall(f"{head}\r\n\r\n{body}".encode())
        assert eventually(lambda: model.requests)
    assert model.hung_up.wait(20)


def test_the_servers_wait_is_passed_on(api, model):
    model.script(fails(429, "Slow down.", {"retry-after": "6.5"}))
    assert api.ask(429, stream=True).headers["retry-after"] == "7"
