"""Parses the events of a Responses reply."""

from collections.abc import Iterator

from seamline._util import Json
from seamline.llm import Chunk, Citation, Finish, LlmError, Search, Usage
from seamline.wire import PartsReader, error_from


class ReplyReader(PartsReader):
    def __init__(self) -> None:
        super().__init__()
        self.response: Json = {}
        self.items: list[Json] = []  # The output items that are complete.
        self.indexes: dict[object, int] = {}  # By an item's id and by its position, since servers give either.
        self.latest = -1

    def read(self, event: Json) -> list[Chunk]:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return self.text(self._index(event), event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                return self.reasoning(self._index(event), event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                return self.reasoning(self._index(event), "\n\n")
            case "response.function_call_arguments.delta":
                return self.call(self._index(event), arguments=event["delta"])
            case "response.output_item.added":
                item, index = event["item"], self._index(event, is_new=True)
                return self.call(index, item.get("call_id"), item.get("name")) if _is_call(item) else []
            case "response.output_item.done":
                return self._finish_item(self._index(event), event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                return list(self._finish_response(event["response"]))
            case "error":
                raise error_from(event.get("status") or 200, event)
            case None if event.get("error") or event.get("object") == "response":
                return list(self._finish_response(event))
        return []

    def end(self) -> list[Chunk]:
        if not self.response:
            raise self.unfinished()
        if (self.response.get("incomplete_details") or {}).get("reason") == "content_filter":
            raise LlmError("CONTENT_FILTER", "the server's content filter stopped the reply.")
        usage = self.response.get("usage") or {}
        details = usage.get("input_tokens_details") or {}
        read, written = int(details.get("cached_tokens") or 0), int(details.get("cache_write_tokens") or 0)
        fresh = max(0, int(usage.get("input_tokens") or 0) - read - written)
        was_cut = self.response.get("status") == "incomplete"
        finish = Finish("length" if was_cut else "stop", self.replay())
        return [Usage(fresh, int(usage.get("output_tokens") or 0), read, written), finish]

    def _index(self, event: Json, is_new: bool = False) -> int:
        item = event.get("item") or {}
        names = [event.get("output_index"), event.get("item_id"), item.get("id"), item.get("call_id")]
        names = [name for name in names if name is not None and name != ""]
        index = next((self.indexes[name] for name in names if name in self.indexes), None)
        if index is None:
            self.latest = index = self.latest + (bool(names) or is_new)
            self.extra(index)  # Reserves the part's place in the order.
        if item or not self.has_content(index):
            self.indexes |= dict.fromkeys(names, index)
        return index

    def _finish_item(self, index: int, item: Json) -> list[Chunk]:
        self.items.append(item)
        chunks = [] if self.has_content(index) else self._read_complete_item(index, item)
        if item["type"] == "reasoning" and item.get("encrypted_content"):  # Only this form can be sent back.
            self.extra(index).update({key: item[key] for key in ("type", "id", "encrypted_content")})
            self.extra(index)["summary"] = item.get("summary") or []
        elif _is_call(item) or (item["type"] == "message" and self.has_content(index)):
            self.extra(index).update({key: item[key] for key in ("id", "phase") if item.get(key)})
            chunks += _citations(item)
        elif item["type"] == "web_search_call":  # The reasoning before it is refused unless it goes back too.
            self.extra(index).update({key: item[key] for key in ("type", "id", "status", "action") if item.get(key)})
            chunks += self._searched(_search(item))
        return chunks + self.close(index)

    def _read_complete_item(self, index: int, item: Json) -> list[Chunk]:
        if _is_call(item):
            return self.call(index, item.get("call_id"), item.get("name"), item.get("arguments"))
        parts = item.get("summary") or item.get("content") or ()
        pieces = [part.get("text") or part.get("refusal") or "" for part in parts]
        if item["type"] == "reasoning":
            return self.reasoning(index, "\n\n".join(pieces))
        return self.text(index, "".join(pieces)) if item["type"] == "message" else []

    def _finish_response(self, response: Json) -> Iterator[Chunk]:
        if response.get("error") or response.get("status") in ("failed", "cancelled"):
            raise error_from(200, response.get("error") or f"the response has {response['status']}")
        self.response, self.done = response, True
        for position, item in enumerate((response.get("output") or [])[len(self.items) :], len(self.items)):
            yield from self._finish_item(self._index({"output_index": position, "item": item}), item)


def _citations(message: Json) -> Iterator[Citation]:
    """Yield the cited pages. They have no claim, since an annotation marks only the link in the text."""
    for part in message.get("content") or ():
        for each in part.get("annotations") or ():
            if each.get("type") == "url_citation":
                yield Citation(each["url"], each.get("title") or "")


def _search(item: Json) -> Search:
    action, error = item.get("action") or {}, "" if item.get("status") in (None, "completed") else item["status"]
    if action.get("type", "search") != "search":
        return Search(action.get("url") or "", "open", error)
    return Search("; ".join(action.get("queries") or [action.get("query") or ""]), "search", error)  # Billed as one.


def _is_call(item: Json) -> bool:
    return item.get("type") == "function_call"
