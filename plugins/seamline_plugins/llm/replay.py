"""Plays a recorded session back, chunk for chunk, with no key. It answers in order, whatever it is asked."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self, get_args

from pydantic import Field, model_validator

from seamline import Context, PluginConfig, Power, SeamlineError, hookimpl
from seamline._util import Json, event_types
from seamline.llm import Capabilities, Chunk, LlmError, Option, Request, RouteInfo, Thinking
from seamline.powers import escape_path
from seamline.sessions import Exchange, Recording, Session

inject = ["llm", "sessions"]

ROUTE = Recording.ROUTE
PLAYED = "replay/played"


class Config(PluginConfig):
    session: str | None = Field(None, description="The id of a stored session.")
    file: Path | None = Field(None, description="Or a copy of a session's log.")

    @model_validator(mode="after")
    def _require_one_source(self) -> Self:
        if (self.session is None) == (self.file is None):
            raise ValueError("say what to play, with either replay.session=ID or replay.file=PATH")
        return self


class Replay:
    """The adapter. A model id such as `openai/gpt-5.4` gets that model's window and capabilities."""

    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config
        self.recording = Recording([])
        self.queues: dict[bool, list[Exchange]] = {}
        self.events: dict[str, list[tuple[tuple[int, int], Json]]] = {}
        self.fallback = Capabilities(options=get_args(Option), thinking=get_args(Thinking))  # If the route is gone.

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        file, id = self.config.file, self.config.session or ""
        self.recording = Recording.from_file(file) if file else await self.ctx.sessions.recording(id)
        # Steps and summaries are queued apart, so that a summary is never played as an answer.
        self.queues = {kind: [e for e in self.recording.exchanges if e.is_step == kind] for kind in (True, False)}
        images = any(exchange.has_images for exchange in self.recording.exchanges)
        audio = any(exchange.has_audio for exchange in self.recording.exchanges)
        web_search = any(exchange.may_search for exchange in self.recording.exchanges)
        self.fallback = replace(self.fallback, images=images, audio=audio, web_search=web_search)
        yield

    def describe(self, route: str) -> RouteInfo:
        originals = {(each.route, each.model) for each in self.recording.exchanges if self._is_known(each.route)}
        return RouteInfo(models={f"{route}/{id}": self.ctx.llm.model(route, id) for route, id in originals})

    def capabilities(self, route: str, model: str) -> Capabilities:
        original, _, id = model.partition("/")
        return self.ctx.llm.capabilities(original, id) if self._is_known(original) else self.fallback

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        exchange = self._next_exchange(request)
        for chunk in exchange.chunks:
            yield chunk
        error = exchange.error
        if isinstance(error, LlmError) and error.wait_before(1, 1) is not None:
            error.retry_after = 0  # Do not repeat a recorded wait.
        if not exchange.is_finished:
            raise error or SeamlineError("INTERRUPTED", "the recorded turn was interrupted here.")

    def recorded_so_far(self, session: Session, type: str) -> list[Json]:
        """Return the data of the recorded events of `type`, up to the request that `session` is to play next.

        With these, a row repeats what the row had learnt from a server.
        """
        if type not in self.events:
            self.events[type], turns, requests = [], 0, 0
            for event in self.recording.events:
                turns += event.type == event_types.TURN_START
                requests += event.type == event_types.REQUEST_SENT
                if event.type == type:
                    self.events[type].append(((requests, turns), event.data))
        now = len(session.history.recall(PLAYED)), session.history.turn
        return [data for position, data in self.events[type] if position <= now]

    def _next_exchange(self, request: Request) -> Exchange:
        """Return the next recorded exchange. The position is logged, so that each run can play one more turn."""
        if not request.session:
            raise LlmError("UNSUPPORTED", "a request with no session was never recorded, so it cannot be played.")
        played = request.session.history.recall(PLAYED)
        position = next((each["count"] for each in reversed(played) if each["is_step"] == request.is_step), 0)
        if position >= len(queue := self.queues[request.is_step]):
            message = "the recording has no more replies. Start a new session to play it again."
            raise SeamlineError("REPLAY_ENDED", message)
        request.session.append(PLAYED, {"is_step": request.is_step, "count": position + 1})
        return queue[position]

    def _is_known(self, route: str) -> bool:
        return route != ROUTE and route in self.ctx.llm.routes


def _redirect_to_recording(request: Request, next: Callable[[Request], AsyncIterator[Chunk]]) -> AsyncIterator[Chunk]:
    """Send every request to the recording. A summary or a tool may name another route, which must not be asked."""
    if request.route != ROUTE:
        request = replace(request, route=ROUTE, model=f"{request.route}/{request.model}")
    return next(request)


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    replay = Replay(ctx, config)
    ctx.llm.register([ROUTE], replay)
    ctx.on("llm/stream", _redirect_to_recording)
    ctx.lifespan(replay.lifespan)
    recording = [Power("read", escape_path(config.file), setting="file")] if config.file else []
    ctx.declare_powers([Power("model", ROUTE, where="in this process", through="llm"), *recording])
