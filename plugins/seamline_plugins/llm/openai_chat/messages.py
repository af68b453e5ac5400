"""A history as Chat Completions messages."""

from collections.abc import Iterator, Sequence
from functools import partial

from seamline._util import Json
from seamline.llm import Audio, Block, Image, Message, Reasoning, Request, Text, ToolCall
from seamline.wire import CallIds, Round, Target, translated

_IDS = {"any": CallIds(r"[ -~]{1,40}"), "nine-characters": CallIds("[A-Za-z0-9]{9}", 9)}
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


def history(request: Request, target: Target) -> list[Json]:
    return translated(request, _IDS[target.compat.call_ids], partial(_messages, target), key=__name__)


def _messages(target: Target, round: Round) -> Iterator[Json]:
    if round.message.role == "user":
        yield _user(round.message.content, target)
        return
    yield _assistant(round.message, target)
    for result in round.results:
        yield {"role": "tool", "tool_call_id": result.id, "content": result.text or "[See the image.]"}
    if round.images:  # A tool message carries text only.
        if target.compat.assistant_after_tool:
            yield _assistant(Message("assistant", [Text("[No reply.]")]), target)
        yield _user([Text("The images from the tool results above:"), *round.images], target)


def _user(blocks: Sequence[Block], target: Target) -> Json:
    """Plain text is the form that most servers know."""
    texts = [block.text for block in blocks if isinstance(block, Text)]
    content = "\n\n".join(texts) if len(texts) == len(blocks) else [_part(block, target) for block in blocks]
    return {"role": "user", "content": content}


def _part(block: Block, target: Target) -> Json:
    if isinstance(block, Image):
        return {"type": "image_url", "image_url": {"url": f"data:{block.media_type};base64,{block.data}"}}
    if isinstance(block, Audio):
        if block.media_type not in _AUDIO:
            raise target.unsupported(f"{block.media_type}. Convert it to audio/wav or audio/mpeg")
        return {"type": "input_audio", "input_audio": {"data": block.data, "format": _AUDIO[block.media_type]}}
    return block.as_json()


def _assistant(message: Message, target: Target) -> Json:
    replay = message.replay or {}
    wire: Json = {"role": "assistant", "content": message.text if message.text.strip() else None}
    if field := target.compat.reasoning_field:
        is_own = message.source and message.source.route == target.route
        wire[field] = "".join(block.text for block in message.content if is_own and isinstance(block, Reasoning))
    if "reasoning_details" in replay:
        wire["reasoning_details"] = replay["reasoning_details"]
    if message.tool_calls:
        wire["tool_calls"] = list(map(_call, message.tool_calls))
        for call, extra in zip(wire["tool_calls"], replay.get("extra_content", ()), strict=False):
            call |= {"extra_content": extra} if extra else {}
    return wire


def _call(call: ToolCall) -> Json:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
