"""Reads the events of a reply. Each is given as `{TYPE: PAYLOAD}`."""

from collections import defaultdict

from seamline._util import Json
from seamline.llm import Chunk, ErrorCode, Finish, LlmError, Usage
from seamline.wire import PartsReader

_COUNTS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheWriteInputTokens")
_FAILURES: dict[str, ErrorCode] = {
    "guardrail_intervened": "CONTENT_FILTER",
    "content_filtered": "CONTENT_FILTER",
    "malformed_model_output": "SERVER",
    "malformed_tool_use": "SERVER",
    "model_context_window_exceeded": "CONTEXT_OVERFLOW",
}


class ReplyReader(PartsReader):
    def __init__(self, binding: str) -> None:
        super().__init__(binding)
        self.thoughts: defaultdict[int, list[Json]] = defaultdict(list)
        self.usage: Json = {}
        self.reason: str | None = None

    def read(self, event: Json) -> list[Chunk]:
        match event:
            case {"contentBlockDelta": {"contentBlockIndex": index, "delta": delta}}:
                return self._delta(index, delta)
            case {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": use}}}:
                return self.call(index, use.get("toolUseId"), use.get("name"))
            case {"contentBlockStop": {"contentBlockIndex": index}}:
                self._keep_thought(index)
                return self.close(index)
            case {"messageStop": {"stopReason": reason}}:
                self.reason = reason
            case {"metadata": {"usage": usage}}:
                self.usage = usage
        return []

    def end(self) -> list[Chunk]:
        if not self.reason:
            raise self.unfinished()
        if self.reason in _FAILURES:
            raise LlmError(_FAILURES[self.reason], f'the reply ended with the reason "{self.reason}".')
        finish = Finish("length" if self.reason == "max_tokens" else "stop", self.replay())
        return [Usage(*(int(self.usage.get(name) or 0) for name in _COUNTS)), finish]

    def _delta(self, index: int, delta: Json) -> list[Chunk]:
        if "toolUse" in delta:
            return self.call(index, arguments=delta["toolUse"].get("input"))
        if "reasoningContent" in delta:
            self.thoughts[index].append(delta["reasoningContent"])
            return self.reasoning(index, delta["reasoningContent"].get("text"))
        return self.text(index, delta.get("text"))

    def _keep_thought(self, index: int) -> None:
        pieces = self.thoughts.pop(index, [])
        text, signature, hidden = (
            "".join(piece.get(key) or "" for piece in pieces) for key in ("text", "signature", "redactedContent")
        )
        if hidden:
            self.extra(index)["reasoningContent"] = {"redactedContent": hidden}
        elif signature:
            self.extra(index)["reasoningContent"] = {"reasoningText": {"text": text, "signature": signature}}
