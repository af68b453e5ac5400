"""Converts the content that an MCP server returns to the text and images that a model can take."""

import base64
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

from mcp import types

from seamline.llm import Image, Text
from seamline.text import from_json, one_line, to_json
from seamline.tools import MAX_IMAGE_BYTES, image_from

LONG_TEXT = 200  # From this length on, structured content refers to a text or an image, and does not repeat it.
_BLOCK_TYPES = ("text", "image", "audio", "resource", "resource_link")
Content = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def convert_result(result: types.CallToolResult) -> list[Text | Image]:
    """Return a result as one text, and then its images. The length limit thus covers all the text."""
    converted = list(map(convert_block, result.content))
    images = [block for block in converted if isinstance(block, Image)]
    texts = [block.text for block in converted if isinstance(block, Text) and block.text]
    if (data := result.structured_content) is not None and not ((texts or images) and _holds(result.content, data)):
        long = {each for block in result.content for each in _payloads(block) if len(each) >= LONG_TEXT}
        texts.append(to_json(_without(long, data)).decode())
    return [Text("\n".join(texts)), *images] if texts else [*images] or [Text("[No output.]")]


def convert_messages(messages: Sequence[types.PromptMessage]) -> list[Text | Image]:
    """Return a prompt's messages as the blocks of one message. If the assistant has a part, each part is labelled."""
    has_roles = any(message.role != "user" for message in messages)
    blocks: list[Text | Image] = []
    for role, part in groupby(messages, lambda message: message.role):
        blocks += [Text(f"[{role}]")] * has_roles
        for message in part:
            if isinstance(message.content, types.EmbeddedResource):
                blocks.append(Text(f"[Attached: {one_line(message.content.resource.uri)}]"))
            blocks.append(convert_block(message.content))
    joined: list[Text | Image] = []
    for block in blocks:
        if isinstance(block, Text) and joined and isinstance(last := joined[-1], Text):
            joined[-1] = Text(f"{last.text}\n\n{block.text}")
        elif isinstance(block, Image) or block.text.strip():  # Vendors refuse blank text.
            joined.append(block)
    return joined


def _holds(blocks: Sequence[types.ContentBlock], data: object) -> bool:
    """Return whether the blocks already hold all of the structured content."""
    # Structured content once had to be an object, so SDKs wrap any other value, as in {"result": 42}.
    wrapped = list(data.values()) if isinstance(data, dict) and len(data) == 1 else []
    return data == {} or any(_hold_value(blocks, each) for each in (data, *wrapped))


def _hold_value(blocks: Sequence[types.ContentBlock], data: object) -> bool:
    if any(_is_same(block, data) for block in blocks):
        return True
    if isinstance(data, list) and len(data) == len(blocks) and all(map(_is_same, blocks, data)):
        return True
    if isinstance(data, dict | list):  # As JSON among other words, with any indentation.
        text = "".join("".join(block.text.split()) for block in blocks if isinstance(block, types.TextContent))
        return any("".join(json.dumps(data, ensure_ascii=escapes).split()) in text for escapes in (False, True))
    return False


def _is_same(block: types.ContentBlock, data: object) -> bool:
    for payload in _payloads(block):
        with suppress(ValueError):
            if data == payload or data == from_json(payload):
                return True
    return data == block.model_dump(by_alias=True, exclude_unset=True)


def _payloads(block: types.ContentBlock) -> Iterable[str]:
    """Return the text or the base64 data of a block. A link has neither."""
    fields = vars(block.resource if isinstance(block, types.EmbeddedResource) else block)
    return [fields[name] for name in ("text", "data", "blob") if name in fields]


def _without(payloads: set[str], data: object) -> object:
    if isinstance(data, dict):
        return {key: _without(payloads, value) for key, value in data.items()}
    if isinstance(data, list):
        return [_without(payloads, item) for item in data]
    return "[Given in this result.]" if isinstance(data, str) and data in payloads else data


def known_block_or_note(block: Any) -> Any:
    """Replace a raw block of an unknown type with a note. The SDK would reject the entire result because of it."""
    kind = block.get("type") if isinstance(block, dict) else None
    if kind in _BLOCK_TYPES:
        return block
    return {"type": "text", "text": f"[Left out: content of the kind {one_line(str(kind))}.]"}


def convert_block(content: Content) -> Text | Image:
    """Convert content to text or an image. Content that no model can use becomes a note, not an error."""
    match content:
        case types.TextContent() | types.TextResourceContents():
            return Text(content.text)
        case types.EmbeddedResource():
            return convert_block(content.resource)
        case types.ResourceLink():
            return Text(f"[Resource {content.uri}: {content.description or content.name}]")
        case types.BlobResourceContents():
            return _decode_blob(content.blob, content.mime_type or "binary data")
    return _decode_blob(content.data, content.mime_type)


def _decode_blob(encoded: str, media_type: str) -> Text | Image:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return Text(f"[Left out: {media_type} that is not in base64.]")
    if len(data) <= MAX_IMAGE_BYTES and (image := image_from(data)):
        return image
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        with suppress(UnicodeError):
            return Text(data.decode())
    return Text(f"[Left out: {len(data):,} bytes of {media_type}, which a model cannot be shown.]")
