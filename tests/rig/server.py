"""A scripted model server, and Chat Completions replies as plain data. `protocols` has the other protocols."""

import json
import re

from seamline.testing import ModelServer, Response

ENDPOINT = re.compile(
    r"/v1/(chat/completions|responses|messages|.*:stream(GenerateContent|RawPredict)|.*/converse-stream)"
)


def sse(*events, done=True):
    body = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n" * done
    return {"status": 200, "headers": {"content-type": "text/event-stream"}, "body": body}


def chat(delta, finish):
    return sse(
        {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}},
    )


def says(text):
    return chat({"content": text}, "stop")


def calls(tool, raw=None, id="call_1", **arguments):
    function = {"name": tool, "arguments": json.dumps(arguments) if raw is None else raw}
    return chat({"tool_calls": [{"index": 0, "id": id, "type": "function", "function": function}]}, "tool_calls")


def parallel_calls(*wanted):
    """Return one reply that calls each of these (tool, arguments) pairs."""
    functions = [{"name": name, "arguments": json.dumps(input)} for name, input in wanted]
    listed = [{"index": at, "id": f"c{at}", "type": "function", "function": it} for at, it in enumerate(functions)]
    return chat({"tool_calls": listed}, "tool_calls")


def json_reply(value, status=200):
    return {"status": status, "headers": {"content-type": "application/json"}, "body": json.dumps(value)}


def fails(status, message, headers=None, **error):
    body = json.dumps({"error": {"message": message, **error}})
    return {"status": status, "headers": {"content-type": "application/json", **(headers or {})}, "body": body}


def as_response(reply):
    return Response(**{name: value for name, value in reply.items() if name in Response.__dataclass_fields__})


class Model(ModelServer):
    """Answers with the scripted replies in order, then repeats the last. A reply may be a function of the request."""

    def __init__(self):
        super().__init__()
        self.flags = ["--base-url", self.url, "--model", "test-model"]
        self.keywords = {"base_url": self.url, "model": "test-model"}
        self.pages = {}  # The replies for paths that are not model endpoints.
        self.probes = []  # The requests that asked about a model. `pages` answers them too.
        self.script(says("done"))

    def script(self, *replies):
        self.replies, self.requests, self.headers = replies, [], []

    def answer(self, request):
        if not (request.content and ENDPOINT.fullmatch(request.path.partition("?")[0])):
            page = self.pages.get(request.path) or fails(404, f"no such path: {request.path}")
            return as_response(page(request.content) if callable(page) else page)
        self.requests.append(body := request.json)
        self.headers.append(request.headers)
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        return as_response(reply(body) if callable(reply) else reply)

    def _answer_probe(self, request):
        self.probes.append(request)
        return Model.answer(self, request)

    def tool_result(self):
        """Return the last tool result that the model was shown, as text."""
        content = [m for m in self.requests[-1]["messages"] if m["role"] == "tool"][-1]["content"]
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
