"""What a model supports. A request for anything else is refused, so no option is silently dropped."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from seamline.llm.catalog import Model
from seamline.llm.messages import Audio, Block, Image, Message, Text, ToolResult
from seamline.llm.request import Option, Request, Thinking


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What an adapter supports. The seam refuses anything else with `UNSUPPORTED`."""

    tools: bool = True
    images: bool = False
    audio: bool = False
    options: Collection[Option] = ()
    thinking: Collection[Thinking] = ()  # Used if the catalog has no levels for the model.
    web_search: bool = False

    def narrowed_to(self, model: Model) -> Capabilities:
        """Return these capabilities, limited to the inputs and thinking levels that the catalog gives `model`."""
        if model.inputs is None and model.levels is None:
            return self
        inputs = ("image", "audio") if model.inputs is None else model.inputs
        return replace(
            self,
            images=self.images and "image" in inputs,
            audio=self.audio and "audio" in inputs,
            thinking=model.levels if self.thinking and model.levels is not None else self.thinking,
        )

    def lacking(self, request: Request) -> list[str]:
        """Return a name for each thing that `request` asks for and that is not supported."""
        supported = {*self.options, "thinking"}
        if self.web_search:
            supported.add("web_search")
        if request.cache == "off":  # A protocol with no cache satisfies "off".
            supported.add("cache")
        lacking = [name for name in request.options if name not in supported]
        if request.thinking and request.thinking not in self.thinking:
            lacking.append(f'thinking "{request.thinking}" (it has {", ".join(self.thinking) or "no levels"})')
        if request.tools and not self.tools:
            lacking.append("tools")
        if not self.images and any(message.images for message in request.messages):
            lacking.append("images")
        if not self.audio and any(message.audio for message in request.messages):
            lacking.append("audio")
        return lacking

    def without_old_media(self, messages: Sequence[Message]) -> list[Message]:
        """Replace unsupported images and audio in earlier turns with a short note.

        Otherwise one image would tie a session forever to models that accept images.
        """
        latest = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
        return [*map(self._replace_media, messages[:latest]), *messages[latest:]]

    def _replace_media(self, message: Message) -> Message:
        if (self.images or not message.images) and (self.audio or not message.audio):
            return message
        return replace(message, content=tuple(map(self._replace_block, message.content)))

    def _replace_block(self, block: Block) -> Block:
        if isinstance(block, ToolResult):
            return replace(block, content=tuple(map(self._replace_block, block.content)))  # type: ignore[arg-type]
        if (isinstance(block, Image) and not self.images) or (isinstance(block, Audio) and not self.audio):
            return Text(f"[Left out here: {block.media_type}, which this model cannot take.]")
        return block
