from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rig.agent import run
from rig.server import says
from seamline.llm import ReasoningDelta, TextDelta
from seamline_plugins._shared.think_tags import ThinkSplitter

PIECES = st.sampled_from(["<think>", "</think>", "<thinking>", "</thinking>", "<", "</", "<th", " ", "\n", "a", "[T"])


def split(*pieces):
    """Return the reasoning and the text."""
    splitter = ThinkSplitter()
    chunks = [chunk for piece in pieces for chunk in splitter.feed(piece)] + splitter.end()
    return tuple("".join(each.text for each in chunks if type(each) is kind) for kind in (ReasoningDelta, TextDelta))


@settings(max_examples=300)
@given(st.lists(PIECES, max_size=8).map("".join), st.data())
def test_where_the_deltas_end_makes_no_difference(text, data):
    cuts = [0, *sorted(data.draw(st.lists(st.integers(0, len(text))))), len(text)]
    assert split(*(text[start:end] for start, end in pairwise(cuts))) == split(text)
    if not text.lstrip().startswith(("<think>", "<thinking>")):
        assert split(text) == ("", text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[THINK]a[/THINK]b", ("a", "b")),
        ("<think></think>\n<think>a</think> b <think>c</think>", ("a", "b <think>c</think>")),
        ("<think>a</thinking>b", ("a</thinking>b", "")),
        ("<thinker>", ("", "<thinker>")),
    ],
)
def test_only_matching_tags_at_the_start_are_reasoning(text, expected):
    assert split(text) == expected


@pytest.mark.parametrize(
    ("flag", "text", "answer"),
    [("none", "<think>a</think>b", "<think>a</think>b"), ("opened", "It is so. </think> b", "b")],
)
async def test_a_compat_flag_says_where_the_tags_are(model, flag, text, answer):
    model.script(says(text))
    assert (await run(set=f"openai-chat.routes.adhoc.compat.think_tags={flag}", **model.keywords)).text == answer
