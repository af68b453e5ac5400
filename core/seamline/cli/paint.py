"""Colour, where there is a terminal that wants it."""

import os
from typing import Literal, TextIO

from seamline.text import inert

Style = Literal["name", "key", "value", "quiet", "changed", "warning"]
_CODES: dict[Style, str] = {"name": "1", "key": "36", "value": "32", "quiet": "2", "changed": "35", "warning": "33"}


class Paint:
    def __init__(self, stream: TextIO) -> None:
        wanted = os.environ.get("FORCE_COLOR") or (stream.isatty() and os.environ.get("TERM") != "dumb")
        self.enabled = bool(wanted) and not os.environ.get("NO_COLOR")

    def __call__(self, text: str, style: Style) -> str:
        """`text` stays on one line, so that in a comment it cannot turn into YAML."""
        text = inert(text).replace("\n", "\\n")
        return f"\x1b[{_CODES[style]}m{text}\x1b[0m" if self.enabled and text else text
