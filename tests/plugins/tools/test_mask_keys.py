from rig.agent import log_of, play, scripted
from seamline.testing import calls

KEY = "sk-0123456789abcdefghij"


async def test_a_key_that_a_tool_comes_upon_reaches_neither_the_model_nor_the_log(box, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", f"{KEY}-groq")
    box.write("notes.txt", f"given {KEY}, set {KEY}-groq, dummy sk-none")
    settings = {"openai-chat.routes.vllm.api_key": "sk-none"}
    harness, model = scripted(calls("read", path="notes.txt"), "done", api_key=KEY, set=settings)
    async with harness:
        result = await harness.run("go")
    assert model.results[0].text == "given <masked credential>, set <masked credential>, dummy sk-none"
    assert KEY not in log_of(result.session_id).read_text()


async def test_the_mask_is_not_written_over_the_key(box):
    notes = box.write("notes.txt", KEY)
    write = calls("write", path="notes.txt", content="<masked credential>!")
    elsewhere = calls("write", path="manual.txt", content="<masked credential>")
    results = await play(elsewhere, calls("read", path="notes.txt"), write, api_key=KEY)
    assert [result.is_error for result in results] == [False, False, True] and notes.read_text() == KEY


async def test_nor_is_it_written_by_the_caller_of_a_subagent_that_read_it(box):
    notes = box.write("notes.txt", KEY)
    ask, read = calls("subagent", agent="spawn", task="Read it."), calls("read", path="notes.txt")
    write = calls("write", path="notes.txt", content="<masked credential>")
    await play(ask, read, "<masked credential>", write, patch="subagents", api_key=KEY)
    assert notes.read_text() == KEY


async def test_a_clipped_line_and_a_diff_do_not_show_it(box):
    box.write("notes.txt", f"{'x' * 378}{KEY} and more\nold {KEY}\n")
    edit = calls("edit", path="notes.txt", old="old", new="new")
    found, _ = await play(calls("grep", pattern="^x"), edit, profile="interactive", api_key=KEY)
    assert "<masked credential>…" in found.text
    assert "+new <masked>" in (log := box.logs()[0].read_text()) and KEY[:20] not in log
