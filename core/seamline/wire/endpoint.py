"""The values that an `HttpAdapter` works with: the model, the request to send, and the server."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from seamline.llm import Chunk, LlmError, Model, Request, ThinkingSetting
from seamline.llm.request import RequestSession
from seamline.wire.reader import Reader

if TYPE_CHECKING:
    import httpx

MAX_PAGES = 100
MIN_OUTPUT_TOKENS = 256


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """The model that a request goes to."""

    route: str
    id: str
    model: Model
    compat: Any  # The route's `Compat`, or the protocol's subclass of it, overridden by the model's flags.

    def thinking(self, request: Request) -> ThinkingSetting | None:
        """Return what to send for the request's thinking level on this model, or None if the request has no level."""
        return self.model.setting_for(request.thinking) if request.thinking else None

    def output_limit(self, asked: int, request: Request) -> int:
        """Lower `asked` to fit the model's limit and the room in its window, since some servers refuse more.

        The room counts as at least an eighth of the window. Compaction fixes an overflow, but not a cut-off reply.
        """
        window = self.model.context_window
        room = max(window - request.rough_tokens() * 5 // 4, window // 8) if window else asked
        return min(asked, self.model.max_tokens or asked, max(room, MIN_OUTPUT_TOKENS))

    def unsupported(self, what: str) -> LlmError:
        """Return the `UNSUPPORTED` error for something that this model cannot take."""
        return LlmError("UNSUPPORTED", f"{self.route}/{self.id} cannot take {what}.")


@dataclass(frozen=True, eq=False, repr=False)
class Post:
    """A request in a protocol's own format, with the reader for its reply."""

    path: str  # Appended to the base URL. It may have a query.
    body: dict[str, Any]
    reader: Reader
    headers: Mapping[str, str] = field(default_factory=dict)


def without_none(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` without the values that are None. Strict servers refuse a null in a body."""
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True, eq=False, repr=False)
class Endpoint:
    """A route's server, with the credential and the headers for one request. Every failure is an `LlmError`.

    httpx is imported on first use, since a dump does not need it.
    """

    base_url: str
    headers: Mapping[str, str]
    sign: Callable[[httpx.Request], None] | None = None
    session: RequestSession | None = None  # Keeps the connection open between requests.

    def url(self, path: str) -> str:
        """Return the full URL of `path`. A query in the base URL, such as Azure's `api-version`, is kept."""
        (base, _, base_query), (path, _, query) = self.base_url.partition("?"), path.partition("?")
        return f"{base}{path}?{'&'.join(filter(None, (base_query, query)))}".removesuffix("?")

    def open(self, path: str, body: object = None) -> AbstractAsyncContextManager[httpx.Response]:
        """POST `body` as JSON, or GET if there is no body. The context yields a successful response, still unread."""
        from seamline.wire.http import respond

        return respond(self.base_url, self.url(path), body, self.headers, self.sign, self.session)

    async def get(self, path: str) -> Any:
        """GET `path`, and return the parsed JSON."""
        from seamline.wire.http import read_json

        async with self.open(path) as response:
            return await read_json(response)

    async def get_all(self, path: str, items: str, next_field: str, parameter: str) -> list[Any]:
        """Return the `items` of every page. A page's `next_field` is sent as `parameter` to get the next page."""
        found: list[Any] = []
        query = ""
        for _ in range(MAX_PAGES):
            page = await self.get(path + query)
            found += page.get(items) or []
            if not page.get(next_field):
                return found
            query = f"{'&' if '?' in path else '?'}{parameter}={quote(page[next_field], safe='')}"
        raise LlmError("PROTOCOL", f"the listing has more than {MAX_PAGES} pages.")

    async def body(self, post: Post) -> AsyncGenerator[bytes, None]:
        """Send `post`, and yield the reply's bytes as they arrive. The caller must limit how much it buffers."""
        from seamline.wire.http import body_of

        async with self.open(post.path, post.body) as response:
            async for data in response.aiter_bytes():
                body_of(response).mark_consumed("")
                yield data

    def events(self, post: Post) -> AsyncGenerator[Sequence[Chunk], None]:
        """Send `post`, pass each server-sent event to its reader, and yield the chunks."""
        from seamline.wire.streams import read_reply

        return read_reply(self.open(post.path, post.body), post.reader, may_be_whole=True)

    def lines(self, post: Post) -> AsyncGenerator[Sequence[Chunk], None]:
        """Like `events`, for a reply with one JSON object on each line."""
        from seamline.wire.streams import read_reply

        return read_reply(self.open(post.path, post.body), post.reader, may_be_whole=False)
