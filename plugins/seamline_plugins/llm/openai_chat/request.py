"""A request in the protocol's own terms. The same history always gives the same bytes, which keeps caches warm."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from seamline.llm import Image, Message, Reasoning, Request, Text, ToolCall, ToolResult, ToolSpec
from seamline_plugins.llm.openai_chat.config import Compat, Model, Route

Json = dict[str, Any]
_NINE_CHARACTERS = re.compile(r"[A-Za-z0-9]{9}")
_LONGEST_ID = 40


class _Translations(NamedTuple):
    messages: list[Message]
    wire: list[Json | None]


def request_body(request: Request, route: Route) -> Json:
    """Only what was asked for is sent, since strict servers refuse fields that they do not know."""
    compat = route.compat
    messages = [{"role": compat.system_role, "content": request.system}] if request.system else []
    for message in _messages(request, _translated(request, compat)):
        _append(messages, message, compat)
    body: Json = {"model": request.model, "messages": messages, "stream": True}
    if compat.stream_usage:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
    body |= {name: value for name, value in request.options.items() if name in ("temperature", "top_p", "stop")}
    if request.max_tokens:
        body[compat.max_tokens_field] = _output_limit(request.max_tokens, request, route.model(request.model))
    if request.thinking:
        body["reasoning_effort"] = "none" if request.thinking == "off" else request.thinking
    return body


def _output_limit(asked: int, request: Request, model: Model) -> int:
    """Some servers refuse a request whose prompt and output limit together pass the window."""
    room = model.context_window - request.rough_tokens() * 5 // 4 if model.context_window else asked
    return min(asked, model.max_tokens or asked, max(room, 256))


def _tool(tool: ToolSpec) -> Json:
    parameters = {"type": "object", "properties": {}} | tool.parameters
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    }


def _translated(request: Request, compat: Compat) -> list[Json | None]:
    """One for each message. A request mostly begins with the last one's messages, so the session keeps those."""
    fresh = _Translations([], [])
    key = (__name__, request.route, *vars(compat).values())
    kept = request.session.memo(key, lambda: fresh) if request.session else fresh
    if list(request.messages[: len(kept.messages)]) != kept.messages:
        kept.messages.clear()
        kept.wire.clear()
    for message in request.messages[len(kept.messages) :]:
        kept.wire.append(_translate(message, request, compat))
        kept.messages.append(message)
    return kept.wire


def _translate(message: Message, request: Request, compat: Compat) -> Json | None:
    if message.role == "user":
        return _user(message.content)
    if message.role == "assistant":
        return _assistant(message, request, compat) if message.tool_calls or message.text.strip() else None
    [result] = message.content
    assert isinstance(result, ToolResult)
    text = result.text if result.text.strip() else "[See the image.]" if message.images else "[No output.]"
    return {"role": "tool", "tool_call_id": _call_id(result.id, compat), "content": text}


def _messages(request: Request, translated: list[Json | None]) -> Iterator[Json]:
    images: list[Image] = []  # A tool message carries text only, so these follow the last result of the reply.
    for message, wire in zip(request.messages, translated, strict=True):
        if message.role == "tool":
            images += message.images
        elif images:
            yield _tool_images(images)
            images = []
        if wire:
            yield wire
    if images:
        yield _tool_images(images)


def _append(messages: list[Json], message: Json, compat: Compat) -> None:
    """Many chat templates demand that turns alternate. A filler keeps them so without altering what went before."""
    if message["role"] == "user" and messages:
        previous = messages[-1]["role"]
        if previous == "user" or (previous == "tool" and compat.assistant_after_tool):
            filler: Json = {compat.reasoning_field: ""} if compat.reasoning_field else {}
            messages.append({"role": "assistant", "content": "[No reply.]", **filler})
    messages.append(message)


def _tool_images(images: list[Image]) -> Json:
    return _user([Text("The images from the tool results above:"), *images])


def _user(blocks: Sequence[object]) -> Json:
    if not any(isinstance(block, Image) for block in blocks):
        return {"role": "user", "content": "\n\n".join(block.text for block in blocks if isinstance(block, Text))}
    parts: list[Json] = []
    for block in blocks:
        if isinstance(block, Image):
            parts.append({"type": "image_url", "image_url": {"url": f"data:{block.media_type};base64,{block.data}"}})
        elif isinstance(block, Text) and block.text.strip():
            parts.append({"type": "text", "text": block.text})
    return {"role": "user", "content": parts}


def _assistant(message: Message, request: Request, compat: Compat) -> Json:
    replay = message.replay or {}
    wire: Json = {"role": "assistant", "content": message.text}
    if compat.reasoning_field:
        is_own = message.source and message.source.route == request.route
        thoughts = (block.text for block in message.content if is_own and isinstance(block, Reasoning))
        wire[compat.reasoning_field] = "".join(thoughts)
    if "reasoning_details" in replay:
        wire["reasoning_details"] = replay["reasoning_details"]
    if message.tool_calls:
        wire["content"] = message.text if message.text.strip() else None
        wire["tool_calls"] = [_call(call, compat) for call in message.tool_calls]
        for call, extra in zip(wire["tool_calls"], replay.get("extra_content", ()), strict=False):
            call |= {"extra_content": extra} if extra else {}
    return wire


def _call(call: ToolCall, compat: Compat) -> Json:
    # Some servers parse the calls in a history again, and would fail for good on arguments that were cut off.
    function = {"name": call.name, "arguments": "{}" if call.input is None else call.arguments}
    return {"id": _call_id(call.id, compat), "type": "function", "function": function}


def _call_id(id: str, compat: Compat) -> str:
    if compat.call_ids == "nine-characters":
        return id if _NINE_CHARACTERS.fullmatch(id) else _digest(id)[:9]
    return id if len(id) <= _LONGEST_ID else _digest(id)[:32]


def _digest(id: str) -> str:
    return hashlib.sha256(id.encode(errors="replace")).hexdigest()
