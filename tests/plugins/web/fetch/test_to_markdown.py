import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline_plugins.web.fetch.to_markdown import to_markdown

URL = "https://site.test/a/b"
PAGES = {
    "no scripts, styles or drawings": ("<style>a{}</style><script>x<y</script><svg><title>t</title></svg>Hi", "Hi"),
    "no declarations": ('<?xml version="1.0"?><!doctype html><!-- no --><![odd[x]]>Hi', "Hi"),
    "a title, once": ("<title>A &amp; B</title><h1>A &amp; B</h1>", "# A & B"),
    "a head that is not closed": ("<head><title>T</title><body>Hi", "# T\n\nHi"),
    "names in code stay whole": ("snake_case *args", "snake_case *args"),
    "absolute links": ("<a href='../x (1)'>x</a>", "[x](https://site.test/x%20%281%29)"),
    "links from a base": ("<base href=//cdn.test/d/><img src=i.png alt=I>", "![I](https://cdn.test/d/i.png)"),
    "no dead links": ("<a href=javascript:x()>a</a> <a href=//[>b</a> <img src=data:,x alt=c><img src=t.gif>", "a b c"),
    "code": ("<pre><code class=language-py>a &lt; b\r\n  c</code></pre>", "```py\na < b\n  c\n```"),
    "lists with no end tags": ("<ul><li>a<ol start=3><li>b<li>c</ol><li>d</ul>", "- a\n  3. b\n  4. c\n- d"),
    "a table with no end tags": (
        "<table><thead><tr><th>a|b<th>c<tbody><tr><td>1<br>2<td>3<tr><td colspan=2>4</table>",
        "| a\\|b | c |\n| --- | --- |\n| 1 2 | 3 |\n| 4 | |",
    ),
    "code in a layout table": ("<table><tr><td>x<td><pre>1\n2</pre></table>", "x\n\n```\n1\n2\n```"),
    "sections apart": ("<nav>a</nav><details><summary>b</summary>c</details>", "a\n\nb\n\nc"),
}
TAGS = ["div", "p", "a href=x", "b", "ul", "ol start=²", "li", "table", "tr", "td colspan=²", "pre", "dd", "h1", "br"]
markup = st.sampled_from([*(f"<{tag}>" for tag in TAGS), *(f"</{tag.split()[0]}>" for tag in TAGS), "&", " < ", "word"])


@pytest.mark.parametrize("name", PAGES)
def test_a_page_becomes_markdown(name):
    html, markdown = PAGES[name]
    assert to_markdown(html, URL) == markdown


@settings(max_examples=60)
@given(st.lists(markup, max_size=30))
def test_no_text_is_lost_whatever_the_markup(pieces):
    assert to_markdown("".join(pieces) + "<br>", URL).count("word") == pieces.count("word")


@pytest.mark.long
@pytest.mark.parametrize("unit", ["<div>word", "<b>word", "<ul><li>word", "<table><tr><td>word"])
def test_deep_nesting_keeps_its_text(unit):
    assert to_markdown(unit * 600, URL).count("word") == 600


@pytest.mark.long
def test_long_lists_and_tables_stay_flat():
    lines = to_markdown("<ol>" + "<li>x" * 500 + "</ol><table>" + "<tr><td>y<td>z" * 500, URL).split("\n")
    assert "500. x" in lines and lines.count("| y | z |") == 500
