"""Parses a Gemini reply. Its pieces are not numbered, so each run of text or of reasoning becomes one part."""

from collections.abc import Iterator

from seamline._util import Json
from seamline.llm import Chunk, Finish, LlmError, Usage
from seamline.wire import PartsReader, error_from

_COUNTS = ("promptTokenCount", "cachedContentTokenCount", "candidatesTokenCount", "thoughtsTokenCount")
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE", "MODEL_ARMOR")


class ReplyReader(PartsReader):
    def __init__(self) -> None:
        super().__init__()
        self.index = 0
        self.kind: str | None = None
        self.usage: Json = {}
        self.last_candidate: Json = {}

    def read(self, event: Json) -> Iterator[Chunk]:
        if event.get("error"):
            raise error_from(200, event)
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            raise LlmError("CONTENT_FILTER", f'the server blocked the prompt, with the reason "{reason}".')
        self.usage |= event.get("usageMetadata") or {}  # Running totals.
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                yield from self._read_part(part)
            self.last_candidate = candidate if candidate.get("finishReason") else self.last_candidate

    def end(self) -> list[Chunk]:
        if not (reason := self.last_candidate.get("finishReason")):
            raise self.unfinished()
        if reason not in ("STOP", "MAX_TOKENS"):
            detail = self.last_candidate.get("finishMessage") or ""
            message = f'the reply ended with the reason "{reason}". {detail}'.strip()
            raise LlmError("CONTENT_FILTER" if reason.removeprefix("IMAGE_") in _FILTERS else "SERVER", message)
        prompt, cached, answer, thoughts = (int(self.usage.get(name) or 0) for name in _COUNTS)
        finish = Finish("stop" if reason == "STOP" else "length", self.replay())
        return [Usage(max(0, prompt - cached), answer + thoughts, cached), finish]

    def _read_part(self, part: Json) -> Iterator[Chunk]:
        call, text, signature = part.get("functionCall"), part.get("text"), part.get("thoughtSignature")
        if call:
            yield from self._switch_to("call")
            yield from self.call(self.index, call.get("id"), call.get("name"), call.get("args"))
            self.extra(self.index).update({"id": call["id"]} if call.get("id") else {})
        elif text:
            yield from self._switch_to("thought" if part.get("thought") else "text")
            yield from (self.reasoning if part.get("thought") else self.text)(self.index, text)
        if signature and (call or (self.kind == "text" and not part.get("thought"))):
            self.extra(self.index)["signature"] = signature  # A text's signature may follow it, in an empty piece.
            self.kind = None
        elif signature:
            yield from self._switch_to("signature")
            self.extra(self.index).update(part)

    def _switch_to(self, kind: str) -> Iterator[Chunk]:
        if kind != self.kind or kind in ("call", "signature"):
            yield from self.close(self.index)
            self.index, self.kind = self.index + 1, kind
