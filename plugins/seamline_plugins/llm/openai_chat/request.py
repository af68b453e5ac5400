"""A request in the protocol's own terms."""

from seamline._util import Json
from seamline.llm import Request, ToolSpec
from seamline.wire import Target, closed_schema, is_strict, object_schema
from seamline_plugins.llm.openai_chat.messages import history

_JSON_PLEASE = "Answer with a JSON object."  # JSON mode is refused unless the prompt has the word.


def request_body(request: Request, target: Target) -> Json:
    compat = target.compat
    messages = history(request, target)
    if system := "\n\n".join(filter(None, [request.system, _JSON_PLEASE if request.json_mode else ""])):
        messages.insert(0, {"role": compat.system_role, "content": system})
    body: Json = {"model": target.id, "messages": messages, "stream": True}
    if compat.stream_usage:
        body["stream_options"] = {"include_usage": True}
    if request.tools:
        body["tools"] = list(map(_tool, request.tools))
        body |= {} if request.parallel_tools else {"parallel_tool_calls": False}
    body |= {name: value for name, value in request.options.items() if name in ("temperature", "top_p", "stop")}
    if request.max_tokens:
        body[compat.max_tokens_field] = target.output_limit(request.max_tokens, request)
    if request.schema is not None:
        schema = closed_schema(request.schema)
        described = {"name": "answer", "schema": schema, "strict": is_strict(schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    elif request.json_mode:
        body["response_format"] = {"type": "json_object"}
    if request.thinking:
        body |= _thinking(request, target)
    if compat.cache and request.cache != "off" and "cache" not in compat.lacks:
        body |= _cache_key(request) if compat.cache == "key" else {"messages": _marked(messages, request)}
    return body


def _tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": object_schema(tool.parameters)}
    return {"type": "function", "function": function}


def _thinking(request: Request, target: Target) -> Json:
    field, setting = target.compat.thinking, target.thinking(request)
    if field not in ("reasoning_effort", "reasoning") and target.model.thinking is None:
        setting = request.thinking != "off"  # These fields are switches, unless the catalog knows better.
    match field, setting:
        case "reasoning_effort", bool(on):
            return {field: "medium" if on else "none"}
        case "reasoning_effort" | "thinking", str(effort):
            return {"reasoning_effort": effort}
        case "reasoning", bool(on):
            return {field: {"enabled": on}}
        case "reasoning", _:
            return {field: {"effort" if isinstance(setting, str) else "max_tokens": setting}}
        case "thinking", bool(on):
            return {field: {"type": "enabled" if on else "disabled"}}
        case "enable_thinking", bool(on):
            return {field: on}
        case "enable_thinking", int(budget):
            return {field: True, "thinking_budget": budget}
        case "chat_template_kwargs", bool(on):
            return {field: {"enable_thinking": on}}
        case "chat_template_kwargs", str(effort):
            return {field: {"reasoning_effort": effort}}
    raise target.unsupported(f'thinking as {setting!r} in "{field}". Change its thinking, or compat.thinking')


def _cache_key(request: Request) -> Json:
    key = {"prompt_cache_key": request.session.id} if request.session else {}
    return key | ({"prompt_cache_retention": "24h"} if request.cache == "long" else {})


def _marked(messages: list[Json], request: Request) -> list[Json]:
    """Anthropic's marks, as gateways pass them on: after the system prompt, and at the end."""
    mark = {"cache_control": {"type": "ephemeral"} | ({"ttl": "1h"} if request.cache == "long" else {})}
    marked = list(messages)
    for at in {0, len(messages) - 1}:
        if content := messages[at]["content"]:
            *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            marked[at] = messages[at] | {"content": [*parts, last | mark]}
    return marked
