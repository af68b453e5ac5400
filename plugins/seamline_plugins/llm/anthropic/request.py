"""Builds the body of a Messages request."""

from collections.abc import Iterable, Iterator

from seamline._util import Json
from seamline.llm import Block, Image, Request, SearchOptions, Text, ToolCall, ToolResult, ToolSpec
from seamline.wire import CallIds, Round, Target, bound, parts, plain_schema, without_none
from seamline_plugins.llm.anthropic.thinking import plan

_ONE_AT_A_TIME = {"type": "auto", "disable_parallel_tool_use": True}


def request_body(request: Request, target: Target) -> tuple[Json, str]:
    """Return the body, and the binding for the signatures in its reply."""
    system: list[Json] = [{"type": "text", "text": request.system}] if request.system.strip() else []
    tools = list(map(_tool, request.tools))
    if request.web_search is not None:
        tools.append(_search_tool(request.web_search))
    messages, binding = bound(request, CallIds(), _messages, key=__name__, opening=[system, tools])
    if request.cache != "off" and "cache" not in target.compat.lacks:
        mark = {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if request.cache == "long" else {})}
        if opening := system or tools:
            opening[-1] |= mark
        # Also mark where the previous request ended, since the server looks back only twenty blocks.
        for at in [at for at, message in enumerate(messages) if message["role"] == "user"][-2:]:
            *blocks, last = messages[at]["content"]
            messages[at] = messages[at] | {"content": [*blocks, last | mark]}
    max_tokens, thinking, effort = plan(request, target)
    answer = None if request.schema is None else {"type": "json_schema", "schema": plain_schema(request.schema)}
    optional = {
        "system": system or None,
        "tools": tools or None,
        "tool_choice": _ONE_AT_A_TIME if tools and not request.parallel_tools else None,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "stop_sequences": request.options.get("stop"),
        "thinking": thinking,
        "output_config": without_none({"effort": effort, "format": answer}) or None,
    }
    required = {"model": target.id, "max_tokens": max_tokens, "messages": messages, "stream": True}
    return required | without_none(optional), binding


def _tool(tool: ToolSpec) -> Json:
    return {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}


def _search_tool(options: SearchOptions) -> Json:
    """Return the first version of the tool. Every Claude has it, and later versions also run code."""
    limits = {"max_uses": options.get("max_uses"), "allowed_domains": options.get("domains")}
    return {"type": "web_search_20250305", "name": "web_search"} | without_none(limits)


def _messages(round: Round) -> Iterator[Json]:
    if round.message.role == "user":
        yield {"role": "user", "content": list(map(_block, round.message.content))}
        return
    yield {"role": "assistant", "content": [each for part in parts(round.message) for each in _reply_blocks(*part)]}
    if round.results:
        yield {"role": "user", "content": list(map(_block, round.results))}


def _reply_blocks(block: Text | ToolCall | None, extra: Json) -> list[Json]:
    """Return a part of a reply. A text that `SearchReader` has joined is split again, with its citations."""
    if not (isinstance(block, Text) and "blocks" in extra):
        return [_block(block) if block else extra]
    start = len(block.text) - sum(length for length, _ in extra["blocks"])
    if start < 0 or block.text[:start] not in ("", "\n\n"):  # The text has changed, as when a secret was masked.
        return [_block(block)]
    pieces = []
    for length, citations in extra["blocks"]:
        pieces.append({"type": "text", "text": block.text[start : (start := start + length)], "citations": citations})
    return without_blank_texts(pieces)


def without_blank_texts(blocks: Iterable[Json]) -> list[Json]:
    """Add each blank text to the text before it, and leave out empty lists of citations. Claude refuses both."""
    kept: list[Json] = []
    for block in blocks:
        if block["type"] != "text" or block["text"].strip():
            kept.append({key: value for key, value in block.items() if key != "citations" or value})
        elif kept and kept[-1]["type"] == "text":
            kept[-1]["text"] += block["text"]
    return kept


def _block(block: Block) -> Json:
    match block:
        case Image(media_type, data):
            return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
        case ToolCall(id, name):
            return {"type": "tool_use", "id": id, "name": name, "input": block.input}
        case ToolResult(id, content, is_error):
            blocks = list(map(_block, content))
            return {"type": "tool_result", "tool_use_id": id, "content": blocks, "is_error": is_error}
    return block.as_json()
