"""The two routes of the API. docs/messages-api.md describes them."""

from starlette.requests import Request
from starlette.responses import Response

from seamline import Context, SeamlineError, llm
from seamline.http import json_response, read_body
from seamline_plugins.http.messages.body import Ask, Prompt
from seamline_plugins.http.messages.errors import as_http
from seamline_plugins.http.messages.exchange import Exchange
from seamline_plugins.http.messages.notes import Notes
from seamline_plugins.http.messages.request import with_prompt
from seamline_plugins.http.messages.responses import Streamed, Whole
from seamline_plugins.http.messages.sessions import SessionPool


def add_routes(ctx: Context, ping_after: float, status_wait: float) -> None:
    pool = SessionPool(ctx.sessions)
    ctx.lifespan(pool.running)

    @ctx.http.route("POST /v1/messages")
    async def messages(request: Request) -> Response:
        ask = await read_body(request, Ask)
        exchange = Exchange(ctx.llm, pool, await _address(ctx, ask.model), ask)
        if "anthropic-beta" in request.headers:
            exchange.notes.ignore("anthropic-beta")
        return Streamed(exchange, ping_after, status_wait) if ask.stream else Whole(exchange)

    @ctx.http.route("POST /v1/messages/count_tokens")
    async def count_tokens(request: Request) -> Response:
        prompt, notes = await read_body(request, Prompt), Notes()
        tokens = ctx.llm.estimate_tokens(with_prompt(await _address(ctx, prompt.model), prompt, notes))
        return json_response({"input_tokens": tokens}, headers=notes.headers())


async def _address(ctx: Context, name: str) -> llm.Request:
    """A client's own default, such as "claude-opus-5", means the profile's model, even if the catalog knows it."""
    route, _, id = name.partition("/")
    async with ctx.sessions.open(stored=False) as blank:
        try:
            return ctx.agent.request(blank, name if id and route in ctx.llm.routes else None)
        except SeamlineError as error:
            raise as_http(error) from None
