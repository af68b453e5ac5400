"""A server's content as blocks that every model takes. What none could use becomes a note, and not an error."""

import base64
from contextlib import suppress
from typing import Any

from mcp import types

from seamline.llm import Image, Text
from seamline.text import one_line, to_json
from seamline.tools import MAX_IMAGE_BYTES, image_from

_KINDS = ("text", "image", "audio", "resource", "resource_link")
Content = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def blocks_of(result: types.CallToolResult) -> list[Text | Image]:
    """Structured content repeats the rest, images and all, so it is used only alone."""
    blocks = _joined(list(map(block_of, result.content)))
    if blocks or result.structured_content is None:
        return blocks or [Text("[No output.]")]
    return [Text(to_json(result.structured_content).decode())]


def known_blocks(blocks: list[Any]) -> list[Any]:
    """Given content as it came. The SDK would refuse all of it for one block of a new kind."""
    return list(map(_block_or_note, blocks))


def _block_or_note(block: Any) -> Any:
    kind = block.get("type") if isinstance(block, dict) else None
    if kind in _KINDS:
        return block
    return {"type": "text", "text": f"[Left out: content of the kind {one_line(str(kind))}.]"}


def block_of(content: Content) -> Text | Image:
    match content:
        case types.TextContent() | types.TextResourceContents():
            return Text(content.text)
        case types.EmbeddedResource():
            return block_of(content.resource)
        case types.ResourceLink():
            return Text(f"[Resource {content.uri}: {content.description or content.name}]")
        case types.BlobResourceContents():
            return _decoded(content.blob, content.mime_type or "binary data")
    return _decoded(content.data, content.mime_type)


def _decoded(encoded: str, media_type: str) -> Text | Image:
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


def _joined(blocks: list[Text | Image]) -> list[Text | Image]:
    """One text, so that its pieces stay on lines of their own, and the limit on its length holds for all."""
    texts = [block.text for block in blocks if isinstance(block, Text) and block.text]
    images: list[Text | Image] = [block for block in blocks if isinstance(block, Image)]
    return [Text("\n".join(texts)), *images] if texts else images
