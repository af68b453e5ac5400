import json
import os
import re
from itertools import pairwise

import pytest

from rig import sshd as ssh
from rig.agent import adapter, log_of, logged, middleware, patch, play, plugin, scripted, use
from rig.skills import add_skill
from seamline import Harness, seamline_home
from seamline.llm import Finish, LlmError, Model, RouteInfo, TextDelta, ToolCallDelta, Usage
from seamline.testing import calls

BODY = "Tag it marzipan.\n\n  Then wait für ever."
FILES = {"scripts/run.sh": "#!/bin/sh\necho heron\n", "notes.md": "\ufeffOne\r\nTwo", "blob": b"\0", ".env": "KEY=1"}


async def prompt(**keywords):
    harness, model = scripted("done", **keywords)
    async with harness:
        await harness.run("go")
    return model.requests[0].system.partition("\n\nDate: ")[0]


async def test_the_prompt_has_names_and_descriptions_or_nothing():
    bare = await prompt()
    assert await prompt(patch="skills") == bare
    add_skill(".agents/skills/ship", "How we\n  ship", BODY)
    add_skill(seamline_home() / "skills/audit", "Checks")
    assert (await prompt(patch="skills")).endswith("then follow it.\n- audit: Checks\n- ship: How we ship")

    def narrowing(ctx):
        ctx.on("agent/turn", lambda turn, next: ctx.tools.narrow(turn.session, "read".__eq__) or next(turn))

    assert await prompt(patch="skills", plugins=[plugin(narrowing, "tools")]) == bare


async def test_a_skill_of_the_workspace_says_where_its_files_are():
    add_skill(".agents/skills/ship", body=BODY, files=FILES)
    loaded, misspelt = await play([calls("skill", name="ship"), calls("skill", name="shop")], patch="skills")
    assert loaded.text.endswith(
        f"{BODY}\n\n[Its paths start from .agents/skills/ship, which also holds: blob, notes.md, scripts/run.sh]"
    )
    assert misspelt.is_error and 'Did you mean "ship"?' in misspelt.text


async def test_the_files_of_a_skill_in_the_home_come_through_the_tool():
    add_skill(seamline_home() / "skills/ship", files=FILES)
    asked = [calls("skill", name="ship", file=file) for file in (None, "./notes.md", "blob", ".env", "../../auth.json")]
    loaded, notes, *refused = await play(asked, patch="skills")
    assert "Use `file` to read these" in loaded.text and notes.text == "One\nTwo"
    assert all(result.is_error for result in refused) and "Use `copy`" in refused[0].text


async def test_the_instructions_load_though_there_are_too_many_files(monkeypatch):
    monkeypatch.setattr("seamline_plugins.skills.folders.discovery.MAX_FILES", 2)
    add_skill(".agents/skills/ship", body=BODY, files=FILES)
    result = await use(calls("skill", name="ship"), patch="skills")
    assert BODY in result.text and "has over 2 files" in result.text


_ELSEWHERE = [pytest.mark.long, pytest.mark.needs(*ssh.PROGRAMS)]


@pytest.mark.needs("bash")
@pytest.mark.parametrize("world", [pytest.param(each, marks=_ELSEWHERE) for each in ("local", "sandbox", "ssh")])
async def test_a_script_from_the_home_runs_in_any_world_and_the_projects_skills_move(box, world):
    add_skill(seamline_home() / "skills/ship", files=FILES)
    (hidden := box.root / "far side").mkdir()
    rows = [{"id": "ssh", "config": {"host": "far", "workspace": str(hidden)}}] * (world == "ssh")
    profile = patch(json.dumps({"extends": ["skills", *[world] * (world != "local")], "plugins": rows}))

    def run_it(request):
        folder = re.search("Copied 4 files to (.*)", request.messages[-1].text)[1]
        return calls("bash", command=f"cd '{folder}' && sh scripts/run.sh && ls -A")

    new = calls("write", path=".agents/skills/there/SKILL.md", content="---\ndescription: x\n---\nMade there.")
    script = [calls("skill", name="ship", copy=True), run_it, new, calls("skill", name="there")]
    with ssh.Sshd(box.root / "sshd", box.home, hidden):
        _, ran, _, loaded = await play(*script, patch=profile, approve="none" if world == "sandbox" else "all")
    assert sorted(ran.text.split()) == ["SKILL.md", "blob", "heron", "notes.md", "scripts"]
    assert loaded.text.endswith("Made there.") and os.path.exists(".agents") == (world != "ssh")


@pytest.mark.parametrize(("task", "is_loaded"), [("Now /deploy.", True), ("deploy src/deploy or /deploy.sh", False)])
async def test_a_manual_skill_is_unlisted_and_loads_only_when_the_user_calls_for_it(task, is_loaded):
    add_skill(".agents/skills/deploy", body=BODY, head="disable-model-invocation: true\n")
    harness, model = scripted(calls("skill", name="deploy"), "done", patch="skills")
    async with harness:
        await harness.run(task)
    assert "- deploy" not in model.requests[0].system and (BODY in model.results[0].text) == is_loaded


class Server:
    """A model with a window of 8,000 tokens, which loads the skills that it is told to, and reads long pages."""

    def __init__(self, is_window_known=True):
        self.steps, self.calls = [], []
        models = {"*": Model(context_window=8000)} if is_window_known else {}
        self.plugin = adapter(self.stream, describe=lambda route: RouteInfo(models=models))

    async def stream(self, request):
        if request.rough_tokens() > 8000:
            raise LlmError("CONTEXT_OVERFLOW", "Too many.")
        self.steps += [request] * request.is_step
        yield ToolCallDelta("same-id", *self.calls.pop(0)) if request.is_step and self.calls else TextDelta("NOTES")
        yield Usage(request.rough_tokens(), 1)
        yield Finish("stop")

    async def run(self, task, *plan, resume=None, plugins=(), profile="base"):
        """A name in `plan` is a skill, and a number is that many pages."""
        for each in plan:
            self.calls += [("skill", json.dumps({"name": each}))] if isinstance(each, str) else [("page", "{}")] * each
        paging = plugin(lambda ctx: ctx.tools.tool(lambda: "page" * 1500, name="page"), "tools")
        overlay = "skills" if profile == "base" else ()
        async with Harness(profile, patch=overlay, model="own/m", plugins=[self.plugin, paging, *plugins]) as harness:
            return (await harness.run(task, resume=resume)).session_id


def request_text(request):
    return "\n".join([request.system, *(message.text for message in request.messages)])


@pytest.mark.parametrize("is_window_known", [True, False])
@pytest.mark.parametrize("order", ["base, skills", "skills, base"])
async def test_rules_skills_and_the_request_outlast_compaction_and_a_resume(box, is_window_known, order):
    box.write("AGENTS.md", "Keep to the house rules.")
    add_skill(".agents/skills/ship", body=BODY)
    add_skill(".agents/skills/idle", body="Never loaded.")
    server, profile = Server(is_window_known), patch(f"extends: [{order}]")
    id = await server.run("Ship it.", "ship", 7, profile=profile)
    first = len(server.steps)
    add_skill(".agents/skills/ship", body="Changed since.")
    await server.run("And again.", 7, resume=id, profile=profile)

    for number, request in enumerate(server.steps[1:], 1):
        assert request_text(request).count(BODY) == 1 and "Keep to the house rules." in request.system
        assert ("Ship it." if number < first else "And again.") in request_text(request)
        assert "Never loaded." not in request_text(request) and "Changed since." not in request_text(request)
    assert BODY in server.steps[first - 1].system and "marzipan" in log_of(id).read_text()
    breaks = [
        (new.system, new.messages[: len(old.messages)]) != (old.system, old.messages)
        for old, new in pairwise(server.steps)
    ]
    assert sum(breaks) == sum(each["reason"] == "compaction" for each in logged(id, "history/replace")) >= 2
    assert logged(id, "request/header")[-1]["system"] == server.steps[-1].system


async def test_what_is_kept_is_what_a_guard_let_through():
    async def redact(call, next):
        return call.result((await next(call)).text.replace("marzipan", "***"))

    add_skill(".agents/skills/ship", body=BODY)
    await (server := Server()).run("go", "ship", "missing", 7, plugins=[middleware("tools/call", redact)])
    assert "Tag it ***." in server.steps[-1].system and not any(
        "marzipan" in request_text(each) for each in server.steps
    )


async def test_skills_that_would_fill_the_window_are_named_and_the_latest_is_kept():
    for name in ("one", "two"):
        add_skill(f".agents/skills/{name}", body=f"{name}!" * 1500)
    await (server := Server()).run("go", "one", "two", "missing", 6)
    system = server.steps[-1].system
    assert "two!" * 1500 in system and "one!" not in system and '"one" earlier. It is too long' in system
    assert "missing" not in system
