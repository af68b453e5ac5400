"""What a model wants back in later requests. It rides in opaque fields of the reply, so the caller keeps it for us."""

import base64
import hashlib
from typing import Any, NamedTuple

from seamline.llm import Source
from seamline.text import from_json, to_json


class State(NamedTuple):
    source: Source  # The seam gives `replay` to nothing else.
    reasoning: str = ""  # What the caller was not shown.
    replay: Any = None

    def packed(self) -> str:
        payload = base64.b64encode(to_json(list(self))).decode()
        return f"{_label(payload)}.{payload}"


def unpacked(text: str) -> State | None:
    """None for what another server made, and for what was damaged on its way."""
    label, _, payload = text.rpartition(".")
    if not payload.isascii() or label != _label(payload):
        return None
    try:
        match from_json(base64.b64decode(payload)):
            case [[str(route), str(protocol), str(model)], str(reasoning), replay]:
                return State(Source(route, protocol, model), reasoning, replay)
    except ValueError:
        pass
    return None


def _label(payload: str) -> str:
    """The format, and a checksum. It needs no secret, so the state outlives the server and its token."""
    return f"seamline1.{hashlib.sha256(payload.encode()).hexdigest()[:16]}"
