"""Checks what each protocol demands of a history, beyond its shape. Each check returns the conversation's texts."""

import json
import re
from itertools import pairwise


def check_rules(protocol, body, ids=None):
    return _RULES[protocol](body, ids) if ids else _RULES[protocol](body)


def _calls_are_answered(calls, results, pattern):
    """`calls` and `results` each have a list of ids for every message."""
    assert [[], *calls] == [*results, []], "each call has one result, straight after it and in order"
    every = [id for each in calls for id in each]
    assert len(set(every)) == len(every)
    assert all(re.fullmatch(pattern, id) for id in every), every


def _alternate(roles, first="user"):
    assert roles[0] == first and all(one != next for one, next in pairwise(roles)), roles


def _texts(texts):
    assert all(text.strip() for text in texts), "blank text"
    return texts


def _chat(body, ids=".{1,40}"):
    messages = [message for message in body["messages"] if message["role"] != "system"]
    merged = []  # The tool results that follow a reply count as one message.
    for message in messages:
        if message["role"] == "tool" and merged[-1][0] == "tool":
            merged[-1][2].append(message["tool_call_id"])
        else:
            calls = [call["id"] for call in message.get("tool_calls", ())]
            merged.append((message["role"], calls, [message["tool_call_id"]] if message["role"] == "tool" else []))
        assert message["content"] or message["tool_calls"]
        assert message["role"] != "tool" or isinstance(message["content"], str)
        assert all(isinstance(json.loads(c["function"]["arguments"]), dict) for c in message.get("tool_calls", ()))
    roles, calls, results = zip(*merged, strict=True)
    _alternate(roles)
    _calls_are_answered(list(calls), list(results), ids)
    assert ids == ".{1,40}" or ("tool", "user") not in pairwise(roles), "Mistral refuses this"
    contents = [message["content"] for message in messages if message["content"]]
    parts = [[{"text": content}] if isinstance(content, str) else content for content in contents]
    return _texts([part["text"] for each in parts for part in each if "text" in part])


def _responses(body):
    items, waiting, ids, texts = body["input"], [], [], []
    for item, following in pairwise([*items, {}]):
        if item["type"] == "reasoning":
            assert item["encrypted_content"] and "summary" in item
            assert following.get("id"), "reasoning is followed by the item that it led to"
        elif item["type"] == "function_call":
            assert isinstance(json.loads(item["arguments"]), dict)
            waiting.append(item["call_id"])
            ids.append(item["call_id"])
        elif item["type"] == "function_call_output":
            assert item["call_id"] == waiting.pop(0)
        else:
            assert item["role"] == "assistant" or not waiting
        content = item.get("content") or item.get("output") or []
        texts += [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
    assert not waiting and len(set(ids)) == len(ids) and all(len(id) <= 64 for id in ids)
    return _texts(texts)


def _anthropic(body):
    messages = body["messages"]
    _alternate([message["role"] for message in messages])

    def ids(kind, key):
        return [[block[key] for block in message["content"] if block["type"] == kind] for message in messages]

    _calls_are_answered(ids("tool_use", "id"), ids("tool_result", "tool_use_id"), "[a-zA-Z0-9_-]+")
    assert all(message["content"] and message["content"][-1]["type"] != "thinking" for message in messages)
    blocks = [block for message in messages for block in message["content"]]
    assert all(block["signature"] and "cache_control" not in block for block in blocks if block["type"] == "thinking")
    assert json.dumps(body).count("cache_control") <= 4
    return _texts([part["text"] for block in blocks for part in block.get("content", [block]) if "text" in part])


def _google(body):
    contents, texts = body["contents"], []
    assert contents[0]["role"] == "user" and all(content["parts"] for content in contents)

    def names(kind):
        return [[part[kind]["name"] for part in content["parts"] if kind in part] for content in contents]

    assert [[], *names("functionCall")] == [*names("functionResponse"), []]
    for before, content in pairwise([{}, *contents]):
        if calls := [part for part in content["parts"] if "functionCall" in part]:
            assert before["role"] == "user" and calls[0]["thoughtSignature"]
            assert all(re.fullmatch(r"[a-zA-Z_][\w.:-]{0,63}", call["functionCall"]["name"]) for call in calls)
        for part in content["parts"]:
            if "functionResponse" in part:
                texts += part["functionResponse"]["response"].values()
            elif "text" in part and (part["text"] or "thoughtSignature" not in part):
                texts.append(part["text"])
    return _texts(texts)


def _bedrock(body):
    messages = body["messages"]
    _alternate([message["role"] for message in messages])

    def ids(kind):
        return [[block[kind]["toolUseId"] for block in message["content"] if kind in block] for message in messages]

    _calls_are_answered(ids("toolUse"), ids("toolResult"), "[a-zA-Z0-9_.:-]{1,64}")
    assert body.get("toolConfig", {}).get("tools") or not any(ids("toolUse"))
    assert all(message["content"] for message in messages) and json.dumps(body).count("cachePoint") <= 4
    blocks = [block for message in messages for block in message["content"]]
    parts = [part for block in blocks for part in block.get("toolResult", {"content": [block]})["content"]]
    return _texts([part["text"] for part in parts if "text" in part])


_RULES = {
    "openai-chat": _chat,
    "openai-responses": _responses,
    "anthropic": _anthropic,
    "google": _google,
    "bedrock": _bedrock,
}
