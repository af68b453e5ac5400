"""The events of a session, as rows."""

from collections import deque
from collections.abc import AsyncIterator
from typing import Any

from seamline._util.events import EventType
from seamline.sessions import Event
from seamline.text import one_line
from seamline.user import Display
from seamline_plugins.faces.chat.calls import Calls
from seamline_plugins.faces.chat.drawing import blocks
from seamline_plugins.faces.chat.drawing.markdown import MarkdownStream, markdown
from seamline_plugins.faces.chat.drawing.rows import NOTICE, QUIET, Rows, remark
from seamline_plugins.faces.chat.terminal.scrollback import Scrollback

REPLAYED_TURNS, MOST_REPLAYED_EVENTS = 3, 80
THOUGHT_ROWS, LONGEST_THOUGHT = 2, 2000
_WORKING = "Working"
_OF_THE_MODEL = ("AUTH", "MODEL_NOT_FOUND", "QUOTA")


class Feed:
    def __init__(self, out: Scrollback, is_plain: bool) -> None:
        self.calls = Calls(out, announces_all=is_plain)
        self.activity = _WORKING
        self._out = out
        self._reply: MarkdownStream | None = None
        self._thought = ""
        self._awaits_task = False  # The next message is the user's own, and no plugin's note to the model.
        self._last_failure = ""  # Of this turn. A message that is refused in mid-turn also ends the turn with that.

    def on_event(self, event: Event) -> None:
        width = self._out.width
        match event.type, event.data:
            case EventType.ASSISTANT_CHUNK, {"chunk": chunk}:
                self._stream(chunk)
            case EventType.ASSISTANT_MESSAGE, {"content": content}:
                if not self._end_reply():
                    self._out.write(markdown(_text_of(content), width))
            case EventType.TURN_START, _:
                self._awaits_task, self._last_failure = True, ""
            case EventType.USER_MESSAGE, {"content": content} if self._awaits_task or event.data.get("steers"):
                self._awaits_task = False
                self._out.write(blocks.message(_text_of(content), width))
            case EventType.USER_MESSAGE, {"content": content} if "undo" not in event.data:
                self._out.write(remark(one_line(_text_of(content)), width))
            case EventType.USER_DISPLAY, _:
                self._out.write(blocks.display(Display.from_json(event.data), width))
            case EventType.REQUEST_RETRY, {"error": error, "attempt": attempt, "retries": retries, "wait": wait}:
                void = "The reply above broke off, and does not count. " if self._end_reply() else ""
                text = f"{void}Retry {attempt} of {retries} in {wait:g} s. {one_line(_worded(error), 300)}"
                self._out.write(remark(text, width, NOTICE, "↻ "))
            case EventType.HISTORY_REPLACE, {"reason": "compaction"}:
                self._out.write(remark("A summary now stands for the earlier messages.", width))
            case EventType.TURN_END, {"outcome": outcome}:
                self._end_turn(outcome, event.data.get("error"))
            case _:
                self.calls.on_event(event)

    async def replay(self, events: AsyncIterator[Event]) -> None:
        """The end of an earlier conversation. It shows whole messages, so attempts that failed are left out."""
        last = deque[Event](maxlen=MOST_REPLAYED_EVENTS)
        turns = 0
        async for event in events:
            if event.type == EventType.TURN_START:
                turns += 1
            if not event.type.startswith((EventType.ASSISTANT_CHUNK, "request/", EventType.SUBAGENT_EVENT)):
                last.append(event)
        starts = [index for index, event in enumerate(last) if event.type == EventType.TURN_START][-REPLAYED_TURNS:]
        if turns > len(starts):
            self._out.write(remark('… "seamline sessions show" has what came before.', self._out.width))
        for event in list(last)[starts[0] if starts else 0 :]:
            self.on_event(event)
        self.calls.forget()  # The process died in these.

    def show_failure(self, code: str, message: str) -> None:
        self._last_failure = f"{code}: {message}"
        self._out.write(blocks.failure(self._last_failure, self._out.width))

    def unfinished(self) -> Rows:
        width = self._out.width
        if self._reply and (rest := self._reply.rest(width)):
            return self._out.spaced(rest, self._reply)
        thought = remark(" ".join(self._thought.split()), width, f"italic {QUIET}") if self._thought else []
        return self._out.spaced(thought[-THOUGHT_ROWS:] + self.calls.running())

    def _stream(self, chunk: dict[str, Any]) -> None:
        match chunk:
            case {"type": "text-delta", "text": text}:
                self._reply, self._thought = self._reply or MarkdownStream(), ""
                self.activity = "Writing"
                self._out.write(self._reply.feed(text, self._out.width), self._reply)
            case {"type": "reasoning-delta", "text": text}:
                kept = self._thought if len(self._thought) < LONGEST_THOUGHT else self._thought[-LONGEST_THOUGHT // 4 :]
                self._thought, self.activity = kept + text[-LONGEST_THOUGHT:], "Thinking"
            case {"type": "tool-call-delta", "name": name} if name:
                self.activity = f"Preparing {one_line(name, 40)}"

    def _end_reply(self) -> bool:
        """Whether any of it had come."""
        reply, self._reply, self._thought, self.activity = self._reply, None, "", _WORKING
        if reply:
            self._out.write(reply.rest(self._out.width), reply)
        return reply is not None

    def _end_turn(self, outcome: str, error: dict[str, str] | None) -> None:
        self._end_reply()
        self.calls.forget()
        if outcome == "aborted":
            self._out.write(remark("Interrupted.", self._out.width, NOTICE))
        elif error and _worded(error) != self._last_failure:
            advice = "\n/model chooses another model, and /setup a default." if error["code"] in _OF_THE_MODEL else ""
            self._out.write(blocks.failure(_worded(error) + advice, self._out.width))


def _text_of(content: list[dict[str, Any]]) -> str:
    return "".join(block["text"] for block in content if block["type"] == "text")


def _worded(error: dict[str, str]) -> str:
    return f"{error['code']}: {error['message']}"
