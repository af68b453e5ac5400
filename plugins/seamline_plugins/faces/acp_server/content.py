"""Content, from the protocol's blocks to Seamline's and back."""

import base64
import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from seamline import SeamlineError
from seamline.llm import Image, Text
from seamline.text import well_formed
from seamline.tools import MAX_IMAGE_BYTES, image_from


def task_of(prompt: Sequence[object]) -> list[Text | Image]:
    blocks = map(_block_of, prompt)
    return [block for block in blocks if isinstance(block, Image) or block.text.strip()]  # Vendors refuse blank text.


def system_prompt_of(prompt: schema.SystemPrompt) -> str:
    texts = [block.text for block in prompt.content if isinstance(block, schema.TextContentBlock)]
    if prompt.mode != "append" or len(texts) < len(prompt.content):
        raise SeamlineError("USAGE", 'a system prompt is text, with the mode "append".')
    return well_formed("\n\n".join(texts))


def shown(blocks: Sequence[dict[str, Any]]) -> Iterator[schema.TextContentBlock | schema.ImageContentBlock]:
    """The text and images among the blocks of an event."""
    for block in blocks:
        if block["type"] == "text":
            yield text_block(block["text"])
        elif block["type"] == "image":
            yield schema.ImageContentBlock(data=block["data"], mime_type=block["media_type"])


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(text=well_formed(text))


def fenced(text: str) -> str:
    """Editors read text as Markdown, which would mangle a file, and could hide part of a command."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text.rstrip()}\n{fence}"


def _block_of(block: object) -> Text | Image:
    match block:
        case schema.TextContentBlock():
            return Text(well_formed(block.text))
        case schema.ImageContentBlock():
            if image := _image(block.data):
                return image
            # Checked here, since a vendor would refuse every later request of the session too.
            kinds = f"a PNG, JPEG, GIF or WebP of up to {MAX_IMAGE_BYTES // 1_000_000} MB"
            raise SeamlineError("USAGE", f"an image must be {kinds}. Convert or shrink it.")
        case schema.ResourceContentBlock():
            return Text(f"[Attached, not yet read: {_place(block.uri)}]")
        case schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents() as resource):
            return Text(f"[Attached: {_place(resource.uri)}]\n{fenced(well_formed(resource.text))}")
        case schema.EmbeddedResourceContentBlock(resource=schema.BlobResourceContents() as resource):
            return _image(resource.blob) or Text(f"[Attached, but binary and left out: {_place(resource.uri)}]")
    raise SeamlineError("USAGE", "a prompt holds text, images and resources. Leave the audio out.")


def _image(encoded: str) -> Image | None:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return None
    return image_from(data) if len(data) <= MAX_IMAGE_BYTES else None


def _place(uri: str) -> str:
    """A file by its path, which the tools take. The fragment may say which lines are meant."""
    if not uri.startswith("file:///"):
        return well_formed(uri)
    parts = urlsplit(uri)
    path = unquote(parts.path)
    return well_formed(f"{path} ({parts.fragment})" if parts.fragment else path)
