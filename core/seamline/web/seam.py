import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, NamedTuple, Protocol

from seamline._kernel.registry import Seam
from seamline._util import logger
from seamline._util.errors import SeamlineError, explain, suggest
from seamline.llm import Image
from seamline.sessions import Session
from seamline.text import one_line, well_formed

_LONGEST_URL = 8000


class Page(NamedTuple):
    url: str  # After any redirects.
    content: str | Image  # HTML comes as Markdown, and other text as it is.


class Hit(NamedTuple):
    url: str
    title: str | None = None
    snippet: str | None = None
    date: str | None = None  # When it was published, in the provider's own words.


class Fetcher(Protocol):
    async def fetch(self, session: Session, url: str, follow: Callable[[str], Awaitable[str]]) -> Page:
        """`url` is http or https, and has no password. Fail with a `SeamlineError` that the model can act on.

        At a redirect, await `follow(target)` and go on with the URL that it gives. It may ask the user, or raise.
        """


class Searcher(Protocol):
    async def search(self, session: Session, query: str, limit: int) -> Iterable[Hit]:
        """The best first. The seam drops repeats, and any past `limit`."""


class Web(Seam[Any]):
    routed = True  # Fetchers and searchers share the key, so the number of routes says nothing.

    def register(self, routes: Iterable[str], adapter: Fetcher | Searcher) -> None:
        """Take all of `routes`, or fail with `DUPLICATE_ADAPTER` and take none."""
        if not (_can(adapter, "fetch") or _can(adapter, "search")):
            message = f"{type(adapter).__name__} lacks what a web adapter needs: fetch or search."
            raise SeamlineError("BAD_PLUGIN", message)
        super().register(routes, adapter)

    def require(self, job: Literal["fetch", "search"], route: str | None = None) -> None:
        """Raise `NO_ROUTE` unless that route, or else just one, does the job. Call it in `ctx.warn_if`."""
        self._provider(job, route)

    async def fetch(
        self, session: Session, url: str, approve: Callable[[str], Awaitable[None]], *, route: str | None = None
    ) -> Page:
        """`approve` gets each URL, in its normal form, before anything is sent or looked up. It raises to refuse."""

        async def follow(target: str) -> str:
            await approve(target := _normal(target))
            return target

        fetcher: Fetcher = self._provider("fetch", route)
        return await fetcher.fetch(session, await follow(url), follow)

    async def search(self, session: Session, query: str, limit: int, *, route: str | None = None) -> list[Hit]:
        """At most `limit` hits, each with an http or https URL of its own, and one line of text in every field."""
        searcher: Searcher = self._provider("search", route)
        hits: dict[str, Hit] = {}
        try:
            for url, title, snippet, date in await searcher.search(session, well_formed(query), limit):
                if url and len(url) <= _LONGEST_URL and re.match(r"(?i)https?://", url):
                    lines = one_line(title or ""), one_line(snippet or "", 1000), one_line(date or "", 40)
                    hits.setdefault(url, Hit(one_line(url, _LONGEST_URL), *lines))
        except (ValueError, TypeError, AttributeError, LookupError) as cause:
            logger.debug("the results could not be read", exc_info=True)
            message = f"The search provider could not read its results ({one_line(explain(cause))})."
            raise SeamlineError("PROTOCOL", f"{message} Check its base_url.") from cause
        return list(hits.values())[:limit]

    def _provider(self, job: str, route: str | None) -> Any:
        able = [each for each in self.routes if _can(self.adapter(each), job)]
        if route in able or (route is None and len(able) == 1):
            return self.adapter(route or able[0])
        if not able:
            shipped = "web-fetch" if job == "fetch" else "search-exa or search-searxng"
            problem = f"no web provider here can {job}. Add one, such as {shipped}."
        elif route is None:
            advice = f"Name one in its config, such as {{web: {able[0]}}}."
            problem = f"several web routes can {job}: {', '.join(able)}. {advice}"
        else:
            problem = f'there is no web route "{route}" that can {job}. {suggest(route, able)}'
        raise SeamlineError("NO_ROUTE", problem)


def _can(adapter: object, job: str) -> bool:
    return callable(getattr(adapter, job, None))


def _normal(text: str) -> str:
    """In ASCII and with no fragment, so that the user, the rules and the fetcher all see the same host in it."""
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
        if len(str(url)) > _LONGEST_URL:
            raise ValueError(f"it has over {_LONGEST_URL:,} characters")
    except (httpx.InvalidURL, ValueError) as error:
        raise SeamlineError("BAD_REQUEST", f'"{one_line(text)}" cannot be fetched: {one_line(str(error))}.') from None
    return str(url)
