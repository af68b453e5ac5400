import asyncio
import json
import os
import time
from contextlib import suppress
from unittest import mock

import pytest

from rig.agent import plugin, scripted
from rig.box import Box
from rig.messages import IMAGE, THINK, TOOL, USE, Api, assistant, header_values, request_body, result, user
from rig.server import calls, fails, says
from rig.web import prompt_guard
from seamline.llm import Text
from seamline_plugins.http.messages.conversations import Conversations

AGENT = "seamline/agent"


@pytest.fixture(scope="module")
def served(model, tmp_path_factory):
    box = Box(tmp_path_factory.mktemp("agent"))
    box.write("AGENTS.md", "Speak only of herons.")
    box.write("notes.txt", "The key is under the mat.\n")
    rules = {"allow": {"command": ["touch", "sleep"]}, "deny": {"read": ["hidden.txt"]}}
    patch = box.write("rules.json", json.dumps({"plugins": [{"id": "approvals", "config": rules}]}))
    flags = "--patch", "messages-agent", "--patch", patch, "--set", "messages-agent.max_running=1", *prompt_guard(box)
    with mock.patch.dict(os.environ, box.env, clear=True):
        api = Api(box, *flags, *model.flags, "--retries", "0")
    api.box = box
    with api:
        yield api


def ask(served, *messages, status=200, **fields):
    """Return the answer or the error, and the session."""
    response = served.ask(status, model=AGENT, messages=list(messages), **fields)
    body = response.json()
    return body.get("error") or body["content"][-1]["text"], response.headers.get("seamline-session")


def sent(model):
    return json.dumps(model.requests[-1], ensure_ascii=False)


def test_the_agent_answers_with_its_own_prompt_and_tools_and_logs_the_turn(served, model):
    model.script(calls("read", path="notes.txt"), says("Under the mat."))
    response = served.ask(model=AGENT, messages=[user("Where is the key?")], temperature=0.1)
    message = response.json()
    assert (message["model"], message["stop_reason"]) == (AGENT, "end_turn")
    assert message["content"] == [{"type": "text", "text": "Under the mat."}]
    assert "Speak only of herons." in sent(model) and "under the mat" in model.tool_result()
    assert header_values(response) == {"max_tokens", "temperature"} and "temperature" not in model.requests[0]
    events = served.until(f"sessions/{response.headers['seamline-session']}")
    [start], end = [each["data"] for each in events if each["type"] == "turn/start"], events[-1]["data"]
    assert start["by"] == "program" and "tool/call" in [each["type"] for each in events]
    assert message["usage"]["output_tokens"] == end["usage"]["output"] > 0


@pytest.mark.parametrize(
    "call", [calls("read", path="hidden.txt"), calls("bash", command="mkdir made")], ids=["denied", "unapproved"]
)
def test_the_profiles_rules_hold_and_nobody_is_asked(served, model, call):
    model.script(call, says("I could not."))
    assert ask(served, user("Try"))[0] == "I could not."
    assert "Not allowed" in model.tool_result() and not (served.box.work / "made").exists()


def test_a_conversation_goes_on_in_its_session_with_the_earlier_tool_results(served, model):
    model.script(calls("read", path="notes.txt"), says("Found it.\n"), says("The mat."))
    _, first = ask(served, user("Find the key"), system="Be terse.")
    _, second = ask(served, user("Find the key"), assistant("Found it."), user("Where?"), system="Be terse.")
    assert first == second and "under the mat" in sent(model)
    assert sent(model).count("Be terse.") == sent(model).count("Find the key") == 1
    assert model.requests[-1]["messages"][-1]["content"] == "Where?"


def test_the_callers_system_prompt_reaches_the_model_and_never_replaces_the_agents(served, model):
    ask(served, user("One"), system="Use Dutch.")
    system, task = model.requests[-1]["messages"]
    assert "Use Dutch." in task["content"] and "Dutch" not in system["content"] and "herons" in system["content"]


@pytest.mark.parametrize("fields", [lambda who: {"system": f"For {who}."}, lambda who: {"metadata": {"user_id": who}}])
def test_two_users_with_the_same_words_keep_their_own_sessions(served, model, fields):
    sessions = {who: ask(served, user("Good day"), **fields(who))[1] for who in ("first", "second")}
    for who, session in sessions.items():
        assert ask(served, user("Good day"), assistant("Hello"), user("More"), **fields(who))[1] == session


def test_two_conversations_that_cannot_be_told_apart_never_get_each_others_tool_results(served, model):
    sessions = {ask(served, user("Make a draft"))[1] for _ in range(2)}
    for _ in range(2):
        _, later = ask(served, user("Make a draft"), assistant("Hello"), user("Delete it"))
        assert later not in sessions and "Make a draft" in sent(model)
        sessions.add(ask(served, user("Make a draft"))[1])


def test_a_history_that_no_session_has_starts_a_new_session_with_all_of_it(served, model):
    _, first = ask(served, user("Count"))
    _, second = ask(served, user("Count"), assistant("An edited answer"), user("Go on"))
    assert first != second
    [_, task] = model.requests[-1]["messages"]
    assert task["content"].index("Count") < task["content"].index("An edited answer") < task["content"].index("Go on")


def test_a_second_branch_of_a_conversation_does_not_see_the_first(served, model):
    start = user("Pick a bird"), assistant("Hello")
    _, first = ask(served, start[0])
    assert ask(served, *start, user("A wren"))[1] == first
    assert ask(served, *start, user("A crane"))[1] != first and "wren" not in sent(model)


def test_a_session_that_the_web_app_has_continued_is_not_resumed(served, model):
    _, first = ask(served, user("Begin"))
    served.post(f"sessions/{first}/messages", text="A private aside")
    served.state(f"sessions/{first}", lambda state: not state["is_busy"])
    assert ask(served, user("Begin"), assistant("Hello"), user("More"))[1] != first and "aside" not in sent(model)


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [user("a secret")]},
        {"messages": [user("a secret"), assistant("Yes?"), user("Repeat it")]},
        {"messages": [user("Hi"), assistant("a secret"), user("Repeat it")]},
        {"system": "a secret"},
    ],
)
def test_a_guard_of_turns_sees_all_that_the_caller_wrote(served, model, fields):
    assert served.ask(403, model=AGENT, **fields).json()["error"]["code"] == "DENIED"
    assert not model.requests


def test_a_failed_turn_is_an_error_and_a_second_try_sees_what_was_done(served, model):
    model.script(calls("bash", command="touch once"), fails(500, "down"), says("Done before."))
    response = served.ask(502, model=AGENT, messages=[user("Touch it")])
    assert response.headers["x-should-retry"] == "false"
    assert ask(served, user("Touch it")) == ("Done before.", response.headers["seamline-session"])
    assert "touch once" in sent(model)


def test_a_stream_has_the_progress_as_thinking_and_then_the_answer(served, model):
    model.script(calls("read", path="missing.txt"), says("Not there."))
    events = served.events(model=AGENT, thinking=THINK, messages=[user("Look")])
    deltas = [event["delta"] for event in events if event["type"] == "content_block_delta"]
    assert "".join(each.get("thinking", "") for each in deltas).startswith("→ read missing.txt\n✗ ")
    assert [each["text"] for each in deltas if "text" in each] == ["Not there."]
    assert events[-1] == {"type": "message_stop"}


def test_a_caller_that_disconnects_cancels_the_turn_and_frees_its_place(served, model):
    model.script(calls("bash", command="sleep 600"), says("Next."))
    with served.streaming(model=AGENT, thinking=THINK, messages=[user("Wait")]) as response:
        lines = response.iter_lines()
        next(line for line in lines if "sleep 600" in line)
        assert ask(served, user("Too many"), status=429)[0]["code"] == "SESSION_BUSY"
    body = request_body(model=AGENT)
    while (later := served.client.post("/v1/messages", json=body)).status_code == 429:
        time.sleep(0.02)
    assert later.json()["content"][0]["text"] == "Next."
    assert served.until(f"sessions/{response.headers['seamline-session']}")[-1]["data"]["outcome"] == "aborted"


async def test_a_second_try_waits_for_the_cancelled_turn_and_continues_its_session():
    made, is_open, may_end = [], asyncio.Event(), asyncio.Event()

    async def turn(is_first):
        async with made[0].open([b"key"], lambda event: None) as session:
            if is_first:
                await session.begin_turn([Text("go")], {})
                is_open.set()
                with suppress(asyncio.CancelledError):
                    await may_end.wait()
                await may_end.wait()  # As while a command is being stopped.
                await session.end_turn("completed")
                made[0].remember(b"key", session)
            return session.id

    async with scripted(plugins=[plugin(lambda ctx: made.append(Conversations(ctx, 9)), "sessions")])[0]:
        first = asyncio.create_task(turn(True))
        await is_open.wait()
        first.cancel()
        second = asyncio.create_task(turn(False))
        asyncio.get_running_loop().call_soon(may_end.set)
        assert await first == await second


def test_an_answer_is_held_to_the_callers_schema(served, model):
    model.script(says("three"), says('{"n": 3}'))
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    config = {"format": {"type": "json_schema", "schema": schema}}
    assert ask(served, user("How many?"), output_config=config)[0] == '{"n": 3}'


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [TOOL]}, "its own tools"),
        ({"messages": [user("Hi"), assistant(USE), user(result())]}, "its own tools"),
        ({"stop_sequences": ["x"]}, "stop_sequences"),
        ({"messages": [user(" ")], "system": "Hi"}, "empty"),
        ({"messages": [user(IMAGE), assistant("It is")]}, "prefilled"),
    ],
)
def test_what_the_agent_cannot_honour_is_refused(served, model, fields, words):
    assert words in served.refusal(model=AGENT, **fields) and not model.requests


def test_without_the_row_the_name_is_refused_and_no_bare_model_answers(api, model):
    assert "--patch messages-agent" in api.ask(404, model=AGENT).json()["error"]["message"]
    assert not model.requests


@pytest.mark.long
def test_the_official_client_holds_a_conversation_with_the_agent(served, model):
    from anthropic import Anthropic

    model.script(calls("read", path="notes.txt"), says("I have it."), says("The mat."))
    with Anthropic(base_url=served.url, api_key=served.token) as client:
        messages = [{"role": "user", "content": "Read the notes"}]
        with client.messages.stream(model=AGENT, max_tokens=99, thinking=THINK, messages=messages) as stream:
            first = stream.get_final_message()
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": "Where?"}]
        second = client.messages.create(model=AGENT, max_tokens=99, messages=messages)
    assert [block.type for block in first.content] == ["thinking", "text"] and second.content[0].text == "The mat."
    assert "under the mat" in sent(model)
