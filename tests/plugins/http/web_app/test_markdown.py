"""The Markdown that the server renders for the web app."""

from html.parser import HTMLParser

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline.text import inert
from seamline_plugins.http.web_app.markdown import as_html

HARMLESS = {"p", "br", "hr", "em", "strong", "s", "code", "pre", "blockquote", "ul", "ol", "li", "a"}
HARMLESS |= {"table", "thead", "tbody", "tr", "th", "td", *(f"h{level}" for level in range(1, 7))}
PIECES = [
    *"[]()<>!`*_~|#-:\\&\"' \n\x1b\u202e\ud83d",
    *("```", "\n\n", "|:-:|\n", "1. ", "> ", "[a]: ", "![a](", "[a](", "&#x202e;", "&lt;", "text"),
    *(
        "<script>",
        "<img src=x onerror=y>",
        "javascript:x",
        "JaVa&#115;cript:x",
        "data:image/png;base64,",
        "//a.example",
    ),
    *("https://a.example", ' "onclick="x', "/api/config"),
]


class Elements(HTMLParser, list):
    def handle_starttag(self, tag, attrs):
        self.append((tag, dict(attrs)))


def elements(html):
    found = Elements()
    found.feed(html)
    return found


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_no_text_gives_anything_that_runs_or_loads(text):
    html = as_html(text)
    assert html == inert(html) and html.encode().decode() == html
    for tag, attributes in elements(html):
        assert tag in HARMLESS and attributes.keys() <= {"href", "title", "target", "rel", "class", "start"}
        assert attributes.get("href", "https://").startswith("https://")


@pytest.mark.parametrize(
    ("text", "html"),
    [
        ("<b>[/bold]</b> \x1b[2J", "<p>&lt;b&gt;[/bold]&lt;/b&gt; \\x1b[2J</p>"),
        ("![a cat](https://a.example/?secret)", "<p>[image: a cat] https://a.example/?secret</p>"),
        ("[x](https://a.example)", 'href="https://a.example" title="https://a.example" target="_blank" rel="noopener'),
        ('[x](https://a.example "https://b.example")', 'title="https://a.example"'),
        ("[x](src/app.py)", '<a title="src/app.py"'),
        ("| n |\n|--:|\n| 1 |", '<td class="right">1</td>'),
        ("**See** __init__.py", "<strong>See</strong> __init__.py"),
        ("one\r\ntwo", "<p>one<br />\ntwo</p>"),
    ],
)
def test_what_is_rendered(text, html):
    assert html in as_html(text)


@pytest.mark.long
@pytest.mark.parametrize(
    "text",
    [f"[a]: http://x/{'y' * 20_000}\n\n{'[a] ' * 5000}", "\n".join(["|a" * 250, "|-" * 250, *"a" * 250, "\n"]) * 100],
    ids=["references", "tables"],
)
def test_a_short_text_does_not_become_a_huge_page(text):
    assert len(text) <= len(as_html(text)) < 2 * len(text)
