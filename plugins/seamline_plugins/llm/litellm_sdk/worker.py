"""The program that runs LiteLLM. It makes no connection: it hands the library's HTTP request to `relay.py`.

Each call has its own socket, which arrives on standard input. The messages are lines of JSON. The first is the call,
and then the worker sends:

    {"request": {"url", "headers", "body"}}  once, and {"more": true} afterwards. The answer is {"data"}, the next
                                             bytes of the vendor's reply as Latin-1, or null at the end.
    {"chunk": ...}                           a Chat Completions chunk
    {"end": {"has_reason"}}                  last. Without a reason from the vendor, the library makes up "stop".
    {"error": {"code", "message"}}           in place of the end
"""

import asyncio
import gc
import json
import os
import re
import socket
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from importlib import import_module
from importlib.util import find_spec
from typing import Any

Json = dict[str, Any]

_LOOKUPS = {"socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr"}
_CONNECTIONS = {"socket.connect", "socket.sendto"}
_PROGRAMS = {"subprocess.Popen", "os.exec", "os.posix_spawn", "os.system"}
_FIXED: Json = {"num_retries": 0, "max_retries": 0, "drop_params": False, "no-log": True}
_FORCED = "allowed_openai_params"
_NOT_OPTIONS = ("model", "messages", "stream", "stream_options", "api_base", "api_key", _FORCED)
_SAMPLE_TOOL = {"name": "sample", "description": "A tool.", "parameters": {"type": "object", "properties": {}}}
MAX_CHECKED = 1000

litellm: Any = None
_checked: dict[str, list[str]] = {}


class Refusal(Exception):
    """An error with one of Seamline's codes. The arguments are the code and the message."""


class Exchange:
    """One call of the library, which may make one HTTP request. Without `streams`, the request is only recorded."""

    def __init__(self, call: Json, streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None) -> None:
        self.call = call
        self.streams = streams
        self.body: str | None = None
        self.refused_host: str | None = None
        self.refusal: Refusal | None = None  # Kept here, since the library wraps an exception in its own.

    async def open(self) -> Any:
        """Return the library's stream. The library changes what it is given, so it gets a copy."""
        _exchange.set(self)
        return await litellm.acompletion(**json.loads(json.dumps(self.call)), **_FIXED)

    async def send(self, message: Json) -> None:
        assert self.streams
        self.streams[1].write(json.dumps(message, default=str).encode() + b"\n")
        await self.streams[1].drain()

    async def respond(self, request: Any, httpx: Any) -> Any:
        """Take the place of httpx's transport."""
        is_own_host = request.url.host == httpx.URL(self.call["api_base"]).host
        if request.method != "POST" or not is_own_host or self.body is not None:
            self.refused_host = request.url.host
            raise httpx.ConnectError("only the request to the model is allowed")
        self.body = (await request.aread()).decode()
        if not self.streams:
            return httpx.Response(400, json={"error": {"message": "not sent"}})
        lost = [kind for kind, data in _media(self.call["messages"]) if data not in self.body]
        if _FORCED in self.call and not request.url.path.rstrip("/").endswith("/chat/completions"):
            lost.append("tools")  # They are untranslated, and another protocol might ignore them.
        if lost:
            self.refusal = Refusal("UNSUPPORTED", f"LiteLLM would leave out the {lost[0]}")
            raise self.refusal
        sent = {"url": str(request.url), "headers": dict(request.headers), "body": self.body}
        first = await self._ask({"request": sent})
        is_json = (first or b"").lstrip().startswith((b"{", b"["))

        async def content() -> AsyncIterator[bytes]:
            data = first
            while data is not None:
                yield data
                data = await self._ask({"more": True})

        headers = {"content-type": "application/json" if is_json else "text/event-stream"}
        return httpx.Response(200, headers=headers, content=content())

    async def _ask(self, message: Json) -> bytes | None:
        assert self.streams
        await self.send(message)
        data = json.loads(await self.streams[0].readline())["data"]  # Raises if the request was cancelled.
        return None if data is None else str(data).encode("latin-1")


_exchange: ContextVar[Exchange | None] = ContextVar("exchange", default=None)


def _media(messages: list[Json]) -> list[tuple[str, str]]:
    """Return the kind of each image and recording, and the end of its base64."""
    parts = [part for message in messages if isinstance(message.get("content"), list) for part in message["content"]]
    images = [("image", part["image_url"]["url"].rpartition(",")[2]) for part in parts if "image_url" in part]
    audio = [("audio", part["input_audio"]["data"]) for part in parts if "input_audio" in part]
    return [(kind, data[-64:]) for kind, data in (*images, *audio)]


async def _dropped_options(call: Json) -> list[str]:
    """Return the options that make no difference to a sample request. The library drops some without an error."""
    sample = call | {"messages": [{"role": "user", "content": "Hello."}]}
    if "tools" in call:
        sample["tools"] = [{"type": "function", "function": _SAMPLE_TOOL}]
    options = [name for name in call if name not in _NOT_OPTIONS]
    if not options or (key := json.dumps(sample | {"api_key": ""})) in _checked:
        return _checked[key] if options else []
    dropped = []
    if body := await _translate(sample):
        for name in options:
            other = {each: value for each, value in sample.items() if each != name}
            if name == "reasoning_effort" and call[name] == "none":  # To send nothing may be the way to say "none".
                other[name] = "high"
            is_default = type(call[name]) in (int, float) and re.search(rf'": ?{call[name]}[,}}]', body)
            if not is_default and await _translate(other) == body:
                dropped.append(name)
    if len(_checked) >= MAX_CHECKED:
        _checked.clear()
    _checked[key] = dropped
    return dropped


async def _translate(call: Json) -> str | None:
    exchange = Exchange(call)
    with suppress(Exception):
        await anext(await exchange.open())  # For some vendors, the request waits for the first read.
    return exchange.body


def _knows_tools(model: str) -> bool:
    vendor, _, id = model.partition("/")
    with suppress(Exception):
        return "tools" in litellm.get_supported_openai_params(id, vendor)
    return True


async def _answer(exchange: Exchange) -> None:
    # For many vendors, the library refuses tools for any model that is newer than its table. Let the server decide.
    if "tools" in exchange.call and not _knows_tools(exchange.call["model"]):
        exchange.call[_FORCED] = ["tools"]
    if dropped := await _dropped_options(exchange.call):
        raise Refusal("UNSUPPORTED", f"LiteLLM would leave out {' and '.join(dropped)}")
    stream = await exchange.open()
    try:
        async for chunk in stream:
            await exchange.send({"chunk": chunk.model_dump(exclude_none=True, warnings=False)})
    finally:
        await stream.aclose()
    if exchange.body is None:
        raise Refusal("BAD_REQUEST", "LiteLLM answered without asking the server")
    has_reason = bool(stream.received_finish_reason or stream.intermittent_finish_reason)
    await exchange.send({"end": {"has_reason": has_reason}})


def _explain(error: Exception, exchange: Exchange) -> tuple[str, str]:
    """Return the code and the message. The relay itself reports the server's refusals and a lost connection."""
    if refusal := error if isinstance(error, Refusal) else exchange.refusal:
        return refusal.args[0], refusal.args[1]
    words = re.sub(r"litellm\.\w+: ", "", str(error).partition("Traceback (most")[0])
    if isinstance(error, litellm.UnsupportedParamsError):  # Its advice is to drop the option.
        return "UNSUPPORTED", re.split(r"(?i)\s*(?:To drop|If you want to|Set `?litellm\.)", words)[0]
    if isinstance(error, litellm.ContentPolicyViolationError):
        return "CONTENT_FILTER", words
    if exchange.body is not None:
        return "PROTOCOL", f"LiteLLM cannot read the reply: {words}"
    if host := exchange.refused_host:
        cause = f"for this vendor, LiteLLM needs a connection of its own, to {host}, and it may not make any"
        return "BAD_REQUEST", f'{cause}. Use a LiteLLM proxy, through the route "litellm"'
    vendor = exchange.call["model"].partition("/")[0]
    if "Provider NOT provided" in words or "Unmapped LLM provider" in words:
        return "BAD_REQUEST", f'LiteLLM has no vendor of chat models named "{vendor}". Check the route\'s vendor'
    return "BAD_REQUEST", f"LiteLLM cannot make the request: {words}"


async def _serve(connection: socket.socket, problem: str | None) -> None:
    reader, writer = await asyncio.open_unix_connection(sock=connection, limit=sys.maxsize)
    with suppress(OSError, ValueError):  # The relay has left.
        exchange = Exchange(json.loads(await reader.readline()), (reader, writer))
        try:
            if problem:
                raise Refusal("BAD_REQUEST", problem)
            await _answer(exchange)
        except Exception as error:
            code, message = _explain(error, exchange)
            await exchange.send({"error": {"code": code, "message": message}})
    writer.close()


def _refuse_connections(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _LOOKUPS or event in _CONNECTIONS or event in _PROGRAMS:
        if event in _LOOKUPS and (exchange := _exchange.get()):
            host = arguments[0]
            exchange.refused_host = host.decode() if isinstance(host, bytes) else str(host)
        raise PermissionError("Seamline lets LiteLLM make no connection, and start no program")


def _replace_transport(httpx: Any) -> None:
    async def handle(_: object, request: Any) -> Any:
        if not (exchange := _exchange.get()):
            raise httpx.ConnectError("only the request to the model is allowed")
        return await exchange.respond(request, httpx)

    httpx.AsyncHTTPTransport.handle_async_request = handle


def _load_library() -> None:
    global litellm
    if (folder := sys.argv[1]) not in sys.path:  # Such as the user's site, which comes before the system's.
        sys.path.insert(next((at for at, each in enumerate(sys.path) if each.endswith("-packages")), 0), folder)
    gc.disable()  # Collections would take a tenth of the import's time, and find little.
    litellm = import_module("litellm")
    gc.freeze()
    gc.enable()
    litellm.disable_aiohttp_transport = True
    litellm.disable_hf_tokenizer_download = True
    litellm.disable_token_counter = True  # An estimate must not pass for the vendor's count.
    litellm.REPEATED_STREAMING_CHUNK_LIMIT = sys.maxsize  # A file that the model writes may repeat itself.
    for name in filter(find_spec, ("httpx", "httpx2")):  # OpenAI's SDK may use either.
        _replace_transport(import_module(name))


def main() -> None:
    sys.addaudithook(_refuse_connections)
    loop, control, problem = asyncio.new_event_loop(), socket.socket(fileno=0), None
    tasks: set[asyncio.Task[None]] = set()  # The loop alone would not keep them.

    def start(descriptor: int) -> None:
        tasks.add(task := loop.create_task(_serve(socket.socket(fileno=descriptor), problem)))
        task.add_done_callback(tasks.discard)

    def accept() -> None:
        with suppress(OSError):
            while (received := socket.recv_fds(control, 1, 1))[0]:
                for descriptor in received[1]:
                    loop.call_soon_threadsafe(start, descriptor)
        os._exit(0)

    threading.Thread(target=accept, daemon=True).start()  # A thread notices the end even during the import.
    try:
        _load_library()
    except Exception as error:
        problem = f"LiteLLM cannot be imported ({error!r}). Install seamline[litellm] again"
    loop.run_forever()


if __name__ == "__main__":
    main()
