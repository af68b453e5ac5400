"""Builds the body of a Converse request."""

from collections.abc import Iterator
from functools import partial
from itertools import islice

from seamline._util import NO_REPLY, Json, logger
from seamline.llm import Audio, Block, Image, Request, ToolCall, ToolResult, ToolSpec
from seamline.text import to_json
from seamline.wire import CallIds, Round, Target, bound, parts, plain_schema, without_none
from seamline_plugins.llm.anthropic.thinking import DEFAULT_LIMIT, plan
from seamline_plugins.llm.bedrock.config import family_of

_NO_TOOL = ToolSpec("no_tool", "No tool is on offer now. Do not call this.", {"type": "object", "properties": {}})
_IMAGES_FOLLOW = "The images from the tool results above:"
_FORMATS = {"mpeg": "mp3", "x-wav": "wav", "jpg": "jpeg"}


def request_body(request: Request, target: Target, can_cache: bool) -> tuple[Json, str]:
    """Return the body, and the binding for the signatures in its reply."""
    system: list[Json] = [{"text": request.system}] if request.system.strip() else []
    # Bedrock refuses a history with calls unless the request has at least one tool.
    has_calls = any(message.tool_calls for message in request.messages)
    tools = list(map(_tool, [_NO_TOOL] if has_calls and not request.tools else request.tools))
    messages, binding = bound(request, CallIds(), partial(_messages, target), key=__name__, opening=[system, tools])
    if can_cache and request.cache != "off":
        _add_cache_points(system, messages, request, target)
    max_tokens, fields, effort = _thinking(request, target)
    sampling = {"temperature": request.temperature, "topP": request.top_p, "stopSequences": request.options.get("stop")}
    body = {
        "messages": messages,
        "system": system,
        "toolConfig": tools and {"tools": tools},
        "inferenceConfig": without_none(sampling | {"maxTokens": max_tokens}),
        "additionalModelRequestFields": fields,
        "outputConfig": without_none({"effort": effort, "textFormat": _format(request)}),
    }
    return {name: value for name, value in body.items() if value}, binding


def _add_cache_points(system: list[Json], messages: list[Json], request: Request, target: Target) -> None:
    """Mark the system prompt, and the last two user messages that can take a mark."""
    is_nova, point = family_of(target) == "nova", {"type": "default"}
    if request.cache == "long" and not is_nova:
        point["ttl"] = "1h"
    elif request.cache == "long" and request.session:
        warn = partial(logger.warning, "%s caches a prompt for five minutes, even with cache: long.", target.id)
        request.session.memo((__name__, target.id), lambda: warn() or True)
    if system:
        system.append({"cachePoint": point})
    users = (at for at in reversed(range(len(messages))) if messages[at]["role"] == "user")
    # Nova refuses a mark after a tool result or an image. No message has both a result and text.
    for at in islice((at for at in users if not is_nova or "text" in messages[at]["content"][-1]), 2):
        messages[at] = messages[at] | {"content": [*messages[at]["content"], {"cachePoint": point}]}


def _thinking(request: Request, target: Target) -> tuple[int | None, Json, str | None]:
    """Return the output limit, the model's own request fields, and Claude's effort."""
    if family_of(target) == "anthropic":
        limit, thinking, effort = plan(request, target)
        return limit, without_none({"thinking": thinking}), effort
    setting = target.thinking(request)
    if type(setting) is int:
        raise target.unsupported("a thinking budget, but only an effort. Change its thinking in the catalog")
    level = setting if isinstance(setting, str) else "medium" if setting else "none"
    nova = {"type": "enabled", "maxReasoningEffort": level} if setting else {"type": "disabled"}
    forms: dict[str, Json] = {"nova": {"reasoningConfig": nova}, "gpt": {"reasoning": {"effort": level}}}
    fields = {} if setting is None else forms.get(family_of(target), {"reasoning_effort": level})
    if family_of(target) == "nova" and level == "high":
        if request.max_tokens:
            raise target.unsupported("max_tokens at its highest thinking. Leave one of the two out")
        return None, fields, None
    # With no limit, Bedrock stops at 4,096 tokens. But it refuses a limit above the model's, so that must be known.
    asked = request.max_tokens or (DEFAULT_LIMIT if target.model.max_tokens else None)
    return asked and target.output_limit(asked, request), fields, None


def _format(request: Request) -> Json | None:
    if request.schema is None:
        return None
    definition = {"name": "answer", "schema": to_json(plain_schema(request.schema)).decode()}
    return {"type": "json_schema", "structure": {"jsonSchema": definition}}


def _tool(tool: ToolSpec) -> Json:
    spec = {"name": tool.name, "description": tool.description or None}
    return {"toolSpec": without_none(spec) | {"inputSchema": {"json": tool.parameters}}}


def _messages(target: Target, round: Round) -> Iterator[Json]:
    if round.message.role == "user":
        yield {"role": "user", "content": list(map(_block, round.message.content))}
        return
    yield {"role": "assistant", "content": [_block(block) if block else extra for block, extra in parts(round.message)]}
    if round.results and family_of(target) in ("anthropic", "nova"):
        yield {"role": "user", "content": list(map(_result, round.results))}
    elif round.results:  # Other families accept neither a status nor an image in a result.
        texts = [{"toolUseId": r.id, "content": [{"text": r.text or "[See the image.]"}]} for r in round.results]
        yield {"role": "user", "content": [{"toolResult": text} for text in texts]}
        if round.images:  # Llama and Mistral want results alone in their message, and the roles must alternate.
            yield {"role": "assistant", "content": [{"text": NO_REPLY}]}
            yield {"role": "user", "content": [{"text": _IMAGES_FOLLOW}, *map(_block, round.images)]}


def _result(result: ToolResult) -> Json:
    status = "error" if result.is_error else "success"
    return {"toolResult": {"toolUseId": result.id, "content": list(map(_block, result.content)), "status": status}}


def _block(block: Block) -> Json:
    if isinstance(block, Image | Audio):
        format = block.media_type.partition("/")[2]
        media = {"format": _FORMATS.get(format, format), "source": {"bytes": block.data}}
        return {"image" if isinstance(block, Image) else "audio": media}
    if isinstance(block, ToolCall):
        return {"toolUse": {"toolUseId": block.id, "name": block.name, "input": block.input}}
    return {"text": block.as_json()["text"]}
