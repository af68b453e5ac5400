"""The `web` seam: fetches pages and searches the web. A provider does either, or both."""

from seamline.web.seam import Fetcher, Hit, Page, Searcher, Web
from seamline.web.search_server import SearchServer

__all__ = ["Fetcher", "Hit", "Page", "SearchServer", "Searcher", "Web"]
