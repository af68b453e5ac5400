"""Workers whose profile, keys or database are not the caller's."""

import base64
import json
import re

import pytest

from rig.box import of_type
from rig.fleet import NEEDS_FLEET, do
from rig.server import says
from rig.web import prompt_guard

pytestmark = NEEDS_FLEET


def test_a_prompt_that_a_workers_guard_refuses_never_reaches_the_model(fleet, box):
    fleet.worker(*prompt_guard(box))
    assert "DENIED: that is a secret" in box.run(*fleet.flags, "my secret", status=1).stderr
    assert "secret" not in box.run(*fleet.flags, "--continue", do("say ALL")).stdout


def test_a_prompt_that_a_workers_middleware_rewrites_is_known_only_as_rewritten(fleet, box):
    redact = """
        from dataclasses import replace
        from seamline import hookimpl
        from seamline.llm import Text

        inject = ["agent"]

        @hookimpl
        def apply(ctx):
            ctx.on("agent/turn", lambda turn, next: next(replace(turn, content=[Text("do\\nsay ALL")])))
            ctx.agent.add_prompt(lambda session: f"Asked: {session.history.asked[0].text}")
    """
    box.write("redact.py", redact)
    fleet.worker("--patch", box.write("redact.yaml", "plugins: [{name: ./redact.py}]"))
    assert box.run(*fleet.flags, "my secret").stdout == "do\nsay ALL \n"
    system = of_type(fleet.events(), "request/header")[0]["system"]
    assert "Asked: do\nsay ALL\n\n" in system and "my secret" not in system


def test_the_key_stays_with_the_worker_and_temporal_gets_only_ids(fleet, box, model):
    model.script(says("the reply"))
    route = f"openai-chat.routes.lab={{base_url: '{model.url}', api_key_env: LAB_KEY}}"
    fleet.worker("--set", route, env={"LAB_KEY": "sk-of-the-worker"})
    assert box.run(*fleet.flags, "--model", "lab/m", "the prompt").stdout == "the reply\n"
    assert model.headers[0]["authorization"] == "Bearer sk-of-the-worker"
    assert "sk-of-the-worker" not in str(fleet.sql("SELECT s::text FROM seamline.sessions s") + fleet.events())

    [id] = fleet.ids()
    history = fleet.cli("workflow", "show", "--workflow-id", id, "--output", "json", "--no-json-shorthand-payloads")
    payloads = [json.loads(base64.b64decode(data)) for data in re.findall(r'"data":\s*"([^"]+)"', history)]
    tickets = [each for each in payloads if isinstance(each, dict)]
    assert tickets == [{"session": id, "epoch": 1, "work": "turn", "seq": 3, "silence": 4, "worker": None}] * 2
    assert not any(isinstance(each, str | list) for each in payloads)


def test_what_a_worker_lacks_is_blamed_on_it(fleet, box, model):
    worker = fleet.worker(*model.flags, "--set", "tool-bash.disabled=true")
    flags = "--patch", "fleet", *fleet.setting_flags
    said = box.run(*flags, "--model", "openai/gpt-5.4", "go", status=1).stderr
    assert f'AUTH: on the worker {worker.name}, the route "openai" has no key. Give the key to the workers' in said
    done = box.run(*flags, *model.flags, "go")
    assert done.stdout == "done\n" and "The worker lacks these tools, so add them to its profile: bash." in done.stderr
    other = "--base-url", f"{model.url}/other", "--model", "m"
    assert "was not started with this --base-url" in box.run(*flags, *other, "go", status=2).stderr


def test_a_worker_with_another_database_is_found_out(fleet, box):
    fleet.worker(env={"SEAMLINE_POSTGRES_URL": fleet.server.url()})
    assert "Give the workers the same database" in box.run(*fleet.flags, "go", status=1).stderr


@pytest.mark.needs("bwrap")
def test_a_worker_whose_sandbox_is_not_the_callers_refuses(fleet, box):
    fleet.worker("--patch", "sandbox", "--set", "sandbox.network=true")
    said = box.run(*fleet.flags, "--patch", "sandbox", do("run touch ran"), status=2).stderr
    assert "the caller and the worker differ in sandbox.network" in said and not (box.work / "ran").exists()
    box.run(*fleet.flags, "--patch", "sandbox", "--set", "sandbox.network=true", do("run touch ran"))
    assert (box.work / "ran").exists()


def test_the_callers_deny_rules_bind_a_seamline_that_a_worker_starts(fleet, box):
    config = {"patches": [str(box.root / "worker-model.yaml")], "model": "steps/m"}
    fleet.worker("--patch", box.write("child.json", json.dumps({"plugins": [{"id": "seamline", "config": config}]})))
    task = do(*(f"write {json.dumps({'path': path, 'content': 'x'})}" for path in ("uv.lock", "notes.txt")))
    rules = "--set", "approvals.allow.tool=[subagent__seamline]", "--set", 'approvals.deny.write=["*.lock"]'
    box.run(
        *fleet.flags, "--patch", "subagents", *rules, do(f"subagent {json.dumps({'agent': 'seamline', 'task': task})}")
    )
    assert (box.work / "notes.txt").exists() and not (box.work / "uv.lock").exists()


def test_a_worker_needs_the_callers_policy_and_applies_its_own(fleet, box):
    ours, theirs = box.write("ours.yaml", "deny: {command: [touch]}"), box.write("theirs.yaml", "deny: {tool: [write]}")
    fleet.worker("--policy", ours, "--policy", theirs)
    task = do("run touch ran", 'write {"path": "written", "content": "x"}', "run mkdir allowed")
    copy = box.write("copy.yaml", "# The same policy, in another file.\ndeny:\n  command: [touch]")
    box.run(*fleet.flags, "--approve", "all", "--policy", copy, task)
    assert [(box.work / name).exists() for name in ("ran", "written", "allowed")] == [False, False, True]

    stricter = box.write("stricter.yaml", "routes: [steps]")
    assert "lacks a policy that the caller has" in box.run(*fleet.flags, "--policy", stricter, task, status=2).stderr
