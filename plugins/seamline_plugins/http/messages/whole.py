"""A reply that is not streamed. It is made of the stream's events, so the two cannot disagree."""

from collections.abc import Iterable

from seamline._util import Json
from seamline.text import from_json


def assembled(events: Iterable[Json]) -> Json:
    """The message that a client would make of these events."""
    message: Json = {}
    pieces: dict[str, list[str]] = {}
    for event in events:
        match event["type"]:
            case "message_start":
                message = event["message"]
            case "content_block_start":
                message["content"].append(event["content_block"])
            case "content_block_delta":
                for field in event["delta"].keys() - {"type"}:
                    pieces.setdefault(field, []).append(event["delta"][field])
            case "content_block_stop":
                whole, pieces = {field: "".join(each) for field, each in pieces.items()}, {}
                arguments = whole.get("partial_json")
                message["content"][-1] |= {"input": from_json(arguments)} if arguments else whole
            case "message_delta":
                message |= event["delta"] | {"usage": event["usage"]}
    content = message["content"]
    if [block["type"] for block in content[-2:]] == ["text", "redacted_thinking"]:
        content.insert(-1, content.pop())  # Callers take the last block for the answer. Only a stream cannot oblige.
    return message
