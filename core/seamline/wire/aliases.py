"""Plain names for the properties whose own names a vendor refuses. Only the model sees an alias."""

import hashlib
import re
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import Any

from seamline.llm import (
    BlockEnd,
    BlockStart,
    Chunk,
    Finish,
    Message,
    ReasoningDelta,
    TextDelta,
    ToolCall,
    ToolCallDelta,
)
from seamline.text import from_json, to_json

Names = dict[str, dict[str, str]]  # For each tool with renamed properties: what each name becomes.


def alias_for(name: str) -> str:
    """Return a plain name. Its hash keeps it apart from other properties, and from any key in the model's data."""
    if re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")[:55] or "property"
    return f"{stem}_{hashlib.sha256(name.encode(errors='surrogatepass')).hexdigest()[:8]}"


def rename_keys(value: Any, names: dict[str, str]) -> Any:
    """Return a JSON value with its keys renamed, at any depth. Models sometimes send an inner object as text."""
    if isinstance(value, dict):
        return {names.get(key, key): rename_keys(each, names) for key, each in value.items()}
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError):
            if (renamed := rename_keys(inner := from_json(value), names)) != inner:
                return to_json(renamed).decode()
    return [rename_keys(each, names) for each in value] if isinstance(value, list) else value


def with_aliases(aliases: Names, messages: Sequence[Message]) -> Iterator[Message]:
    """Yield `messages` with aliases in the arguments of their calls."""
    for message in messages:
        if any(call.name in aliases for call in message.tool_calls):
            blocks = (
                _rename_arguments(each, aliases) if isinstance(each, ToolCall) else each for each in message.content
            )
            message = replace(message, content=tuple(blocks))
        yield message


def _rename_arguments(call: ToolCall, names: Names) -> ToolCall:
    if call.name not in names or call.input is None:
        return call
    renamed = rename_keys(call.input, names[call.name])
    return call if renamed == call.input else replace(call, arguments=to_json(renamed).decode())


async def restore_names(chunks: AsyncGenerator[Chunk, None], aliases: Names) -> AsyncGenerator[Chunk, None]:
    """Hold back the arguments of each call that may have renamed properties, until the call is complete."""
    originals = {tool: {new: old for old, new in names.items()} for tool, names in aliases.items()}
    calls: dict[int | None, ToolCallDelta] = {}  # The id and name of each open call, by index.
    held: dict[int | None, list[str]] = {}

    def release(*indexes: int | None) -> Iterator[Chunk]:
        for index in indexes:
            if (call := calls.pop(index, None)) and (arguments := "".join(held.pop(index, ()))):
                restored = _rename_arguments(ToolCall(call.id, call.name, arguments), originals)
                yield ToolCallDelta(arguments=restored.arguments, index=index)

    async with aclosing(chunks):
        async for chunk in chunks:
            if None in calls and _ends_unnumbered_call(chunk, calls[None]):
                for each in release(None):
                    yield each
            if isinstance(chunk, BlockEnd | Finish):
                for each in release(chunk.index) if isinstance(chunk, BlockEnd) else release(*calls):
                    yield each
            elif isinstance(chunk, ToolCallDelta):
                call = calls.setdefault(chunk.index, ToolCallDelta())
                call.id, call.name = call.id or chunk.id, call.name or chunk.name
                if chunk.arguments and (chunk.index in held or not call.name or call.name in originals):
                    held.setdefault(chunk.index, []).append(chunk.arguments)
                    yield replace(chunk, arguments="")
                    chunk = TextDelta("")  # Resets the idle timeout, as the arguments would have.
            yield chunk


def _ends_unnumbered_call(chunk: Chunk, call: ToolCallDelta) -> bool:
    """Whether `chunk` starts another block, as the seam sees it. That ends a call that has no index."""
    if isinstance(chunk, ToolCallDelta):
        return chunk.index is not None or bool(call.name and chunk.name and not (chunk.id and chunk.id == call.id))
    return isinstance(chunk, BlockStart) or (isinstance(chunk, TextDelta | ReasoningDelta) and bool(chunk.text))
