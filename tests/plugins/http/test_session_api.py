"""The session API, as a client meets it."""

import base64
import json
import socket
from itertools import islice

import pytest

from rig.box import eventually, of_type, parse_lines
from rig.server import calls, fails, says
from rig.web import WebServer, echo_model, prompt_guard

PNG = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==")


def logged(box, session):
    return parse_lines((box.home / f".seamline/{session}.jsonl").read_text())


def wait_for_question(served, session):
    return served.state(session, lambda state: state["questions"])["questions"][0]


def wait_until_idle(served, session):
    return served.state(session, lambda state: not state["is_busy"])


def turn(served, session, text):
    events = served.until(session, after=served.post(f"{session}/messages", text=text)["after"])
    wait_until_idle(served, session)
    return events


def test_a_stream_resumes_from_any_event_with_no_gap_and_no_repeat(box):
    with WebServer(box, *echo_model(box)) as served:
        session = served.new("one two wait:go three four")
        before = served.until(session, "assistant/chunk")  # And then the client leaves.
        assert [each["is_busy"] for each in served.get("sessions")["sessions"]] == [True]
        box.write("go", "")
        assert eventually(lambda: of_type(logged(box, session), "turn/end"))

        log = logged(box, session)
        assert before + served.until(session, after=before[-1]["seq"]) == log
        assert of_type(log, "assistant/message")[0]["content"][0]["text"] == "one two three four "
        for is_open in (True, False):
            assert served.get(session)["is_open"] == is_open
            assert all(served.until(session, after=seq) == log[seq:] for seq in range(len(log)))
            served.post(f"{session}/close")
        assert "Start from 0" in served.get(f"{session}/events?after=999", 400)["message"]


@pytest.mark.long
def test_a_client_that_does_not_read_holds_up_nobody_and_loses_nothing(box):
    with WebServer(box, *echo_model(box)) as served, socket.socket() as slow:
        session = served.new()
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        slow.connect(("127.0.0.1", int(served.url.rpartition(":")[2])))
        slow.sendall(
            f"GET /api/{session}/events HTTP/1.0\r\nHost: localhost\r\nx-api-key: {served.token}\r\n\r\n".encode()
        )
        assert slow.recv(12).endswith(b"200")

        served.post(f"{session}/messages", text="count:50000")  # Far more than the kernel's buffers hold.
        quick = served.until(session)

        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 20)
        with slow.makefile("rb") as lines:
            events = (json.loads(line[6:]) for line in lines if line.startswith(b'data: {"seq"'))
            assert list(islice(events, len(quick))) == quick == logged(box, session)


def test_approvals_and_questions_wait_for_any_client(box, model):
    touch = calls("bash", command="echo x >> made")
    question = calls("ask_user", question="Which?", choices=["red", "blue"])
    model.script(touch, touch, touch, question, calls("bash", command="rm made"), says("Done."))
    with WebServer(box, *model.flags) as served:
        session = served.new("Go")
        first = wait_for_question(served, session)
        assert first["is_approval"] and "echo x >> made" in first["text"]
        assert served.get("sessions")["sessions"][0]["is_asking"]
        assert "yes, session, no" in served.post(f"{session}/answers", 400, id=first["id"], answer="ok")["message"]
        served.post(f"{session}/answers", id=first["id"], answer="yes")
        assert served.post(f"{session}/answers", 409, id=first["id"], answer="yes")["code"] == "NO_QUESTION"
        for answer in ("session", "green, please", "no"):
            served.post(f"{session}/answers", id=wait_for_question(served, session)["id"], answer=answer)
        results = [each["content"][0]["text"] for each in of_type(served.until(session), "tool/result")]
    assert (box.work / "made").read_text() == "x\n" * 3
    assert results[3] == "The user answered: green, please" and "did not allow" in results[4]


@pytest.mark.long
def test_a_message_sent_in_a_turn_steers_its_next_step_unless_it_is_withdrawn(box, model):
    model.script(calls("ask_user", question="Ready?"), says("Done."), calls("ask_user", question="Again?"))
    with WebServer(box, *model.flags) as served:
        session = served.new("Go")
        question = wait_for_question(served, session)
        regretted, _ = (served.post(f"{session}/messages", text=text)["queued"] for text in ("Oops", "Use tabs"))
        assert served.call("DELETE", f"{session}/queue/{regretted}") == {"text": "Oops"}
        served.call("DELETE", f"{session}/queue/{regretted}", status=404)
        assert served.post(f"{session}/commands", 409, name="compact")["code"] == "SESSION_BUSY"
        served.post(f"{session}/answers", id=question["id"], answer="Yes")
        assert len(of_type(served.until(session), "turn/start")) == 1
        assert model.requests[1]["messages"][-1] == {"role": "user", "content": "Use tabs"}
        assert "Oops" not in str(model.requests[1])

        wait_until_idle(served, session)
        served.post(f"{session}/messages", text="More")
        wait_for_question(served, session)
        served.post(f"{session}/messages", text="Never sent")
        assert served.post(f"{session}/cancel") == {"withdrawn": ["Never sent"]}
        state = served.get(session)
    assert not (state["is_busy"] or state["questions"] or state["queue"])
    assert logged(box, session)[-1]["data"]["outcome"] == "aborted" and len(model.requests) == 3
    assert "Nothing differs" in box.run("sessions", "replay", state["id"], "--profile", "web").stdout


@pytest.mark.long
def test_what_is_queued_after_the_last_step_starts_the_next_turn(box):
    with WebServer(box, *echo_model(box)) as served:
        session = served.new("first wait:go")
        seq = served.until(session, "assistant/chunk")[-1]["seq"]
        served.post(f"{session}/messages", text="second")
        box.write("go", "")
        following = served.until(session, after=served.until(session, after=seq)[-1]["seq"])
    assert of_type(following, "assistant/message")[0]["content"][0]["text"] == "second "


@pytest.mark.long
def test_each_request_can_be_seen_as_the_model_got_it_and_a_transcript_comes_in_pages(box, model):
    model.script(
        calls("write", path="a.txt", content="one\n"), calls("edit", path="a.txt", old="one", new="two"), says("Hi")
    )
    with WebServer(box, *model.flags) as served:
        session = served.new()
        events = turn(served, session, "Write") + turn(served, session, "Greet")
        seqs = [event["seq"] for event in events if event["type"] == "request/sent"]
        for seq, received in zip(seqs, model.requests, strict=True):
            sent = served.get(f"{session}/requests/{seq}")
            assert sent["system"] == received["messages"][0]["content"]
            assert [each["role"] for each in sent["messages"]] == [each["role"] for each in received["messages"][1:]]
            assert [each["name"] for each in sent["tools"]] == [each["function"]["name"] for each in received["tools"]]
        served.get(f"{session}/requests/1", 404)

        pages = [served.get(f"{session}/transcript?limit=2")]
        while pages[0]["before"]:
            pages.insert(0, served.get(f"{session}/transcript?limit=2&before={pages[0]['before']}"))
    shown = [
        each
        for each in logged(box, session)
        if each["type"] not in ("assistant/chunk", "request/header", "request/reply")
    ]
    assert len(pages) == 3 and [event for page in pages for event in page["events"]] == shown
    assert pages[-1]["after"] == events[-1]["seq"]
    assert [(each["is_new"], each["lines"][1:]) for each in of_type(events, "fs/diff")] == [
        (True, ["+one"]),
        (False, ["-one", "+two"]),
    ]


@pytest.mark.long
def test_a_session_switches_its_model_forks_and_outlives_the_server(box, model):
    routes = {
        "lab": {"base_url": model.url, "models": {"big": {"context_window": 9000, "cost": {"input": 1e5, "output": 0}}}}
    }
    flags = "--set", f"openai-chat.routes={json.dumps(routes)}", "--model", "lab/small"
    with WebServer(box, *flags) as served:
        assert served.get("models")["models"] == ["lab/big", "lab/small"]
        session = served.new()
        assert "cannot be used yet" in served.call("PATCH", session, {"model": "openai/gpt-5"}, 400)["message"]
        served.call("PATCH", session, {"model": "lab/big", "thinking": "wildly"}, 400)
        assert served.get(session)["model"] == "lab/small"
        served.call("PATCH", session, {"model": "lab/big", "thinking": "high"})
        turn(served, session, "First")
        state = served.get(session)
        assert (state["model"], state["tokens"], state["window"], state["cost"]) == ("lab/big", 15, 9000, 1.0)
        assert (model.requests[0]["model"], model.requests[0]["reasoning_effort"]) == ("big", "high")
        copy = served.new(fork=state["id"])
        assert served.get(copy)["thinking"] == "high"
        turn(served, copy, "In the copy")
        served.post("sessions", 400, model="no/such")
        assert len(box.logs()) == 2
    with WebServer(box, *flags) as served:
        assert [each["title"] for each in served.get("sessions")["sessions"]] == ["First", "First"]
        assert served.get("sessions?limit=1")["has_more"] and not served.get("sessions?offset=1")["has_more"]
        turn(served, session, "Second")
    assert [each["content"] for each in model.requests[-1]["messages"][1:]] == ["First", "done", "Second"]


@pytest.mark.long
def test_compact_and_undo_are_commands_and_a_display_is_an_event(box, model):
    box.write("dot.png", PNG)
    model.script(
        calls("write", path="a.txt", content="Hi"),
        calls("display", image="dot.png"),
        says("Long. " * 400),
        says("In short."),
    )
    with WebServer(box, *model.flags) as served:
        assert served.get("commands")["commands"].keys() == {"compact", "undo"}
        session = served.new()
        [shown] = of_type(turn(served, session, "Write"), "user/display")
        assert base64.b64decode(shown["image"]["data"]) == PNG and model.tool_result() == "Shown to the user."

        for answer, is_there in (("no", True), ("yes", False)):
            after = served.post(f"{session}/commands", name="undo")["after"]
            assert "-Hi" in served.until(session, "user/display", after)[-1]["data"]["text"]
            served.post(f"{session}/answers", id=wait_for_question(served, session)["id"], answer=answer)
            wait_until_idle(served, session)
            assert (box.work / "a.txt").exists() == is_there

        served.until(session, "history/replace", served.post(f"{session}/commands", name="compact")["after"])
        wait_until_idle(served, session)
        turn(served, session, "Go on")
        assert "In short." in str(model.requests[-1]) and "Long. Long." not in str(model.requests[-1])

        assert '"compact"' in served.post(f"{session}/commands", 400, name="compat")["message"]
        served.post(f"{session}/commands", name="undo", argument="everything")
        assert "number of a turn" in wait_until_idle(served, session)["failure"]["message"]


@pytest.mark.long
def test_a_session_that_is_left_alone_is_free_for_another_process(box, model):
    with WebServer(box, *model.flags, "--set", "session-api.idle=0.1") as served:
        session = served.new()
        turn(served, session, "First")
        assert eventually(lambda: not list(box.home.glob(".seamline/sessions/*.pid")))
        box.run(*model.flags, "--resume", session.partition("/")[2], "Elsewhere")
        assert "Elsewhere" in str(served.get(f"{session}/transcript"))
        turn(served, session, "Back")
        assert "Elsewhere" in str(model.requests[-1])


@pytest.mark.long
def test_past_max_open_a_resting_session_is_closed_and_a_busy_one_is_not(box):
    with WebServer(box, *echo_model(box), "--set", "session-api.max_open=1") as served:
        resting = served.new()
        busy = served.new("hello wait:ever")
        assert not served.get(resting)["is_open"]
        assert "max_open" in served.post("sessions", 429)["message"]
        served.until(busy, "assistant/chunk")
    assert logged(box, busy)[-1]["data"]["outcome"] == "aborted"  # By the server's stopping.


@pytest.mark.long
def test_bad_requests_are_explained_and_a_failed_turn_leaves_the_session_usable(box, model):
    model.script(fails(400, "no such luck"), says("Better."))
    with WebServer(box, *model.flags) as served:
        session = served.new()
        for body in (
            b"",
            b"{",
            b"[]",
            b'{"text": 1}',
            b'{"text": " "}',
            b'{"text": "a", "txt": "b"}',
            b"[" * 100_000,
            b"\xff",
        ):
            assert served.client.post(f"/api/{session}/messages", content=body).status_code == 400, body
        for path in ("sessions?limit=-1", "sessions?limit=99999", f"{session}/events?after=x", f"{session}/requests/²"):
            served.get(path, 400)
        for id in ("missing", "..", "%2E%2E%2Fauth", "%00", "x" * 5000):
            for path in (f"sessions/{id}", f"sessions/{id}/transcript", f"sessions/{id}/events"):
                served.get(path, 404)
            served.post(f"sessions/{id}/messages", 404, text="Hi")
            served.post("sessions", 404, fork=id)

        assert turn(served, session, "One")[-1]["data"]["error"]["code"] == "BAD_REQUEST"
        served.client.post(f"/api/{session}/messages", content=rb'{"text": "half \ud83d"}')
        assert eventually(lambda: len(of_type(logged(box, session), "turn/end")) == 2)
    assert logged(box, session)[-1]["data"]["outcome"] == "completed"


@pytest.mark.long
def test_a_message_that_a_guard_refuses_or_holds_is_not_lost_or_sent_behind_the_users_back(box, model):
    model.script(calls("ask_user", question="Ready?"))
    with WebServer(box, *prompt_guard(box), *model.flags) as served:
        session = served.new("a secret")
        assert wait_until_idle(served, session)["failure"] == {
            "code": "DENIED",
            "message": "that is a secret.",
            "text": "a secret",
        }
        served.post(f"{session}/messages", text="slow")
        assert served.post(f"{session}/cancel") == {"withdrawn": ["slow"]} and not served.get(session)["failure"]

        (box.work / "checking").unlink(missing_ok=True)
        served.post(f"{session}/messages", text="Go")
        question = wait_for_question(served, session)
        slow, _ = (served.post(f"{session}/messages", text=text)["queued"] for text in ("slow", "another secret"))
        served.post(f"{session}/answers", id=question["id"], answer="Yes")
        assert eventually((box.work / "checking").exists)
        served.call("DELETE", f"{session}/queue/{slow}", status=404)
        box.write("pass", "")
        assert wait_until_idle(served, session)["failure"]["text"] == "another secret"
    assert [each["content"][0]["text"] for each in of_type(logged(box, session), "user/message")] == ["Go", "slow"]


@pytest.mark.long
def test_what_follows_a_reply_that_a_crash_cut_off_stays_in_the_transcript(box):
    with WebServer(box, *echo_model(box)) as served:
        served.until(session := served.new("half wait:ever"), "assistant/chunk")
        served.process.kill()
    with WebServer(box, *echo_model(box)) as served:
        served.post(f"{session}/commands", name="undo")
        wait_until_idle(served, session)
        turn(served, session, "Again")
        wait_until_idle(served, session)
        types = [event["type"] for event in served.get(f"{session}/transcript")["events"]]
    assert types[types.index("assistant/chunk") :][:3] == ["assistant/chunk", "user/display", "turn/end"]


def test_a_log_that_has_lost_parts_is_shown_as_far_as_it_can_be(box):
    log = [
        ("session/start", {"format": 1, "cwd": str(box.work)}),
        ("session/lost", {}),  # The header of the request.
        ("request/sent", {}),
        ("assistant/chunk", {"chunk": {"type": "text-delta", "index": 0, "text": "Well"}}),
        ("assistant/chunk", {"chunk": None}),
        ("turn/end", {"outcome": "aborted"}),
    ]
    lines = [json.dumps({"seq": at, "time": 1, "type": type, "data": data}) for at, (type, data) in enumerate(log, 1)]
    box.write(box.home / ".seamline/sessions/s.jsonl", "\n".join(lines))
    with WebServer(box, "--patch", "mock") as served:
        assert "part of the log was lost" in served.get("sessions/s/requests/3", 422)["message"]
        assert of_type(served.get("sessions/s/transcript")["events"], "assistant/chunk")[0]["chunk"]["text"] == "Well"
