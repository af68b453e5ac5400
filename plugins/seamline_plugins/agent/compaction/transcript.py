"""Messages as one text of a given length. The longest entries lose their middles first."""

from collections.abc import Iterator, Sequence

from seamline.llm import Message, ToolResult

SHORTEST_ENTRY = 200
_GAP = "\n[…]\n"


def transcript(messages: Sequence[Message], characters: int) -> str:
    entries = [entry for message in messages for entry in _entries(message)]
    # What the user said, and earlier notes, are worth more than a tool's output, so they are served first.
    said = [len(entry) for entry in entries if entry.startswith("User:")]
    other = [len(entry) for entry in entries if not entry.startswith("User:")]
    said_limit = _fair_limit(said, max(characters // 2, characters - sum(other)))
    other_limit = _fair_limit(other, characters - sum(min(length, said_limit) for length in said))
    shortened = [_clipped(entry, said_limit if entry.startswith("User:") else other_limit) for entry in entries]
    return _clipped("".join(shortened), characters)


def _entries(message: Message) -> Iterator[str]:
    media = " [image]" * len(message.images) + " [audio]" * len(message.audio)
    if message.role == "tool":
        failed = any(isinstance(block, ToolResult) and block.is_error for block in message.content)
        yield f"{'Error' if failed else 'Result'}: {message.text}{media}\n\n"
    elif message.text or media:
        yield f"{message.role.title()}: {message.text}{media}\n\n"
    yield from (f"Assistant calls {call.name}: {call.arguments}\n\n" for call in message.tool_calls)


def _fair_limit(lengths: list[int], total: int) -> int:
    """The greatest limit on one entry with which all fit in `total`."""
    for done, length in enumerate(sorted(lengths)):
        if length * (len(lengths) - done) > total:
            return max(SHORTEST_ENTRY, total // (len(lengths) - done))
        total -= length
    return max(lengths, default=0)


def _clipped(text: str, limit: int) -> str:
    half = max(0, limit - len(_GAP)) // 2
    return text if len(text) <= limit else text[:half] + _GAP + text[len(text) - half :]
