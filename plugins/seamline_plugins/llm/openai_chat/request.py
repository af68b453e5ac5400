"""Builds the body of a Chat Completions request."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from seamline._util import NO_REPLY, Json
from seamline.llm import Audio, Block, Image, Message, Reasoning, Request, Text, ToolSpec
from seamline.wire import CallIds, Round, Target, closed_schema, is_strict, translated

_JSON_INSTRUCTION = "Answer with a JSON object."  # JSON mode is refused unless the prompt says "JSON".
_IDS = {"any": CallIds(r"[ -~]{1,40}"), "nine-characters": CallIds("[A-Za-z0-9]{9}", 9)}
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def request_body(request: Request, target: Target) -> Json:
    compat = target.compat
    messages = translated(request, _IDS[compat.call_ids], partial(_messages, target), key=__name__)
    if system := "\n\n".join(filter(None, [request.system, _JSON_INSTRUCTION if request.json_mode else ""])):
        messages.insert(0, {"role": compat.system_role, "content": system})
    body: Json = {"model": target.id, "messages": messages, "stream": True}
    if compat.stream_usage:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
        body |= {} if request.parallel_tools else {"parallel_tool_calls": False}
    body |= {name: value for name, value in request.options.items() if name in ("temperature", "top_p", "stop")}
    if request.max_tokens:
        body[compat.max_tokens_field] = target.output_limit(request.max_tokens, request)
    if request.schema is not None:
        schema = closed_schema(request.schema)
        described = {"name": "answer", "schema": schema, "strict": is_strict(schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    elif request.json_mode:
        body["response_format"] = {"type": "json_object"}
    if request.tools and not compat.thinking_with_tools:
        request = _without_thinking(request, target)
    if request.thinking:
        body |= _thinking(request, target)
    if compat.cache and request.cache != "off" and "cache" not in compat.lacks:
        body |= _cache_key(request) if compat.cache == "key" else {"messages": _add_cache_marks(messages, request)}
    return body


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _without_thinking(request: Request, target: Target) -> Request:
    """Switch thinking off explicitly, since some models think by default. Never override the user's level."""
    levels = target.model.levels
    if levels == [] or target.compat.thinking == "none":
        return request
    both = "thinking together with tools over Chat Completions"
    responses = f"a route of the plugin openai-responses, as in --model openai/{target.id}"
    if levels and "off" not in levels:
        raise target.unsupported(f"{both}, and it always thinks. Use {responses}")
    if request.thinking not in (None, "off"):
        raise target.unsupported(f"{both}. Use --thinking off, or {responses}")
    return replace(request, thinking="off")


def _thinking(request: Request, target: Target) -> Json:
    field, setting = target.compat.thinking, target.thinking(request)
    if field not in ("reasoning_effort", "reasoning") and target.model.thinking is None:
        setting = request.thinking != "off"  # These fields are on or off, unless the catalog has the model's levels.
    match field, setting:
        case "reasoning_effort", bool(on):
            return {field: "medium" if on else "none"}
        case "reasoning_effort" | "thinking", str(effort):
            return {"reasoning_effort": effort}
        case "reasoning", bool(on):
            return {field: {"enabled": on}}
        case "reasoning", _:
            return {field: {"effort" if isinstance(setting, str) else "max_tokens": setting}}
        case "thinking", bool(on):
            return {field: {"type": "enabled" if on else "disabled"}}
        case "enable_thinking", bool(on):
            return {field: on}
        case "enable_thinking", int(budget):
            return {field: True, "thinking_budget": budget}
        case "chat_template_kwargs", bool(on):
            return {field: {"enable_thinking": on}}
        case "chat_template_kwargs", str(effort):
            return {field: {"reasoning_effort": effort}}
    raise target.unsupported(f'thinking as {setting!r} in "{field}". Change its thinking, or compat.thinking')


def _cache_key(request: Request) -> Json:
    key = {"prompt_cache_key": request.session.id} if request.session else {}
    return key | ({"prompt_cache_retention": "24h"} if request.cache == "long" else {})


def _add_cache_marks(messages: list[Json], request: Request) -> list[Json]:
    """Add Anthropic's cache marks, which gateways pass on, to the first and the last message."""
    mark = {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if request.cache == "long" else {})}
    marked = list(messages)
    for at in {0, len(messages) - 1}:
        if content := messages[at]["content"]:
            *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            marked[at] = messages[at] | {"content": [*parts, last | mark]}
    return marked


def _messages(target: Target, round: Round) -> Iterator[Json]:
    if round.message.role == "user":
        yield _user(round.message.content, target)
        return
    yield _assistant(round.message, target)
    for result in round.results:
        yield {"role": "tool", "tool_call_id": result.id, "content": result.text or "[See the image.]"}
    if round.images:  # A tool message carries text only.
        if target.compat.assistant_after_tool:
            yield _assistant(Message("assistant", [Text(NO_REPLY)]), target)
        yield _user([Text("The images from the tool results above:"), *round.images], target)


def _user(blocks: Sequence[Block], target: Target) -> Json:
    """Return a user message, as plain text if possible, since most servers accept that form."""
    texts = [block.text for block in blocks if isinstance(block, Text)]
    content = "\n\n".join(texts) if len(texts) == len(blocks) else [_part(block, target) for block in blocks]
    return {"role": "user", "content": content}


def _part(block: Block, target: Target) -> Json:
    if isinstance(block, Image):
        return {"type": "image_url", "image_url": {"url": f"data:{block.media_type};base64,{block.data}"}}
    if isinstance(block, Audio):
        if block.media_type not in _AUDIO:
            raise target.unsupported(f"{block.media_type}. Convert it to audio/wav or audio/mpeg")
        return {"type": "input_audio", "input_audio": {"data": block.data, "format": _AUDIO[block.media_type]}}
    return block.as_json()


def _assistant(message: Message, target: Target) -> Json:
    replay = message.replay or {}
    wire: Json = {"role": "assistant", "content": message.text if message.text.strip() else None}
    if field := target.compat.reasoning_field:
        is_own = message.source and message.source.route == target.route
        thought = "".join(block.text for block in message.content if is_own and isinstance(block, Reasoning))
        wire[field] = thought or (" " if message.tool_calls else "")  # Beside a call, Kimi counts "" as missing.
    if "message_extra_content" in replay:
        wire["extra_content"] = replay["message_extra_content"]
    if "reasoning_details" in replay:
        wire["reasoning_details"] = replay["reasoning_details"]
    if message.tool_calls:
        wire["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.tool_calls
        ]
        for call, extra in zip(wire["tool_calls"], replay.get("extra_content", ()), strict=False):
            call |= {"extra_content": extra} if extra else {}
    return wire
