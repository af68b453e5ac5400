import pytest

from rig.search import ANSWER, TITLE, URL, search_flags, searching


@pytest.mark.long
def test_searches_and_sources_are_shown_live_and_after_a_resume(box, model, start):
    model.script(searching("anthropic", *ANSWER))
    flags = *search_flags(box, model), "--set", "tool-subagent.agents=[spawn]"
    shown = "● web_search heron height", "Well, a héron is 90 cm tall.", f"[1] {TITLE} - {URL}"
    live = start(*flags).wait_idle()
    live.run("How tall?", *shown)
    assert [live.text.count(each) for each in (*shown, "I will look.")] == [1, 1, 1, 1]
    assert live.text.index("I will look.") < live.text.index(shown[0]) < live.text.index(shown[1])
    live.quit()
    start(*flags, "--continue").sees(*shown)
