"""The caller's request as one for the seam, with only those hints that its model can honour."""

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
from seamline_plugins.http.messages.reply import unpacked

MOST_NAMES = 30
LONGEST_NAME = 80
_Said = schema.TextBlock | schema.ImageBlock | schema.DocumentBlock | schema.ToolReference
_BILLING_LINE = "x-anthropic-billing-header:"  # Claude Code's, for Anthropic's servers and not for the model.
_LEVELS: tuple[Thinking, ...] = get_args(Thinking)
_BY_BUDGET: dict[Thinking, int] = {"high": 16384, "medium": 8192, "low": 2048}


class Notes:
    def __init__(self) -> None:
        self.ignored: dict[str, None] = {}
        self.changed: dict[str, object] = {}

    def ignore(self, *names: str) -> None:
        for name in names:
            self.ignored[name] = None
            self.changed.pop(name, None)

    def headers(self) -> dict[str, str]:
        """Short and in plain ASCII, though the caller may have made the names up."""
        names = [quote(name[:LONGEST_NAME], safe="", errors="replace")[:LONGEST_NAME] for name in self.ignored]
        listed = {
            "seamline-ignored": names[:MOST_NAMES] + ["..."] * (len(names) > MOST_NAMES),
            "seamline-changed": [f"{name}={value}" for name, value in self.changed.items()],
        }
        return {header: ", ".join(values) for header, values in listed.items() if values}


def history(messages: Sequence[schema.AnyMessage], notes: Notes) -> list[Message]:
    """Neighbours of one side are joined, as Anthropic joins them. System messages are on the user's side."""
    joined: list[Message] = []
    for is_reply, run in groupby(_uncleared(messages), lambda message: message.role == "assistant"):
        if is_reply:
            replies = (message for message in run if message.role == "assistant")
            joined.append(_reply([block for message in replies for block in message.content], notes))
        else:
            joined += _answers(run, joined[-1].tool_calls if joined else [])
    return joined


def check_answerable(messages: Sequence[Message]) -> None:
    """The seam would mend these faults in silence, and the model would answer something else than was asked."""
    if not messages or messages[-1].role == "assistant":
        raise SeamlineError("USAGE", "messages: a reply cannot be prefilled. End with a message of the user's.")
    waiting: Counter[str] = Counter()
    for message in messages:
        if message.role != "tool":
            _check_answered(waiting)
            waiting = Counter(call.id for call in message.tool_calls)
        for result in message.content:
            if isinstance(result, ToolResult):
                waiting[result.id] -= 1
    _check_answered(waiting)


def _check_answered(waiting: Counter[str]) -> None:
    for id, count in waiting.items():
        if count:
            one, other = ("tool_use", "tool_result after") if count > 0 else ("tool_result", "tool_use before")
            raise SeamlineError("USAGE", f'messages: the {one} "{one_line(id, 80)}" needs one {other} it.')


def _uncleared(messages: Sequence[schema.AnyMessage]) -> Iterator[schema.AnyMessage]:
    latest = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    for at, message in enumerate(messages):
        if not (message.role == "system" and message.clear_at == "next_user_message" and at < latest):
            yield message


def _reply(blocks: Iterable[schema.AssistantBlock], notes: Notes) -> Message:
    content: list[Block] = []
    source, replay = None, None
    for block in blocks:
        if block.type == "text":
            content.append(Text(block.text))
        elif block.type == "tool_use":
            content.append(ToolCall(block.id, block.name, to_json(block.input).decode()))
        else:
            shown, opaque = (block.thinking, block.signature or "") if block.type == "thinking" else ("", block.data)
            if not (state := unpacked(opaque)):
                notes.ignore(f"messages.content.{block.type}")
                continue
            content += [Reasoning(text) for text in (shown, state.reasoning) if text]
            if replay is None:
                source, replay = state.source, state.replay
    return Message("assistant", content, source, replay)


def _answers(run: Iterable[schema.AnyMessage], calls: Sequence[ToolCall]) -> list[Message]:
    """All that stands between two replies: the results, in the order of their calls, and then what the user said."""
    results: list[ToolResult] = []
    said: list[Text | Image] = []
    reminders: list[Text] = []
    for message in run:
        if message.role == "system":
            texts = [block.text for block in message.content if block.type == "text"]
            (said or reminders).extend(Text(f"<system-reminder>\n{text}\n</system-reminder>") for text in texts)
        elif message.role == "user":
            for block in message.content:
                if block.type == "tool_result":
                    results.append(_result(block))
                else:
                    said.append(_input(block))
    places = {call.id: at for at, call in enumerate(calls)}
    results.sort(key=lambda result: places.get(result.id, 0))
    if results and reminders:  # As a message of their own, they would end the model's run of calls.
        results[-1] = replace(results[-1], content=_apart([*results[-1].content, *reminders]))
    else:
        said[:0] = reminders
    return [Message("tool", [result]) for result in results] + [Message("user", said)] * bool(said or not results)


def _result(block: schema.ToolResultBlock) -> ToolResult:
    is_error = bool(block.is_error) or block.status == "failed"
    return ToolResult(block.tool_use_id, _apart(map(_input, block.content)), is_error)


def _apart(blocks: Iterable[Text | Image]) -> list[Text | Image]:
    """Some protocols take a result as one text, in which its pieces would run together."""
    joined: list[Text | Image] = []
    for kind, run in groupby(blocks, type):
        alike = list(run)
        joined += [Text("\n\n".join(each.text for each in alike if isinstance(each, Text)))] if kind is Text else alike
    return joined


def _input(block: _Said) -> Text | Image:
    match block.type:
        case "text":
            return Text(block.text)
        case "image":
            return Image(block.source.media_type, block.source.data)
        case "document":
            return Text("\n\n".join(filter(None, [block.title, block.context, block.source.data])))
        case "tool_reference":
            return Text(f'The tool "{block.tool_name}" can now be called.')


def with_prompt(address: Request, prompt: schema.Prompt, notes: Notes) -> Request:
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


def with_options(request: Request, ask: schema.Ask, llm: Llm, notes: Notes) -> Request:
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


def _tools(prompt: schema.Prompt) -> list[ToolSpec]:
    """Those on offer now. A deferred tool is, once a result or a system message has brought it in."""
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


def _cache(ask: schema.Ask, capabilities: Capabilities, notes: Notes) -> Cache:
    """The route places marks of its own. The caller's say whether it does, and for how long."""
    lifetimes = {part.ttl for _, part in ask.walk() if isinstance(part, schema.CacheControl)}
    if not lifetimes:
        return "off"
    if "cache" not in capabilities.options:
        notes.ignore("cache_control")
        return "off"
    return "long" if "1h" in lifetimes else "short"


def with_thinking(request: Request, ask: schema.Ask, llm: Llm, notes: Notes) -> Request:
    if not (wanted := _wanted(ask)):
        return request
    if wanted == "off" and _effort(ask):
        notes.ignore("output_config.effort")
    if wanted == "off" and llm.model(request.route, request.model).levels == []:
        return request  # It never thinks.
    if not (level := _nearest(wanted, llm.capabilities(request.route, request.model).thinking)):
        return without_thinking(request, ask, notes)
    if level != wanted:
        notes.changed["thinking"] = level
    is_implied = level != "off" and request.temperature == 1  # Claude thinks at 1, and routes to it take none.
    return replace(request, thinking=level, temperature=None if is_implied else request.temperature)


def without_thinking(request: Request, ask: schema.Ask, notes: Notes) -> Request:
    notes.changed.pop("thinking", None)
    notes.ignore(*["thinking"] * bool(ask.thinking), *["output_config.effort"] * bool(_effort(ask)))
    return replace(request, thinking=None)


def is_about_thinking(error: LlmError) -> bool:
    """Of a model that the catalog does not know, only its server can say that it does not think."""
    return error.code in ("BAD_REQUEST", "UNSUPPORTED") and bool(re.search("(?i)think|reasoning|effort", error.message))


def _wanted(ask: schema.Ask) -> Thinking | None:
    if not ask.thinking:
        return _effort(ask)
    if not ask.wants_thinking:
        return "off"
    if (budget := ask.thinking.budget_tokens) is None:
        return _effort(ask) or "high"  # Anthropic's default.
    return _effort(ask) or next((level for level, least in _BY_BUDGET.items() if budget >= least), "minimal")


def _effort(ask: schema.Ask) -> Thinking | None:
    """A system message may change it in mid-conversation."""
    configs = [ask.output_config, *(message.output_config for message in ask.messages if message.role == "system")]
    return next((config.effort for config in reversed(configs) if config and config.effort), None)


def _nearest(wanted: Thinking, levels: Collection[Thinking]) -> Thinking | None:
    """Nothing stands in for "off", nor it for another. Of two that are as near, the lower wins."""
    fitting = [level for level in _LEVELS if level in levels and (level == "off") == (wanted == "off")]
    return min(fitting, key=lambda level: abs(_LEVELS.index(level) - _LEVELS.index(wanted)), default=None)
