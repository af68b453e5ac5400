"""One reply, as each protocol would stream it. A part is text, a `Thought` or a `Use`."""

import json
import struct
import zlib
from typing import NamedTuple

from rig.server import sse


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


def responses(parts, id="resp_1"):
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
    usage = {"input_tokens": 10, "output_tokens": 5}
    yield {"type": "response.completed", "response": {"id": id, "status": "completed", "usage": usage}}


def anthropic(parts, stop="end_turn"):
    yield {"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}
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
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def google(parts):
    """The signature of a thought rides on the part after it."""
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
        "candidates": [{"finishReason": "STOP"}],
        "usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 5},
    }


def bedrock(parts, stop="end_turn"):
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
    yield {"messageStop": {"stopReason": stop}}
    yield {"metadata": {"usage": {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}}}


def frame(headers, payload):
    """One message of AWS's event stream."""
    named = b"".join(
        struct.pack(f">B{len(name)}sBH{len(value)}s", len(name), name.encode(), 7, len(value), value.encode())
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(named) + len(body), len(named))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + named + body
    return message + struct.pack(">I", zlib.crc32(message))


def frames(events, *more):
    body = [frame({":message-type": "event", ":event-type": kind}, event[kind]) for event in events for kind in event]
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
    events = EVENTS[protocol](parts)
    return frames(events) if protocol == "bedrock" else sse(*events, done=protocol == "openai-chat")
