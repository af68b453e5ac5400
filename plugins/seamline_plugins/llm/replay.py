"""Plays a recorded session back, chunk for chunk, with no key. It answers in order, whatever it is asked."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self, get_args

from pydantic import Field, model_validator

from seamline import Context, PluginConfig, SeamlineError, hookimpl
from seamline.llm import Capabilities, Chunk, Finish, LlmError, Option, Request, RouteInfo, Thinking
from seamline.sessions import Exchange, Recording

inject = ["llm", "sessions"]

ROUTE = "replay"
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

    @asynccontextmanager
    async def loaded(self) -> AsyncIterator[None]:
        file, id = self.config.file, self.config.session or ""
        self.recording = Recording.from_file(file) if file else await self.ctx.sessions.recording(id)
        # Apart, so that a summary is never played as an answer where the window has not filled this time.
        self.queues = {kind: [e for e in self.recording.exchanges if e.is_step == kind] for kind in (True, False)}
        yield

    def describe(self, route: str) -> RouteInfo:
        originals = {(each.route, each.model) for each in self.recording.exchanges if self._is_known(each.route)}
        return RouteInfo(models={f"{route}/{id}": self.ctx.llm.model(route, id) for route, id in originals})

    def capabilities(self, route: str, model: str) -> Capabilities:
        original, _, id = model.partition("/")
        if self._is_known(original):
            return self.ctx.llm.capabilities(original, id)
        images, audio = self.recording.has_images, self.recording.has_audio
        return Capabilities(images=images, audio=audio, options=get_args(Option), thinking=get_args(Thinking))

    async def stream(self, request: Request) -> AsyncIterator[Chunk]:
        exchange = self._next(request)
        for chunk in exchange.chunks:
            yield chunk
        if error := exchange.error:
            is_sat_out = error.wait_before(1, 1) is not None
            raise LlmError(error.code, error.message, retry_after=0 if is_sat_out else error.retry_after)  # type: ignore[arg-type]
        if not any(isinstance(chunk, Finish) for chunk in exchange.chunks[-1:]):
            raise SeamlineError("INTERRUPTED", "the recorded turn was interrupted here.")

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


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    replay = Replay(ctx, config)
    ctx.llm.register([ROUTE], replay)
    ctx.lifespan(replay.loaded)
