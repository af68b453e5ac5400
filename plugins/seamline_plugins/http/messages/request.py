"""The caller's request as one for the seam, with only those hints that its model can honour."""

from dataclasses import replace

from seamline.llm import Cache, Capabilities, Llm, Request, ToolSpec
from seamline_plugins.http.messages import body
from seamline_plugins.http.messages.history import history
from seamline_plugins.http.messages.notes import Notes

_BILLING_LINE = "x-anthropic-billing-header:"  # Claude Code's, for Anthropic's servers and not for the model.


def with_prompt(address: Request, prompt: body.Prompt, notes: Notes) -> Request:
    """All that the model reads. Of `address` it keeps the way to the model, and none of the agent's own options."""
    for path, part in prompt.walk():
        notes.ignore(*(path + name for name, value in (part.model_extra or {}).items() if value is not None))
    texts = [block.text for block in prompt.system if "\n" in block.text or not block.text.startswith(_BILLING_LINE)]
    return Request(
        route=address.route,
        model=address.model,
        api_keys=address.api_keys,
        headers=address.headers,
        idle_timeout=address.idle_timeout,
        system="\n\n".join(texts),
        messages=history(prompt.messages, notes),
        tools=_tools(prompt),
    )


def with_options(request: Request, ask: body.Ask, llm: Llm, notes: Notes) -> Request:
    """A stop sequence, a schema and one call at a time are no hints. The seam refuses them if the model has to."""
    capabilities, model = llm.capabilities(request.route, request.model), llm.model(request.route, request.model)
    max_tokens = min(ask.max_tokens, model.max_tokens or ask.max_tokens)
    if max_tokens < ask.max_tokens:
        notes.changed["max_tokens"] = max_tokens
    hints = {"max_tokens": max_tokens, "temperature": ask.temperature, "top_p": ask.top_p}
    notes.ignore(*(name for name, value in hints.items() if value is not None and name not in capabilities.options))
    if not capabilities.images and any(message.images for message in request.messages):
        notes.ignore("messages.content.image")  # The seam leaves out those of earlier turns, and refuses a new one.
    answer = ask.output_config and ask.output_config.format
    return replace(
        request,
        **{name: value for name, value in hints.items() if name in capabilities.options},  # type: ignore[arg-type]
        cache=_cache(ask, capabilities, notes),
        stop=ask.stop_sequences or None,
        schema=answer.json_schema if answer else None,
        parallel_tools=not (request.tools and ask.tool_choice and ask.tool_choice.disable_parallel_tool_use),
    )


def _tools(prompt: body.Prompt) -> list[ToolSpec]:
    """Those on offer now. A deferred tool is, once a result or a system message has brought it in."""
    if not prompt.tools or (prompt.tool_choice and prompt.tool_choice.type == "none"):
        return []
    is_offered = {tool.name: not tool.defer_loading for tool in prompt.tools}
    for _, part in prompt.walk():
        if isinstance(part, body.ToolReference):
            is_offered[part.tool_name] = True
        elif isinstance(part, body.ToolChange):
            is_offered[part.tool.name] = part.type == "tool_addition"
    offered = (tool for tool in prompt.tools if is_offered[tool.name])
    return [ToolSpec(tool.name, tool.description or "", tool.input_schema) for tool in offered]


def _cache(ask: body.Ask, capabilities: Capabilities, notes: Notes) -> Cache:
    """The route places marks of its own. The caller's say whether it does, and for how long."""
    lifetimes = {part.ttl for _, part in ask.walk() if isinstance(part, body.CacheControl)}
    if not lifetimes:
        return "off"
    if "cache" not in capabilities.options:
        notes.ignore("cache_control")
        return "off"
    return "long" if "1h" in lifetimes else "short"
