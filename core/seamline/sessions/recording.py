"""Reads a log as model requests and replies, for replay."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

from seamline._util import event_types
from seamline._util.errors import SeamlineError
from seamline.llm import Chunk, ErrorCode, Finish, Input, LlmError, Message, Request, Thinking, ToolResult
from seamline.llm.chunks import chunk_from_json
from seamline.llm.messages import INTERRUPTED, interrupted_result
from seamline.llm.request import MediaMessageCache
from seamline.sessions.history import History
from seamline.sessions.store import Event

WORKSPACE = "workspace"


class Exchange:
    """One recorded request, with the adapter's reply and the results of the reply's tool calls."""

    def __init__(self, request: Request, media: Sequence[Message] | None = None) -> None:
        self.route, self.model, self.is_step = request.route, request.model, request.is_step
        self.chunks: list[Chunk] = []  # Without a `Finish` if the request failed or was interrupted.
        self.error: SeamlineError | None = None
        self.results: dict[str, ToolResult] = {}  # By call id.
        self.stopped: set[str] = set()  # The ids of the calls that the user interrupted or refused.
        self.steers: list[str] = []  # The messages that the user sent in mid-turn, just before the request.
        media = request.messages if media is None else media  # The messages that may have images or audio.
        self.has_images = any(message.images for message in media)
        self.has_audio = any(message.audio for message in media)
        self.may_search = request.web_search is not None

    @property
    def is_finished(self) -> bool:
        return any(isinstance(chunk, Finish) for chunk in self.chunks[-1:])


class RecordedTurn:
    def __init__(self, model: str | None) -> None:
        self.model = model
        self.content: Sequence[Input] = ()
        self.schema: dict[str, Any] | None = None
        self.thinking: Thinking | None = None  # None unless the user chose a level.
        self.compactions: list[int] = []  # The seq of each /compact after the turn.
        self.undone_at = 0  # The seq of the first undo after the turn, if any.
        self.requests = 0
        self.ending = "aborted"  # Or "completed", or the error code.


class Recording:
    """The turns and exchanges of a stored session. Inconsistent events raise `SESSION_DAMAGED`."""

    ROUTE = "replay"  # The route that replays a recording. Its model id is the recorded ROUTE/ID.

    def __init__(self, events: Sequence[Event]) -> None:
        self.events = events
        self.exchanges: list[Exchange] = []
        self.turns: list[RecordedTurn] = []
        self.places: dict[str, list[str]] = {}  # For the workspace and other named folders: every path in the log.
        self.tools_called: set[str] = set()
        self._sent: dict[int, Exchange] = {}
        self._media = MediaMessageCache()
        self._step: Exchange | None = None
        self._is_streaming = False  # Whether to collect `assistant/chunk` events. A `request/reply` ends this.
        self._user_said_no = False  # Whether the user has answered "no" since the latest call began.
        self._refused: set[str] = set()
        self._steers: list[str] = []  # The user's mid-turn messages since the latest request.
        history = History()
        for event in events:
            try:
                history.apply(event)
                self._read(event, history)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                message = f"event {event.seq} cannot be played, since it or an earlier event is damaged ({error})."
                raise SeamlineError("SESSION_DAMAGED", message) from None

    @staticmethod
    def from_file(path: Path) -> "Recording":
        """Read a copy of a log, or the output of `seamline sessions show ID --json`."""
        advice = "Save it again with: seamline sessions show ID --json"
        try:
            lines = path.read_text("utf-8-sig").split("\n")
        except OSError as error:
            raise SeamlineError("NO_SESSION", f"cannot read {path}: {error.strerror}. Check the path.") from None
        except UnicodeError:
            raise SeamlineError("SESSION_DAMAGED", f"{path} is not UTF-8 text. {advice}") from None
        events: list[Event] = []
        for number, line in enumerate(lines, 1):
            if (event := Event.from_line(line.encode())) and event.seq == len(events) + 1:
                events.append(event)
            elif event and not events:
                raise SeamlineError("SESSION_DAMAGED", f"{path} has only a later part of its session. {advice}")
            elif line.strip():
                problem = f"this is not event {len(events) + 1}"
                raise SeamlineError("SESSION_DAMAGED", f"{path}:{number}: {problem}. {advice}")
        return Recording(events)

    def requests(self) -> Iterator[Request]:
        """Yield the request of each exchange. Requests are built one at a time, since each holds the full history."""
        history = History()
        for event in self.events:
            history.apply(event)
            if event.type == event_types.REQUEST_SENT:
                yield history.rebuild(event)

    def _read(self, event: Event, history: History) -> None:
        data = event.data
        match event.type:
            case event_types.ASSISTANT_CHUNK if self._step and self._is_streaming:
                self._step.chunks.append(chunk_from_json(data["chunk"]))
            case event_types.SESSION_START | event_types.SESSION_MOVE:
                self.places.setdefault(WORKSPACE, []).append(data["cwd"])
            case event_types.SESSION_PLACE:
                self.places.setdefault(data["name"], []).append(data["path"])
            case event_types.TURN_START:
                self.turns.append(RecordedTurn(data.get("model")))
                self.turns[-1].thinking, self.turns[-1].schema = data.get("thinking"), data.get("answer_schema")
            case event_types.USAGE_EXTRA if data.get("purpose") == "compaction" and not history.turn_start:
                self.turns[-1].compactions.append(event.seq)
            case event_types.USER_MESSAGE if "undo" in data and self.turns:
                self.turns[-1].undone_at = self.turns[-1].undone_at or event.seq
            case event_types.TURN_MODEL:
                self.turns[-1].model = data["model"]
            case event_types.USER_MESSAGE if data.get("steers"):
                self._steers.append(history.messages[-1].text)
            # Only a turn's first message is the task. Later messages come from plugins, and a replay repeats them.
            case event_types.USER_MESSAGE if not self.turns[-1].content:
                self.turns[-1].content = history.messages[-1].content  # type: ignore[assignment]
            case event_types.REQUEST_SENT:
                self._add_exchange(event, request := history.rebuild(event))
                # A turn of release 0.1.0 has no "by", and has its schema only in its requests.
                if request.is_step and history.turn_start and "by" not in history.turn_start.data:
                    self.turns[-1].schema = request.schema
                self.turns[-1].thinking = history._turn_thinking
            case event_types.REQUEST_REPLY:
                self._add_reply(self._sent[data["sent"]], data)
            case event_types.ASSISTANT_MESSAGE if self._step:
                # Middleware may make a reply without a request. Its calls then belong to the latest exchange.
                self._step.results |= {id: interrupted_result(id) for id in history.open_calls}
                self._step.stopped |= set(history.open_calls)
                self._is_streaming = False
            case event_types.TOOL_CALL:
                self.tools_called.add(data["name"])
                self._user_said_no, self._refused = False, set()
            case event_types.USER_ANSWER:
                self._user_said_no |= data["answer"] == "no"
            case event_types.TOOL_DENIED if self._user_said_no:
                self._refused.add(data["id"])
            case event_types.TOOL_RESULT if self._step:
                self._add_result(self._step, data)
            case event_types.REQUEST_RETRY:
                self._attach_error(data["error"])
            case event_types.TURN_END:
                self.turns[-1].ending = data["error"]["code"] if data["outcome"] == "failed" else data["outcome"]
                if data["outcome"] == "failed":
                    self._attach_error(data["error"])

    def _add_exchange(self, sent: Event, request: Request) -> None:
        self._sent[sent.seq] = exchange = Exchange(request, self._media.of(request.messages))
        exchange.steers, self._steers = self._steers, []
        self.exchanges.append(exchange)
        self.turns[-1].requests += 1
        if request.is_step:
            self._step, self._is_streaming = exchange, True

    def _add_reply(self, exchange: Exchange, data: dict[str, Any]) -> None:
        if "chunks" in data:
            exchange.chunks = list(map(chunk_from_json, data["chunks"]))
        if error := data.get("error"):
            exchange.error = _error_from_json(error)
        self._is_streaming &= exchange is not self._step

    def _add_result(self, step: Exchange, data: dict[str, Any]) -> None:
        [result] = Message.from_json({"role": "tool", "content": [data | {"type": "tool-result"}]}).content
        assert isinstance(result, ToolResult)
        step.results[result.id] = result
        if not (result.id in self._refused or (result.is_error and result.text.startswith(INTERRUPTED))):
            step.stopped.discard(result.id)

    def _attach_error(self, error: dict[str, Any]) -> None:
        """Record an error that the adapter did not report, such as a bug or a timeout, on the unfinished exchange."""
        last = self.exchanges[-1] if self.exchanges and self.turns[-1].requests else None
        if last and not (last.error or last.is_finished):
            last.error = _error_from_json(error)


def _error_from_json(data: dict[str, Any]) -> SeamlineError:
    if data["code"] in get_args(ErrorCode):
        return LlmError(data["code"], data["message"], retry_after=data.get("retry_after"))
    return SeamlineError(data["code"], data["message"])
