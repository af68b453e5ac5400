"""Reads a reply in which Claude may search the web, and continues the reply when the server pauses it."""

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace

from seamline._util import Json, logger
from seamline.llm import Chunk, Citation, Search
from seamline.text import from_json
from seamline.wire import Endpoint, Post
from seamline_plugins.llm.anthropic.reply import ReplyReader
from seamline_plugins.llm.anthropic.request import without_blank_texts

MAX_PAUSES = 10
_SERVER_BLOCKS = "server_tool_use", "web_search_tool_result"


class SearchReader(ReplyReader):
    """Claude starts a new block at each citation, even inside a sentence. So a run of text blocks becomes one part.

    The part's vendor data has the length and the citations of each block, so that the blocks can be sent back.
    """

    def __init__(self, binding: str) -> None:
        super().__init__(binding)
        self.earlier_counts = dict(self.counts)
        self.pieces: defaultdict[int, list[str]] = defaultdict(list)  # Of a block's text, or of a search's input.
        self.text_part: int | None = None
        self.pending: dict[str, int] = {}  # The index of each search that has no result yet, by its id.

    def end(self) -> list[Chunk]:
        # The server puts a search off when the reply also calls a tool. Sent back with no result, the search would
        # fail every request in which a message or a summary has come between.
        unfinished = [Search(self._query(index), error="not run") for index in self.pending.values()]
        for index in self.pending.values():
            self.extra(index).clear()
        self.counts = self.total_counts()
        return [*unfinished, *super().end()]

    def total_counts(self) -> dict[str, int]:
        return {name: self.earlier_counts[name] + count for name, count in self.counts.items()}

    def begin_continuation(self) -> list[Json]:
        """Get ready for the reply to one more request. Return the blocks so far, which that request ends with."""
        self.earlier_counts = self.total_counts()
        self.counts, self.reason, self.done = dict.fromkeys(self.counts, 0), None, False
        self.offset = max(self.blocks, default=-1) + 1
        blocks = (block if block["type"] == "text" else self.extra(index) for index, block in self.blocks.items())
        return without_blank_texts(filter(None, blocks))

    def _start(self, index: int, block: Json) -> list[Chunk]:
        if block["type"] == "text":
            self.text_part = index if self.text_part is None else self.text_part
            self.blocks[index] = {"type": "text", "text": "", "citations": list(block.get("citations") or ())}
            self.extra(self.text_part)
            return self._delta(index, block)
        closed = [] if self.text_part is None else self.close(self.text_part)
        self.text_part = None
        if block["type"] not in _SERVER_BLOCKS:
            return closed + super()._start(index, block)
        self.blocks[index] = block
        self.extra(index)
        return closed

    def _delta(self, index: int, delta: Json) -> list[Chunk]:
        block = self.blocks.get(index, {"type": None})
        if block["type"] == "text" and self.text_part is not None:
            block["citations"] += [delta["citation"]] if delta["type"] == "citations_delta" else []
            self.pieces[index].append(delta.get("text") or "")
            return self.text(self.text_part, delta.get("text"))
        if block["type"] in _SERVER_BLOCKS:
            self.pieces[index].append(delta.get("partial_json") or "")
            return []
        return super()._delta(index, delta)

    def _stop(self, index: int) -> list[Chunk]:
        match block := self.blocks.get(index, {}):
            case {"type": "text"} if self.text_part is not None:
                return list(self._stop_text(index, block, self.text_part))
            case {"type": "server_tool_use", "id": id, "name": name}:
                self.extra(index).update(type="server_tool_use", id=id, name=name, input=self._input(index, block))
                self.pending[id] = index
                return []
            case {"type": "web_search_tool_result", "tool_use_id": id, "content": content} if id in self.pending:
                self.extra(index).update(type="web_search_tool_result", tool_use_id=id, content=content)
                error = content.get("error_code") or "failed" if isinstance(content, dict) else ""
                return self._searched(Search(self._query(self.pending.pop(id)), error=error))
        return super()._stop(index)

    def _stop_text(self, index: int, block: Json, part: int) -> Iterator[Chunk]:
        block["text"] = text = "".join(self.pieces.pop(index, ()))
        if text:
            self.extra(part).setdefault("blocks", []).append([len(text), block["citations"]])
        for each in block["citations"]:
            if each.get("url"):
                yield Citation(each["url"], each.get("title") or "", text.strip())

    def _input(self, index: int, block: Json) -> Json:
        try:
            found = from_json("".join(self.pieces.pop(index, ())))
        except ValueError:  # The reply was not streamed, or was cut off.
            found = block.get("input")
        return found if isinstance(found, dict) else {}

    def _query(self, index: int) -> str:
        return str(self.extra(index)["input"].get("query") or "")


async def read_through_pauses(
    endpoint: Endpoint, post: Post, reader: SearchReader
) -> AsyncGenerator[Sequence[Chunk], None]:
    """Send `post`. While the server pauses between searches, send `post` again with the reply so far."""
    sent = post
    for _ in range(MAX_PAUSES + 1):
        if reader.reason:
            so_far = {"role": "assistant", "content": reader.begin_continuation()}
            sent = replace(post, body=post.body | {"messages": [*post.body["messages"], so_far]})
        async with aclosing(endpoint.events(sent)) as batches:
            async for batch in batches:
                yield batch
        if reader.reason != "pause_turn" or reader.total_counts()["output_tokens"] >= post.body["max_tokens"]:
            return
    logger.warning("The model was still searching after %d pauses, so its reply is cut off.", MAX_PAUSES)
