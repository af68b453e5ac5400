"""The Markdown within a line: emphasis, code and links. HTML is text like any other."""

from markdown_it import MarkdownIt
from rich.text import Text

from seamline_plugins.faces.chat.drawing.rows import ACCENT, QUIET, safe

_PARSER = MarkdownIt("commonmark", {"html": False}).enable("strikethrough").disable("image")
_STYLES = {"strong": "bold", "em": "italic", "s": "strike", "a": "underline"}


def inline(source: str) -> Text:
    text, opened = Text(), []
    for token in _PARSER.parseInline(source)[0].children or ():
        if token.markup == "__":  # More often it is __init__.py than emphasis.
            text.append(token.markup)
        elif token.nesting > 0:
            opened.append((len(text), token))
        elif token.nesting < 0:
            start, opening = opened.pop()
            text.stylize(_STYLES[token.tag], start)
            # Spelt out, since a link that hides where it leads can mislead.
            target = _PARSER.normalizeLinkText(" ".join(map(str, opening.attrs.values())))
            if target and target != text.plain[start:]:
                text.append(safe(f" ({target})"), QUIET)
        else:
            text.append(safe(token.content), ACCENT if token.type == "code_inline" else None)
    return text
