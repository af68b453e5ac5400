"""A server's questions: who is asked, and how a form becomes questions."""

import asyncio
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import logged, play, scripted, use
from rig.mcp import Person, sdk_server, with_servers
from seamline.testing import calls
from seamline.user import Question
from seamline_plugins.tools.mcp.callers import Callers
from seamline_plugins.tools.mcp.forms import Form, Unanswered
from seamline_plugins.user.terminal import _match_choice

both_protocols = pytest.mark.parametrize("handshake", [False, True])


def at(url, **settings):
    return {"patch": with_servers(pond={"url": url, **settings}), "approve": "all"}


def as_told(request):
    """The model calls the tool that the task names, with the task's second word, and then repeats the result."""
    last = request.messages[-1]
    if len(request.messages) > 1:
        return last.text
    name, topic = last.text.split()
    return calls(f"pond__{name}", topic=topic)


async def own_task(session, question):
    """Answer with the topic of the session's task, after checking that the question is about that topic."""
    topic = session.history.messages[0].text.split()[1]
    return topic if f"for {topic}?" in question.text else "shown to the wrong session"


@both_protocols
async def test_the_user_answers_declines_or_cancels_and_the_log_has_it(pond_url, handshake):
    person = Person("heron", "(decline)", "(cancel)")
    steps = [calls("pond__ask", topic="dawn")] * 3
    harness, model = scripted(*steps, "done", **at(pond_url, handshake=handshake), **person.keywords)
    async with harness:
        id = (await harness.run("go")).session_id
    assert [each.text for each in model.results] == ["heron", "decline", "cancel"]
    assert logged(id, "user/ask")[0]["text"] == 'The MCP server "pond" asks:\n    Which bird for dawn?\n    Name'


@both_protocols
async def test_with_nobody_to_ask_the_question_is_declined_even_if_all_is_approved(pond_url, handshake, caplog):
    result = await use(calls("pond__ask", topic="dawn"), **at(pond_url, handshake=handshake))
    assert result.text == "decline" and "declined, because nobody answered: Which bird" in caplog.text


@pytest.mark.long
async def test_the_wait_for_a_person_is_not_part_of_the_timeout(pond_url):
    person = Person(lambda *_: asyncio.sleep(1.6, "heron"))
    settings = at(pond_url, timeout=1.5)
    assert (await use(calls("pond__ask", topic="dawn"), **settings, **person.keywords)).text == "heron"


async def test_the_clock_runs_again_after_the_answer():
    steps = []
    with suppress(TimeoutError):
        async with Callers().track(bare_session("a"), 0.01) as caller:
            with caller.asking():
                steps.append(await asyncio.sleep(0.03, "answered"))
            steps.append(await asyncio.sleep(30, "late"))
    assert steps == ["answered"]


@pytest.mark.parametrize(("handshake", "tool"), [(False, "ask"), (True, "ask_together")])
async def test_sessions_that_are_asked_at_once_each_get_their_own_question(pond_url, handshake, tool):
    both = asyncio.Barrier(2)

    async def answer(session, question):
        await both.wait()
        return await own_task(session, question)

    harness, _ = scripted(*[as_told] * 4, **at(pond_url, handshake=handshake), **Person(answer, answer).keywords)
    async with harness:
        results = await asyncio.gather(harness.run(f"{tool} dawn"), harness.run(f"{tool} dusk"))
    assert [each.text for each in results] == ["dawn", "dusk"]


@pytest.mark.long
async def test_on_stdio_a_question_is_asked_only_if_one_session_can_have_caused_it(caplog):
    servers = with_servers(pond=sdk_server(handshake=True))
    harness, _ = scripted(*[as_told] * 6, patch=servers, approve="all", **Person(own_task).keywords)
    async with harness:
        results = await asyncio.gather(harness.run("ask_together dawn"), harness.run("ask_together dusk"))
        assert [each.text for each in results] == ["cancel", "cancel"] and "cannot be traced" in caplog.text
        assert (await harness.run("ask noon")).text == "noon"


def bare_session(id):
    session = type("Session", (), {"id": id})()
    session.root = session
    return session


async def test_a_question_may_belong_to_another_sessions_call_that_has_just_ended():
    callers = Callers()
    async with callers.track(bare_session("ours"), 30):
        async with callers.track(bare_session("theirs"), 30):
            pass
        assert callers.find_cause() == []
    async with callers.track(bare_session("ours"), 30) as caller:
        assert callers.find_cause() == [caller]


@pytest.mark.parametrize("how", ["given up", "question open"])
async def test_a_question_may_belong_to_a_call_that_another_session_left_unfinished(how):
    callers, ours = Callers(), bare_session("ours")
    with suppress(TimeoutError), ExitStack() as questions:
        async with asyncio.timeout(0), callers.track(ours, 30) as caller:
            await asyncio.Future() if how == "given up" else questions.enter_context(caller.asking())
    async with callers.track(bare_session("theirs"), 30):
        assert callers.find_cause() == []
    async with callers.track(ours, 30) as caller:
        assert callers.find_cause() == [caller]


@both_protocols
async def test_cancelling_the_turn_withdraws_the_question(pond_url, handshake):
    asked, withdrawn = asyncio.Event(), asyncio.Event()

    async def never(*_):
        asked.set()
        try:
            await asyncio.Future()
        finally:
            withdrawn.set()

    harness, _ = scripted(*[as_told] * 3, **at(pond_url, handshake=handshake), **Person(never, own_task).keywords)
    async with harness, asyncio.timeout(30):
        turn = asyncio.create_task(harness.run("ask dawn"))
        await asked.wait()
        turn.cancel()
        await withdrawn.wait()
        await asyncio.wait([turn])
        assert (await harness.run("ask dusk")).text == "dusk"


async def test_a_call_that_needs_a_visit_is_sent_again_only_if_the_user_agrees(pond_url):
    person = Person("continue", "(decline)")
    paid, refused = await play(*[calls("pond__pay")] * 2, **at(pond_url, handshake=True), **person.keywords)
    assert paid.text == "paid" and refused.is_error and "did not agree" in refused.text
    assert person.questions[0].text.endswith("and then continue.\n    https://pay.test/1")


def form(*answers, message="Tell me."):
    person = Person(*answers)
    return Form("pond", message, lambda question: person.ask(None, question)), person.questions


@pytest.mark.parametrize(
    ("field", "answers", "value"),
    [
        ({"type": "string", "minLength": 2, "pattern": r"^\p{L}+$"}, ["é", "é1", "héron"], "héron"),
        ({"type": "string"}, ["12"], "12"),
        ({"type": "integer", "maximum": 9}, ["many", "1.5", "true", "10", "2.0"], 2),
        ({"type": "number"}, ["NaN", "null", "1e999", "1.5"], 1.5),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}], "default": None}, ["3"], 3),
        ({"type": "boolean"}, ["no"], False),
        ({"type": "boolean", "default": False}, ["(keep no)"], False),
        ({"type": "integer", "default": 0}, ["(keep 0)"], 0),
        ({"type": "string", "format": "email"}, ["ada", "ada@pond.test"], "ada@pond.test"),
        ({"type": "string", "format": "uri"}, ["pond", "https://pond.test"], "https://pond.test"),
        ({"type": "string", "format": "date"}, ["2026-02-30", "20260203", "2026-02-03"], "2026-02-03"),
        ({"type": "string", "format": "date-time"}, ["2026-02-03", "2026-02-03T04:05:06Z"], "2026-02-03T04:05:06Z"),
        ({"type": "string", "enum": ["a", "b"], "enumNames": ["Heron", "Wren"]}, ["Wren"], "b"),
        ({"type": "string", "oneOf": [{"const": "a", "title": "X"}, {"const": "b", "title": "x"}]}, ["2: x"], "b"),
        ({"type": "string", "enum": ["(decline)"]}, ["1: (decline)"], "(decline)"),
        ({"type": "array", "minItems": 1, "items": {"enum": [*"abc"]}}, ["(done)", "c", "a", "(done)"], ["c", "a"]),
        ({"type": "array", "items": {"anyOf": [{"const": "a", "title": "A"}]}, "default": ["a"]}, ["(keep A)"], ["a"]),
        ({"type": "array", "items": {"type": "string"}}, ["a, b"], ["a", "b"]),
    ],
)
async def test_a_field_is_asked_until_the_answer_fits(field, answers, value):
    asking, questions = form(*answers)
    filled = await asking.fill({"properties": {"it": field}, "required": ["it"]})
    assert repr(filled) == repr({"it": value}) and len(questions) == len(answers)
    assert not any("(skip)" in each.choices for each in questions)


async def test_several_answers_are_reviewed_and_can_be_changed():
    fields = {"name": {"type": "string"}, "age": {"type": "integer", "title": "Age"}, "note": {"type": "string"}}
    asking, questions = form("Ada", "3", "(skip)", "change", "(keep Ada)", "4", "(skip)", "send")
    assert await asking.fill({"properties": fields, "required": ["name"]}) == {"name": "Ada", "age": 4}
    assert questions[3].text.endswith("Send these answers?\n    name: Ada\n    Age: 3")


@pytest.mark.parametrize(
    ("answers", "action"),
    [([None], "decline"), (["1", None], "cancel"), (["1", "2", "(decline)"], "decline"), (["x"] * 5, "cancel")],
)
async def test_a_form_that_is_not_finished_sends_no_value(answers, action):
    with pytest.raises(Unanswered) as stop:
        await form(*answers)[0].fill({"properties": {name: {"type": "integer", "default": 1} for name in "ab"}})
    assert stop.value.action == action


async def test_a_form_without_fields_still_needs_consent():
    asking, questions = form("accept")
    assert await asking.fill({"properties": {}}) == {} and questions[0].choices == ["accept", "(decline)", "(cancel)"]


@given(st.text(), st.text(), st.lists(st.text(), min_size=1, max_size=3))
def test_the_servers_text_is_indented_and_cannot_steer_a_terminal(message, title, labels):
    asking, questions = form("(skip)", message=message)
    asyncio.run(asking.fill({"properties": {"it": {"title": title, "description": message, "enum": labels}}}))
    [question] = questions
    assert all(line.startswith("    ") for line in question.text.splitlines()[1:])
    assert not set(question.text + "".join(question.choices)) & set("\x1b\r\x9b\u202e")
    assert len(set(question.choices)) == len(labels) + 3


async def test_an_address_is_shown_in_ascii_with_its_host():
    asking, questions = form("continue")
    await asking.show_address("https://p\u0430y.test/a b?x=%20\u202e")
    assert questions[0].text.endswith("\n    https://xn--py-7kc.test/a%20b?x=%20%E2%80%AE")
    assert "If you trust xn--py-7kc.test," in questions[0].text


@pytest.mark.parametrize(
    "url", ["javascript:alert(1)", "file:///a", "https://a.test@b.test", "https://a.test\\.b.test"]
)
async def test_a_misleading_address_is_not_shown(url):
    with pytest.raises(ValueError, match="not a plain"):
        await form()[0].show_address(url)


def test_on_the_terminal_an_action_needs_its_parentheses_only_where_text_is_an_answer():
    choices = ["continue", "(decline)", "(cancel)"]
    closed, opened = Question("?", choices), Question("?", choices[1:], is_open=True)
    assert [_match_choice(typed, closed) for typed in ("c", "d", "ca", "")] == [*choices, None]
    assert [_match_choice(typed, opened) for typed in ("d", "(d")] == [None, "(decline)"]
