"""A request's body as bytes. Most of it is history that the last request had too, which is not encoded again."""

from typing import Any

from seamline.text import to_json


class Encoded(dict[str, Any]):
    """An object of a history, with its own JSON. To change one, make another, as `message | {...}` does."""

    __slots__ = ("json",)

    def __init__(self, fields: dict[str, Any]) -> None:
        super().__init__(fields)
        self.json = to_json(fields)


def encode(body: object) -> bytes:
    """The same bytes as `to_json` gives."""
    if not (isinstance(body, dict) and body):
        return to_json(body)
    pieces = []
    for name, value in body.items():
        pieces += [b",", to_json(name), b":"]
        if type(value) is list:
            items = [item.json if type(item) is Encoded else to_json(item) for item in value]
            pieces += [b"[", b",".join(items), b"]"]
        else:
            pieces.append(to_json(value))
    return b"".join([b"{", *pieces[1:], b"}"])
