"""Text from users, models and tools, made safe to store, send and show."""

import json
import re
from collections.abc import Sequence
from typing import Any

import pydantic_core

__all__ = ["counted", "from_json", "inert", "one_line", "same_start", "to_json", "well_formed"]

# Control characters other than tab and newline, and the marks that reorder text on screen.
_ACTIVE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def inert(text: str) -> str:
    """`text` with everything that a terminal would obey spelt out as an escape."""
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, width: int = 200) -> str:
    """An inert summary of at most `width` characters."""
    line = inert(" ".join(text[: width * 4].split()))
    return line if len(line) <= width else line[: width - 1] + "…"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def same_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many characters, bytes or lines the two have in common at their start."""
    differences = (at for at, (ours, theirs) in enumerate(zip(one, other, strict=False)) if ours != theirs)
    return next(differences, min(len(one), len(other)))


def well_formed(text: str) -> str:
    """`text` with split surrogate pairs joined and lone surrogates replaced, so that it can be encoded."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def to_json(value: Any) -> bytes:
    """Compact UTF-8 JSON on one line. Lone surrogates are replaced."""
    try:
        return pydantic_core.to_json(value, inf_nan_mode="null")
    except pydantic_core.PydanticSerializationError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def from_json(text: str | bytes, *, allow_nan: bool = True) -> Any:
    """Raises `ValueError` for anything that is not JSON. Servers do send NaN and Infinity, which strictly are not."""
    try:
        return pydantic_core.from_json(text, allow_inf_nan=allow_nan)
    except (ValueError, TypeError) as error:
        if "recursion limit" in str(error):
            raise
        try:
            # Slower, but takes the half of a surrogate pair that a stream may end a chunk on.
            return json.loads(text, parse_constant=float if allow_nan else int)
        except RecursionError:
            raise ValueError("nested too deeply") from None
