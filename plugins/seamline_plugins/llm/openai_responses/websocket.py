"""The WebSocket transports. A session keeps its connection, on which the server remembers the last response."""

from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any, NamedTuple

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException

from seamline._util import Json
from seamline.llm import Chunk, LlmError
from seamline.network import explain_failure, open_socket, proxy_for, tls_context
from seamline.text import from_json, one_line, to_json
from seamline.wire import MAX_EVENT_BYTES, MAX_REPLY_BYTES, Endpoint, Post, error_from
from seamline_plugins.llm.openai_responses.reply import ReplyReader

CONNECT_SECONDS = 30
_STALE_CODES = ("previous_response_not_found", "websocket_connection_limit_reached")


class _LastExchange(NamedTuple):
    body: Json
    response_id: str
    output: list[Json]


@dataclass
class _Connection:
    socket: ClientConnection
    headers: Mapping[str, str]
    last: _LastExchange | None = None


@dataclass
class _Pool:
    """Holds a session's one idle connection. `is_refused` means that the session has fallen back to SSE."""

    idle: _Connection | None = None
    is_refused: bool = False

    async def aclose(self) -> None:
        _abort(self.idle)


class _StaleConnection(Exception):
    """A reused connection has closed or lost its state. No reply has begun, so a new connection can start again."""


async def receive(
    endpoint: Endpoint, post: Post, *, cached: bool, may_fall_back: bool
) -> AsyncGenerator[Sequence[Chunk], None]:
    async with AsyncExitStack() as stack:
        if endpoint.session:
            pool = await endpoint.session.resource((__name__, endpoint.base_url), lambda: aclosing(_Pool()))
        else:
            pool = await stack.enter_async_context(aclosing(_Pool()))
        while not pool.is_refused:
            connection, pool.idle = pool.idle, None  # Taken, so that a concurrent request opens another.
            if connection and connection.headers != endpoint.headers:
                _abort(connection)
                connection = None
            try:
                connection, is_reused = connection or await _connect(endpoint, post.path), bool(connection)
            except LlmError:
                if not may_fall_back:
                    raise
                pool.is_refused = True
                break
            try:
                async with aclosing(_exchange(connection, post, cached, is_reused)) as batches:
                    async for batch in batches:
                        yield batch
                connection, pool.idle = pool.idle, connection
                return
            except _StaleConnection:
                continue
            finally:
                _abort(connection)
        async for batch in await stack.enter_async_context(aclosing(endpoint.events(post))):
            yield batch


async def _exchange(
    connection: _Connection, post: Post, cached: bool, is_reused: bool
) -> AsyncGenerator[Sequence[Chunk], None]:
    reader, can_retry, size = post.reader, is_reused, 0
    assert isinstance(reader, ReplyReader)
    body = {name: value for name, value in post.body.items() if name != "stream"}
    increment = _incremental_fields(body, connection.last) if cached and connection.last else {}
    try:
        await connection.socket.send(to_json({"type": "response.create"} | body | increment), text=True)
        while not reader.done:
            event = from_json(message := await connection.socket.recv(decode=False))
            if (size := size + len(message)) > MAX_REPLY_BYTES:
                raise LlmError("PROTOCOL", f"the server sent more than {MAX_REPLY_BYTES >> 20} MiB in one reply.")
            if can_retry and event.get("type") == "error" and (event.get("error") or event).get("code") in _STALE_CODES:
                raise _StaleConnection
            can_retry = False
            yield reader.read(event)
    except ConnectionClosed as closed:
        if can_retry:
            raise _StaleConnection from None
        raise LlmError("TRANSPORT", f"the WebSocket closed during the reply ({one_line(str(closed))}).") from closed
    connection.last = _LastExchange(body, reader.response["id"], reader.items) if reader.response.get("id") else None


def _incremental_fields(body: Json, last: _LastExchange) -> Json:
    """Return the fields that send only new items, or {} unless `body` extends the last request and its response."""
    items, sent = body["input"], last.body["input"]
    if body | {"input": items[: len(sent)]} != last.body:
        return {}
    rest = items[len(sent) :]
    start = next((at for at, item in enumerate(rest) if _is_from_client(item)), None)
    if start is None or _comparable(rest[:start]) != _comparable(last.output):
        return {}
    return {"previous_response_id": last.response_id, "input": rest[start:]}


def _is_from_client(item: Json) -> bool:
    return item.get("role") == "user" or item.get("type") == "function_call_output"


def _comparable(items: list[Json]) -> list[object]:
    def text(content: Any) -> str:
        return content if isinstance(content, str) else "".join(part.get("text") or "" for part in content or ())

    kept = (item for item in items if item["type"] != "reasoning")
    # The reader puts a blank line before a text that follows a search.
    return [(*map(item.get, ("call_id", "name", "arguments")), text(item.get("content")).lstrip()) for item in kept]


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Follow no redirect, since the headers hold the key."""
        return exc


async def _connect(endpoint: Endpoint, path: str) -> _Connection:
    url = endpoint.url(path).replace("http", "ws", 1)
    tls = tls_context() if url.startswith("wss") else None
    try:
        socket = await _Connect(
            url,
            sock=await open_socket(url, seconds=CONNECT_SECONDS) if proxy_for(url) else None,
            proxy=None,
            ssl=tls,
            additional_headers=endpoint.headers,
            user_agent_header=None,
            compression=None,
            open_timeout=CONNECT_SECONDS,
            ping_interval=None,  # The seam's idle timeout applies.
            max_size=MAX_EVENT_BYTES,
        )
    except InvalidStatus as refusal:
        response = refusal.response
        headers = {name.lower(): value for name, value in response.headers.raw_items()}
        error = error_from(response.status_code, response.body.decode(errors="replace"), headers)
        advice = "" if error.code == "AUTH" else ' If it has no WebSocket, set the route\'s transport to "sse".'
        raise error.reworded(error.message + advice) from None
    except (OSError, ValueError, WebSocketException) as cause:
        failure = explain_failure(cause, url)
        raise failure.reworded(f"cannot open a WebSocket: {failure.message}") from cause
    return _Connection(socket, endpoint.headers)


def _abort(connection: _Connection | None) -> None:
    """Close with no handshake, which would have to wait for a server that is still writing."""
    if connection:
        connection.socket.transport.abort()
