"""The ACP driver, and the providers whose programs cannot be installed here, against a fake agent."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from rig import fake_two_way_agent
from rig.agent import middleware, patch
from rig.box import is_alive, parse_lines
from rig.skills import add_skill
from rig.subagents import seam
from seamline._util import extras
from seamline.llm import ReasoningDelta, TextDelta, Usage
from seamline.subagents import McpServer, Options, ToolOutput, ToolUse

ANSWER = "The file says heron."
CHOICES = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]


def result(**fields):
    return {"result": fields}


def error(code, message, data=None):
    return {"error": {"code": code, "message": message, "data": data}}


def update(what, /, session="s1", **fields):
    return {"method": "session/update", "params": {"sessionId": session, "update": {"sessionUpdate": what, **fields}}}


def says(text, what="agent_message_chunk", **more):
    return update(what, content={"type": "text", "text": text}, **more)


def asks(options=CHOICES, **call):
    params = {"sessionId": "s1", "toolCall": {"toolCallId": "t1", **call}, "options": options}
    return {"id": "q", "method": "session/request_permission", "params": params}


def select(id, category, current, *others):
    values = [{"value": value, "name": value.title()} for value in (current, *others)]
    return {"id": id, "category": category, "type": "select", "currentValue": current, "options": values}


def costs(amount, currency="USD"):
    return update("usage_update", used=1, size=9, cost={"amount": amount, "currency": currency})


def ends(reason="end_turn", **more):
    return result(stopReason=reason, **more)


def serves(*turn, capabilities=(), **methods):
    """A script in which `turn` follows the prompt. A keyword `new` has the steps for `session/new`, and so on."""
    usual = {"new": [result(sessionId="s1")], "prompt": turn or [says(ANSWER), ends()]}
    greeting = result(protocolVersion=1, agentCapabilities={"loadSession": True, **dict(capabilities)})
    return {"initialize": [greeting]} | {f"session/{name}": steps for name, steps in (usual | methods).items()}


def runs(**input):
    call = {"toolCallId": "t1", "title": "Running a command", "kind": "execute", "rawInput": input}
    done = update("tool_call_update", toolCallId="t1", status="completed", rawOutput={"output": "heron"})
    return [says("I will look."), update("tool_call", status="pending", **call), asks(), done, says(ANSWER), ends()]


class FakeAgent:
    def __init__(self, box):
        self.box, self.log, self.events = box, box.root / "received.jsonl", []

    @asynccontextmanager
    async def agent(self, plugin="subagent-acp", *plugins, rules=(), **settings):
        command = [
            sys.executable,
            "-IS",
            fake_two_way_agent.__file__,
            str(self.box.root / "script.json"),
            str(self.log),
        ]
        rows = [
            {"id": "it", "name": plugin, "config": {"command": command, **settings}},
            {"id": "approvals", "config": dict(rules)},
        ]
        async with seam(*plugins, patch=["skills", patch(json.dumps({"plugins": rows}), "../it.yaml")]) as opened:
            self.subagents, self.session, self.logged = opened
            yield

    def load(self, script):
        (self.box.root / "script.json").write_text(json.dumps(script))
        self.log.write_text("")
        self.events.clear()

    async def play(self, script, task="Look.", **options):
        self.load(script)
        run = self.subagents.run
        return await run(self.session, "it", task, Options(**options), on_event=self.events.append, is_approved=True)

    async def interrupt(self, script, when):
        running = asyncio.create_task(self.play(script))
        while not (running.done() or when()):
            await asyncio.sleep(0.005)
        assert running.cancel(), running.result()
        await asyncio.wait([running])
        assert running.cancelled() and self.logged[-1].data["status"] == "cancelled" and not is_alive(self.start["pid"])

    @property
    def start(self):
        return parse_lines(self.log.read_text())[0]

    @property
    def received(self):
        return parse_lines(self.log.read_text())[1:]

    def sent(self, method):
        return [each["params"] for each in self.received if each.get("method") == f"session/{method}"]

    @property
    def chosen(self):
        """The options that were selected in answer to its permission requests."""
        outcomes = [each.get("result", {}).get("outcome", {}) for each in self.received if each.get("id") == "q"]
        return [each.get("optionId", each.get("outcome")) for each in outcomes]

    def seen(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


@pytest.fixture
def fake(box):
    return FakeAgent(box)


def failure_of(outcome):
    assert outcome.status == "failed", outcome
    return f"{outcome.error.code}: {outcome.error.message}"


KIRO = [select("model", "model", "auto", "sonnet"), select("effortLevel", "thought_level", "low", "high")]
AGY = [select("model", "model", "flash", "pro"), select("thinking_level", "thought_level", "low", "high")]


def vendors(*turn, options, **methods):
    opened = [result(sessionId="s1", configOptions=options)]
    usual = {"new": opened, "set_config_option": [result()], "set_mode": [result()], "resume": opened}
    return serves(*turn, capabilities={"sessionCapabilities": {"resume": {}}}, **usual | methods)


async def test_an_agent_with_no_skills_folder_is_told_where_its_skills_are(fake):
    add_skill(fake.box.home / ".seamline/skills/storks")
    async with fake.agent():
        assert (await fake.play(serves(), skills=["storks"], strict=True)).answer == ANSWER
    assert fake.start["files"] == [path := ".agent_context/skills/storks/SKILL.md"]
    assert path in fake.sent("prompt")[0]["prompt"][0]["text"] and not Path(".agent_context").exists()


async def test_kiro_leaves_autopilot_and_its_commands_meet_the_rules(fake):
    add_skill(fake.box.home / ".seamline/skills/storks")
    script = vendors({"method": "_kiro/mcp/status", "params": {}}, *runs(command="cat notes"), options=KIRO)
    async with fake.agent("agent-cli-kiro", rules={"allow": {"command": ["cat"]}}):
        outcome = await fake.play(script, thinking="high", skills=["storks"], strict=True)
        assert (outcome.answer, outcome.session_id, outcome.model, fake.chosen) == (
            ANSWER,
            "s1",
            "auto",
            ["allow_once"],
        )
        assert [(it["configId"], it["value"]) for it in fake.sent("set_config_option")] == [
            ("effortLevel", "high"),
            ("autopilot", "off"),
        ]
        assert fake.start["files"] == [".kiro/skills/storks/SKILL.md"] and not Path(".kiro").exists()

        stuck = await fake.play(vendors(options=KIRO, set_config_option=[error(-32602, "No such option")]))
        assert "No such option" in failure_of(stuck) and not fake.sent("prompt")
        throttled = vendors(error(-32603, "Internal error", "The request was throttled."), options=KIRO)
        assert (
            failure_of(await fake.play(throttled)) == "SUBAGENT: it failed: Internal error: The request was throttled."
        )


async def test_antigravity_takes_a_system_prompt_and_its_notices_are_failures(fake):
    async with fake.agent("agent-cli-antigravity", rules={"allow": {"command": ["cat"]}}):
        script = vendors(*runs(CommandLine="cat notes"), options=AGY)
        outcome = await fake.play(script, system="Speak of cranes.", strict=True)
        assert (outcome.answer, fake.chosen, fake.sent("set_mode")[0]["modeId"]) == (
            ANSWER,
            ["allow_once"],
            "default",
        )
        [opening] = fake.sent("new")
        assert opening["_meta"] == {"antigravity": {"systemPrompt": {"append": "Speak of cranes."}}}
        assert "systemPrompt" not in opening

        spent = await fake.play(vendors(says("**Usage Limit Reached**\n\nTry later."), ends(), options=AGY))
        assert failure_of(spent).startswith("QUOTA")
        stranger = await fake.play(vendors(options=AGY, new=[error(-32000, "Authentication required")]))
        assert failure_of(stranger).startswith("AUTH") and "Log in with agy" in stranger.error.message


@pytest.mark.parametrize("plugin", ["agent-cli-kiro", "agent-cli-antigravity"])
async def test_only_a_session_with_a_history_is_resumed_and_a_turn_can_be_cancelled(fake, plugin):
    history = [says("Hi.", "user_message_chunk"), says("Old words."), update("tool_call", toolCallId="t0")]
    async with fake.agent(plugin):
        outcome = await fake.play(vendors(options=KIRO, load=[*history, result()]), resume="s1")
        assert (outcome.session_id, fake.seen(TextDelta), fake.seen(ToolUse)) == ("s1", [TextDelta(ANSWER)], [])
        invented = await fake.play(vendors(options=KIRO, load=[result()]), resume="s1")
        assert 'has no session "s1"' in failure_of(invented) and not fake.sent("prompt")

        fake.events.clear()
        script = vendors(says("Wait."), options=KIRO, cancel=[ends("cancelled", usage={"outputTokens": 7})])
        await fake.interrupt(script, lambda: fake.seen(TextDelta))
        assert fake.sent("cancel") == [{"sessionId": "s1"}] and fake.seen(Usage) == [Usage(output=7)]


async def test_codebuddy_asks_resumes_fails_and_is_cancelled_as_claude_code_is(fake):
    init, input = {"type": "system", "subtype": "init", "session_id": "s1", "model": "glm"}, {"command": "cat notes"}
    use = {"type": "tool_use", "id": "t1", "name": "Bash", "input": input}
    request = {"subtype": "can_use_tool", "tool_name": "Bash", "input": input}
    end = {"type": "result", "subtype": "success", "result": ANSWER, "usage": {"input_tokens": 6, "output_tokens": 2}}
    turn = [
        init,
        {"type": "assistant", "message": {"content": [use]}},
        {"type": "control_request", "request_id": "r1", "request": request},
        {"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t1", "content": "heron"}]}},
        end,
    ]
    async with fake.agent("agent-cli-codebuddy", rules={"allow": {"command": ["cat"]}}):
        outcome = await fake.play({"user": turn}, resume="s1", system="Of cranes.", thinking="minimal", strict=True)
        assert (outcome.answer, outcome.session_id, outcome.usage) == (ANSWER, "s1", Usage(6, 2))
        assert fake.seen(ToolOutput) == [ToolOutput("t1", "heron")]
        assert fake.received[1]["response"]["response"] == {"behavior": "allow", "allowed": True, "updatedInput": input}
        assert {"--resume=s1", "--append-system-prompt=Of cranes.", "--effort=minimal"} < {*fake.start["arguments"]}

        input["command"] = "rm notes"
        assert (await fake.play({"user": turn})).refused == ["command rm notes"]
        assert fake.received[1]["response"]["response"]["allowed"] is False
        stranger = {"user": [init, end | {"is_error": True, "result": "Authentication required."}]}
        assert failure_of(await fake.play(stranger)).startswith("AUTH")
        fake.events.clear()
        await fake.interrupt({"user": turn[:2]}, lambda: fake.seen(ToolUse))


async def test_with_no_command_or_no_library_it_is_not_installed(fake, monkeypatch):
    async with fake.agent(command=[]):
        assert "Set it.command" in await fake.subagents.obstacle(fake.session, "it")
    monkeypatch.setattr(extras, "_is_installed", lambda module: module != "acp")
    async with fake.agent():
        assert "seamline[acp]. Run: " in await fake.subagents.obstacle(fake.session, "it")


async def test_options_go_as_far_as_the_agent_has_them(fake):
    servers = {"near": McpServer(command="sh", env={"A": "1"}), "far": McpServer(url="http://127.0.0.1/mcp")}
    options = {
        "system": "Of cranes.",
        "thread_name": "Birds",
        "mcp_servers": servers,
        "model": "Pro",
        "thinking": "off",
    }
    grouped = AGY[0] | {"options": [{"group": "g", "options": AGY[0]["options"]}]}
    chosen = result(configOptions=[grouped | {"currentValue": "pro"}, select("x", "thought_level", "low", "none")])
    able = serves(
        capabilities={"sessionCapabilities": {"systemPrompt": {}, "title": {}}, "mcpCapabilities": {"http": True}},
        new=[result(sessionId="s1", configOptions=[grouped])],
        set_config_option=[chosen],
        set_title=[result()],
    )
    models = {"currentModelId": "flash", "availableModels": [{"modelId": "flash"}, {"modelId": "Pro"}]}
    older = serves(new=[result(sessionId="s1", models=models)])
    async with fake.agent():
        assert (await fake.play(able, "/yolo", **options, strict=True)).model == "pro"
        assert [each["value"] for each in fake.sent("set_config_option")] == ["pro", "none"]
        assert fake.sent("new")[0]["systemPrompt"]["content"][0]["text"] == "Of cranes."
        assert fake.sent("new")[0]["mcpServers"] == [
            {"name": "near", "command": "sh", "args": [], "env": [{"name": "A", "value": "1"}]},
            {"name": "far", "type": "http", "url": "http://127.0.0.1/mcp", "headers": []},
        ]
        assert (fake.sent("set_title")[0]["title"], fake.sent("prompt")[0]["prompt"][0]["text"]) == (
            "Birds",
            "Task: /yolo",
        )
        assert await fake.subagents.list_models(fake.session, "it") == ["flash", "pro"]

        outcome = await fake.play(older, **options)
        assert (outcome.status, outcome.model, outcome.ignored.keys()) == ("completed", "flash", options.keys())
        assert (await fake.play(older | {"session/set_model": [{"result": None}]}, model="Pro")).model == "Pro"
        assert failure_of(await fake.play(older, model="Pro", strict=True)).startswith("UNSUPPORTED")


async def test_what_strays_from_the_schema_is_skipped(fake, caplog):
    written = [{"type": "content", "content": {"type": "text", "text": '{"pa'}}]
    turn = [
        "Welcome!",
        {"method": "session/update"},
        {"method": "session/update", "params": {"update": []}},
        {"id": "x", "method": "fs/read_text_file", "params": {}},
        update("agent_message_chunk", content={"type": "image"}),
        update("novelty"),
        says("Of a subagent.", session="s2"),
        says("Hm.", "agent_thought_chunk"),
        update("tool_call", toolCallId=1, title="Read", status="pending"),
        update("tool_call_update", toolCallId=1, status="in_progress", content=written),
        update("tool_call_update", toolCallId=1, title="Reading a", rawInput={"path": "a"}, locations="a"),
        *[update("tool_call_update", toolCallId=1, status="failed", content=[], rawOutput="No a.")] * 2,
        update("tool_call", toolCallId=1, title="Wait a while", kind="think"),
        update("agent_message_chunk", content=ANSWER),
        update("tool_call_update", toolCallId=1, status="completed"),
        {"result": {"usage": {"inputTokens": None, "outputTokens": 3}}, "error": None},
    ]
    async with fake.agent():
        assert (await fake.play(serves(*turn))).answer == ANSWER
    assert fake.events[1:] == [
        ReasoningDelta("Hm."),
        ToolUse("1", "Read", {"path": "a"}),
        ToolOutput("1", "No a.", is_error=True),
        ToolUse("1", "think", {"title": "Wait a while"}),
        TextDelta(ANSWER),
        ToolOutput("1", ""),
        Usage(output=3),
    ]
    assert fake.received[-1]["error"]["code"] == -32601 and not caplog.records


@pytest.mark.long
async def test_each_way_to_stop_short_is_a_failure_with_its_cause(fake, caplog):
    async with fake.agent():
        for script, options, words in [
            (serves(says("So"), ends("max_turn_requests")), {}, "MAX_STEPS"),
            (serves(says("So"), ends("max_tokens")), {}, "MAX_TOKENS"),
            (serves(says("No."), ends("refusal")), {}, "refused to go on"),
            (serves(says("So"), ends("cancelled")), {}, "cancelled its own turn"),
            (serves(says("So"), update("tool_call", toolCallId="t", status="pending"), ends()), {}, "with no answer"),
            (serves(error(429, "Slow down.")), {}, "RATE_LIMIT: it failed: Slow down."),
            (serves({"result": None, "error": "No birds."}), {}, "it failed: No birds."),
            (serves("Out of memory", 3), {}, "exited with status 3. It last said: Out of memory"),
            (serves(says("Info: Retrying..."), says("Error: no key (HTTP 401)."), ends()), {}, "AUTH"),
            (serves(new=[result()]), {}, "PROTOCOL"),
            ({"initialize": [result(protocolVersion=2)]}, {}, "only version 2"),
            (serves(capabilities={"loadSession": False}), {"resume": "s1"}, "cannot resume"),
        ]:
            assert words in failure_of(await fake.play(script, **options))
    assert not caplog.records


async def test_usage_is_of_this_run_and_leaves_out_cached_tokens(fake):
    counts = {"inputTokens": 100, "outputTokens": 20, "thoughtTokens": 5, "cachedReadTokens": 40}
    resumes = {"capabilities": {"sessionCapabilities": {"resume": {}}}}
    async with fake.agent():
        for total, said, before, usage in [
            (120, [says("Hi"), costs(0.5)], None, Usage(60, 20, 40, 0, 0.5)),
            (125, [says("Hi"), costs(0)], None, Usage(60, 25, 40)),
            (165, [costs(0.5), says("Hi")], None, Usage(100, 25, 40)),
            (160, [says("Hi"), costs(3, "credits")], None, Usage(100, 20, 40)),
            (120, [says("Hi"), costs(0.75)], [costs(0.5)], Usage(60, 20, 40, 0, 0.25)),
            (120, [says("Hi"), costs(0.75)], [], Usage(60, 20, 40)),
        ]:
            end = ends(usage=counts | {"totalTokens": total})
            script = serves(*said, end, **resumes, resume=[*(before or ()), result()])
            assert (await fake.play(script, resume=None if before is None else "s1")).usage == usage


async def test_rules_judge_only_what_a_call_truly_shows_and_nothing_is_allowed_for_good(fake):
    diff = {"type": "diff", "path": "a.txt", "newText": ""}
    answers = [{"optionId": word, "kind": "allow_once"} for word in ("tea", "coffee")]
    questions = [
        (asks(kind="execute", rawInput={"command": ["cat", "a b"]}), "allow_once"),
        (asks(kind="execute", rawInput={"command": "cat a; rm a"}), "reject_once"),
        (asks(kind="execute", title="cat a"), "reject_once"),
        (asks(kind="other", title="Ask the oracle", rawInput={"command": "cat a"}), "reject_once"),
        (asks(kind="edit", content=[diff]), "allow_once"),
        (asks(kind="edit", content=[diff], locations=[{"path": "b.md"}]), "reject_once"),
        (asks(kind="edit", rawInput={"path": "~/a.txt"}), "reject_once"),
        (asks(kind="move", locations=[{"path": "a.txt"}]), "reject_once"),
        (asks(name="web", kind="fetch"), "allow_once"),
        (asks(CHOICES[:1], name="web"), "cancelled"),
        (asks(answers, name="web"), None),
    ]
    for number, (question, _) in enumerate(questions):
        question["params"]["toolCall"]["toolCallId"] = str(number)
    async with fake.agent(rules={"allow": {"command": ["cat"], "write": ["*.txt"], "tool": ["it__web"]}}):
        outcome = await fake.play(serves(*(question for question, _ in questions), says(ANSWER), ends()))
    assert fake.chosen == [answer for _, answer in questions]
    assert outcome.refused[:3] == ["command cat a; rm a", "tool it__execute", "tool it__Ask the oracle"]
    assert f"write {fake.box.home}/a.txt" in outcome.refused


async def test_a_cancellation_withdraws_its_question_and_a_broken_listener_ends_the_task(fake, caplog):
    asked = []

    async def guard(permit, next):
        if permit.action != "command":
            return await next(permit)
        asked.append(permit)
        return await asyncio.Future()

    def listen(event):
        return isinstance(event, ToolUse) and 1 / 0

    async with fake.agent("subagent-acp", middleware("sessions/permit", guard)):
        waits = asks(kind="execute", rawInput={"command": "wait"})
        await fake.interrupt(serves(waits, ends("cancelled")), lambda: asked)
        assert fake.chosen == ["cancelled"] and fake.sent("cancel")
        for status in ("in_progress", "pending"):  # The second is shown only when it is asked about.
            fake.load(serves(update("tool_call", toolCallId="t1", status=status), asks(), says(ANSWER), ends()))
            outcome = await fake.subagents.run(fake.session, "it", "Look.", on_event=listen, is_approved=True)
            assert "division by zero" in failure_of(outcome) and "allow_once" not in fake.chosen
    assert not caplog.records


@pytest.mark.long
async def test_history_that_comes_after_the_reply_is_dropped_and_a_deaf_agent_is_killed(fake):
    async with fake.agent():
        late = serves(load=[result(), 0.05, says("Old words."), 0.05, says("More of them.")])
        assert (await fake.play(late, resume="s1")).answer == ANSWER
        fake.events.clear()
        await fake.interrupt(serves(says("Wait."), 60.0), lambda: fake.seen(TextDelta))
