"""The `llm` seam: sends a vendor-neutral request to a model, and streams the reply as vendor-neutral chunks."""

from seamline._util.errors import ErrorCode, LlmError
from seamline.llm.capabilities import Capabilities
from seamline.llm.catalog import Cost, ImageLimits, Model, RouteInfo, ThinkingSetting
from seamline.llm.chunks import BlockEnd, BlockStart, Chunk, Finish, ReasoningDelta, Reply, TextDelta, ToolCallDelta
from seamline.llm.citations import Citation, Search, SearchOptions, format_sources
from seamline.llm.messages import (
    Audio,
    Block,
    Image,
    Input,
    Message,
    Reasoning,
    Source,
    Text,
    ToolCall,
    ToolResult,
    Usage,
)
from seamline.llm.request import Cache, Option, Request, Thinking, ToolSpec
from seamline.llm.seam import Llm, LlmAdapter

__all__ = [
    "Audio",
    "Block",
    "BlockEnd",
    "BlockStart",
    "Cache",
    "Capabilities",
    "Chunk",
    "Citation",
    "Cost",
    "ErrorCode",
    "Finish",
    "Image",
    "ImageLimits",
    "Input",
    "Llm",
    "LlmAdapter",
    "LlmError",
    "Message",
    "Model",
    "Option",
    "Reasoning",
    "ReasoningDelta",
    "Reply",
    "Request",
    "RouteInfo",
    "Search",
    "SearchOptions",
    "Source",
    "Text",
    "TextDelta",
    "Thinking",
    "ThinkingSetting",
    "ToolCall",
    "ToolCallDelta",
    "ToolResult",
    "ToolSpec",
    "Usage",
    "format_sources",
]
