"""Gives a call to the worker, makes the HTTP request that the library asks for, and reads the translated reply."""

import re
from collections.abc import AsyncGenerator, Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from dataclasses import replace
from urllib.parse import urlsplit

from seamline import wire
from seamline._util import Json
from seamline.llm import Chunk, LlmError
from seamline.text import from_json, to_json
from seamline_plugins.llm.litellm_sdk import process
from seamline_plugins.llm.litellm_sdk.vendor_reply import VendorReply

_NO_KEY = "seamline-has-no-key"  # The library refuses most vendors without a key. A header with this is not sent.
_LEFT_OUT = r"host|connection|content-length|accept-encoding|x-stainless-.*"  # The last describe this machine.


async def relay(
    vendor: str, key: str, endpoint: wire.Endpoint, post: wire.Post, target: wire.Target
) -> AsyncGenerator[Sequence[Chunk], None]:
    """Yield the chunks of the reply to `post`, which is a Chat Completions request."""
    message: Json | None = post.body | {
        "model": f"{vendor}/{target.id}",
        "api_base": endpoint.base_url,
        "api_key": key or _NO_KEY,
    }
    reply: VendorReply | None = None
    async with AsyncExitStack() as stack:
        try:
            reader, writer = await stack.enter_async_context(process.connect())
        except OSError as error:
            raise LlmError("TRANSPORT", f"cannot start the process that runs LiteLLM ({error}).") from None
        while True:
            if message:
                writer.write(to_json(message) + b"\n")
            line, message = b"", None
            with suppress(OSError):
                line = await reader.readline()
            match from_json(line) if line.endswith(b"\n") else None:
                case {"request": request} if not reply:
                    body = await stack.enter_async_context(aclosing(_send(request, endpoint, post)))
                    reply = VendorReply(body, vendor)
                    message = {"data": await reply.read()}
                case {"more": True} if reply:
                    message = {"data": await reply.read()}
                    yield []  # The server is alive, even if these bytes hold no chunk.
                case {"chunk": chunk} if reply:
                    yield list(post.reader.read(_with_plain_usage(chunk)))
                case {"end": {"has_reason": has_reason}} if reply:
                    await reply.drain()
                    if not (has_reason or reply.reason):
                        raise post.reader.unfinished()
                    yield list(post.reader.read(reply.corrections()))
                    return
                case {"error": _} if reply and reply.has_failed:
                    yield list(post.reader.read(reply.corrections()))  # The reader has the code for the failure.
                    return
                case {"error": {"code": code, "message": words}}:
                    words = " ".join(words[:4000].split()).rstrip(".")
                    if code == "UNSUPPORTED":
                        raise target.unsupported(f"this request: {words}. Leave that out, or choose another model")
                    raise LlmError(code, f"{words}.")
                case _:
                    raise LlmError("TRANSPORT", "the process that runs LiteLLM has ended. The next request starts one.")


def _send(request: Json, endpoint: wire.Endpoint, post: wire.Post) -> AsyncGenerator[bytes, None]:
    """Send the library's request, if it is for the route's own server. The route's headers override the library's."""
    url, base = urlsplit(request["url"]), urlsplit(endpoint.base_url)
    ports = [each.port or {"http": 80, "https": 443}.get(each.scheme) for each in (url, base)]
    if (url.scheme, url.hostname, ports[0]) != (base.scheme, base.hostname, ports[1]):
        address = f"{url.scheme}://{url.hostname}:{ports[0]}"
        raise LlmError("BAD_REQUEST", f"LiteLLM would send this request to {address}, and not to the route's base_url.")
    theirs = request["headers"].items()
    headers = {name: value for name, value in theirs if not (re.fullmatch(_LEFT_OUT, name) or _NO_KEY in value)}
    server = replace(endpoint, base_url=f"{base.scheme}://{base.netloc}", headers=headers | dict(endpoint.headers))
    return server.body(wire.Post(f"{url.path}?{url.query}", from_json(request["body"]), post.reader))


def _with_plain_usage(chunk: Json) -> Json:
    """Return the chunk, with its usage in the fields of Chat Completions."""
    if usage := chunk.get("usage"):
        usage.pop("cost", None)  # The catalog gives the price, so that a user can correct it.
        details = usage.setdefault("prompt_tokens_details", {})
        details.setdefault("cache_write_tokens", usage.get("cache_creation_input_tokens"))
    return chunk
