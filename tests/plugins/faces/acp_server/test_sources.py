import pytest
from markdown_it import MarkdownIt

from rig.search import ANSWER, ANSWER_TEXT, TITLE, URL, Cited, search_flags, searching


@pytest.mark.long
async def test_searches_and_sources_are_sent_live_and_after_a_load_and_a_title_stays_text(box, model, editors):
    odd = Cited("", "https://odd.example/a)![i](https://x.example)", "](x) ![i](https://x.example) <img src=x> `")
    model.script(searching("anthropic", *ANSWER, odd))
    editor = await editors(*map(str, search_flags(box, model)))
    await editor.say(session := await editor.new())
    live = editor.text(), [(call["title"], call["status"]) for call in editor.calls()]
    assert live[0].startswith(f"{ANSWER_TEXT}\n\nSources:\n\n1. [{TITLE}]({URL})\n2. ")
    assert live[1] == [("web_search heron height", "completed")]
    page = MarkdownIt().render(live[0])
    assert page.count("<a ") == 2 and "<img" not in page
    editor.wire.clear()
    await editor.agent.load_session(session_id=session, cwd=str(box.work), mcp_servers=[])
    assert (editor.text(), [(call["title"], call["status"]) for call in editor.calls()]) == live
