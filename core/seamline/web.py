"""The `web` seam: fetches pages and searches the web. A provider does either, or both."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, NamedTuple, Protocol

from pydantic import SecretStr

from seamline._kernel.context import BaseContext
from seamline._kernel.registry import Seam
from seamline._kernel.tree import Finding
from seamline._util import logger
from seamline._util.errors import SeamlineError, explain, suggest
from seamline.llm import Image, LlmError
from seamline.powers import Power, host_of
from seamline.sessions import Session
from seamline.text import one_line, well_formed

__all__ = ["Fetcher", "Hit", "Page", "SearchServer", "Searcher", "Web"]

_MAX_URL_LENGTH = 8000


class Page(NamedTuple):
    """A fetched page or image."""

    url: str  # After any redirects.
    content: str | Image  # HTML is converted to Markdown. Other text is unchanged.


class Hit(NamedTuple):
    """One result of a search."""

    url: str
    title: str | None = None
    snippet: str | None = None
    date: str | None = None  # The date of publication, in the provider's format.


class Fetcher(Protocol):
    """An adapter that fetches pages."""

    async def fetch(self, session: Session, url: str, follow: Callable[[str], Awaitable[str]]) -> Page:
        """Fetch an http or https URL, which has no password. On failure, raise a `SeamlineError` for the model.

        At a redirect, await `follow(target)` and continue with the URL that it returns. It may ask the user, or raise.
        """


class Searcher(Protocol):
    """An adapter that searches."""

    async def search(self, session: Session, query: str, limit: int) -> Iterable[Hit]:
        """Return the hits, best first. The seam drops duplicates, and hits beyond `limit`."""


class Web(Seam[Any]):
    """Fetches and searches. Without `route`, a method uses the only route that can do its job."""

    routed = True  # Fetchers and searchers share this seam, so several routes are not ambiguous.

    def register(self, routes: Iterable[str], adapter: Fetcher | Searcher) -> None:
        """Register an adapter that has `fetch`, `search` or both."""
        if not (_has_method(adapter, "fetch") or _has_method(adapter, "search")):
            message = f"{type(adapter).__name__} lacks what a web adapter needs: fetch or search."
            raise SeamlineError("BAD_PLUGIN", message)
        super().register(routes, adapter)

    def require(self, job: Literal["fetch", "search"], route: str | None = None) -> None:
        """Raise `NO_ROUTE` unless `route`, or else exactly one route, can do the job. Call this in `ctx.warn_if`."""
        self._provider(job, route)

    async def fetch(
        self, session: Session, url: str, approve: Callable[[str], Awaitable[None]], *, route: str | None = None
    ) -> Page:
        """Fetch a page. `approve` gets each normalised URL before any lookup or request, and raises to refuse it."""

        async def follow(target: str) -> str:
            await approve(target := _normalise_url(target))
            return target

        fetcher: Fetcher = self._provider("fetch", route)
        return await fetcher.fetch(session, await follow(url), follow)

    async def search(self, session: Session, query: str, limit: int, *, route: str | None = None) -> list[Hit]:
        """Return at most `limit` hits. Each has a distinct http or https URL, and a single line in each field."""
        searcher: Searcher = self._provider("search", route)
        hits: dict[str, Hit] = {}
        try:
            for url, title, snippet, date in await searcher.search(session, well_formed(query), limit):
                if url and len(url) <= _MAX_URL_LENGTH and re.match(r"(?i)https?://", url):
                    lines = one_line(title or ""), one_line(snippet or "", 1000), one_line(date or "", 40)
                    hits.setdefault(url, Hit(one_line(url, _MAX_URL_LENGTH), *lines))
        except (ValueError, TypeError, AttributeError, LookupError) as cause:
            logger.debug("the results could not be read", exc_info=True)
            message = f"The search provider could not read its results ({one_line(explain(cause))})."
            raise SeamlineError("PROTOCOL", f"{message} Check its base_url.") from cause
        return list(hits.values())[:limit]

    def _private_places(self, host: str, route: str | None) -> Iterable[str]:
        """Return the private networks and hosts at which the fetcher may reach `host`, which may be a glob."""
        fetchers = (each for name, each in self.adapters.items() if route in (None, name))
        return [
            place for each in fetchers if _has_method(each, "private_places") for place in each.private_places(host)
        ]

    def _provider(self, job: str, route: str | None) -> Any:
        capable = [each for each in self.routes if _has_method(self.adapter(each), job)]
        if route in capable or (route is None and len(capable) == 1):
            return self.adapter(route or capable[0])
        if not capable:
            shipped = "web-fetch" if job == "fetch" else "search-exa or search-searxng"
            problem = f"no web provider here can {job}. Add one, such as {shipped}."
        elif route is None:
            advice = f"Name one in its config, such as {{web: {capable[0]}}}."
            problem = f"several web routes can {job}: {', '.join(capable)}. {advice}"
        else:
            problem = f'there is no web route "{route}" that can {job}. {suggest(route, capable)}'
        raise SeamlineError("NO_ROUTE", problem)


def _has_method(adapter: object, job: str) -> bool:
    return callable(getattr(adapter, job, None))


def _normalise_url(text: str) -> str:
    """Return the URL in ASCII without its fragment, so that the user, the rules and the fetcher see the same host."""
    import httpx

    try:
        url = httpx.URL(well_formed(text).strip()).copy_with(fragment=None)
        if url.scheme not in ("http", "https") or not url.host:
            raise ValueError("it must start with http:// or https://, and name a host")
        if url.userinfo:
            raise ValueError("it holds a user name or a password, and those are never sent")
        if not re.fullmatch(rb"[\w.-]+|[\da-fA-F.]*:[\da-fA-F:.]+(%\w+)?", url.raw_host):
            raise ValueError("its host is neither a name nor an address")
        if url.port is not None and not 0 < url.port < 1 << 16:
            raise ValueError("its port is not between 1 and 65535")
        if len(str(url)) > _MAX_URL_LENGTH:
            raise ValueError(f"it has over {_MAX_URL_LENGTH:,} characters")
    except (httpx.InvalidURL, ValueError) as error:
        raise SeamlineError("BAD_REQUEST", f'"{one_line(text)}" cannot be fetched: {one_line(str(error))}.') from None
    return str(url)


class SearchServer:
    """A client for a search API. Create it in `apply`: it hides the key from commands, and adds a doctor check.

    The key comes from `name` in auth.json, or else the variable `api_key_env`, or else `api_key`. If neither setting is
    given, no key is needed. The key is sent as a bearer token, or without "Bearer" in any other `key_header`.
    The host and the variable are declared as powers.
    """

    def __init__(
        self,
        ctx: BaseContext,
        name: str,
        base_url: str,
        *,
        api_key: SecretStr | None = None,
        api_key_env: str | None = None,
        key_header: str = "authorization",
    ) -> None:
        from seamline.auth import Credentials

        if not base_url.startswith(("http://", "https://")):
            raise SeamlineError("USAGE", "base_url must be a URL such as https://search.example.com.")
        self._name, self._base_url, self._key_header = name, base_url.rstrip("/"), key_header
        self._credentials = Credentials(name, api_key_env=api_key_env, api_key=api_key)
        self._advice = f'Set {api_key_env}, or api_key in the row "{ctx.id}".'
        if api_key_env:
            ctx.hide_variables([api_key_env])
            ctx.doctor(self._check_key)
        ctx._declare_for_toolkit(lambda: self._powers(api_key_env))

    async def ask(
        self, session: Session, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """POST `body` as JSON, or GET if there is no body. Return the reply's JSON. Errors never show the key."""
        from seamline.wire import USER_AGENT, Endpoint
        from seamline.wire.errors import translate_errors
        from seamline.wire.http import read_json

        sent = {"user-agent": USER_AGENT, "accept": "application/json", **(headers or {})}
        if key := await self._credentials.find():
            sent[self._key_header] = f"Bearer {key.secret}" if self._key_header == "authorization" else key.secret
        elif self._credentials.required:
            raise SeamlineError("AUTH", f"Searching with {self._name} needs a key. {self._advice}")
        endpoint = Endpoint(self._base_url, sent, session=session)
        try:
            with translate_errors(sent, key):
                async with endpoint.open(path, body) as response:
                    return await read_json(response)
        except LlmError as error:
            cause = one_line(error.message.replace(", which usually ends in /v1", ""), 600)  # That is for llm routes.
            source = f" (The key came from {self._credentials.sources()[0]}.)" if key and error.code == "AUTH" else ""
            raise SeamlineError(error.code, f"Searching with {self._name} failed: {cause}{source}") from None

    def _powers(self, api_key_env: str | None) -> Iterator[Power]:
        tools = ["*web_search"]
        yield Power("network", host_of(self._base_url), setting="base_url", tools=tools)
        if api_key_env:
            yield Power("variable", api_key_env, tools=tools)

    async def _check_key(self, session: Session) -> AsyncIterator[Finding]:
        if sources := self._credentials.sources():
            yield Finding("ok", f"{self._name} has a key in {sources[0]}. It was not tried: a search costs money.")
        else:
            yield Finding("problem", f"{self._name} has no key.", self._advice)
