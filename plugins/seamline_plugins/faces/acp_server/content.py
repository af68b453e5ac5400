"""Converts content between ACP's blocks and Seamline's blocks."""

import base64
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from acp import schema

from seamline import SeamlineError
from seamline.llm import Citation, Image, Text
from seamline.text import well_formed
from seamline.tools import MAX_IMAGE_BYTES, image_from


def parse_prompt(prompt: Sequence[object]) -> list[Text | Image]:
    blocks = map(_parse_block, prompt)
    return [block for block in blocks if isinstance(block, Image) or block.text.strip()]  # Vendors refuse blank text.


def parse_system_prompt(prompt: schema.SystemPrompt) -> str:
    texts = [block.text for block in prompt.content if isinstance(block, schema.TextContentBlock)]
    if prompt.mode != "append" or len(texts) < len(prompt.content):
        raise SeamlineError("USAGE", 'a system prompt is text, with the mode "append".')
    return well_formed("\n\n".join(texts))


def to_acp_blocks(blocks: Sequence[dict[str, Any]]) -> Iterator[schema.TextContentBlock | schema.ImageContentBlock]:
    """Convert the text and image blocks of a log event, and skip the other blocks."""
    for block in blocks:
        if block["type"] == "text":
            yield text_block(block["text"])
        elif block["type"] == "image":
            yield schema.ImageContentBlock(data=block["data"], mime_type=block["media_type"])


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=well_formed(text))


def code_block(text: str) -> str:
    """Put `text` in a fence. Editors render Markdown, which would mangle a file and could hide part of a command."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def sources_markdown(citations: Iterable[Citation]) -> str:
    """List each cited page once, as a link. A stranger wrote its title and its URL, so both are escaped."""
    links: dict[str, str] = {}
    for each in citations:
        title = re.sub(r"[\\`*_~\[\]<>&|$]", r"\\\g<0>", each.title or each.url)
        links.setdefault(each.url, f"[{title}]({quote(each.url, safe='%:/?#@&=+,;', errors='replace')})")
    return "Sources:\n\n" + "".join(f"{number}. {link}\n" for number, link in enumerate(links.values(), 1))


def _parse_block(block: object) -> Text | Image:
    match block:
        case schema.TextContentBlock():
            return Text(well_formed(block.text))
        case schema.ImageContentBlock():
            if image := _decode_image(block.data):
                return image
            # Refuse the image here. Once it was in the history, a vendor would refuse every later request.
            kinds = f"a PNG, JPEG, GIF or WebP of up to {MAX_IMAGE_BYTES // 1_000_000} MB"
            raise SeamlineError("USAGE", f"an image must be {kinds}. Convert or shrink it.")
        case schema.ResourceContentBlock():
            return Text(f"[Attached, not yet read: {_location(block.uri)}]")
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return Text(f"[Attached: {_location(resource.uri)}]\n{code_block(well_formed(resource.text))}")
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as resource):
            image = _decode_image(resource.blob)
            return image or Text(f"[Attached, but binary and left out: {_location(resource.uri)}]")
    raise SeamlineError("USAGE", "a prompt can hold only text, images and resources. Leave the audio out.")


def _decode_image(encoded: str) -> Image | None:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    return image_from(data) if len(data) <= MAX_IMAGE_BYTES else None


def _location(uri: str) -> str:
    """Return a file URI as a path, which the tools accept. Keep the fragment, which may name a range of lines."""
    if not uri.startswith("file:///"):
        return well_formed(uri)
    parts = urlsplit(uri)
    path = unquote(parts.path)
    return well_formed(f"{path} ({parts.fragment})" if parts.fragment else path)
