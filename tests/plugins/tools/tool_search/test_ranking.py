import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamline.llm import ToolSpec
from seamline_plugins.tools.tool_search.ranking import Index
from seamline_plugins.tools.tool_search.texts import MAX_LIST_CHARACTERS, define_tools, list_servers

DESCRIPTIONS = {
    "git__git_log": "Shows the commit history.",
    "git__git_create_branch": "Makes a branch.",
    "github__create_branch": "Makes a branch.",
    "github__create_issue": "Opens an issue in a repository.",
    "github__list_issues": "Lists issues.",
    "github__search_repositories": "Searches.",
    "plan__createIssue": "Makes an issue.",
    "plan__createIssueFromTemplate": "Makes an issue from a template. " + "An issue has a title. " * 20,
    "plan__deleteWebhook": "",
    "web__API-run-script": "Runs JavaScript in the page.",
    "web__weather": "查询城市的天气",
    "web__paint": "Formats cells.",
}
BOLD = {"type": "object", "properties": {"font": {"properties": {"isBold": {"type": "boolean"}}}}}
INDEX = Index([ToolSpec(name, text, BOLD if "paint" in name else {}) for name, text in DESCRIPTIONS.items()])


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("create a branch on GitHub", "github__create_branch"),
        ("git new branch", "git__git_create_branch"),
        ("creating issues in plan", "plan__createIssue"),
        ("repository search", "github__search_repositories"),
        ("remove webhooks", "plan__deleteWebhook"),
        ("the create_issue_from_template tool", "plan__createIssueFromTemplate"),
        ("javascript", "web__API-run-script"),
        ("commits", "git__git_log"),
        ("天气", "web__weather"),
        ("bold", "web__paint"),
    ],
)
def test_the_best_match_comes_first(query, best):
    assert INDEX.rank(query)[0] == best


def test_a_list_of_full_names_selects_just_those():
    assert INDEX.named_in("select:web__paint, mcp__plan__createissue") == ["web__paint", "plan__createIssue"]
    assert not INDEX.named_in("web__paint or another") and not INDEX.rank("zebra")


@settings(max_examples=40)
@given(
    st.text() | st.lists(st.sampled_from(['"', "*", "NEAR(", "AND", "-", "issue", "\0", "\ud800", " "])).map("".join)
)
def test_any_query_is_only_words(query):
    assert {*INDEX.rank(query), *INDEX.named_in(query)} <= DESCRIPTIONS.keys()


def test_the_list_of_servers_is_bounded_and_says_what_it_leaves_out():
    listed = list_servers([ToolSpec(f"server{number}__read_page", "", {}) for number in range(300)])
    assert len(listed) < MAX_LIST_CHARACTERS + 20 and listed.startswith("server0 (1); ") and listed.endswith(" more")


def test_a_long_definition_loses_prose_only_past_the_limit_and_never_a_parameter():
    properties = {name: {"type": "string", "description": "word " * 400} for name in ("description", "title")}
    tools = [ToolSpec(f"a__{n}", "Long.", {"properties": properties, "$defs": {"unused": {}}}) for n in range(3)]
    whole, defined = define_tools("", tools, 5, 1_000, 10_000)
    assert defined == ["a__0"] and whole.count("word") == 800 and "a__2: Long." in whole and "unused" not in whole
    cut, _ = define_tools("", tools, 5, 1_000, 1_000)
    assert len(cut) < 1_000 and json.loads(cut.split("Parameters: ")[1].split("\n")[0])["properties"].keys() == {
        *properties
    }
