import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import aclosing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from seamline._kernel.registry import Next, Seam
from seamline._util.errors import LlmError, SeamlineError, suggest
from seamline.llm.capabilities import Capabilities
from seamline.llm.catalog import Added, Catalog, RouteInfo, find_obstacle
from seamline.llm.chunks import BlockEnd, Chunk, Finish, Reply
from seamline.llm.idle import Waits
from seamline.llm.messages import Block, Message, Source
from seamline.llm.models import Model
from seamline.llm.request import AdapterMessageCache, MediaMessageCache, Request
from seamline.llm.resolver import find_model
from seamline.llm.streams import Record, as_generator, framed
from seamline.llm.usage import Usage

OnChunk = Callable[[Chunk], object]
Declared = TypeVar("Declared", Capabilities, RouteInfo)


class LlmAdapter(Protocol):
    """It may also have `capabilities`, `describe`, `list_models` and `estimate_tokens`, as `Llm` has them."""

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        """Yield deltas, a `Usage` if known, and a `Finish`; or raise `LlmError`. Closing must drop the connection."""


class _Shared:
    def __init__(self) -> None:
        self.checks: list[Callable[[Request], Request]] = []
        self.models: list[Added] = []
        self.overrides: list[Added] = []
        self.catalog: Catalog | None = None


class Llm(Seam[LlmAdapter]):
    requires = ("stream",)
    events = ("stream",)
    routed = True

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """The reply, chunk by chunk. Cancelling or closing this closes the adapter's stream."""
        if not self.middleware("stream"):
            return self._dispatch(request)
        # Framed again, so that middleware too may yield bare deltas, and cannot break the grammar.
        source = Source(request.route, "middleware", request.model)
        for_adapter, in_session = Waits(), request.session._waits if request.session else Waits()
        around = in_session.count

        def idle() -> float:
            return min(for_adapter.idle_seconds(), in_session.idle_seconds(around))

        chunks = partial(self._through_middleware, request, for_adapter)
        return framed(chunks, source, request.idle_timeout, middleware_idle=idle)

    async def complete(self, request: Request, on_chunk: OnChunk | None = None, *, retries: int = 0) -> Reply:
        """The whole reply. Each retry is an event of the request's session, so the user sees it."""
        attempts = itertools.count(1)
        while True:
            try:
                with request.session.waiting() if request.session else nullcontext():
                    return await self._assemble(request, on_chunk)
            except LlmError as error:
                if (wait := error.wait_before(attempt := next(attempts), retries)) is None:
                    raise error.with_reset_time() from error.__cause__
                failure = {"code": error.code, "message": error.message}
            if request.session:
                retry = {"error": failure, "wait": wait, "attempt": attempt, "retries": retries}
                request.session.append("request/retry", retry)
            with request.session.waiting() if request.session else nullcontext():
                await asyncio.sleep(wait)

    def capabilities(self, route: str, model: str) -> Capabilities:
        """What the adapter can honour, less what the catalog says that the model cannot."""
        return self._declared(route, "capabilities", Capabilities, model).narrowed_to(self.model(route, model))

    def estimate_tokens(self, request: Request) -> int:
        declared = getattr(self._adapter(request.route), "estimate_tokens", Request.rough_tokens)
        return int(declared(request))

    def estimate_usage(self, request: Request) -> Usage:
        """What the prompt alone would use, if no cache held any of it. The cost is None for a model with no price."""
        counted, count = request.session.history.measured if request.is_step and request.session else (0, 0)
        rest = replace(request, system="", tools=(), messages=request.messages[counted:]) if count else request
        # The server's last count may show that the estimate is too low. So is it for text such as Chinese.
        texts = rest.system, *(message.text for message in rest.messages)
        wide = sum(len(text.encode(errors="replace")) - len(text) for text in texts) * 3 // 8
        tokens = max(self.estimate_tokens(request), count + self.estimate_tokens(rest) + wide)
        if not (cost := self.model(request.route, request.model).cost):
            return Usage(tokens)
        written = 0 if request.cache == "off" else cost.of(Usage(cache_write=tokens), request.cache == "long")
        return Usage(tokens, cost=max(cost.of(Usage(tokens)), written))

    def before_sending(self, check: Callable[[Request], Request]) -> None:
        """Have `check` see each request beneath all middleware. It gives the request to send, or raises."""
        self.shared(_Shared).checks.append(check)
        self.mark_as_middleware(listed=False)

    def describe(self, route: str) -> RouteInfo:
        return self._declared(route, "describe", RouteInfo)

    def obstacle(self, route: str) -> str | None:
        """What to do before the route can be used, as far as can be told without trying it."""
        return find_obstacle(self.describe(route))

    def resolve(self, name: str, *, by_credential: bool = True) -> tuple[str, str]:
        """The route and id for `route/id`, an id, or a part of one. Of several, the only usable one wins."""
        route, _, id = name.partition("/")
        if route in self.routes and id:
            return route, id
        return find_model(name, self._catalog, self.routes, by_credential)

    def models(self, route: str) -> list[str]:
        """The ids that the catalog lists."""
        return self._catalog.ids(route)

    def model(self, route: str, id: str) -> Model:
        """All that the catalog knows about a model, which may be nothing."""
        return self._catalog.model(route, id)

    def add_models(self, models: Mapping[str, Model], *, override: bool = False) -> None:
        """Add to the catalog, by `ROUTE/ID`. With `override`, it has the last word, and lists no model."""
        if not all("/" in name and isinstance(model, Model) for name, model in models.items()):
            raise SeamlineError("BAD_PLUGIN", 'add_models takes {"ROUTE/ID": seamline.llm.Model(...)}.')
        shared = self.shared(_Shared)
        (shared.overrides if override else shared.models).append(dict(models))
        self.mark_as_middleware()

    async def list_models(self, route: str) -> Mapping[str, Model] | None:
        """The route's own listing, which may take a request. None if it has none. An adapter may give just ids."""
        if not (declared := getattr(self._adapter(route), "list_models", None)):
            return None
        listing = await declared(route)
        return listing if isinstance(listing, Mapping) else {id: Model() for id in listing}

    async def refresh_models(self, route: str) -> Mapping[str, Model] | None:
        """Keep the route's listing in the catalog, for later runs too."""
        if (listing := await self.list_models(route)) is not None:
            self._catalog.store_listing(route, listing)
        return listing

    @property
    def _catalog(self) -> Catalog:
        if not self.composed:
            raise SeamlineError("BAD_PLUGIN", "other rows may yet add to the catalog. Use it after apply, not in it.")
        shared = self.shared(_Shared)
        shared.catalog = shared.catalog or Catalog(self.describe, shared.models, shared.overrides)
        return shared.catalog

    def _declared(self, route: str, method: str, kind: type[Declared], *arguments: str) -> Declared:
        declared = getattr(self._adapter(route), method, None)
        if not isinstance(answer := declared(route, *arguments) if declared else kind(), kind):
            raise SeamlineError("BAD_PLUGIN", f'{method} of "{route}" must return a seamline.llm.{kind.__name__}.')
        return answer

    def wrap(self, event: str, row: str, middleware: Callable[..., Any], next: Next) -> Next:
        return lambda request: as_generator(middleware(request, next), f'the llm/stream middleware of "{row}"')

    def _adapter(self, route: str) -> LlmAdapter:
        if (adapter := self.adapters.get(route)) is None:
            raise LlmError("MODEL_NOT_FOUND", f'there is no route "{route}". {suggest(route, self.routes)}')
        return adapter

    async def _assemble(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        blocks: dict[int, Block] = {}
        async with aclosing(self.stream(request)) as chunks:
            async for chunk in chunks:
                if on_chunk:
                    on_chunk(chunk)
                if type(chunk) is BlockEnd and chunk.block:
                    blocks[chunk.index] = chunk.block
                elif type(chunk) is Usage:
                    usage = chunk
        assert isinstance(chunk, Finish)
        content = tuple(blocks[index] for index in sorted(blocks))
        return Reply(Message("assistant", content, chunk.source, chunk.replay), chunk.reason, usage)

    def _dispatch(self, request: Request) -> AsyncGenerator[Chunk, None]:
        adapter = self._adapter(request.route)
        source = Source(request.route, self.provider(request.route), request.model)
        request = self._within_capabilities(request)
        request = request.session._masked_request(request) if request.session else request
        for check in self.shared(_Shared).checks:
            request = check(request)
        keeps_chunks = not request.is_step or bool(self.middleware("stream"))
        record = Record(request.session, request, source, keeps_chunks) if request.session else None
        make = partial(AdapterMessageCache, source)
        messages = request.session.memo((AdapterMessageCache, source), make) if request.session else make()
        given = request._with(messages=messages.of(request.messages))
        cost = self.model(request.route, request.model).cost
        price = partial(cost.of, long_cache=request.cache == "long") if cost else None
        return framed(lambda: adapter.stream(given), source, request.idle_timeout, record, price)

    def _within_capabilities(self, request: Request) -> Request:
        capabilities = self.capabilities(request.route, request.model)
        media = request.session.memo(MediaMessageCache, MediaMessageCache) if request.session else MediaMessageCache()
        if not capabilities.lacking(request._with(messages=media.of(request.messages))):
            return request
        if request.thinking == "off" and self.model(request.route, request.model).levels == []:
            request = replace(request, thinking=None)  # It never thinks, so there is nothing to switch off.
        request = replace(request, messages=capabilities.without_old_media(request.messages))
        if lacking := capabilities.lacking(request):
            advice = "Leave that out, or choose another model."
            raise LlmError("UNSUPPORTED", f"{request.route}/{request.model} cannot take {', '.join(lacking)}. {advice}")
        return request

    async def _through_middleware(self, request: Request, for_adapter: Waits) -> AsyncIterator[Chunk]:
        opened: list[AsyncGenerator[Chunk, None]] = []

        async def counted(chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
            """The adapter has its own timer, and middleware may hold back all of a long reply."""
            async with aclosing(chunks):
                while True:
                    with for_adapter:
                        chunk = await anext(chunks, None)
                    if chunk is None:
                        return
                    yield chunk

        def dispatch(request: Request) -> AsyncGenerator[Chunk, None]:
            opened.append(counted(self._dispatch(request)))
            return opened[-1]

        try:
            async with aclosing(self.chain("stream", dispatch)(request)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            for stream in opened:  # Middleware that is closed does not close what it was reading.
                await stream.aclose()
