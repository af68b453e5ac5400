"""The `llm` seam: a vendor-neutral request goes in, and a stream of chunks in one grammar comes out."""

from seamline.llm.chunks import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    ReasoningDelta,
    Reply,
    TextDelta,
    ToolCallDelta,
    Usage,
)
from seamline.llm.errors import ErrorCode, LlmError
from seamline.llm.messages import Block, Image, Message, Reasoning, Source, Text, ToolCall, ToolResult
from seamline.llm.request import Capabilities, Request, Thinking, ToolSpec
from seamline.llm.seam import Llm, LlmAdapter

__all__ = [
    "Block",
    "BlockEnd",
    "BlockStart",
    "Capabilities",
    "Chunk",
    "ErrorCode",
    "Finish",
    "Image",
    "Llm",
    "LlmAdapter",
    "LlmError",
    "Message",
    "Reasoning",
    "ReasoningDelta",
    "Reply",
    "Request",
    "Source",
    "Text",
    "TextDelta",
    "Thinking",
    "ToolCall",
    "ToolCallDelta",
    "ToolResult",
    "ToolSpec",
    "Usage",
]
