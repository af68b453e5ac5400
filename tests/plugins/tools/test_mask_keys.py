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
