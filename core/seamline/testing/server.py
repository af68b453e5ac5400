"""A scripted model server on loopback."""

from __future__ import annotations

import json
import socket
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from email.message import Message as Headers
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, pairwise
from typing import Any, NamedTuple, Self

from seamline._util import Json
from seamline.llm import Message, Reasoning, Reply, Text, ToolCall, Usage
from seamline.scripted import Calls
from seamline.wire.adapter import PROBE_HEADER


@dataclass(frozen=True)
class Response:
    """An HTTP response for `ModelServer.script`. The last three fields simulate network faults."""

    body: bytes | str = b""
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=lambda: {"content-type": "application/json"})
    split_at: Sequence[int] = ()  # The offsets at which the body is cut into separate writes.
    then_repeat: bytes | None = None  # Sent after the body until the client disconnects. b"" just waits.
    drop: bool = False  # Whether to cut the connection without ending the response.

    @property
    def content(self) -> bytes:
        return self.body if isinstance(self.body, bytes) else self.body.encode()


class Received(NamedTuple):
    """A request that the server received."""

    path: str
    headers: Headers  # Names are case-insensitive.
    content: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.content)


def events(*objects: object, done: bool = False) -> Response:
    """Return a response of server-sent events, with one JSON object in each. `done` adds a final `[DONE]`."""
    texts = [json.dumps(each, ensure_ascii=False) for each in objects]
    if done:
        texts.append("[DONE]")
    return Response("".join(f"data: {text}\n\n" for text in texts), headers={"content-type": "text/event-stream"})


def lines(*objects: object) -> Response:
    """Return a response with one JSON object on each line."""
    body = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in objects)
    return Response(body, headers={"content-type": "application/x-ndjson"})


def as_chat(reply: Reply) -> Response:
    """Encode a reply in OpenAI's Chat Completions format, which most servers speak."""
    choices: list[Json] = [{"index": 0, "delta": delta, "finish_reason": None} for delta in _chat_deltas(reply)]
    choices.append({"index": 0, "delta": {}, "finish_reason": reply.finish.replace("-", "_")})
    usage = reply.usage
    counts = {"prompt_tokens": usage.total - usage.output, "completion_tokens": usage.output}
    last = {"choices": [], "usage": counts | {"prompt_tokens_details": {"cached_tokens": usage.cache_read}}}
    return events(*({"choices": [choice]} for choice in choices), last, done=True)


def _chat_deltas(reply: Reply) -> Iterator[Json]:
    yield {"role": "assistant"}
    for block in reply.message.content:
        if isinstance(block, Text | Reasoning):
            yield from ({"content" if isinstance(block, Text) else "reasoning": half} for half in _halves(block.text))
        elif isinstance(block, ToolCall):
            at = {"index": reply.message.tool_calls.index(block)}
            opening = {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": ""}}
            yield {"tool_calls": [at | opening]}
            yield from ({"tool_calls": [at | {"function": {"arguments": half}}]} for half in _halves(block.arguments))


def _halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


Scripted = Response | str | Calls | Sequence[str | Calls]


class ModelServer:
    """A model server, started by `with`. It sends the scripted replies in order on any path, then repeats the last."""

    def __init__(self) -> None:
        self._server = _Server(self)
        self._replies: Sequence[Scripted | Callable[[Received], Scripted]] = ["Done."]
        self._order, self._ids = count(), count(1)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        self.received: list[Received] = []
        self.connections = 0
        self.hung_up = threading.Event()  # Set when a client disconnects in the middle of a response.

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def script(self, *replies: Scripted | Callable[[Received], Scripted]) -> None:
        """Set the replies: text, `calls(...)`, a raw `Response`, or a function of the request that returns a reply."""
        self._replies, self._order = replies, count()

    def answer(self, request: Received) -> Response:
        """Return the response to a request. By default, this is the next scripted reply."""
        scripted = self._replies[min(next(self._order), len(self._replies) - 1)]
        reply = scripted(request) if callable(scripted) else scripted
        if isinstance(reply, Response):
            return reply
        parts = [reply] if isinstance(reply, str | Calls) else reply
        message = Message("assistant", list(map(self._to_block, parts)))
        return as_chat(Reply(message, "tool-calls" if message.tool_calls else "stop", Usage(10, 5)))

    def _answer_probe(self, request: Received) -> Response:
        """Refuse a question about the model's context window, so that the question uses up no scripted reply."""
        return Response(status=404)

    def _to_block(self, part: str | Calls) -> Text | ToolCall:
        if isinstance(part, str):
            return Text(part)
        return ToolCall(f"call_{next(self._ids)}", part.tool, json.dumps(part.input))


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, model: ModelServer) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.model.connections += 1
        try:
            super().handle()
        except OSError:
            self.server.model.hung_up.set()

    def do_POST(self) -> None:
        request = Received(self.path, self.headers, self.rfile.read(int(self.headers.get("content-length", 0))))
        if PROBE_HEADER in self.headers:
            response = self.server.model._answer_probe(request)
        else:
            self.server.model.received.append(request)
            response = self.server.model.answer(request)
        self.send_response(response.status)
        for name, value in {**response.headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        self._send_body(response)

    do_GET = do_POST

    def _send_body(self, response: Response) -> None:
        body = response.content
        for start, end in pairwise([0, *response.split_at, len(body)]):
            if end > start:
                self._send_piece(body[start:end], pause=end < len(body))
        while filler := response.then_repeat:
            self._send_piece(filler, pause=len(filler) < 1000)
        if response.then_repeat is not None:
            self.rfile.read()
            raise ConnectionResetError
        if response.drop:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
        else:
            self.wfile.write(b"0\r\n\r\n")

    def _send_piece(self, piece: bytes, pause: bool) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        if pause:
            time.sleep(0.01)

    def log_message(self, *_: object) -> None:
        """Log nothing."""
