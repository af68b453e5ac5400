"""Converts HTML to Markdown. It runs as a separate program, and imports nothing of Seamline so that it starts fast."""

import json
import os
import re
import resource
import signal
import sys
import textwrap
from collections import Counter
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urljoin

from bs4 import BeautifulSoup, Comment, Tag
from bs4.element import NavigableString
from markdownify import MarkdownConverter

MAX_DEPTH = 120
MAX_MEMORY = 2 << 30
MAX_GROWTH = 20  # Absolute links and indentation can make the Markdown longer than the page.
MAX_LINK_LENGTH = 2000
MAX_COLSPAN = 20

_INVISIBLE_TAGS = {"script", "style", "template", "svg", "iframe", "title", "datalist"}
_BLOCK_TAGS = {"address", "aside", "details", "figure", "footer", "form", "header", "main", "nav", "option", "summary"}
# For each start tag: the open elements that it closes, and the elements at which the search for them stops.
_IMPLIED_ENDS = {
    "li": ({"li"}, {"ul", "ol", "menu"}),
    **dict.fromkeys(("dt", "dd"), ({"dt", "dd"}, {"dl"})),
    **dict.fromkeys(("td", "th"), ({"td", "th"}, {"tr", "table"})),
    "tr": ({"tr"}, {"table"}),
    "p": ({"p"}, {"div", "li", "dd", "td", "th", "blockquote"}),
    "a": ({"a"}, {"td", "th"}),
    "option": ({"option"}, {"select"}),
}


class Document(BeautifulSoup):
    """Closes elements whose optional end tag is missing, as browsers do. Python's parser would nest them."""

    def handle_starttag(self, name: str, *arguments: Any, **keywords: Any) -> Tag | None:
        if name in _IMPLIED_ENDS:
            closed, stops = _IMPLIED_ENDS[name]
            nearest = next((tag for tag in reversed(self.tagStack) if tag.name in closed or tag.name in stops), None)
            if nearest and nearest.name in closed:
                self.handle_endtag(nearest.name)
        if len(self.tagStack) > MAX_DEPTH:
            self.handle_endtag(self.tagStack[-1].name)
        tag = super().handle_starttag(name, *arguments, **keywords)
        if tag and tag.is_empty_element:  # Otherwise the parser lists each <br>, and scans the list at each end tag.
            self.handle_endtag(name)
            return None
        return tag

    def string_container(self, base_class: type[NavigableString] | None = None) -> type[NavigableString]:
        """Treat markup that is not text, such as `<?xml ...?>`, as a comment. Only such markup has a `base_class`."""
        return Comment if base_class else NavigableString


class Converter(MarkdownConverter):
    """Converts lists and tables in linear time. markdownify recounts for each item, which can take minutes."""

    def __init__(self) -> None:
        super().__init__(
            heading_style="atx", escape_underscores=False, escape_asterisks=False, code_language_callback=_language
        )
        self.counts: Counter[int] = Counter()  # Items or rows so far, by the id() of their list or table.

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        bullet = "- "
        if el.parent and el.parent.name == "ol":
            bullet = f"{_number(el.parent, 'start') + self.counts[id(el.parent)]}. "
            self.counts[id(el.parent)] += 1
        return f"{bullet}{textwrap.indent(text, ' ' * len(bullet)).strip()}\n" if text.strip() else ""

    def convert_td(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return " " + " ".join(text.split()).replace("|", r"\|") + " |" * _width(el)

    convert_th = convert_td

    def convert_tr(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        self.counts[table := id(_table_of(el))] += 1
        if self.counts[table] > 1:
            return f"|{text}\n"
        return f"|{text}\n|{' --- |' * sum(map(_width, el.find_all(['td', 'th'])))}\n"


def to_markdown(html: str, url: str) -> str:
    html = re.sub(r"\r\n?", "\n", html).replace("<![", "<! [")  # The parser gives up at a "<![" that it does not know.
    document = Document(html, "html.parser")
    titles = (tag.get_text() for tag in document.find_all("title") if not tag.find_parent("svg"))
    title = " ".join(next(titles, "").split())
    base = document.find("base", href=True)
    _simplify(document, (base and _absolute(url, base["href"])) or url)
    markdown = Converter().convert_soup(document).strip()
    return markdown if not title or f"# {title}" in markdown else f"# {title}\n\n{markdown}".strip()


def _simplify(document: Document, base: str) -> None:
    tags = document.find_all(True)
    # A table that holds tables or code is page layout. A Markdown cell has only one line.
    layouts = {id(table) for tag in tags if tag.name in ("table", "pre") and (table := _table_of(tag))}
    for tag in tags:
        if tag.name in _INVISIBLE_TAGS:
            tag.clear()
        elif tag.name in _BLOCK_TAGS or (layouts and tag.name in ("tr", "td", "th") and id(_table_of(tag)) in layouts):
            tag.name = "div"
        for attribute in {"href", "src", "poster"} & tag.attrs.keys():
            tag[attribute] = _absolute(base, tag[attribute])
        if tag.name == "img" and not (tag.get("src") and tag.get("alt")):
            tag.name, tag.string = "span", str(tag.get("alt", ""))


def _absolute(base: str, link: object) -> str:
    """Return the absolute URL, or an empty string if the model could not use the link."""
    with suppress(ValueError):
        url = urljoin(base, str(link).strip())
        if len(url) <= MAX_LINK_LENGTH and re.match(r"(?i)https?://|mailto:", url):
            return re.sub(r"[\s()<>]", lambda found: quote(found[0]), url)
    return ""


def _table_of(tag: Tag) -> Tag | None:
    return next((parent for parent in tag.parents if parent.name == "table"), None)


def _width(cell: Tag) -> int:
    return min(_number(cell, "colspan"), MAX_COLSPAN) or 1


def _number(tag: Tag, attribute: str) -> int:
    return int(found[0]) if (found := re.match(r"\d{1,9}", str(tag.get(attribute)))) else 1


def _language(pre: Tag) -> str:
    classes = " ".join(str(tag.get("class")) for tag in (pre, pre.code) if tag)
    return found[1] if (found := re.search(r"\blang(?:uage)?-([\w+#-]+)", classes)) else ""


def main(parent_pid: int) -> None:
    def exit_if_orphaned(*_: object) -> None:
        if os.getppid() != parent_pid:
            os._exit(1)

    signal.signal(signal.SIGALRM, exit_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, 0.2, 0.2)
    with suppress(ValueError, OSError):  # macOS has no such limit.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    try:
        html, url = json.load(sys.stdin.buffer)
        markdown = to_markdown(html, url)
        if len(markdown) > MAX_GROWTH * len(html) + MAX_LINK_LENGTH:
            sys.exit(f"it would grow to over {MAX_GROWTH} times its size")
        sys.stdout.buffer.write(markdown.encode(errors="replace"))
        sys.stdout.flush()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)  # Python drops the handler as it exits.


if __name__ == "__main__":
    main(int(sys.argv[1]))
