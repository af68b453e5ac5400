"""Parses a Gemini reply. Its pieces are not numbered, so each run of text or of reasoning becomes one part."""

from collections import Counter
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace

from seamline._util import Json, logger
from seamline.llm import Chunk, Citation, Finish, LlmError, Search, Usage
from seamline.wire import Endpoint, PartsReader, Post, error_from

MAX_CONTINUATIONS = 16

_COUNTS = ("promptTokenCount", "cachedContentTokenCount", "candidatesTokenCount", "thoughtsTokenCount")
_FILTERS = ("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "LANGUAGE", "MODEL_ARMOR")


class ReplyReader(PartsReader):
    def __init__(self) -> None:
        super().__init__()
        self.index = 0
        self.kind: str | None = None
        self.usage: Json = {}  # Of the latest request.
        self.earlier_usage: Counter[str] = Counter()
        self.continuation: str | None = None
        self.last_candidate: Json = {}
        self.queries: set[str] = set()
        self.pages: list[Json] = []  # Of the latest request, whose supports refer to a page by its position here.
        self.supports: list[Json] = []
        self.earlier_citations: list[Citation] = []

    def read(self, event: Json) -> Iterator[Chunk]:
        if event.get("error"):
            raise error_from(200, event)
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            raise LlmError("CONTENT_FILTER", f'the server blocked the prompt, with the reason "{reason}".')
        self.usage |= event.get("usageMetadata") or {}  # Running totals.
        for candidate in (event.get("candidates") or [])[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                yield from self._read_part(part)
            if grounding := candidate.get("groundingMetadata"):
                self.pages += [each.get("web") or {} for each in grounding.get("groundingChunks") or ()]
                self.supports += grounding.get("groundingSupports") or ()
                yield from self._new_searches(grounding.get("webSearchQueries"))
            self.continuation = candidate.get("continuationToken") or self.continuation
            self.last_candidate = candidate if candidate.get("finishReason") else self.last_candidate

    def end(self) -> list[Chunk]:
        if not (reason := self.last_candidate.get("finishReason")):
            raise self.unfinished()
        if reason not in ("STOP", "MAX_TOKENS", "CONTINUATION"):
            detail = self.last_candidate.get("finishMessage") or ""
            message = f'the reply ended with the reason "{reason}". {detail}'.strip()
            raise LlmError("CONTENT_FILTER" if reason.removeprefix("IMAGE_") in _FILTERS else "SERVER", message)
        finish = Finish("stop" if reason == "STOP" else "length", self.replay())
        return [*self.earlier_citations, *self._citations(), self.total_usage(), finish]

    def total_usage(self) -> Usage:
        prompt, cached, answer, thoughts = (self._count(name) for name in _COUNTS)
        return Usage(max(0, prompt - cached), answer + thoughts, cached)

    def begin_continuation(self) -> None:
        """Get ready for the reply to one more request, which counts its tokens and its pages from 0."""
        self.earlier_citations += self._citations()
        self.pages, self.supports = [], []
        self.earlier_usage = Counter({name: self._count(name) for name in _COUNTS})
        self.usage, self.last_candidate, self.continuation, self.done = {}, {}, None, False

    def _count(self, name: str) -> int:
        return self.earlier_usage[name] + int(self.usage.get(name) or 0)

    def _new_searches(self, queries: Sequence[str] | None) -> list[Search]:
        """Return a search for each query that is new. Both a call and the reply's last event may name a query."""
        new = [query for query in dict.fromkeys(queries or ()) if query and query not in self.queries]
        self.queries.update(new)
        return list(map(Search, new))

    def _citations(self) -> Iterator[Citation]:
        """Yield the pages that support a claim, or every page if the server names no claims."""
        for support in self.supports or [{"groundingChunkIndices": range(len(self.pages))}]:
            claim = (support.get("segment") or {}).get("text") or ""
            for at in support.get("groundingChunkIndices") or ():
                if 0 <= at < len(self.pages) and (page := self.pages[at]).get("uri"):
                    yield Citation(page["uri"], page.get("title") or "", claim)

    def _read_part(self, part: Json) -> Iterator[Chunk]:
        if "toolCall" in part or "toolResponse" in part:  # The server's own search, which goes back unchanged.
            yield from self._switch_to("signature")
            self.extra(self.index).update(part)
            arguments = (part.get("toolCall") or {}).get("args") or {}
            yield from self._searched(*self._new_searches(arguments.get("queries")))
            return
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


async def read_to_the_end(
    endpoint: Endpoint, post: Post, continue_at: Endpoint
) -> AsyncGenerator[Sequence[Chunk], None]:
    """Send `post`. While the server pauses a long reply, send `post` to `continue_at` with the token of the pause."""
    reader, limit = post.reader, post.body.get("generationConfig", {}).get("maxOutputTokens")
    async with aclosing(endpoint.events(post)) as batches:
        async for batch in batches:
            yield batch
    if not isinstance(reader, ReplyReader):
        return
    used: list[str] = []
    while (pause := reader.last_candidate).get("finishReason") == "CONTINUATION" and (token := reader.continuation):
        if token in used or len(used) == MAX_CONTINUATIONS or (limit and reader.total_usage().output >= limit):
            return
        used.append(token)
        reader.begin_continuation()
        again = replace(post, body=post.body | {"continuationToken": token})
        try:
            async with aclosing(continue_at.events(again)) as batches:
                async for batch in batches:
                    yield batch
        except LlmError as error:
            if error.code not in ("BAD_REQUEST", "MODEL_NOT_FOUND"):
                raise
            logger.warning("The server refused to continue a long reply, so the reply is cut off.")
            reader.last_candidate = pause
            return
