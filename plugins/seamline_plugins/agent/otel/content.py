"""The attributes that spans get only if `content` is on, in the formats of the GenAI conventions."""

from collections.abc import Sequence
from typing import Any, assert_never

from seamline.llm import Audio, Block, Image, Reasoning, Request, Text, ToolCall, ToolResult
from seamline.tools import Call
from seamline_plugins.agent.otel.attributes import Attributes


def of_task(blocks: Sequence[Block]) -> Attributes:
    return {"gen_ai.input.messages": [_message("user", blocks)]}


def of_answer(blocks: Sequence[Block]) -> Attributes:
    return {"gen_ai.output.messages": [_message("assistant", blocks)] if blocks else None}


def of_request(request: Request) -> Attributes:
    return {
        "gen_ai.system_instructions": [_part(Text(request.system))] if request.system else None,
        "gen_ai.input.messages": [_message(message.role, message.content) for message in request.messages],
        "gen_ai.tool.definitions": [{"type": "function", **vars(tool)} for tool in request.tools] or None,
        "gen_ai.request.stop_sequences": request.stop,
    }


def of_call(call: Call) -> Attributes:
    return {"gen_ai.tool.call.arguments": call.input}


def of_tool_result(result: ToolResult) -> Attributes:
    return {"gen_ai.tool.call.result": result.text}


def _message(role: str, blocks: Sequence[Block]) -> dict[str, Any]:
    return {"role": role, "parts": [_part(block) for block in blocks]}


def _part(block: Block) -> dict[str, Any]:
    match block:
        case Text():
            return {"type": "text", "content": block.text}
        case Reasoning():
            return {"type": "reasoning", "content": block.text}
        case Image() | Audio():  # Omit the bytes, which every later request would repeat.
            modality = "image" if isinstance(block, Image) else "audio"
            return {"type": "blob", "modality": modality, "mime_type": block.media_type}
        case ToolCall():
            arguments = block.arguments if block.input is None else block.input
            return {"type": "tool_call", "id": block.id, "name": block.name, "arguments": arguments}
        case ToolResult():
            return {"type": "tool_call_response", "id": block.id, "response": block.text}
        case _:
            assert_never(block)
