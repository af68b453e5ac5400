"""A reply as the events of OpenAI's Chat Completions, which most servers speak."""

from collections.abc import Iterator

from seamline._util import Json
from seamline.llm import Reasoning, Reply, Text, ToolCall


def chat_events(reply: Reply) -> Iterator[Json]:
    for delta in _deltas(reply):
        yield {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {"choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish.replace("-", "_")}]}
    usage = reply.usage
    counts = {"prompt_tokens": usage.total - usage.output, "completion_tokens": usage.output}
    yield {"choices": [], "usage": counts | {"prompt_tokens_details": {"cached_tokens": usage.cache_read}}}


def _deltas(reply: Reply) -> Iterator[Json]:
    yield {"role": "assistant"}
    for block in reply.message.content:
        if isinstance(block, Text | Reasoning):
            yield from ({"content" if isinstance(block, Text) else "reasoning": half} for half in _halves(block.text))
        elif isinstance(block, ToolCall):
            at = {"index": reply.message.tool_calls.index(block)}
            opening = {"id": block.id, "type": "function", "function": {"name": block.name, "arguments": ""}}
            yield {"tool_calls": [at | opening]}
            yield from ({"tool_calls": [at | {"function": {"arguments": half}}]} for half in _halves(block.arguments))


def _halves(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]
