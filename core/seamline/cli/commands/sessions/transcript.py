"""A log as a conversation to read, for `seamline sessions show`."""

import textwrap
from collections.abc import Iterator

from seamline._util.events import EventType
from seamline.llm import Message
from seamline.sessions import Event
from seamline.subagents import progress_line
from seamline.text import one_line


def transcript(event: Event) -> Iterator[str]:
    data = event.data
    match event.type:
        case EventType.SESSION_START | EventType.SESSION_MOVE:
            yield f"[in {data['cwd']}]" + (f" [a subagent of {data['parent']}]" if data.get("parent") else "")
        case EventType.SUBAGENT_START if "agent" in data and isinstance(data.get("task"), str):
            yield f"  {data['agent']} is given: {one_line(data['task'])}"
        case EventType.SUBAGENT_EVENT | EventType.SUBAGENT_END if line := progress_line(event):
            yield line
            if said := data.get("answer") or (data.get("error") or {}).get("message"):
                yield textwrap.indent(said, "    ")
        case EventType.HISTORY_REPLACE if data.get("reason") == "fork":
            pass  # Those are its parent's messages.
        case EventType.USER_MESSAGE:
            yield "\n> " + Message.from_json(data | {"role": "user"}).text.replace("\n", "\n> ") + "\n"
        case EventType.ASSISTANT_MESSAGE:
            message = Message.from_json(data | {"role": "assistant"})
            if message.text:
                yield message.text
            yield from (f"→ {each.name} {one_line(each.arguments)}" for each in message.tool_calls)
        case EventType.TOOL_RESULT:
            text = "".join(block.get("text", "[image]") for block in data["content"])
            yield f"  {'✗' if data['is_error'] else '←'} {one_line(text)}"
        case EventType.HISTORY_REPLACE:
            yield f"[events {data['start']} to {data['end']} were replaced]"
            yield from (Message.from_json(each).text for each in data["messages"][-1:] if "reason" in data)
        case EventType.WORKER_START if "worker" in data:
            yield f"[on the worker {data['worker']}]"
        case EventType.TURN_END if isinstance(error := data.get("error"), dict):
            yield f"[{data.get('outcome')}] {error.get('code')}: {error.get('message')}"
