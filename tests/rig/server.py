"""A scripted model server on loopback. The replies here are Chat Completions; `dialects` has the other protocols."""

import json
import re
import socket
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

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


def gives(value, status=200):
    return {"status": status, "headers": {"content-type": "application/json"}, "body": json.dumps(value)}


def fails(status, message, headers=None, **error):
    body = json.dumps({"error": {"message": message, **error}})
    return {"status": status, "headers": {"content-type": "application/json", **(headers or {})}, "body": body}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["content-length"]))
        if not ENDPOINT.fullmatch(self.path.partition("?")[0]):
            return self.do_GET(content)
        self.server.clients.add(self.client_address)
        self.server.seen.append((self.path, self.headers, content))
        return self.send(self.server.answer(json.loads(content), self.headers))

    def do_GET(self, content=b""):
        self.server.seen.append((self.path, self.headers, content))
        page = self.server.pages.get(self.path) or fails(404, f"no such path: {self.path}")
        self.send(page(content) if callable(page) else page)

    def send(self, reply):
        self.send_response(reply["status"])
        for name, value in {**reply["headers"], "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        body = reply["body"] if isinstance(reply["body"], bytes) else reply["body"].encode()
        cuts = [0, *reply.get("split_at", ()), len(body)]
        for start, end in pairwise(cuts):
            if end > start:
                self.wfile.write(b"%x\r\n%s\r\n" % (end - start, body[start:end]))
                time.sleep(0.01 * (end < len(body)))
        while filler := reply.get("then_repeat"):  # Ends when the client hangs up.
            self.wfile.write(b"%x\r\n%s\r\n" % (len(filler), filler))
            time.sleep(0.01 * (len(filler) < 1000))
        if reply.get("drop"):
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
        else:
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Model(ThreadingHTTPServer):
    """Answers with the scripted replies in order, then repeats the last. A reply may be a function of the request."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.flags = ["--base-url", self.url, "--model", "test-model"]
        self.keywords = {"base_url": self.url, "model": "test-model"}
        self.clients = set()
        self.pages = {}  # What other paths answer.
        self.seen = []  # The path, headers and bytes of every request.
        self.hung_up = threading.Event()
        self.script(says("done"))
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def script(self, *replies):
        self.replies, self.requests, self.headers = replies, [], []

    def answer(self, request, headers):
        self.requests.append(request)
        self.headers.append(headers)
        reply = self.replies[min(len(self.requests), len(self.replies)) - 1]
        return reply(request) if callable(reply) else reply

    def tool_result(self):
        """The last tool result that the model was shown, as text."""
        content = [m for m in self.requests[-1]["messages"] if m["role"] == "tool"][-1]["content"]
        return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)

    def handle_error(self, *_):
        self.hung_up.set()
