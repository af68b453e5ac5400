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
SHORTEST_REPLY = 256


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """The model that a request goes to."""

    route: str
    id: str
    model: Model
    compat: Any  # The route's, of the protocol's own class, with the model's flags over it.

    def thinking(self, request: Request) -> ThinkingSetting | None:
        """What the request's level stands for on this model."""
        return self.model.setting_for(request.thinking) if request.thinking else None

    def output_limit(self, asked: int, request: Request) -> int:
        """Some servers refuse a request whose prompt and output limit together pass the window.

        It never falls below an eighth of the window: an overflow is then compacted, where a cut reply would fail.
        """
        window = self.model.context_window
        room = max(window - request.rough_tokens() * 5 // 4, window // 8) if window else asked
        return min(asked, self.model.max_tokens or asked, max(room, SHORTEST_REPLY))

    def unsupported(self, what: str) -> LlmError:
        return LlmError("UNSUPPORTED", f"{self.route}/{self.id} cannot take {what}.")


@dataclass(frozen=True, eq=False, repr=False)
class Post:
    """A request in a protocol's own terms, and who reads the reply."""

    path: str  # After the base URL. It may have a query.
    body: dict[str, Any]
    reader: Reader
    headers: Mapping[str, str] = field(default_factory=dict)


def without_none(fields: dict[str, Any]) -> dict[str, Any]:
    """For a body, since strict servers refuse a null where a field was not asked for."""
    return {name: value for name, value in fields.items() if value is not None}


@dataclass(frozen=True, eq=False, repr=False)
class Endpoint:
    """A route's server, with the credential and the headers for one request. Every failure is an `LlmError`.

    httpx is imported on first use, since a dump does not need it.
    """

    base_url: str
    headers: Mapping[str, str]
    sign: Callable[[httpx.Request], None] | None = None
    session: RequestSession | None = None  # It keeps the connection.

    def url(self, path: str) -> str:
        """The query of the base URL, such as Azure's `api-version`, is kept."""
        (base, _, base_query), (path, _, query) = self.base_url.partition("?"), path.partition("?")
        return f"{base}{path}?{'&'.join(filter(None, (base_query, query)))}".removesuffix("?")

    def open(self, path: str, body: object = None) -> AbstractAsyncContextManager[httpx.Response]:
        """POST `body` as JSON, or GET if there is none. Gives a successful response, as yet unread."""
        from seamline.wire.http import respond

        return respond(self.url(path), body, self.headers, self.sign, self.session, self.base_url)

    async def get(self, path: str) -> Any:
        """The JSON there."""
        from seamline.wire.http import read_json

        async with self.open(path) as response:
            return await read_json(response)

    async def get_all(self, path: str, items: str, next_field: str, parameter: str) -> list[Any]:
        """The `items` of every page. Each page has the token of the next in `next_field`, to send as `parameter`."""
        found: list[Any] = []
        query = ""
        for _ in range(MAX_PAGES):
            page = await self.get(path + query)
            found += page.get(items) or []
            if not page.get(next_field):
                return found
            query = f"{'&' if '?' in path else '?'}{parameter}={quote(page[next_field], safe='')}"
        raise LlmError("PROTOCOL", f"the listing goes on for more than {MAX_PAGES} pages.")

    async def body(self, post: Post) -> AsyncGenerator[bytes, None]:
        """Send `post`, and give the reply's bytes as they come. Bounding what is kept of it is then up to you."""
        from seamline.wire.http import body_of

        async with self.open(post.path, post.body) as response:
            async for data in response.aiter_bytes():
                body_of(response).took("")
                yield data

    def events(self, post: Post) -> AsyncGenerator[Sequence[Chunk], None]:
        """Send `post`, and give what its reader makes of the server-sent events."""
        from seamline.wire.streams import read_events

        return read_events(self.open(post.path, post.body), post.reader)

    def lines(self, post: Post) -> AsyncGenerator[Sequence[Chunk], None]:
        """Like `events`, for a reply with one JSON object on each line."""
        from seamline.wire.streams import read_lines

        return read_lines(self.open(post.path, post.body), post.reader)
