"""Makes text from users, models and tools safe to store, send and show."""

import json
import re
from collections.abc import Sequence
from typing import Any

import pydantic_core

__all__ = ["counted", "from_json", "inert", "one_line", "same_start", "to_json", "well_formed"]

# Control characters other than tab and newline, and the marks that reorder text on screen.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """Return `text` with every character that a terminal would act on written as an escape."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 200) -> str:
    """Return `text` as one `inert` line of at most `width` characters."""
    line = inert(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "2,000 files"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def same_start(one: Sequence[object], other: Sequence[object]) -> int:
    """Return the length of the common prefix, in characters, bytes or lines."""
    differences = (index for index, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs)
    return next(differences, min(len(one), len(other)))


def well_formed(text: str) -> str:
    """Return `text` with split surrogate pairs joined and lone surrogates replaced, so that it can be encoded."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: Any) -> bytes:
    """Return compact UTF-8 JSON on one line. Lone surrogates are replaced."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def from_json(text: str | bytes, *, allow_nan: bool = True) -> Any:
    """Parse JSON, or raise `ValueError`. NaN and Infinity are allowed by default, since servers send them."""
    try:
        return pydantic_core.from_json(text, allow_inf_nan=allow_nan)
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise
        try:
            # Slower, but accepts half of a surrogate pair, on which a streamed chunk may end.
            return json.loads(text, parse_constant=float if allow_nan else int)
        except RecursionError:
            raise ValueError("nested too deeply") from None
