import pytest

from rig.browser import HOSTILE, Tab, in_a_browser
from rig.search import ANSWER, TITLE, URL, Cited, search_flags, searching
from rig.web import WebServer

pytestmark = [pytest.mark.long, pytest.mark.needs("chromium")]


@in_a_browser
def test_searches_and_sources_are_shown_live_and_after_a_reload_and_a_title_stays_text(box, model, browser):
    model.script(searching("anthropic", *ANSWER, Cited(" Again"), Cited(" Odd", "https://odd.example/", HOSTILE)))
    with WebServer(box, *search_flags(box, model)) as served, Tab(browser, served) as tab:
        tab.send("How tall?")
        for _ in range(2):
            tab.sees(TITLE, ".sources")
            links = tab[".sources a"].evaluate_all("links => links.map((link) => link.href)")
            assert links == [URL, "https://odd.example/"] and not tab[".sources img, .sources script"].count()
            assert tab[".search"].all_text_contents() == ["web_searchheron height"]
            tab.sees("Well, a héron is 90 cm tall. Again Odd", ".step")
            tab.page.reload()
