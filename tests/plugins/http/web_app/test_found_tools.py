import pytest

from rig.browser import Tab, in_a_browser
from rig.server import calls, says
from rig.web import WebServer

pytestmark = [pytest.mark.long, pytest.mark.needs("chromium")]


@in_a_browser
def test_a_found_tool_is_shown_under_its_own_name_live_and_after_a_reload(box, model, browser):
    box.write("search.yaml", "plugins: [{id: tool-search, config: {tools: [glob], max_tools: 0}}]")
    model.script(calls("call_tool", name="glob", arguments={"pattern": "*.yaml"}), says("Found it."))
    with WebServer(box, *model.flags, "--patch", "search.yaml") as served, Tab(browser, served) as tab:
        tab.send("Look.")
        for _ in range(2):
            tab.sees("Found it.", ".step")
            assert tab[".tool .name, .tool .gist"].all_text_contents() == ["glob", "*.yaml"]
            tab.page.reload()
