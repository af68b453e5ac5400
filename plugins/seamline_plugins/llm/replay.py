"""Plays a recorded session back, chunk for chunk, with no key. It answers in order, whatever it is asked."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self, get_args

from pydantic import Field, model_validator

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline.llm import Capabilities, Chunk, LlmError, Option, Request, RouteInfo, Thinking
from seamline.sessions import Exchange, Recording

inject = ["llm", "sessions"]

ROUTE = Recording.ROUTE
PLAYED = "replay/played"


class Config(PluginConfig):
    session: str | None = Field(None, description="The id of a stored session.")
    file: Path | None = Field(None, description="Or a copy of a session's log.")

    @model_validator(mode="after")
    def _names_one(self) -> Self:
        if (self.session is None) == (self.file is None):
            raise ValueError("say what to play, with either replay.session=ID or replay.file=PATH")
        return self


class Replay:
    """A model id such as `openai/gpt-5.4` stands in for that model, with its window and its capabilities."""

    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config
        self.recording = Recording([])
        self.queues: dict[bool, list[Exchange]] = {}
        self.assumed = Capabilities(options=get_args(Option), thinking=get_args(Thinking))  # Of a route that is gone.

    @asynccontextmanager
    async def loaded(self) -> AsyncIterator[None]:
        file, id = self.config.file, self.config.session or ""
        self.recording = Recording.from_file(file) if file else await self.ctx.sessions.recording(id)
        # Apart, so that a summary is never played as an answer where the window has not filled this time.
        self.queues = {kind: [e for e in self.recording.exchanges if e.is_step == kind] for kind in (True, False)}
        images = any(exchange.has_images for exchange in self.recording.exchanges)
        audio = any(exchange.has_audio for exchange in self.recording.exchanges)
        self.assumed = replace(self.assumed, images=images, audio=audio)
        yield

    def describe(self, route: str) -> RouteInfo:
        originals = {(each.route, each.model) for each in self.recording.exchanges if self._is_known(each.route)}
        return RouteInfo(models={f"{route}/{id}": self.ctx.llm.model(route, id) for route, id in originals})

    def capabilities(self, route: str, model: str) -> Capabilities:
        original, _, id = model.partition("/")
        if self._is_known(original):
            return self.ctx.llm.capabilities(original, id)
        return self.assumed

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        exchange = self._next(request)
        for chunk in exchange.chunks:
            yield chunk
        error = exchange.error
        if isinstance(error, LlmError) and error.wait_before(1, 1) is not None:
            error.retry_after = 0  # There is no need to sit out a recorded wait.
        if not exchange.is_finished:
            raise error or SeamlineError("INTERRUPTED", "the recorded turn was interrupted here.")

    def _next(self, request: Request) -> Exchange:
        """The place is kept as an event, so that a session can be played one turn a run."""
        if not request.session:
            raise LlmError("UNSUPPORTED", "a request with no session was never recorded, so it cannot be played.")
        played = request.session.history.recall(PLAYED)
        place = next((each["count"] for each in reversed(played) if each["is_step"] == request.is_step), 0)
        if place >= len(queue := self.queues[request.is_step]):
            message = "the recording has no more replies. Start a new session to play it again."
            raise SeamlineError("REPLAY_ENDED", message)
        request.session.append(PLAYED, {"is_step": request.is_step, "count": place + 1})
        return queue[place]

    def _is_known(self, route: str) -> bool:
        return route != ROUTE and route in self.ctx.llm.routes


def _to_the_recording(request: Request, next: Callable[[Request], AsyncIterator[Chunk]]) -> AsyncIterator[Chunk]:
    """A summary or a tool may name a route of its own, which must not be asked either."""
    is_there = request.route == ROUTE
    return next(request if is_there else replace(request, route=ROUTE, model=f"{request.route}/{request.model}"))


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    replay = Replay(ctx, config)
    ctx.llm.register([ROUTE], replay)
    ctx.on("llm/stream", _to_the_recording)
    ctx.lifespan(replay.loaded)
