"""The caller's messages as those of the seam."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from seamline import SeamlineError
from seamline.llm import Block, Image, Message, Reasoning, Text, ToolCall, ToolResult
from seamline.text import one_line, to_json
from seamline_plugins.http.messages import body
from seamline_plugins.http.messages.notes import Notes
from seamline_plugins.http.messages.state import unpacked

_Said = body.TextBlock | body.ImageBlock | body.DocumentBlock | body.ToolReference


def history(messages: Sequence[body.AnyMessage], notes: Notes) -> list[Message]:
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


def _uncleared(messages: Sequence[body.AnyMessage]) -> Iterator[body.AnyMessage]:
    latest = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    for at, message in enumerate(messages):
        if not (message.role == "system" and message.clear_at == "next_user_message" and at < latest):
            yield message


def _reply(blocks: Iterable[body.AssistantBlock], notes: Notes) -> Message:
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


def _answers(run: Iterable[body.AnyMessage], calls: Sequence[ToolCall]) -> list[Message]:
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


def _result(block: body.ToolResultBlock) -> ToolResult:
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
