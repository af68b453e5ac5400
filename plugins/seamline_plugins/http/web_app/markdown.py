"""Markdown from a model, as HTML that runs nothing and loads nothing."""

import html
import re
from collections.abc import Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from seamline.text import inert, well_formed


class _Renderer(RendererHTML):
    def image(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """Loading one would tell its host whatever the model put in the address."""
        token = tokens[idx]
        return html.escape(f"[image: {token.content}] {token.attrs['src']}")

    def link_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        link = tokens[idx].attrs
        link.update(title=link["href"], target="_blank", rel="noopener noreferrer")
        if not re.match(r"(?i)(https?://|mailto:)", str(link["href"])):  # Such as a file's path, which leads nowhere.
            del link["href"]
        return self.renderToken(tokens, idx, options, env)

    def td_open(self, tokens: Sequence[Token], idx: int, options: Any, env: Any) -> str:
        """The page's policy allows no inline style."""
        if style := tokens[idx].attrs.pop("style", None):
            tokens[idx].attrs["class"] = str(style).removeprefix("text-align:")
        return self.renderToken(tokens, idx, options, env)

    th_open = td_open


_MARKDOWN = MarkdownIt("commonmark", {"html": False, "breaks": True}, renderer_cls=_Renderer)
_MARKDOWN.enable(["table", "strikethrough"])


def as_html(text: str) -> str:
    # Made inert last, since an entity such as &#x202e; gives a control character too.
    return inert(_MARKDOWN.render(well_formed(text)))
