"""Encodes a model's reply as each protocol streams it. A part of a reply is text, a `Thought` or a `Use`."""

import json
import struct
import zlib
from typing import NamedTuple

from rig.server import as_response, sse
from seamline.llm import Text, Usage
from seamline.testing import events

USAGE = Usage(10, 5)


class Thought(NamedTuple):
    text: str
    signature: str = "U0lHTkVE"


class Use(NamedTuple):
    id: str
    name: str
    arguments: str


def chat(parts):
    for index, part in enumerate(parts):
        match part:
            case Thought(text, signature):
                delta = {"reasoning": text, "reasoning_details": [{"type": "reasoning.encrypted", "data": signature}]}
            case Use(id, name, arguments):
                delta = {"tool_calls": [{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}]}
            case _:
                delta = {"content": part}
        yield {"choices": [{"delta": delta}]}
    yield {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": {"prompt_tokens": 10, "completion_tokens": 5}}


def responses(parts, id="resp_1", usage=USAGE, is_cut=False):
    for index, part in enumerate(parts):
        match part:
            case Thought(text, signature):
                summary = [{"type": "summary_text", "text": text}]
                item = {"type": "reasoning", "id": f"rs_{index}", "summary": summary, "encrypted_content": signature}
                kind = "reasoning_summary_text"
            case Use(call_id, name, text):
                item = {"type": "function_call", "id": f"fc_{index}", "call_id": call_id, "name": name}
                item, kind = item | {"arguments": text}, "function_call_arguments"
            case text:
                content = [{"type": "output_text", "text": text}]
                item = {"type": "message", "id": f"msg_{index}", "content": content, "phase": "commentary"}
                kind = "output_text"
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield {"type": f"response.{kind}.delta", "output_index": index, "delta": text}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    counts = {"input_tokens": usage.input + usage.cache_read, "output_tokens": usage.output}
    response = {"id": id, "usage": counts | {"input_tokens_details": {"cached_tokens": usage.cache_read}}}
    if is_cut:
        response["incomplete_details"] = {"reason": "max_output_tokens"}
    status = "incomplete" if is_cut else "completed"
    yield {"type": f"response.{status}", "response": response | {"status": status}}


def anthropic(parts, stop="end_turn", usage=USAGE, is_cut=False):
    counts = {"input_tokens": usage.input, "cache_read_input_tokens": usage.cache_read, "output_tokens": 1}
    yield {"type": "message_start", "message": {"usage": counts}}
    for index, part in enumerate(parts):
        match part:
            case Thought(text, signature):
                block = {"type": "thinking", "thinking": ""}
                deltas = [{"type": "thinking_delta", "thinking": text}]
                deltas.append({"type": "signature_delta", "signature": signature})
            case Use(id, name, arguments):
                block = {"type": "tool_use", "id": id, "name": name, "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": arguments}]
            case _:
                block, deltas = {"type": "text", "text": ""}, [{"type": "text_delta", "text": part}]
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "max_tokens" if is_cut else stop},
        "usage": {"output_tokens": usage.output},
    }
    yield {"type": "message_stop"}


def google(parts, usage=USAGE, is_cut=False):
    """Yield Google's events. A thought's signature is attached to the next part."""
    signed = {}
    for part in parts:
        match part:
            case Thought(text):
                piece = {"text": text, "thought": True}
            case Use(_, name, arguments):
                piece = {"functionCall": {"name": name, "args": json.loads(arguments) if "}" in arguments else {}}}
            case _:
                piece = {"text": part}
        is_thought = isinstance(part, Thought)
        yield {"candidates": [{"content": {"parts": [piece if is_thought else piece | signed]}}]}
        signed = {"thoughtSignature": part.signature} if is_thought else {}
    yield {
        "candidates": [{"finishReason": "MAX_TOKENS" if is_cut else "STOP"}],
        "usageMetadata": {
            "promptTokenCount": usage.input + usage.cache_read,
            "cachedContentTokenCount": usage.cache_read,
            "candidatesTokenCount": usage.output,
        },
    }


def bedrock(parts, stop="end_turn", usage=USAGE, is_cut=False):
    yield {"messageStart": {"role": "assistant"}}
    for index, part in enumerate(parts):
        at = {"contentBlockIndex": index}
        match part:
            case Thought(text, signature):
                deltas = [{"reasoningContent": {"text": text}}, {"reasoningContent": {"signature": signature}}]
            case Use(id, name, arguments):
                yield {"contentBlockStart": at | {"start": {"toolUse": {"toolUseId": id, "name": name}}}}
                deltas = [{"toolUse": {"input": arguments}}]
            case _:
                deltas = [{"text": part}]
        yield from ({"contentBlockDelta": at | {"delta": delta}} for delta in deltas)
        yield {"contentBlockStop": at}
    yield {"messageStop": {"stopReason": "max_tokens" if is_cut else stop}}
    yield {
        "metadata": {
            "usage": {
                "inputTokens": usage.input,
                "cacheReadInputTokens": usage.cache_read,
                "outputTokens": usage.output,
            }
        }
    }


def frame(headers, payload):
    """Encode one message of AWS's event stream."""
    named = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(named) + len(body), len(named))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + named + body
    return message + struct.pack(">I", zlib.crc32(message))


def frames(sent, *more):
    body = [frame({":message-type": "event", ":event-type": kind}, event[kind]) for event in sent for kind in event]
    headers = {"content-type": "application/vnd.amazon.eventstream"}
    return {"status": 200, "headers": headers, "body": b"".join([*body, *more]), "split_at": [5, 40]}


EVENTS = {
    "openai-chat": chat,
    "openai-responses": responses,
    "anthropic": anthropic,
    "google": google,
    "bedrock": bedrock,
}


def reply(protocol, *parts):
    sent = EVENTS[protocol](parts)
    return frames(sent) if protocol == "bedrock" else sse(*sent, done=protocol == "openai-chat")


def encode_reply(protocol, complete):
    """Encode a reply for the conformance suite, which has its own encoder only for Chat Completions."""
    blocks = complete.message.content
    parts = [each.text if isinstance(each, Text) else Use(each.id, each.name, each.arguments) for each in blocks]
    sent = EVENTS[protocol](parts, usage=complete.usage, is_cut=complete.finish == "length")
    return as_response(frames(sent)) if protocol == "bedrock" else events(*sent)
