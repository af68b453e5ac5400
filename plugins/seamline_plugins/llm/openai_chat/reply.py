"""Parses a Chat Completions reply, in all the dialects of compatible servers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from seamline._util import Json
from seamline.llm import Chunk, Finish, LlmError, ReasoningDelta, TextDelta, ToolCallDelta, Usage
from seamline.text import to_json
from seamline.wire import Reader, error_from
from seamline_plugins._shared.think_tags import ThinkSplitter

_CACHED_NAMES = ("prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens")  # DeepSeek, Kimi and Mistral.


@dataclass(eq=False, repr=False)
class _Call:
    """A tool call that is still arriving."""

    position: int
    id: str
    name: str
    extra: Any = None  # Gemini's thought signature.


class ReplyReader(Reader):
    def __init__(self, splitter: ThinkSplitter | None = None) -> None:
        self.splitter = splitter  # None once the text can have no more reasoning.
        self.calls: list[_Call] = []
        self.by_index: dict[int | None, _Call] = {}
        self.reasoning_details: list[Json] = []
        self.extra: Json | None = None  # Gemini's thought signature, if it is on the message and not on a call.
        self.usage: Json = {}
        self.reason: str | None = None
        self.has_content = False

    def read(self, event: Json) -> list[Chunk]:
        if event.get("error") or event.get("object") == "error":
            raise error_from(200, event)
        chunks: list[Chunk] = []
        for choice in event.get("choices") or ():
            if choice.get("error"):
                raise error_from(200, choice)
            delta = choice.get("delta") or choice.get("message")
            if delta and len(delta) == 1 and type(text := delta.get("content")) is str and text:  # The common case.
                chunks += self._read_text(text) if self.splitter else (TextDelta(text),)
            elif delta:
                chunks += self._read_delta(delta)
            self.reason = choice.get("finish_reason") or self.reason
            self.usage = choice.get("usage") or self.usage
        self.usage = event.get("usage") or self.usage  # If sent more than once, it is a running total.
        if chunks:
            self.has_content = True
        return chunks

    def end(self) -> list[Chunk]:
        if self.reason in ("content_filter", "sensitive"):
            raise LlmError("CONTENT_FILTER", "the server's content filter stopped the reply.")
        if (self.reason or "").lower().endswith("malformed_function_call"):  # Gemini, also behind a gateway.
            raise LlmError("BAD_CALL", f'the reply ended with the reason "{self.reason}".')
        if self.reason == "model_context_window_exceeded":
            raise LlmError("CONTEXT_OVERFLOW", "the reply filled the model's context window.")
        if self.reason in ("error", "abort", "insufficient_system_resource", "network_error"):
            raise LlmError("SERVER", f'the server gave up on the reply, with the reason "{self.reason}".')
        if not (self.reason or (self.done and self.has_content)):
            raise self.unfinished()
        replay: Json = {"reasoning_details": self.reasoning_details} if self.reasoning_details else {}
        if any(call.extra for call in self.calls):
            replay["extra_content"] = [call.extra for call in self.calls]
        if self.extra:
            replay["message_extra_content"] = self.extra
        was_cut = self.reason in ("length", "model_length", "max_tokens")
        return [*self._end_text(), _parse_usage(self.usage), Finish("length" if was_cut else "stop", replay or None)]

    def _read_text(self, text: str) -> list[Chunk]:
        if not self.splitter:
            return [TextDelta(text)]
        chunks, self.has_content = self.splitter.feed(text), self.has_content or bool(text)
        if self.splitter.is_done:
            self.splitter = None
        return chunks

    def _end_text(self) -> list[Chunk]:
        splitter, self.splitter = self.splitter, None
        return splitter.end() if splitter else []

    def _read_delta(self, delta: Json) -> Iterator[Chunk]:
        if thought := delta.get("reasoning_content") or delta.get("reasoning"):
            yield ReasoningDelta(thought)
        for detail in delta.get("reasoning_details") or ():
            self._keep_detail(detail)
        if isinstance(extra := delta.get("extra_content"), dict) and any(map(_has_signature, extra.values())):
            self.extra = extra
        content = delta.get("content") or delta.get("refusal")
        if isinstance(content, list):
            for part in content:
                if part.get("type") == "thinking":
                    yield from (ReasoningDelta(each.get("text") or "") for each in part.get("thinking") or ())
                else:
                    yield from self._read_text(part.get("text") or "")
        elif content:
            yield from self._read_text(content)
        if calls := delta.get("tool_calls"):
            yield from self._end_text()
            yield from map(self._read_call, calls)

    def _read_call(self, piece: Json) -> ToolCallDelta:
        function = piece.get("function") or {}
        index, id, name = piece.get("index"), str(piece.get("id") or ""), function.get("name") or ""
        call = self.by_index.get(index) or (self.calls[-1] if self.calls and index is None else None)
        # Some servers give every call the same index, or none. Then a new id or name marks a new call.
        if call is None or (name and call.name and (id != call.id if id else index is None or name != call.name)):
            call = self.by_index[index] = _Call(len(self.calls), id, name)
            self.calls.append(call)
        call.name, call.extra = call.name or name, piece.get("extra_content") or call.extra
        arguments = function.get("arguments") or ""
        text = arguments if isinstance(arguments, str) else to_json(arguments).decode()
        return ToolCallDelta(id, name, text, call.position)

    def _keep_detail(self, detail: Json) -> None:
        """Join the pieces of a reasoning detail. OpenRouter streams each in pieces, and expects it back complete."""
        last = self.reasoning_details[-1] if self.reasoning_details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        if field and (last.get("type"), last.get("index")) == (detail["type"], detail.get("index")):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last |= {key: value for key, value in detail.items() if value} | {field: joined}
        else:
            self.reasoning_details.append(detail)


def _has_signature(fields: object) -> bool:
    return isinstance(fields, dict) and bool(fields.get("thought_signature"))


def _parse_usage(usage: Json) -> Usage:
    details = usage.get("prompt_tokens_details") or usage.get("prompt_token_details") or {}
    cached = details.get("cached_tokens") or next(filter(None, map(usage.get, _CACHED_NAMES)), 0)
    prompt, output = int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)
    read, written = int(cached), int(details.get("cache_write_tokens") or 0)
    output += _uncounted_thinking(usage, int(usage.get("total_tokens") or 0) - prompt - output, read + written)
    if max(read, written) <= prompt < read + written:  # OpenRouter counts what Gemini has just cached as read too.
        read = max(0, read - written)
    return Usage(max(0, prompt - read - written), output, read, written, _charged(usage))


def _uncounted_thinking(usage: Json, surplus: int, cached: int) -> int:
    """Return the thinking that `completion_tokens` lacks. xAI and Gemini count thinking only in the total.

    `surplus` is what the total has beyond the prompt and the completion. At some gateways that is the cached tokens.
    """
    if thinking := int((usage.get("completion_tokens_details") or {}).get("reasoning_tokens") or 0):
        is_apart = thinking > int(usage.get("completion_tokens") or 0) or surplus in (thinking, thinking + cached)
        return thinking if is_apart and (surplus or not usage.get("total_tokens")) else 0
    is_complete = "prompt_tokens" in usage and "completion_tokens" in usage
    return surplus if is_complete and 0 < surplus != cached else 0


def _charged(usage: Json) -> float | None:
    """Return the dollars that the server says it charged, as OpenRouter and xAI do."""
    for name, per_dollar in (("cost", 1), ("cost_in_usd_ticks", 10**10)):
        if isinstance(cost := usage.get(name), int | float) and 0 <= cost < math.inf:
            return cost / per_dollar
    return None
