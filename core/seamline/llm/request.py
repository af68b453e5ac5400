"""A request to a model, and the messages that an adapter receives in it."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Hashable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Literal, Protocol, TypeVar, get_args

from seamline._util import Json
from seamline._util.secrets import Secrets
from seamline.llm.chunks import Chunk
from seamline.llm.citations import SearchOptions
from seamline.llm.idle import WaitCounter
from seamline.llm.messages import Message, Source, Usage, pair_calls_with_results

Thinking = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
Option = Literal["temperature", "top_p", "max_tokens", "stop", "json_mode", "schema", "parallel_tools", "cache"]
Cache = Literal["off", "short", "long"]
Value = TypeVar("Value")
_OPTIONS = (*get_args(Option), "thinking", "web_search")
_rough_characters, _searches = attrgetter("_rough_characters"), attrgetter("searches")


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: Json  # A JSON Schema of an object.

    def rough_tokens(self) -> int:
        """Estimate the tokens that the tool adds to every request."""
        return Request(route="", model="", tools=[self]).rough_tokens()


class RequestSession(Protocol):
    """The part of `seamline.sessions.Session` that adapters and middleware use. Cast it where a `Session` is needed."""

    id: str
    agent: str | None
    history: Any  # A `seamline.sessions.History`.
    _waits: WaitCounter

    @property
    def cwd(self) -> str: ...
    @property
    def parent(self) -> str | None: ...
    @property
    def root(self) -> RequestSession: ...
    @property
    def lead(self) -> RequestSession: ...
    @property
    def host(self) -> RequestSession: ...
    @property
    def ancestors(self) -> Sequence[RequestSession]: ...
    @property
    def idle_seconds(self) -> float: ...
    @property
    def secrets(self) -> Secrets: ...
    def masked(self, text: str) -> str: ...
    def append(self, type: str, data: Json) -> Any: ...
    async def flush(self) -> None: ...
    async def sync(self) -> None: ...
    async def log_request(self, request: Request, source: Source) -> int: ...
    def log_usage(self, usage: Usage, purpose: str) -> None: ...
    async def resource(self, key: Hashable, open: Callable[[], AbstractAsyncContextManager[Value]]) -> Value: ...
    def memo(self, key: Hashable, make: Callable[[], Value]) -> Value: ...
    def waiting(self) -> AbstractContextManager[None]: ...
    async def permit(self, permit: Any) -> None: ...
    async def allows(self, permit: Any) -> bool: ...
    def _masked_request(self, request: Request) -> Request: ...


@dataclass(frozen=True, kw_only=True)
class Request:
    """Everything that an adapter needs to ask a model. Middleware changes a request with `dataclasses.replace`."""

    route: str
    model: str
    messages: Sequence[Message] = ()
    system: str = ""
    tools: Sequence[ToolSpec] = ()
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: Sequence[str] | None = None
    thinking: Thinking | None = None
    json_mode: bool = False  # The answer is a JSON object.
    schema: Json | None = None  # The answer is JSON that fits this JSON Schema.
    parallel_tools: bool = True  # If false, a reply calls one tool at most.
    cache: Cache | None = None  # How long the server caches the prompt. None means "short", if it can cache.
    web_search: SearchOptions | None = None  # Lets the model search the web, on the vendor's side. {} has no limits.

    # The model sees none of these.
    is_step: bool = False  # True for a step of the agent, which logs the chunks. False for a summary, say.
    session: RequestSession | None = None
    idle_timeout: float = 300
    # `llm/stream` middleware for this request alone. It runs inside the middleware of all rows.
    middleware: Callable[[Request, Callable[[Request], AsyncIterator[Chunk]]], AsyncIterator[Chunk]] | None = None
    api_keys: Mapping[str, str] = field(default_factory=dict, repr=False)  # By route, so no other route gets a key.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)  # These override the route's and the model's.

    @property
    def options(self) -> Json:
        """The options, `thinking` and `web_search` among them, that are not at their defaults."""
        values, defaults = vars(self) | {"stop": list(self.stop) if self.stop else None}, vars(Request)
        return {name: values[name] for name in _OPTIONS if values[name] is not defaults[name]}

    def _with(self, **changes: object) -> Request:
        """Return a changed copy. `dataclasses.replace` is too slow for the several copies that each step makes."""
        copy = object.__new__(type(self))
        vars(copy).update(vars(self), **changes)
        return copy

    def rough_tokens(self) -> int:
        """Estimate the prompt with no tokenizer: a token for four characters, and 1,500 for an image or a recording."""
        characters = len(self.system) + sum(len(tool.description) + len(str(tool.parameters)) for tool in self.tools)
        for message in filter(_searches, self.messages):  # Search results go back only to the model that searched.
            if message.source and (message.source.route, message.source.model) == (self.route, self.model):
                characters += message._replay_characters
        return (characters + sum(map(_rough_characters, self.messages))) // 4


def prepare_messages(source: Source, messages: Sequence[Message]) -> list[Message]:
    """Return `messages` for the adapter of `source`: calls paired with results, and no other source's replay state."""
    return [
        message if message.replay is not None and message.source == source else message._without_replay()
        for message in pair_calls_with_results(messages)
    ]


class AdapterMessageCache:
    """Caches `prepare_messages` for a session. A request usually extends the last, so only new messages need work."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen: list[Message] = []
        self._prepared: list[Message] = []

    def of(self, messages: Sequence[Message]) -> list[Message]:
        messages, done = list(messages), len(self._seen)
        may_answer_an_old_call = any(message.role == "tool" for message in messages[done : done + 1])
        if messages[:done] != self._seen or may_answer_an_old_call:
            done, self._prepared = 0, []
        self._prepared += prepare_messages(self._source, messages[done:])
        self._seen = messages
        return list(self._prepared)


class MessageCache:
    """Applies `convert` to a session's messages that are new. `convert` must treat each message on its own."""

    def __init__(self, convert: Callable[[list[Message]], Iterable[Message]]) -> None:
        self._convert = convert
        self._seen: list[Message] = []
        self._converted: list[Message] = []

    def of(self, messages: Sequence[Message]) -> list[Message]:
        """Return the cache's own list, which the next call may extend."""
        messages, done = list(messages), len(self._seen)
        if messages[:done] != self._seen:
            done, self._converted = 0, []
        self._converted += self._convert(messages[done:])
        self._seen = messages
        return self._converted


class MediaMessageCache(MessageCache):
    """Finds a session's messages that have an image or a recording."""

    def __init__(self) -> None:
        super().__init__(lambda messages: [message for message in messages if message.images or message.audio])
