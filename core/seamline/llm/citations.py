"""What a reply's own web search adds to the reply: the searches that the vendor ran, and the pages that are cited."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Literal, TypedDict

from seamline._util import Json
from seamline.text import one_line

MAX_URL_LENGTH = 8000


class SearchOptions(TypedDict, total=False):
    """The limits of a vendor's web search. An adapter that cannot keep a limit raises `UNSUPPORTED`."""

    max_uses: int  # The most searches in one reply.
    domains: list[str]  # The only domains to search, with their subdomains.


@dataclass(frozen=True)
class Search:
    """A web search that the vendor ran for a reply, or a page that the vendor opened."""

    query: str  # For a page, its URL.
    action: Literal["search", "open"] = "search"
    error: str = ""

    @property
    def is_billed(self) -> bool:
        return self.action == "search" and not self.error

    @property
    def gist(self) -> str:
        """A printable one-line summary."""
        return one_line(f"{'open ' * (self.action == 'open')}{self.query}{self.error and f' ({self.error})'}", 300)

    def as_json(self) -> Json:
        return {"type": "search", **asdict(self)}

    @staticmethod
    def from_json(data: Json) -> Search:
        return Search(data["query"], data["action"], data["error"])


@dataclass(frozen=True)
class Citation:
    """A web page that a reply cites."""

    url: str
    title: str = ""
    claim: str = ""  # The words of the reply that the page supports, if the vendor says.

    def _cleaned(self) -> Citation | None:
        """Return the citation in a form that is safe to print, or None if its URL must not become a link."""
        if len(self.url) > MAX_URL_LENGTH or not re.match(r"(?i)https?://", self.url):
            return None
        url = one_line(self.url, MAX_URL_LENGTH).replace(" ", "%20")
        return Citation(url, one_line(self.title, 300), self.claim)

    def as_json(self) -> Json:
        return {"type": "citation", **asdict(self)}

    @staticmethod
    def from_json(data: Json) -> Citation:
        return Citation(data["url"], data["title"], data["claim"])


def format_sources(citations: Iterable[Citation]) -> str:
    """Return a numbered list of the cited pages under the heading "Sources:", or "" if there are none."""
    titles: dict[str, str] = {}
    for each in citations:
        titles[each.url] = titles.get(each.url) or each.title
    lines = [f"[{number}] {title and f'{title} - '}{url}" for number, (url, title) in enumerate(titles.items(), 1)]
    return "\n".join(["Sources:", *lines]) if lines else ""
