"""A client of the Messages API, and the parts of its requests."""

import json
import re

from rig.web import WebServer

TOOL = {"name": "clock", "description": "The time", "input_schema": {"type": "object", "properties": {}}}
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}}
USE = {"type": "tool_use", "id": "t1", "name": "clock", "input": {"city": "Oslo"}}
THINK = {"type": "adaptive"}


def user(*content):
    return {"role": "user", "content": [text(each) if isinstance(each, str) else each for each in content]}


def assistant(*content):
    return user(*content) | {"role": "assistant"}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def result(content="noon", id="t1", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **more}


def request_body(**fields):
    return {"model": "claude-opus-5", "max_tokens": 99, "messages": [user("Hi")]} | fields


class Api(WebServer):
    def ask(self, status=200, path="/v1/messages", headers=None, **fields):
        response = self.client.post(path, content=json.dumps(request_body(**fields)), headers=headers)
        assert response.status_code == status, response.text
        return response

    def refusal(self, **fields):
        error = self.ask(400, **fields).json()["error"]
        assert error["type"] == "invalid_request_error"
        return error["message"]

    def events(self, **fields):
        """Send a streaming request, and return its events without the pings."""
        return [event for event in parse_events(self.ask(stream=True, **fields).text) if event["type"] != "ping"]

    def streaming(self, **fields):
        return self.client.stream("POST", "/v1/messages", json=request_body(stream=True, **fields))


def parse_events(stream):
    frames = [re.fullmatch(r"event: (\w+)\ndata: (.*)", frame) for frame in stream.removesuffix("\n\n").split("\n\n")]
    events = [json.loads(frame[2]) for frame in frames]
    assert [event["type"] for event in events] == [frame[1] for frame in frames]
    return events


def header_values(response, header="seamline-ignored"):
    return set(response.headers.get_list(header, split_commas=True))
