"""Replies in which the vendor searches the web, as each protocol streams them."""

import json
from typing import NamedTuple

from rig import protocols
from rig.protocols import Use
from rig.server import sse

URL, TITLE = "https://birds.example/heron", "Grey heron"


class Found(NamedTuple):
    """A search and its results. With `error`, the search failed. With `is_pending`, it has no result yet."""

    query: str
    error: str = ""
    is_pending: bool = False


class Cited(NamedTuple):
    text: str
    url: str = URL
    title: str = TITLE


ANSWER = "I will look.", Found("heron height"), "Well, ", Cited("a héron is 90 cm tall"), "."
ANSWER_TEXT = "I will look.\n\nWell, a héron is 90 cm tall."


def anthropic_blocks(parts):
    for number, part in enumerate(parts):
        match part:
            case Found(query, error, is_pending):
                id = f"srvtoolu_{query.replace(' ', '_')}"
                yield {"type": "server_tool_use", "id": id, "name": "web_search", "input": {"query": query}}
                if not is_pending:
                    yield anthropic_result(id, error)
            case Cited(text, url, title):
                page = {"type": "web_search_result_location", "url": url, "title": title, "cited_text": "90 cm"}
                yield {"type": "text", "text": text, "citations": [page | {"encrypted_index": f"INDEX{number}"}]}
            case Use(id, name, arguments):
                yield {"type": "tool_use", "id": id, "name": name, "input": json.loads(arguments)}
            case str():
                yield {"type": "text", "text": part}
            case _:
                yield part


def anthropic_result(id, error=""):
    pages = [{"type": "web_search_result", "url": URL, "title": TITLE, "encrypted_content": "ENCRYPTED" * 100}]
    failure = {"type": "web_search_tool_result_error", "error_code": error}
    return {"type": "web_search_tool_result", "tool_use_id": id, "content": failure if error else pages}


def anthropic(parts, **ending):
    start, *end = protocols.anthropic([], **ending)
    yield start
    for index, block in enumerate(anthropic_blocks(parts)):
        deltas = [{"type": "citations_delta", "citation": each} for each in block.get("citations", ())]
        if "text" in block:
            deltas.append({"type": "text_delta", "text": block["text"]})
            block = {"type": "text", "text": "", "citations": [] if deltas[1:] else None}
        elif "input" in block:
            text, block = json.dumps(block["input"]), block | {"input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in (text[:5], text[5:])]
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    yield from end


def responses(parts, **ending):
    items = []
    for number, part in enumerate(parts):
        if isinstance(part, Found):
            action, status = {"type": "search", "query": part.query}, "failed" if part.error else "completed"
            items.append({"type": "web_search_call", "id": f"ws_{number}", "status": status, "action": action})
        elif isinstance(part, Use):
            items.append({"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments})
        elif isinstance(part, dict):
            items.append(part)
        else:
            if not items or items[-1]["type"] != "message":
                content = [{"type": "output_text", "text": "", "annotations": []}]
                items.append({"type": "message", "id": f"msg_{number}", "content": content})
            [content] = items[-1]["content"]
            start = len(content["text"])
            content["text"] += part if isinstance(part, str) else part.text
            if isinstance(part, Cited):
                span = {"start_index": start, "end_index": len(content["text"])}
                content["annotations"].append({"type": "url_citation", "url": part.url, "title": part.title} | span)
    for index, item in enumerate(items):
        begun = {key: value for key, value in item.items() if key not in ("action", "content", "arguments")}
        yield {"type": "response.output_item.added", "output_index": index, "item": begun}
        for content in item.get("content", ()):
            yield {"type": "response.output_text.delta", "output_index": index, "delta": content["text"]}
            for each in content["annotations"]:
                yield {"type": "response.output_text.annotation.added", "output_index": index, "annotation": each}
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield from protocols.responses([], **ending)


def google(parts, shows_calls=True, **ending):
    """Without `shows_calls`, as on Vertex, only the last event tells of the searches."""
    grounding = {"webSearchQueries": [], "groundingChunks": [], "groundingSupports": []}
    for part in parts:
        pieces = [{"text": part if isinstance(part, str) else part[0]}]
        if isinstance(part, Found):
            tool = {"id": "s1", "toolType": "GOOGLE_SEARCH_WEB"}
            pieces = [
                {"toolCall": tool | {"args": {"queries": [part.query]}}, "thoughtSignature": "Q0FMTA=="},
                {"toolResponse": tool | {"response": {}}, "thoughtSignature": "RU5DUllQVEVE"},
            ] * shows_calls
            grounding["webSearchQueries"].append(part.query)
        elif isinstance(part, Use):
            pieces = [{"functionCall": {"name": part.name, "args": json.loads(part.arguments)}}]
        elif isinstance(part, Cited):
            support = {"segment": {"text": part.text}, "groundingChunkIndices": [len(grounding["groundingChunks"])]}
            grounding["groundingSupports"].append(support)
            grounding["groundingChunks"].append({"web": {"uri": part.url, "title": part.title}})
        yield from ({"candidates": [{"content": {"parts": [piece]}}]} for piece in pieces)
    [last] = protocols.google([], **ending)
    last["candidates"][0]["groundingMetadata"] = grounding
    yield last


def searching(protocol, *parts, **ending):
    events = {"anthropic": anthropic, "openai-responses": responses, "google": google}[protocol]
    return sse(*events(parts, **ending), done=False)


def search_flags(box, model):
    """Return the flags for a face whose model is Claude on the scripted server, with its search switched on."""
    route = {"base_url": model.url, "api_key": "k", "compat": {"web_search": True}}
    rows = [{"name": "anthropic", "config": {"routes": {"lab": route}}}]
    return (
        "--patch",
        "search-vendor",
        "--patch",
        box.write("lab.json", json.dumps({"plugins": rows})),
        "--model",
        "lab/m",
    )
