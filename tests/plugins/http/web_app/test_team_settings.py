"""Reach, a project's trust and a policy in the web app, in real Chromium."""

import json

import pytest

from rig.browser import HOSTILE, PHONE, Tab, in_a_browser
from rig.project import PLUGIN, PROFILE, change, is_trusted, marks, only_routes, write_project
from rig.web import WebServer

pytestmark = [pytest.mark.long, pytest.mark.needs("chromium")]


@in_a_browser
def test_reach_marks_the_users_lines_and_folds_the_shipped_ones(box, model, browser):
    write_project(box)
    rule = {"id": "approvals", "config": {"deny": {"read": [f"/{HOSTILE}"]}}}
    patches = "--patch", PROFILE, "--patch", box.write("hostile.yaml", json.dumps({"plugins": [rule]}))
    with WebServer(box, "--no-project", *patches) as served, Tab(browser, served, **PHONE) as tab:
        tab["main [data-toggles=panel]"].tap()
        tab.page.get_by_role("tab", name="Reach").tap()
        denied = tab["#reach .changed"].filter(has_text="git push").inner_text()
        assert "denied" in denied and f"{PROFILE}:6" in denied
        assert PLUGIN in tab["#reach .power.unknown"].inner_text()
        tab.sees("<img src=x onerror=alert(2)>", "#reach")
        assert "api.groq.com" not in tab["#reach"].inner_text()
        for summary in tab["#reach summary"].all():
            summary.tap()
        tab.sees("at api.groq.com", "#reach")
        shown = set(tab["#reach div.power .target"].all_inner_texts())
        assert {power["target"] for power in served.get("config")["powers"] if "<" not in power["target"]} < shown
        assert tab["#reach"].evaluate("pane => pane.scrollWidth <= pane.clientWidth")


@in_a_browser
def test_an_untrusted_project_is_reviewed_first_and_every_tab_then_carries_on(box, model, browser):
    write_project(box)
    with WebServer(box, *model.flags) as served, Tab(browser, served) as tab, Tab(browser, served) as other:
        tab.sees("the model can run `make`", "#trust")
        assert tab["#trust .files li"].all_inner_texts() == [PROFILE, PLUGIN] and not tab["#input"].is_visible()

        box.write(PROFILE, (box.work / PROFILE).read_text().replace("[make]", "[make], read: ['/<b>now</b>']"))
        tab.press("Trust")
        tab.sees("This is the new review.", "#trust")
        tab.sees("<b>now</b>", "#trust")
        assert not marks(box)

        tab.press("Trust")
        tab.sees("test-model", "#status")
        tab.send("Hello")
        tab.sees("done")
        other.sees("test-model", "#status")
    assert "team-started" in marks(box)


@in_a_browser
def test_the_page_says_why_a_trusted_project_fails_to_start(box, model, browser):
    write_project(box)
    box.write("team-fails", "")
    with WebServer(box, *model.flags) as served, Tab(browser, served) as tab:
        tab.press("Trust")
        tab.sees("the <b>database</b> is down", "#trust")
        change(box)
        tab.press("Try again")
        tab.sees("which has changed since you trusted", "#trust")
        tab.press("Go without")
        tab.sees("test-model", "#status")
        tab.send("Hello")
        tab.sees("done")
    assert "team-started" not in marks(box) and not is_trusted(box)


@in_a_browser
def test_the_model_picker_says_that_a_policy_closes_a_route(box, model, browser):
    with WebServer(box, "--patch", "mock", *only_routes(box, "mock")) as served, Tab(browser, served) as tab:
        tab.press("mock/scripted")
        tab["#model-name"].fill("ollama/llama3")
        tab["#model-name"].press("Enter")
        tab.sees('The policy at policy.yaml:1 does not allow the route "ollama"', "#models")
        tab.page.keyboard.press("Escape")
        tab.send("Hello")
        tab.sees("This is the mock model")
