"""The server in a project whose profile is not trusted."""

import signal

import httpx
import pytest

from rig.box import eventually, flatten
from rig.project import PLUGIN, PROFILE, change, is_trusted, marks, only_routes, own_plugin, write_project
from rig.web import WebServer
from seamline._harness.flags import Flags
from seamline.cli.face_runner import FaceRunner

pytestmark = pytest.mark.long


def answer(served, choice, status=200, id=None):
    return served.post("project", status, id=id or served.get("project")["id"], answer=choice)


def rows(served):
    return {row["id"] for row in flatten(served.get("config")["plugins"])}


def test_nothing_runs_until_the_answer_and_then_the_same_address_and_token_work(box, model):
    write_project(box, "  - {id: server, config: {host: localhost}}\n")
    with WebServer(box, *model.flags, *own_plugin(box), token=None) as served:
        prompt = {"model": "x", "max_tokens": 5, "messages": [{"role": "user", "content": "Hi"}]}
        refusals = [served.client.post(path, json=prompt) for path in ("/v1/messages", "/api/sessions")]
        for refusal in (*refusals, served.client.get("/api/config")):
            assert refusal.status_code == 503 and "seamline trust" in refusal.json()["error"]["message"]
        assert httpx.get(f"{served.url}/health").status_code == 503
        assert served.get("project")["review"]["files"] == [PROFILE, PLUGIN]
        assert marks(box) == {"own-imported"} and not model.requests

        assert not answer(served, "trust")["is_waiting"]
        assert served.until(served.new("Hello"))[-1]["data"]["outcome"] == "completed"
        assert {"own-started", "team-started"} < marks(box) and is_trusted(box)
        assert httpx.get(f"{served.url}/health").status_code == 200
        served.get("project", 404)
    assert "is not trusted yet. Nothing runs yet" in served.errors and served.token not in served.errors
    assert "sets server.host, which applies from the next start" in served.errors


def test_the_answer_passes_the_servers_usual_checks(box):
    write_project(box)
    with WebServer(box) as served, httpx.Client(base_url=served.url) as browser:
        body = {"id": served.get("project")["id"], "answer": "trust"}
        assert browser.get(f"/?token={served.token}").status_code == browser.get("/app/trust.js").status_code == 200
        assert browser.get("/api/project").status_code == browser.post("/api/project", json=body).status_code == 401
        for header in ({"origin": "http://other.example"}, {"host": "other.example"}):
            assert served.client.post("/api/project", json=body, headers=header).status_code == 403
        served.post("project", 400, answer="trust")
    assert not marks(box) and not is_trusted(box)


def test_an_answer_to_an_older_review_trusts_nothing(box):
    write_project(box)
    with WebServer(box) as served:
        shown = served.get("project")["id"]
        change(box)
        assert "have changed" in answer(served, "trust", 409, shown)["message"]
        assert not marks(box) and not is_trusted(box)
        assert not answer(served, "trust")["is_waiting"]


def test_an_answer_from_before_a_restart_trusts_nothing(box):
    write_project(box)
    with WebServer(box) as served:
        shown = served.get("project")["id"]
        served.process.send_signal(signal.SIGINT)
        assert served.process.wait(20) == 130
    change(box)
    with WebServer(box) as served:
        answer(served, "trust", 409, shown)


def test_a_trusted_profile_that_is_gone_is_asked_about(box):
    write_project(box)
    box.run("trust", "--yes")
    (box.work / PROFILE).unlink()
    with WebServer(box) as served:
        review = served.get("project")["review"]
        assert (review["gone"], review["files"]) == ([PROFILE], [])
        assert not answer(served, "trust")["is_waiting"]
    box.dump()


def test_going_without_does_not_skip_another_projects_profile(box, model):
    work, box.work = box.work, box.write("../other/notes", "").parent
    elsewhere = box.events(*model.flags, "Hello") and box.logs()[0].stem
    write_project(box)
    box.work = work
    write_project(box, "# This is another project.\n")
    with WebServer(box, *model.flags) as served:
        answer(served, "without")
        assert served.until(served.new("Hello"))[-1]["data"]["outcome"] == "completed"
        served.post(f"sessions/{elsewhere}/messages", text="Again")
        assert (
            "this run does not" in served.state(f"sessions/{elsewhere}", lambda it: it["failure"])["failure"]["message"]
        )
    assert not marks(box) and not is_trusted(box)


def test_the_server_continues_when_the_user_runs_seamline_trust(box):
    write_project(box)
    with WebServer(box) as served:
        box.run("trust", "--yes")
        assert eventually(lambda: httpx.get(f"{served.url}/health").status_code == 200)
        assert any("team" in id for id in rows(served))


def test_a_policy_holds_against_a_trusted_project_and_after_going_without(box):
    box.write(PROFILE, "plugins: [{id: agent-loop, config: {model: anthropic/claude-sonnet-4-6}}]")
    with WebServer(box, *only_routes(box, "openai")) as served:
        state = answer(served, "trust")
        assert state["is_waiting"] and "the policy at policy.yaml:1 does not allow" in state["failure"]
        assert "policy.yaml:1" in served.post("sessions", 503)["message"]
        answer(served, "without")
        assert served.post("sessions", 403, model="anthropic/claude-sonnet-4-6")["code"] == "DENIED"


def test_a_profile_with_a_mistake_can_be_mended_while_the_server_waits(box):
    box.write(PROFILE, "plugins: [{id: agent-loop, config: {max_step: 3}}]")
    with WebServer(box) as served:
        assert "max_steps" in served.get("project")["failure"]
        answer(served, "trust", 409)
        write_project(box)
        assert answer(served, "retry")["review"]["files"] == [PROFILE, PLUGIN]
        assert not is_trusted(box)


def test_a_closed_route_is_not_listed_and_a_session_keeps_its_model(box):
    box.env["ANTHROPIC_API_KEY"] = "a-key-for-the-test"
    with WebServer(box, "--patch", "mock", *only_routes(box, "mock")) as served:
        assert served.get("models")["models"] == ["mock/scripted"]
        refusal = served.call("PATCH", session := served.new(), {"model": "anthropic/claude-sonnet-4-6"}, 403)
        assert "the policy at policy.yaml:1 does not allow" in refusal["message"]
        assert served.get(session)["model"] == "mock/scripted"


def test_trust_that_arrives_while_the_review_is_made_leaves_nothing_to_ask(box, monkeypatch):
    write_project(box)
    monkeypatch.chdir(box.work)
    make_review = FaceRunner._review

    def trust_first(runner, notice):
        box.run("trust", "--yes")
        return make_review(runner, notice)

    invocation = FaceRunner(Flags("web", finds_project=True), {"stdout": None})._invocation(None, None)
    assert invocation.review_project()
    monkeypatch.setattr(FaceRunner, "_review", trust_first)
    assert invocation.review_project() is None
