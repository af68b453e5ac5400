"""The WebSocket transports. A session keeps its connection, on which the server remembers the last response."""

from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from seamline._util import Json
from seamline.llm import Chunk, LlmError
from seamline.text import from_json, one_line, to_json
from seamline.wire import LOOPBACK, MAX_EVENT_BYTES, MAX_REPLY_BYTES, Endpoint, Post, error_from
from seamline_plugins.llm.openai_responses.reply import ReplyReader

CONNECT_SECONDS = 30
_FORGOTTEN = ("previous_response_not_found", "websocket_connection_limit_reached")


class _Last(NamedTuple):
    body: Json
    response_id: str
    output: list[Json]


@dataclass
class _Line:
    """A connection that is not in use."""

    socket: ClientConnection
    headers: Mapping[str, str]
    last: _Last | None = None


@dataclass
class _Kept:
    line: _Line | None = None
    is_refused: bool = False


class _Stale(Exception):
    """A kept connection has closed, or has forgotten. Nothing of the reply has come, so a new one can start over."""


async def receive(
    endpoint: Endpoint, post: Post, *, cached: bool, may_fall_back: bool
) -> AsyncGenerator[Sequence[Chunk], None]:
    async with AsyncExitStack() as stack:
        if endpoint.session:
            kept = await endpoint.session.resource((__name__, endpoint.base_url), _keeping)
        else:
            kept = await stack.enter_async_context(_keeping())
        while not kept.is_refused:
            line, kept.line = kept.line, None  # Taken, so that a request beside this one opens its own.
            if line and line.headers != endpoint.headers:
                _drop(line)
                line = None
            try:
                line, is_kept = line or await _connect(endpoint, post.path), bool(line)
            except LlmError:
                if not may_fall_back:
                    raise
                kept.is_refused = True
                break
            try:
                async with aclosing(_exchange(line, post, cached, is_kept)) as batches:
                    async for batch in batches:
                        yield batch
                line, kept.line = kept.line, line
                return
            except _Stale:
                continue
            finally:
                _drop(line)
        async for batch in await stack.enter_async_context(aclosing(endpoint.events(post))):
            yield batch


async def _exchange(line: _Line, post: Post, cached: bool, is_kept: bool) -> AsyncGenerator[Sequence[Chunk], None]:
    reader, may_start_over, size = post.reader, is_kept, 0
    assert isinstance(reader, ReplyReader)
    body = {name: value for name, value in post.body.items() if name != "stream"}
    news = _only_new(body, line.last) if cached and line.last else {}
    try:
        await line.socket.send(to_json({"type": "response.create"} | body | news), text=True)
        while not reader.done:
            event = from_json(message := await line.socket.recv(decode=False))
            if (size := size + len(message)) > MAX_REPLY_BYTES:
                raise LlmError("PROTOCOL", f"the server sent more than {MAX_REPLY_BYTES >> 20} MiB in one reply.")
            if (
                may_start_over
                and event.get("type") == "error"
                and (event.get("error") or event).get("code") in _FORGOTTEN
            ):
                raise _Stale
            may_start_over = False
            yield reader.read(event)
    except ConnectionClosed as closed:
        if may_start_over:
            raise _Stale from None
        raise LlmError("TRANSPORT", f"the WebSocket closed during the reply ({one_line(str(closed))}).") from closed
    line.last = _Last(body, reader.response["id"], reader.items) if reader.response.get("id") else None


def _only_new(body: Json, last: _Last) -> Json:
    """Nothing, unless the request is the last one, then the response to it as it was given, and then something new."""
    items, sent = body["input"], last.body["input"]
    if body | {"input": items[: len(sent)]} != last.body:
        return {}
    rest = items[len(sent) :]
    start = next((at for at, item in enumerate(rest) if _is_from_client(item)), None)
    if start is None or _gist(rest[:start]) != _gist(last.output):
        return {}
    return {"previous_response_id": last.response_id, "input": rest[start:]}


def _is_from_client(item: Json) -> bool:
    return item.get("role") == "user" or item.get("type") == "function_call_output"


def _gist(items: list[Json]) -> list[object]:
    def text(content: Any) -> str:
        return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())

    said = (item for item in items if item["type"] != "reasoning")
    return [(item.get("call_id"), item.get("name"), item.get("arguments"), text(item.get("content"))) for item in said]


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """None is followed, since our headers hold the key."""
        return exc


async def _connect(endpoint: Endpoint, path: str) -> _Line:
    url = urlsplit(endpoint.url(path).replace("http", "ws", 1))
    try:
        socket = await _Connect(
            url.geturl(),
            additional_headers=endpoint.headers,
            user_agent_header=None,
            compression=None,
            proxy=None if url.hostname in LOOPBACK else True,
            open_timeout=CONNECT_SECONDS,
            ping_interval=None,  # Silence is for the seam to judge.
            max_size=MAX_EVENT_BYTES,
        )
    except InvalidStatus as refusal:
        response = refusal.response
        headers = {name.lower(): value for name, value in response.headers.raw_items()}
        error = error_from(response.status_code, response.body.decode(errors="replace"), headers)
        advice = "" if error.code == "AUTH" else ' If it has no WebSocket, set the route\'s transport to "sse".'
        raise error.reworded(error.message + advice) from None
    except (OSError, ImportError, WebSocketException) as cause:
        raise LlmError("TRANSPORT", f"cannot open a WebSocket to {url.hostname} ({one_line(str(cause))}).") from cause
    return _Line(socket, endpoint.headers)


@asynccontextmanager
async def _keeping() -> AsyncIterator[_Kept]:
    kept = _Kept()
    try:
        yield kept
    finally:
        _drop(kept.line)


def _drop(line: _Line | None) -> None:
    """With no closing handshake, which a server that is still writing would keep waiting."""
    if line:
        line.socket.transport.abort()
