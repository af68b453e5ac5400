"""Renders a model's Markdown as HTML that runs nothing and loads nothing."""

import html
import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.rules_block import StateBlock
from markdown_it.token import Token

from seamline.text import inert, well_formed

MAX_TOKENS = 100_000  # Short table rows are padded, so a small text can produce this many tokens.


class _Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Show an image as text. Loading the image would send its host whatever the model put in the address."""
        token = tokens[idx]
        return html.escape(f"[image: {token.content}] {token.attrs['src']}")

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        link = tokens[idx].attrs
        link.update(title=link["href"], target="_blank", rel="noopener noreferrer")
        if not re.match(r"(?i)(https?://|mailto:)", str(link["href"])):  # Such as a file's path, which cannot open.
            del link["href"]
        return self.renderToken(tokens, idx, options, env)

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Align a cell with a class, since the page's security policy allows no inline style."""
        if style := tokens[idx].attrs.pop("style", None):
            tokens[idx].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    th_open = td_open

    def strong_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Keep `__` as text. It is more often part of a name, such as __init__.py, than emphasis."""
        return "__" if tokens[idx].markup == "__" else self.renderToken(tokens, idx, options, env)

    strong_close = strong_open


def _stop_if_too_large(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A parser rule that skips the rest of the text once there are too many tokens."""
    if is_too_large := len(state.tokens) > MAX_TOKENS:
        state.line = end
    return is_too_large


_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
_MARKDOWN.enable(["table", "strikethrough"])
_MARKDOWN.disable("reference")  # Each use of a reference repeats its address, so a short text could fill the memory.
_MARKDOWN.block.ruler.before("table", "stop_if_too_large", _stop_if_too_large)


def as_html(text: str) -> str:
    tokens = _MARKDOWN.parse(text := well_formed(text))
    if len(tokens) <= MAX_TOKENS:
        rendered = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    else:
        rendered = f"<pre>{html.escape(text)}</pre>"
    return inert(rendered)  # Do this last, since an entity such as &#x202e; also produces a control character.
