"""The `llm` seam and the protocol of its adapters."""

import asyncio
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from seamline._kernel.registry import Next, Seam
from seamline._util import event_types
from seamline._util.errors import LlmError, SeamlineError, suggest
from seamline.llm.capabilities import Capabilities
from seamline.llm.catalog import Catalog, Cost, Model, PluginModels, RouteInfo, find_obstacle
from seamline.llm.chunks import BlockEnd, Chunk, Finish, Reply
from seamline.llm.citations import Citation, Search
from seamline.llm.idle import WaitCounter
from seamline.llm.messages import Block, Message, Source, Usage
from seamline.llm.request import AdapterMessageCache, MediaMessageCache, Request
from seamline.llm.resolver import find_model
from seamline.llm.streams import RequestLogger, read_stream, require_generator

OnChunk = Callable[[Chunk], object]
Declaration = TypeVar("Declaration", Capabilities, RouteInfo)


class LlmAdapter(Protocol):
    """A model provider. It may also define `capabilities`, `describe`, `list_models` and `estimate_tokens`."""

    def stream(self, request: Request) -> AsyncIterator[Chunk]:
        """Yield deltas, a `Usage` if known, and a `Finish`; or raise `LlmError`. Closing must drop the connection."""


class _Shared:
    def __init__(self) -> None:
        self.checks: list[Callable[[Request], Request]] = []
        self.models: list[PluginModels] = []
        self.overrides: list[PluginModels] = []
        self.catalog: Catalog | None = None


class Llm(Seam[LlmAdapter]):
    """`ctx.llm`: sends each request to the adapter of its route, and holds the catalog of models."""

    requires = ("stream",)
    events = ("stream",)
    routed = True

    def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Yield the reply, chunk by chunk. Cancelling or closing this generator closes the adapter's stream."""
        self._check_allowed(request.route)
        if not (self.middleware("stream") or request.middleware):
            return self._dispatch(request)
        # The chunks are framed again, so that middleware can yield bare deltas and cannot break their order.
        source = Source(request.route, "middleware", request.model)
        adapter_waits, session_waits = WaitCounter(), request.session._waits if request.session else WaitCounter()
        outer_waits = session_waits.count

        def idle() -> float:
            return min(adapter_waits.idle_seconds(), session_waits.idle_seconds(outer_waits))

        chunks = partial(self._through_middleware, request, adapter_waits)
        return read_stream(chunks, source, request.idle_timeout, middleware_idle=idle)

    async def complete(self, request: Request, on_chunk: OnChunk | None = None, *, retries: int = 0) -> Reply:
        """Return the complete reply. Each retry is logged in the request's session, so the user sees it."""
        attempts = itertools.count(1)
        waiting = request.session.waiting if request.session else nullcontext
        while True:
            try:
                with waiting():
                    return await self._assemble(request, on_chunk)
            except LlmError as error:
                if (wait := error.wait_before(attempt := next(attempts), retries)) is None:
                    raise error.with_reset_time() from error.__cause__
                failure = {"code": error.code, "message": error.message}
            if request.session:
                retry = {"error": failure, "wait": wait, "attempt": attempt, "retries": retries}
                request.session.append(event_types.REQUEST_RETRY, retry)
            with waiting():
                await asyncio.sleep(wait)

    def capabilities(self, route: str, model: str) -> Capabilities:
        """Return what the adapter supports, limited by what the catalog says about the model."""
        return self._ask_adapter(route, "capabilities", Capabilities, model).narrowed_to(self.model(route, model))

    def estimate_tokens(self, request: Request) -> int:
        """Estimate the tokens of the prompt, with the adapter's own method if it has one."""
        estimate = getattr(self._adapter(request.route), "estimate_tokens", Request.rough_tokens)
        return int(estimate(request))

    def estimate_usage(self, request: Request) -> Usage:
        """Estimate the usage of the prompt alone, as if none of it were cached. With no price, the cost is None."""
        length, measured = request.session.history.measured if request.is_step and request.session else (0, 0)
        rest = replace(request, system="", tools=(), messages=request.messages[length:]) if measured else request
        # The plain estimate is too low for text such as Chinese, and may be lower than the server's last count.
        texts = rest.system, *(message.text for message in rest.messages)
        wide = sum(len(text.encode(errors="replace")) - len(text) for text in texts) * 3 // 8
        tokens = max(self.estimate_tokens(request), measured + self.estimate_tokens(rest) + wide)
        if not (cost := self.model(request.route, request.model).cost):
            return Usage(tokens)
        written = 0 if request.cache == "off" else cost.of(Usage(cache_write=tokens), request.cache == "long")
        return Usage(tokens, cost=max(cost.of(Usage(tokens)), written))

    def before_sending(self, check: Callable[[Request], Request]) -> None:
        """Run `check` on each request, after all middleware. `check` returns the request to send, or raises."""
        self.shared(_Shared).checks.append(check)
        self.mark_as_middleware(listed=False)

    def describe(self, route: str) -> RouteInfo:
        """Return what the adapter knows about the route, without asking a server."""
        return self._ask_adapter(route, "describe", RouteInfo)

    def obstacle(self, route: str) -> str | None:
        """Return what the user must do before the route can be used, such as set a key, or None. Asks no server."""
        return self.refusal(route) or find_obstacle(self.describe(route))

    def resolve(self, name: str, *, by_credential: bool = True) -> tuple[str, str]:
        """Return the route and id that `name` means. `name` is `route/id`, an id, or a part of an id.

        If several models match, the only one with a credential wins, unless `by_credential` is false.
        """
        route, _, id = name.partition("/")
        if not (route in self.routes and id):
            allowed = [each for each in self.routes if not self.refusal(each)]
            route, id = find_model(name, self._catalog, allowed, by_credential)
        self._check_allowed(route)
        return route, id

    def models(self, route: str) -> list[str]:
        """Return the ids that the catalog lists for the route."""
        return self._catalog.ids(route)

    def model(self, route: str, id: str) -> Model:
        """Return the model's merged catalog entry, which is empty for an unknown model."""
        return self._catalog.model(route, id)

    def add_models(self, models: Mapping[str, Model], *, override: bool = False) -> None:
        """Add catalog entries, by `ROUTE/ID`. With `override`, they win over all other entries, and list no model."""
        if not all("/" in name and isinstance(model, Model) for name, model in models.items()):
            raise SeamlineError("BAD_PLUGIN", 'add_models takes {"ROUTE/ID": seamline.llm.Model(...)}.')
        shared = self.shared(_Shared)
        (shared.overrides if override else shared.models).append(dict(models))
        self.mark_as_middleware()

    async def list_models(self, route: str) -> Mapping[str, Model] | None:
        """Ask the route for its models, which may take a request. Return None if the adapter has no listing."""
        self._check_allowed(route)
        if not (list_models := getattr(self._adapter(route), "list_models", None)):
            return None
        listing = await list_models(route)
        return listing if isinstance(listing, Mapping) else {id: Model() for id in listing}

    async def refresh_models(self, route: str) -> Mapping[str, Model] | None:
        """Call `list_models`, and store the listing in the catalog for this run and later runs."""
        if (listing := await self.list_models(route)) is not None:
            self._catalog.store_listing(route, listing)
        return listing

    @property
    def _catalog(self) -> Catalog:
        if not (shared := self.shared(_Shared)).catalog:
            if not self.composed:
                raise SeamlineError("BAD_PLUGIN", "other rows may still add to the catalog. Use it after apply.")
            shared.catalog = Catalog(self.describe, shared.models, shared.overrides)
        return shared.catalog

    def _ask_adapter(self, route: str, method: str, kind: type[Declaration], *arguments: str) -> Declaration:
        declared = getattr(self._adapter(route), method, None)
        if not isinstance(answer := declared(route, *arguments) if declared else kind(), kind):
            raise SeamlineError("BAD_PLUGIN", f'{method} of "{route}" must return a seamline.llm.{kind.__name__}.')
        return answer

    def wrap(self, event: str, row: str, middleware: Callable[..., Any], next: Next) -> Next:
        return lambda request: require_generator(middleware(request, next), f'the llm/stream middleware of "{row}"')

    def _check_allowed(self, route: str) -> None:
        if refusal := self.refusal(route):
            raise SeamlineError("DENIED", f"{refusal}.")

    def _adapter(self, route: str) -> LlmAdapter:
        if route not in self.routes:
            raise LlmError("MODEL_NOT_FOUND", f'there is no route "{route}". {suggest(route, self.routes)}')
        return self.adapter(route) if self.composed else self.adapters[route]  # `adapter` is faster.

    async def _assemble(self, request: Request, on_chunk: OnChunk | None) -> Reply:
        blocks: dict[int, Block] = {}
        searches: list[Search] = []
        citations: list[Citation] = []
        async with aclosing(self.stream(request)) as chunks:
            async for chunk in chunks:
                if on_chunk:
                    on_chunk(chunk)
                if type(chunk) is BlockEnd and chunk.block:
                    blocks[chunk.index] = chunk.block
                elif type(chunk) is Usage:
                    usage = chunk
                elif type(chunk) is Search:
                    searches.append(chunk)
                elif type(chunk) is Citation:
                    citations.append(chunk)
        assert isinstance(chunk, Finish)
        content = tuple(blocks[index] for index in sorted(blocks))
        message = Message("assistant", content, chunk.source, chunk.replay, False, tuple(searches), tuple(citations))
        return Reply(message, chunk.reason, usage)

    def _dispatch(self, request: Request) -> AsyncGenerator[Chunk, None]:
        self._check_allowed(request.route)  # Middleware may have changed the route.
        adapter = self._adapter(request.route)
        source = Source(request.route, self.provider(request.route), request.model)
        request = self._fit_to_capabilities(request)
        request = request.session._masked_request(request) if request.session else request
        for check in self.shared(_Shared).checks:
            request = check(request)
        keeps_chunks = not request.is_step or bool(self.middleware("stream") or request.middleware)
        log = RequestLogger(request.session, request, source, keeps_chunks) if request.session else None
        make = partial(AdapterMessageCache, source)
        cache = request.session.memo((AdapterMessageCache, source), make) if request.session else make()
        prepared = request._with(messages=cache.of(request.messages))
        cost = self.model(request.route, request.model).cost
        price = partial(_price, cost, request.cache == "long") if cost else None
        return read_stream(lambda: adapter.stream(prepared), source, request.idle_timeout, log, price)

    def _fit_to_capabilities(self, request: Request) -> Request:
        capabilities = self.capabilities(request.route, request.model)
        media = request.session.memo(MediaMessageCache, MediaMessageCache) if request.session else MediaMessageCache()
        if not capabilities.lacking(request._with(messages=media.of(request.messages))):
            return request
        if request.thinking == "off" and self.model(request.route, request.model).levels == []:
            request = replace(request, thinking=None)  # The model never thinks, so there is nothing to switch off.
        request = replace(request, messages=capabilities.without_old_media(request.messages))
        if lacking := capabilities.lacking(request):
            advice = "Leave that out, or choose another model."
            if relative := self.model(request.route, request.model).inherited.get("thinking"):
                advice += f" Its thinking levels are a guess from {relative}, which model-overrides can correct."
            raise LlmError("UNSUPPORTED", f"{request.route}/{request.model} cannot take {', '.join(lacking)}. {advice}")
        return request

    async def _through_middleware(self, request: Request, adapter_waits: WaitCounter) -> AsyncIterator[Chunk]:
        opened: list[AsyncGenerator[Chunk, None]] = []

        async def count_waits(chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
            """Count waits for the adapter, which has its own timer. Middleware may buffer all of a long reply."""
            async with aclosing(chunks):
                while True:
                    with adapter_waits:
                        chunk = await anext(chunks, None)
                    if chunk is None:
                        return
                    yield chunk

        def dispatch(request: Request) -> AsyncGenerator[Chunk, None]:
            opened.append(count_waits(self._dispatch(request)))
            return opened[-1]

        def innermost(request: Request) -> AsyncIterator[Chunk]:
            if not request.middleware:
                return dispatch(request)
            return require_generator(request.middleware(request, dispatch), "the middleware of a request")

        try:
            async with aclosing(self.chain("stream", innermost)(request)) as chunks:
                async for chunk in chunks:
                    yield chunk
        finally:
            for stream in opened:  # Closing a middleware does not close the stream that it was reading.
                await stream.aclose()


def _price(cost: Cost, long_cache: bool, usage: Usage, searches: Sequence[Search]) -> float | None:
    """Return the cost of a reply, or None if the reply has searches whose price is unknown."""
    billed = sum(each.is_billed for each in searches)
    return None if billed and cost.search is None else cost.of(usage, long_cache) + billed * (cost.search or 0)
