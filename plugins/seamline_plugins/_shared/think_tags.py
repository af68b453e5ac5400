"""Separates the reasoning that a model writes between `<think>` and `</think>` from its answer."""

from seamline.llm import Chunk, ReasoningDelta, TextDelta

_CLOSING = {f"<{tag}>": f"</{tag}>" for tag in ("think", "thinking", "thought", "seed:think")} | {"[THINK]": "[/THINK]"}
_MAX_LEADING_SPACE = 200


class ThinkSplitter:
    """Turns the text of one reply into reasoning and text. Only a tag at the start of the reply opens reasoning.

    Once `is_done` is true, the rest of the reply is plain text, and need not pass through `feed`.
    """

    def __init__(self, is_open: bool = False) -> None:
        """Pass `is_open` if the prompt ends with `<think>`, so that the reply has only the closing tag."""
        self.is_done = False
        self._closing = "</think>" if is_open else ""  # Empty outside the tags.
        self._held = ""  # Text that may turn out to be part of a tag.
        self._skips_space = is_open  # The space after a tag belongs to the tag.

    def feed(self, text: str) -> list[Chunk]:
        """Return the chunks for the next piece of text."""
        chunks: list[Chunk] = []
        text, self._held = self._held + text, ""
        while text := text.lstrip() if self._skips_space else text:
            if self.is_done:
                chunks.append(TextDelta(text))
                break
            text = self._read_reasoning(text, chunks) if self._closing else self._read_start(text)
        return chunks

    def end(self) -> list[Chunk]:
        """Return the text that was held back. Call this at the end of the reply, and before a tool call."""
        held, self._held, self.is_done, self._skips_space = self._held, "", True, False
        return [ReasoningDelta(held) if self._closing else TextDelta(held)] if held else []

    def _read_start(self, text: str) -> str:
        start = text.lstrip()
        if len(text) - len(start) <= _MAX_LEADING_SPACE:
            for opening, closing in _CLOSING.items():
                if start.startswith(opening):
                    self._closing, self._skips_space = closing, True
                    return start[len(opening) :]
                if opening.startswith(start):
                    self._held = text
                    return ""
        self.is_done, self._skips_space = True, False
        return text

    def _read_reasoning(self, text: str, chunks: list[Chunk]) -> str:
        thought, closing, rest = text.partition(self._closing)
        if not closing and (at := text.rfind(self._closing[0])) >= 0 and self._closing.startswith(text[at:]):
            thought, self._held = text[:at], text[at:]
        if thought:
            chunks.append(ReasoningDelta(thought))
            self._skips_space = False
        if closing:
            self._closing, self._skips_space = "", True
        return rest
