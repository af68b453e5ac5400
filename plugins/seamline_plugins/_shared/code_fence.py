"""Takes JSON out of the Markdown code fence in which a model has put it."""

import re


def without_fence(text: str) -> str:
    """Return the inside of a text that is one whole code block. Return any other text unchanged."""
    block = text.strip()
    opening = re.match(r"(?i)(`{3,}+|~{3,}+)[ \t]*+(?:json[c5]?\b)?", block)
    if not opening or not block.endswith(opening[1], opening.end()):
        return text
    return block[opening.end() : -len(opening[1])].strip()
