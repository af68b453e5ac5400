"""The web server and the chat, with their turns on a worker."""

import pytest

from rig.box import eventually, is_alive, of_type
from rig.fleet import NEEDS_FLEET, do, shared_fleet, wait_for_file
from rig.pty_chat import ESCAPE, Chat
from rig.server import calls, says
from rig.web import WebServer

pytestmark = NEEDS_FLEET


def asked(served, session, but=None):
    state = served.state(session, lambda state: state["questions"] and state["questions"][0]["id"] != but)
    return state["questions"][0]


def wait_until_idle(served, session):
    return served.state(session, lambda state: not state["is_busy"])


def texts(events, kind):
    return [each["content"][0]["text"] for each in of_type(events, kind)]


@pytest.fixture(scope="module")
def server(postgres, temporal, tmp_path_factory):
    with shared_fleet(postgres, temporal, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.pair()
        with WebServer(fleet.box, *fleet.flags) as served:
            yield fleet, served
        fleet.check_workers()


def events_of(fleet, session):
    return fleet.events(session.removeprefix("sessions/"))


def test_approvals_questions_and_displays_reach_the_web_client(server):
    fleet, served = server
    touch, question = "run echo x >> made", 'ask_user {"question": "Which?", "choices": ["red", "blue"]}'
    session = served.new(do(touch, touch, question, 'display {"markdown": "Look"}', "run rm made"))
    for answer in "session", "green, please", "no":
        served.post(f"{session}/answers", id=asked(served, session)["id"], answer=answer)
    results = texts(events := served.until(session), "tool/result")
    assert events == events_of(fleet, session)

    wait_until_idle(served, session)
    served.until(session, after=served.post(f"{session}/messages", text=do(touch))["after"])
    assert (fleet.box.work / "made").read_text() == "x\n" * 3
    assert results[2:4] == ["The user answered: green, please", "Shown to the user."] and "did not allow" in results[4]


def test_steering_withdrawing_and_cancelling(server):
    fleet, served = server
    session = served.new(do('ask_user {"question": "Ready?"}', "say ALL"))
    question = asked(served, session)
    regretted, _ = (served.post(f"{session}/messages", text=text)["queued"] for text in ("Oops", "Use tabs"))
    assert served.call("DELETE", f"{session}/queue/{regretted}") == {"text": "Oops"}
    assert eventually(lambda: f'"withdrawn":[{regretted}]' in str(fleet.sql("SELECT notes FROM seamline.sessions")))
    served.post(f"{session}/answers", id=question["id"], answer="Yes")
    assert texts(served.until(session), "user/message")[1:] == ["Use tabs"]
    assert not wait_until_idle(served, session)["queue"] and len(of_type(events_of(fleet, session), "turn/start")) == 1

    served.post(f"{session}/messages", text=do("run echo $$ > p; mv p pid; sleep 600"))
    served.post(f"{session}/answers", id=asked(served, session)["id"], answer="yes")
    assert eventually((pid := fleet.box.work / "pid").exists)
    served.post(f"{session}/messages", text="Never sent")
    assert served.post(f"{session}/cancel") == {"withdrawn": ["Never sent"]}
    assert not served.get(session)["is_busy"] and eventually(lambda: not is_alive(int(pid.read_text())))
    events = events_of(fleet, session)
    assert events[-1]["data"]["outcome"] == "aborted" and "Never sent" not in str(events)


def test_compact_and_undo_run_on_the_worker_and_models_need_no_key_here(server):
    fleet, served = server
    session = served.new(do('write {"path": "a.txt", "content": "Hi"}', "say LONG"))
    assert of_type(served.until(session), "fs/diff") and wait_until_idle(served, session)

    served.post(f"{session}/commands", name="undo")
    served.post(f"{session}/answers", id=asked(served, session)["id"], answer="yes")
    assert not wait_until_idle(served, session)["failure"] and not (fleet.box.work / "a.txt").exists()
    served.post(f"{session}/commands", name="undo", argument="everything")
    assert "number of a turn" in wait_until_idle(served, session)["failure"]["message"]

    served.until(session, "history/replace", served.post(f"{session}/commands", name="compact")["after"])
    assert not wait_until_idle(served, session)["failure"]

    fork = served.new(fork=session.removeprefix("sessions/"))  # Its log has the commands of the first.
    for _ in range(3):
        served.post(f"{fork}/commands", name="undo", argument="everything")
        assert "number of a turn" in wait_until_idle(served, fork)["failure"]["message"]

    assert "openai/gpt-5.4" in served.get("models")["models"]
    assert served.call("PATCH", session, {"model": "steps/other", "thinking": "low"})["model"] == "steps/other"
    after = served.post(f"{session}/messages", text=do("say THINKING"))["after"]
    assert texts(served.until(session, after=after), "assistant/message") == ["low "]


def test_a_question_of_a_worker_that_died_is_withdrawn_and_a_steering_message_is_given_once(fleet, box):
    fleet.pair()
    with WebServer(box, *fleet.flags, *fleet.short_silence) as served:
        session = served.new(do('ask_user {"question": "One?"}', "run touch ran", 'ask_user {"question": "Two?"}'))
        first = asked(served, session)
        served.post(f"{session}/messages", text="Use tabs")
        assert eventually(lambda: "Use tabs" in str(fleet.sql("SELECT notes FROM seamline.sessions")))
        served.post(f"{session}/answers", id=first["id"], answer="Yes")
        approval = asked(served, session)
        fleet.worker_at().signal("SIGKILL")
        served.post(f"{session}/answers", id=asked(served, session, but=approval["id"])["id"], answer="Yes")
        assert texts(served.until(session), "user/message")[1:] == ["Use tabs"]
    assert not (box.work / "ran").exists()


def test_the_chat_asks_streams_and_is_interrupted(fleet, box, model):
    model.script(
        calls("bash", command="touch made"), says("It is made."), calls("bash", command=wait_for_file("never"))
    )
    fleet.worker(*model.flags)
    chat = Chat(box, "--patch", "fleet", *fleet.setting_flags, "--model", "adhoc/test-model")
    chat.wait_idle().send("go").asks("touch made").send("y").sees("It is made.").wait_idle()
    assert (box.work / "made").exists()
    chat.send("more").asks("never").send("y")
    fleet.wait_for("user/answer", 2)
    chat.until(lambda: "Esc interrupts" in chat.window).press(ESCAPE).sees("Interrupted.").wait_idle().quit()
    assert [each["outcome"] for each in of_type(fleet.events(), "turn/end")] == ["completed", "aborted"]
    chat.close()


def test_a_worker_that_drains_does_not_wait_for_an_approval_and_says_that_nothing_ran(fleet, box):
    fleet.pair("--set", "worker.drain=600")
    with WebServer(box, *fleet.flags) as served:
        session = served.new(do("run touch ran"))
        asked(served, session)
        (first := fleet.worker_at()).signal("SIGTERM")
        [result] = texts(served.until(session), "tool/result")
    assert result.startswith("Not done: the session is moving") and first.process.wait(20) == 143
