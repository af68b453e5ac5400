"""Converts the caller's body to a request for the `llm` seam, without the hints that the model cannot honour."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import get_args
from urllib.parse import quote

from seamline import SeamlineError
from seamline.llm import (
    Block,
    Cache,
    Capabilities,
    Image,
    Llm,
    LlmError,
    Message,
    Reasoning,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolResult,
    ToolSpec,
)
from seamline.text import one_line, to_json
from seamline_plugins.http.messages import schema
from seamline_plugins.http.messages.reply import decode_state

MAX_NAMES = 30
MAX_NAME_LENGTH = 80
_InputBlock = schema.TextBlock | schema.ImageBlock | schema.DocumentBlock | schema.ToolReference
_BILLING_LINE = "x-anthropic-billing-header:"  # Claude Code adds this line for Anthropic's servers, not for the model.
_LEVELS: tuple[Thinking, ...] = get_args(Thinking)
_MIN_BUDGETS: dict[Thinking, int] = {"high": 16384, "medium": 8192, "low": 2048}


class Adjustments:
    """Records how the model's request differs from the caller's request, for the headers of the response."""

    def __init__(self) -> None:
        self.ignored: dict[str, None] = {}
        self.changed: dict[str, object] = {}
        self.session_id = ""  # The stored session that answers, if any.

    def ignore(self, *names: str) -> None:
        for name in names:
            self.ignored[name] = None
            self.changed.pop(name, None)

    def headers(self) -> dict[str, str]:
        """Return the headers. They stay short and ASCII, although the caller chose the names in them."""
        names = [quote(name[:MAX_NAME_LENGTH], safe="", errors="replace")[:MAX_NAME_LENGTH] for name in self.ignored]
        listed = {
            "seamline-ignored": names[:MAX_NAMES] + ["..."] * (len(names) > MAX_NAMES),
            "seamline-changed": [f"{name}={value}" for name, value in self.changed.items()],
            "seamline-session": [self.session_id] * bool(self.session_id),
        }
        return {header: ", ".join(values) for header, values in listed.items() if values}


def build_request(target: Request, body: schema.MessagesBody, llm: Llm, adjustments: Adjustments) -> Request:
    request = build_prompt(target, body, adjustments)
    check_answerable(request.messages)
    return _add_thinking(_add_options(request, body, llm, adjustments), body, llm, adjustments)


def build_prompt(target: Request, prompt: schema.PromptBody, adjustments: Adjustments) -> Request:
    """Build the part that the model reads. Take the route and credentials from `target`, but no agent options."""
    for path, part in prompt.walk():
        adjustments.ignore(*(path + name for name, value in (part.model_extra or {}).items() if value is not None))
    texts = [block.text for block in prompt.system if "\n" in block.text or not block.text.startswith(_BILLING_LINE)]
    return Request(
        route=target.route,
        model=target.model,
        api_keys=target.api_keys,
        headers=target.headers,
        idle_timeout=target.idle_timeout,
        system="\n\n".join(texts),
        messages=_convert_messages(prompt.messages, adjustments),
        tools=_offered_tools(prompt),
    )


def _convert_messages(messages: Sequence[schema.AnyMessage], adjustments: Adjustments) -> list[Message]:
    """Join consecutive messages of the same side, as Anthropic does. System messages are on the user's side."""
    joined: list[Message] = []
    for is_assistant, run in groupby(_drop_cleared(messages), lambda message: message.role == "assistant"):
        if is_assistant:
            replies = (message for message in run if message.role == "assistant")
            joined.append(_assistant_message([block for message in replies for block in message.content], adjustments))
        else:
            joined += _user_side_messages(run, joined[-1].tool_calls if joined else [])
    return joined


def check_answerable(messages: Sequence[Message]) -> None:
    """Refuse a prefill or an unpaired tool call. The seam would silently repair either, and so change the question."""
    if not messages or messages[-1].role == "assistant":
        raise SeamlineError("USAGE", "messages: a reply cannot be prefilled. End with a user message.")
    unpaired: Counter[str] = Counter()
    for message in messages:
        if message.role != "tool":
            _check_paired(unpaired)
            unpaired = Counter(call.id for call in message.tool_calls)
        for result in message.content:
            if isinstance(result, ToolResult):
                unpaired[result.id] -= 1
    _check_paired(unpaired)


def _check_paired(unpaired: Counter[str]) -> None:
    for id, count in unpaired.items():
        if count:
            one, other = ("tool_use", "tool_result after") if count > 0 else ("tool_result", "tool_use before")
            raise SeamlineError("USAGE", f'messages: the {one} "{one_line(id, 80)}" needs one {other} it.')


def _drop_cleared(messages: Sequence[schema.AnyMessage]) -> Iterator[schema.AnyMessage]:
    latest = max((index for index, message in enumerate(messages) if message.role == "user"), default=0)
    for index, message in enumerate(messages):
        if not (message.role == "system" and message.clear_at == "next_user_message" and index < latest):
            yield message


def _assistant_message(blocks: Iterable[schema.AssistantBlock], adjustments: Adjustments) -> Message:
    content: list[Block] = []
    source, replay = None, None
    for block in blocks:
        if block.type == "text":
            content.append(Text(block.text))
        elif block.type == "tool_use":
            content.append(ToolCall(block.id, block.name, to_json(block.input).decode()))
        else:
            shown, opaque = (block.thinking, block.signature or "") if block.type == "thinking" else ("", block.data)
            if not (state := decode_state(opaque)):
                adjustments.ignore(f"messages.content.{block.type}")
                continue
            content += [Reasoning(text) for text in (shown, state.reasoning) if text]
            if replay is None:
                source, replay = state.source, state.replay
    return Message("assistant", content, source, replay)


def _user_side_messages(run: Iterable[schema.AnyMessage], calls: Sequence[ToolCall]) -> list[Message]:
    """Convert the messages between two replies: tool results in the order of their calls, then the user's input."""
    results: list[ToolResult] = []
    inputs: list[Text | Image] = []
    reminders: list[Text] = []
    for message in run:
        if message.role == "system":
            texts = [block.text for block in message.content if block.type == "text"]
            (inputs or reminders).extend(Text(f"<system-reminder>\n{text}\n</system-reminder>") for text in texts)
        elif message.role == "user":
            for block in message.content:
                if block.type == "tool_result":
                    results.append(_tool_result(block))
                else:
                    inputs.append(_input_block(block))
    positions = {call.id: index for index, call in enumerate(calls)}
    results.sort(key=lambda result: positions.get(result.id, 0))
    if results and reminders:  # As a separate user message, reminders would end the model's run of calls.
        results[-1] = replace(results[-1], content=join_texts([*results[-1].content, *reminders]))
    else:
        inputs[:0] = reminders
    return [Message("tool", [result]) for result in results] + [Message("user", inputs)] * bool(inputs or not results)


def _tool_result(block: schema.ToolResultBlock) -> ToolResult:
    is_error = bool(block.is_error) or block.status == "failed"
    return ToolResult(block.tool_use_id, join_texts(map(_input_block, block.content)), is_error)


def join_texts(blocks: Iterable[Text | Image]) -> list[Text | Image]:
    """Join adjacent texts with blank lines. Some protocols send a result as one text, and would run them together."""
    joined: list[Text | Image] = []
    for kind, run in groupby(blocks, type):
        alike = list(run)
        joined += [Text("\n\n".join(each.text for each in alike if isinstance(each, Text)))] if kind is Text else alike
    return joined


def _input_block(block: _InputBlock) -> Text | Image:
    match block.type:
        case "text":
            return Text(block.text)
        case "image":
            return Image(block.source.media_type, block.source.data)
        case "document":
            return Text("\n\n".join(filter(None, [block.title, block.context, block.source.data])))
        case "tool_reference":
            return Text(f'The tool "{block.tool_name}" can now be called.')


def _add_options(request: Request, body: schema.MessagesBody, llm: Llm, adjustments: Adjustments) -> Request:
    """Add the options. Stop sequences, a schema and serial calls are never dropped: the seam may refuse them."""
    capabilities, model = llm.capabilities(request.route, request.model), llm.model(request.route, request.model)
    max_tokens = min(body.max_tokens, model.max_tokens or body.max_tokens)
    if max_tokens < body.max_tokens:
        adjustments.changed["max_tokens"] = max_tokens
    hints = {"max_tokens": max_tokens, "temperature": body.temperature, "top_p": body.top_p}
    honoured = {name: value for name, value in hints.items() if name in capabilities.options}
    adjustments.ignore(*(name for name, value in hints.items() if value is not None and name not in honoured))
    if not capabilities.images and any(message.images for message in request.messages):
        adjustments.ignore("messages.content.image")  # The seam drops earlier turns' images, and refuses a new image.
    answer = body.output_config and body.output_config.format
    return replace(
        request,
        **honoured,  # type: ignore[arg-type]
        cache=_cache_mode(body, capabilities, adjustments),
        stop=body.stop_sequences or None,
        schema=answer.json_schema if answer else None,
        parallel_tools=not (request.tools and body.tool_choice and body.tool_choice.disable_parallel_tool_use),
    )


def _offered_tools(prompt: schema.PromptBody) -> list[ToolSpec]:
    """Return the tools to offer. A deferred tool is offered once a result or a system message has named it."""
    if not prompt.tools or (prompt.tool_choice and prompt.tool_choice.type == "none"):
        return []
    is_offered = {tool.name: not tool.defer_loading for tool in prompt.tools}
    for _, part in prompt.walk():
        if isinstance(part, schema.ToolReference):
            is_offered[part.tool_name] = True
        elif isinstance(part, schema.ToolChange):
            is_offered[part.tool.name] = part.type == "tool_addition"
    offered = (tool for tool in prompt.tools if is_offered[tool.name])
    return [ToolSpec(tool.name, tool.description or "", tool.input_schema) for tool in offered]


def _cache_mode(body: schema.MessagesBody, capabilities: Capabilities, adjustments: Adjustments) -> Cache:
    """Return whether and how long to cache, going by the caller's marks. The route places the real marks."""
    lifetimes = {part.ttl for _, part in body.walk() if isinstance(part, schema.CacheControl)}
    if not lifetimes:
        return "off"
    if "cache" not in capabilities.options:
        adjustments.ignore("cache_control")
        return "off"
    return "long" if "1h" in lifetimes else "short"


def _add_thinking(request: Request, body: schema.MessagesBody, llm: Llm, adjustments: Adjustments) -> Request:
    if not (wanted := _wanted_level(body)):
        return request
    if wanted == "off" and _effort(body):
        adjustments.ignore("output_config.effort")
    if wanted == "off" and llm.model(request.route, request.model).levels == []:
        return request  # This model never thinks.
    if not (level := _nearest_level(wanted, llm.capabilities(request.route, request.model).thinking)):
        return drop_thinking(request, body, adjustments)
    if level != wanted:
        adjustments.changed["thinking"] = level
    # Claude always thinks at temperature 1, and routes to Claude take no temperature together with thinking.
    is_implied = level != "off" and request.temperature == 1
    return replace(request, thinking=level, temperature=None if is_implied else request.temperature)


def drop_thinking(request: Request, body: schema.MessagesBody, adjustments: Adjustments) -> Request:
    adjustments.changed.pop("thinking", None)
    adjustments.ignore(*["thinking"] * bool(body.thinking), *["output_config.effort"] * bool(_effort(body)))
    return replace(request, thinking=None)


def is_thinking_error(error: LlmError) -> bool:
    """Return whether a server refused thinking. For a model outside the catalog, only the server can tell."""
    return error.code in ("BAD_REQUEST", "UNSUPPORTED") and bool(re.search("(?i)think|reasoning|effort", error.message))


def _wanted_level(body: schema.MessagesBody) -> Thinking | None:
    if not body.thinking:
        return _effort(body)
    if not body.wants_thinking:
        return "off"
    if (budget := body.thinking.budget_tokens) is None:
        return _effort(body) or "high"  # Anthropic's default.
    return _effort(body) or next((level for level, minimum in _MIN_BUDGETS.items() if budget >= minimum), "minimal")


def _effort(body: schema.MessagesBody) -> Thinking | None:
    """Return the latest effort. A system message can change the effort in the middle of a conversation."""
    configs = [body.output_config, *(message.output_config for message in body.messages if message.role == "system")]
    return next((config.effort for config in reversed(configs) if config and config.effort), None)


def _nearest_level(wanted: Thinking, levels: Collection[Thinking]) -> Thinking | None:
    """Return the nearest level, or the lower in a tie. Thinking is never switched on or off to find a match."""
    candidates = [level for level in _LEVELS if level in levels and (level == "off") == (wanted == "off")]
    return min(candidates, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(wanted)), default=None)
