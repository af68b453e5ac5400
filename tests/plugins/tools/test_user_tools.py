"""ask_user and display, with nobody there and on a terminal. The other faces have them in their own tests."""

import pytest

from rig.agent import play
from rig.server import calls as wire_calls
from rig.server import says
from rig.terminal import Terminal
from seamline.testing import calls


async def test_unattended_the_model_is_told_at_once_that_nobody_is_there():
    asked, shown = await play(calls("ask_user", question="Which?"), calls("display", markdown="Hi"), patch="user-tools")
    assert asked.text.startswith("Nobody is there to answer") and shown.text.startswith("Nobody is there to see")
    assert not (asked.is_error or shown.is_error)


async def test_what_cannot_be_shown_or_asked_is_explained_to_the_model(box):
    box.write("notes.png", "no picture")
    (box.root / "outside.png").write_bytes(b"\x89PNG\r\n\x1a\n....IEND....")
    refused = {
        "exactly one": calls("display", markdown="a", diff="b"),
        "Give exactly": calls("display", title="Nothing"),
        "10,000 cells": calls("display", table=[[1] * 101] * 100),
        "200,000 characters": calls("display", markdown="x" * 200_001),
        "no file": calls("display", image="missing.png"),
        "no PNG": calls("display", image="notes.png"),
        "Not allowed to read": calls("display", image="../outside.png"),
        "question": calls("ask_user", question=" "),
    }
    for words, result in zip(refused, await play(*refused.values(), patch="user-tools"), strict=True):
        assert result.is_error and words in result.text


@pytest.mark.long
def test_on_a_terminal_a_question_takes_a_choice_or_other_words(box, model):
    question = wire_calls("ask_user", question="Which\x1b[2J?", choices=["red", "blue"])
    model.script(wire_calls("display", table=[["File", "Bytes"], ["a", 4], ["b"]]), question, question, says("Done."))
    terminal = Terminal(box, "--patch", "user-tools", *model.flags, "Go")
    terminal.answer("red / blue> ", "BL\n")
    terminal.answer("red / blue> ", "Green\n")
    assert terminal.finish() == 0
    assert "File  Bytes\r\na     4\r\nb\r\n" in terminal.screen and "\x1b[2J" not in terminal.screen
    results = [each["content"] for each in model.requests[-1]["messages"] if each["role"] == "tool"]
    assert results == ["Shown to the user.", "The user answered: blue", "The user answered: Green"]
