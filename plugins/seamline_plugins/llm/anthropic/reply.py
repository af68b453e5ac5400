"""Parses the server's answers: the events of a Messages reply, and the listing of models."""

from collections import defaultdict
from typing import Any

from seamline._util import Json
from seamline.llm import Chunk, Finish, LlmError, Model, Thinking, ThinkingSetting, Usage
from seamline.text import one_line
from seamline.wire import PartsReader, error_from
from seamline_plugins.llm.anthropic.thinking import BUDGETS, EFFORTS

_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class ReplyReader(PartsReader):
    def __init__(self, binding: str) -> None:
        super().__init__(binding)
        self.blocks: dict[int, Json] = {}  # Each block's start event, by index.
        self.offset = 0  # The continuation of a paused reply numbers its blocks from 0 again.
        self.thoughts: defaultdict[int, list[str]] = defaultdict(list)
        self.counts = dict.fromkeys(_COUNTS, 0)
        self.reason: str | None = None
        self.stop_details: Json = {}

    def read(self, event: Json) -> list[Chunk]:
        match event.get("type"):
            case "content_block_delta":
                return self._delta(self.offset + event["index"], event["delta"])
            case "content_block_start":
                return self._start(self.offset + event["index"], event["content_block"])
            case "content_block_stop":
                return self._stop(self.offset + event["index"])
            case "message_start":
                self._update_totals(event["message"])
            case "message_delta":
                self._update_totals((event.get("delta") or {}) | {"usage": event.get("usage")})
            case "message_stop":
                self.done = True
            case "message":
                self._update_totals(event)
                blocks = enumerate(event["content"], self.offset)
                return [chunk for at, block in blocks for chunk in self._start(at, block) + self._stop(at)]
            case "error" | None if event.get("error"):
                raise error_from(200, event)
        return []

    def end(self) -> list[Chunk]:
        match self.reason:
            case None:
                raise self.unfinished()
            case "refusal":
                raise LlmError("CONTENT_FILTER", _describe_refusal(self.stop_details))
            case "model_context_window_exceeded":
                raise LlmError("CONTEXT_OVERFLOW", "the reply filled the model's context window.")
            case "schema_enforcement_failed":
                raise LlmError("SERVER", "the server could not make the reply fit its schema.")
        finish = Finish("length" if self.reason in ("max_tokens", "pause_turn") else "stop", self.replay())
        return [Usage(*self.counts.values()), finish]

    def _update_totals(self, message: Json) -> None:
        """Keep the latest counts and stop reason. The server's counts are totals, however often it sends them."""
        usage = message.get("usage") or {}
        self.counts |= {name: int(usage[name]) for name in _COUNTS if usage.get(name)}
        self.reason = message.get("stop_reason") or self.reason
        self.stop_details = message.get("stop_details") or self.stop_details

    def _start(self, index: int, block: Json) -> list[Chunk]:
        self.blocks[index] = block
        self.extra(index)  # Reserves the part's place in the order.
        if block["type"] == "tool_use":
            return self.call(index, block.get("id"), block.get("name"))
        return self._delta(index, block) if block["type"] in ("text", "thinking") else []

    def _delta(self, index: int, delta: Json) -> list[Chunk]:
        if "text" in delta:
            return self.text(index, delta["text"])
        if "partial_json" in delta and self.blocks[index]["type"] == "tool_use":
            return self.call(index, arguments=delta["partial_json"])
        if delta["type"] == "signature_delta":
            self.blocks[index]["signature"] = (self.blocks[index].get("signature") or "") + delta["signature"]
        elif delta.get("thinking"):
            self.thoughts[index].append(delta["thinking"])
        return self.reasoning(index, delta.get("thinking"))

    def _stop(self, index: int) -> list[Chunk]:
        block, chunks = self.blocks.get(index, {"type": None}), []
        if block["type"] == "redacted_thinking":
            self.extra(index).update(type="redacted_thinking", data=block["data"])
        elif block["type"] == "thinking" and block.get("signature"):
            thinking = "".join(self.thoughts[index])
            self.extra(index).update(type="thinking", thinking=thinking, signature=block["signature"])
        elif block["type"] == "tool_use" and not self.has_content(index):
            chunks = self.call(index, arguments=block.get("input"))
        return chunks + self.close(index)


def _describe_refusal(details: Json) -> str:
    category = f', in the category "{one_line(str(details["category"]))}"' if details.get("category") else ""
    explanation = one_line(str(details.get("explanation") or ""), 1000)
    advice = "Harmless work can cause this too. Reword the task, or choose another model."
    return " ".join(filter(None, [f'the model stopped with the reason "refusal"{category}.', explanation, advice]))


def listed_models(listing: Any) -> dict[str, Model]:
    return {entry["id"]: _parse_model(entry) for entry in listing["data"]}


def _parse_model(entry: Any) -> Model:
    capabilities = entry.get("capabilities")
    return Model(
        name=entry.get("display_name"),
        context_window=entry.get("max_input_tokens") or None,
        max_tokens=entry.get("max_tokens") or None,
        inputs=(["text", "image"] if _supports(capabilities, "image_input") else ["text"]) if capabilities else None,
        thinking=_levels(capabilities) if capabilities and capabilities.get("thinking") else None,
    )


def _levels(capabilities: Any) -> dict[Thinking, ThinkingSetting]:
    kinds = capabilities["thinking"].get("types") or {}
    levels: dict[Thinking, ThinkingSetting] = {"off": False} if _supports(kinds, "disabled") else {}
    if _supports(kinds, "adaptive"):
        return levels | {effort: effort for effort in EFFORTS if _supports(capabilities.get("effort") or {}, effort)}
    return levels | (BUDGETS if _supports(kinds, "enabled") else {})


def _supports(capabilities: Any, name: str) -> bool:
    return bool((capabilities.get(name) or {}).get("supported"))
