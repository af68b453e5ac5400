import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import pytest

from seamline._util.events import EventType
from seamline._util.home import seamline_home
from seamline.llm import Message, Reply, Text, TextDelta, ToolCall, Usage
from seamline.subagents import AgentInfo, McpServer, Options, Outcome, Progress, Subagents, ToolOutput, ToolUse
from seamline.testing.server import ModelServer, Received, Response, as_chat
from seamline.testing.suites.programs import is_beating
from seamline.testing.suites.rules import expect, require, rule
from seamline.testing.suites.suite import Suite

USAGE = Usage(input=60, output=20, cache_read=40)  # Of each reply.
ANSWER = "The file says heron."
_WRITE = "echo her''on > out.txt && cat out.txt"  # So that the word is in the output, and not in the call.
_LINGER = "for i in $(seq 3000); do echo . >> beats; sleep 0.02; done"
_EXAMPLES: dict[str, Any] = {"resume": "any", "thinking": "low", "max_turns": 2}
_OF_THINKING = re.compile("(?i)think|reason|effort|output_config|generationConfig")
_SKILL = "---\nname: storks\ndescription: The care of storks\n---\nFeed them.\n"
_MCP_SERVER = """
import json, sys
tool = {"name": "count_egrets", "description": "Counts.", "inputSchema": {"type": "object", "properties": {}}}
for request in filter(lambda message: "id" in message, map(json.loads, sys.stdin)):
    about = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
    about["serverInfo"] = {"name": "birds", "version": "1"}
    result = {"initialize": about, "tools/list": {"tools": [tool]}, "ping": {}}.get(request["method"])
    reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


class SubagentsSuite(Suite):
    """For an agent that can be pointed at a model server. The suite is that server, and has the agent run commands."""

    key = "subagents"
    timeout = 60
    patience = 10
    model = "test-model"  # The option `model`, for one that `config_for` has set up, but not as the default.
    model_on_the_wire = "test-model"
    shell_tool = "bash"  # As the agent offers it to its model.
    reports_usage = True
    streams = True  # Whether its tool calls can be seen.
    bypass: Mapping[str, Any] = {}  # If it cannot ask for approval: the settings with which it runs commands.
    asks = True  # Whether it has permission checks at all.
    server: ModelServer

    def config_for(self, url: str, home: Path) -> Mapping[str, Any]:
        """The settings that point it at `url`. Its files go in `home`, which is `$HOME` and empty."""
        return {}

    def shell_input(self, command: str) -> Mapping[str, Any]:
        return {"command": command}

    def encode(self, reply: Reply) -> Response:
        """`reply` as its vendor would send it. By default, as Chat Completions."""
        return as_chat(reply)

    def encode_error(self, status: int, message: str) -> Response:
        return Response(json.dumps({"error": {"message": message, "type": "authentication_error"}}), status)

    @rule("Emit Started, text, ToolUse, ToolOutput and Usage as they come. Input tokens leave out the cached ones.")
    async def test_a_task_with_a_tool_call_is_done_and_seen(self) -> None:
        """The answer is the text after the last tool call, and the events, the usage and the session id are whole."""
        self._script(self._runs(_WRITE), ANSWER)
        outcome = await self._completed("Write the file.")
        expect((outcome.answer, self._written()), (ANSWER, "heron\n"), "(the answer, the file)")
        require(outcome.session_id or "resume" not in self._honoured, "the outcome has no session id.")
        if self.reports_usage:
            counts = [(usage.input, usage.output, usage.cache_read) for usage in (outcome.usage, USAGE + USAGE)]
            expect(counts[0], counts[1], "(input, output, cache_read)")
        if self.streams:
            uses = [each for each in self._events if isinstance(each, ToolUse)]
            outputs = [each for each in self._events if isinstance(each, ToolOutput)]
            expect((len(uses), len(outputs)), (1, 1), "the count of (ToolUse, ToolOutput)")
            [use], [output] = uses, outputs
            require(output.id == use.id and "heron" in output.text and not output.is_error, f"{use} gave {output}.")
            said = "".join(each.text for each in self._events if isinstance(each, TextDelta))
            require(said.count(ANSWER) == 1, f"the text that was emitted is {said!r}.")

    @rule("Pass the id on, and leave out of the events and the usage what the agent repeats of earlier turns.")
    async def test_a_resumed_session_remembers(self) -> None:
        """With `resume`, the model is shown the earlier turn, and the outcome is of this turn alone."""
        if await self._lacks("resume"):
            return
        self._script("Noted.", "It was marzipan.")
        first = await self._completed("Remember the word marzipan.")
        second = await self._completed("What was the word?", resume=first.session_id)
        require(b"Remember the word" in self._asked[-1].content, "the model was not shown the first task.")
        expect((second.answer, second.session_id), ("It was marzipan.", first.session_id), "(answer, session id)")
        texts = [each.text for each in self._events if isinstance(each, TextDelta)]
        require(not any("Noted" in text for text in texts), "old text came again.")
        if self.reports_usage:
            expect(second.usage.output, USAGE.output, "the count of output tokens")

    @rule("If the agent opens a new session in its place, find that out, and raise a SeamlineError.")
    async def test_an_unknown_session_is_a_failure(self) -> None:
        """A session id that the agent does not know fails the task."""
        if await self._lacks("resume"):
            return
        self._script("Hello.")
        outcome = await self._outcome("Go on.", resume="0f0e0d0c-0b0a-4908-8706-050403020100")
        expect((outcome.status, len(self._asked)), ("failed", 0), "(status, requests to the model)")

    @rule("Take the verdict from what the agent says, and not from its exit status. Keep its words in the error.")
    async def test_a_refused_key_is_a_failure(self) -> None:
        """If its model fails, the task has failed, however the program ends."""
        self.server.script(self.encode_error(401, "The key is for the birds."))
        outcome = await self._outcome("Say hello.")
        expect((outcome.status, outcome.error and outcome.error.code), ("failed", "AUTH"), f"the end, {outcome.error},")

    @rule("Start programs with ctx.subprocess, and kill them in a finally block.")
    async def test_a_cancellation_leaves_nothing_running(self) -> None:
        """Cancelling ends the agent and its commands, and is logged."""
        self._script(self._runs(_LINGER), ANSWER)
        running = asyncio.create_task(self._outcome("Wait."))
        while not (running.done() or (self._workspace / "beats").exists()):
            await asyncio.sleep(0.02)
        require(running.cancel(), f"it ended before its command ran: {running.done() and running.result()}")
        await self._promptly(asyncio.wait([running]), "the cancellation")
        require(running.cancelled(), "the cancellation was swallowed.")
        require(not await is_beating(self._seam("subprocess"), self.session), "its command runs on.")
        expect([path.name for path in self._workspace.iterdir()], ["beats"], "what is in the workspace")
        expect(self.session.history.recall(EventType.SUBAGENT_END)[-1]["status"], "cancelled", "the logged status")

    @rule("Put the agent's questions to job.permit, and bypass its checks only if the profile says so.")
    async def test_what_is_not_approved_is_not_done(self) -> None:
        """With nobody to approve it, a command does not run. An agent that never asks does not start."""
        self._script(self._runs(f"{_WRITE} && rm -rf ./nothing"), "I could not.")
        outcome = await self._outcome("Write the file.", is_approved=self.asks)
        expect(self._written(), None, "the file that its command writes")
        require(outcome.refused or not self.asks, f"no refusal was noted in {outcome}.")

    @rule("Pass each option on, or take it out of those that describe declares.")
    async def test_the_options_that_it_declares_reach_the_model(self) -> None:
        """The model, the system prompt, skills, MCP servers and the folder arrive, and no file is left behind."""
        (self._workspace / "inner").mkdir()
        server = McpServer(command=sys.executable, args=["-c", _MCP_SERVER])
        options: dict[str, Any] = {
            "model": self.model,
            "system": "Speak of cranes.",
            "skills": ["storks"],
            "mcp_servers": {"birds": server},
        }
        marks = {
            "model": self.model_on_the_wire,
            "system": "of cranes",
            "skills": "storks",
            "mcp_servers": "count_egrets",
        }
        self._script(self._runs(_WRITE), ANSWER)
        outcome = await self._completed("Write the file.", **options, cwd="inner", thread_name="Birds", max_turns=9)
        sent = " ".join(request.path + request.content.decode() for request in self._asked)
        lost = [name for name, mark in marks.items() if name not in outcome.ignored and mark not in sent]
        require(not lost, f"there is no sign of {', '.join(lost)} in its requests.")
        require(set(outcome.ignored).isdisjoint(self._honoured), f"it passed over {outcome.ignored}.")
        left = sorted(str(path.relative_to(self._workspace)) for path in self._workspace.rglob("*"))
        expect(left, ["inner", "out.txt" if "cwd" in outcome.ignored else "inner/out.txt"], "what is in the workspace")

    @rule("Map each level to the agent's own word, or leave it out of those that describe declares.")
    async def test_the_thinking_level_reaches_the_model(self) -> None:
        """Its lowest and its highest level make requests that differ in more than their messages."""
        if await self._lacks("thinking"):
            return
        levels = [level for level in self._info.thinking if level in ("low", "high")] or self._info.thinking
        settings = []
        for level in levels:
            self._script("Hello.")
            await self._completed("Say hello.", thinking=level)
            settings.append({key: value for key, value in self._asked[-1].json.items() if _OF_THINKING.search(key)})
        require(settings[0] != settings[-1], f"{' and '.join(levels)} both sent {settings[0]}.")

    @rule("Raise a SeamlineError with the code MAX_STEPS, or take max_turns out of the options that it declares.")
    async def test_the_turn_limit_is_a_failure(self) -> None:
        """An agent that would go on for ever stops at `max_turns`, and has not completed."""
        if await self._lacks("max_turns"):
            return
        self._script(*(self._runs(f"echo {number}") for number in range(9)), ANSWER)
        outcome = await self._outcome("Count.", max_turns=2)
        code = outcome.error and outcome.error.code
        expect((code, len(self._asked) <= 3), ("MAX_STEPS", True), "(code, soon enough)")

    async def _run(self, check: Callable[[Any], Awaitable[None]], workspace: Path, patcher: pytest.MonkeyPatch) -> None:
        self._approves = check.__name__ != "test_what_is_not_approved_is_not_done"
        await super()._run(check, workspace, patcher)

    @asynccontextmanager
    async def _prepared(self) -> AsyncIterator[None]:
        (home := self._workspace.with_name("users-home")).mkdir()
        self._patcher.setenv("HOME", str(home))
        (skill := seamline_home() / "skills/storks").mkdir(parents=True)
        (skill / "SKILL.md").write_text(_SKILL)
        with ModelServer() as self.server:
            self._script("Hello.")
            self._settings = {**self.config, **self.config_for(self.server.url, home)}
            yield

    def _config(self) -> Mapping[str, Any]:
        return self._settings | dict(self.bypass if self._approves else {})

    def _layers(self) -> tuple[str, list[str]]:
        """The profile's own model is the server too, as the route `suite`, for an agent in this process."""
        rows = [
            {"id": "skills", "name": "skills-folders"},
            {"id": "openai-chat", "config": {"routes": {"suite": {"base_url": self.server.url}}}},
            {"id": "agent-loop", "config": {"model": "suite/default"}},
            {"id": "approvals", "config": {"mode": "all" if self._approves else "none"}},
        ]
        (layer := self._workspace.with_name("around.json")).write_text(json.dumps({"plugins": rows}))
        id, patches = super()._layers()
        return id, [str(layer), *patches]

    @property
    def _info(self) -> AgentInfo:
        subagents: Subagents = self._seam("subagents")
        return subagents.describe(self._row.id)

    @property
    def _honoured(self) -> list[str]:
        return list(self._info.honoured)

    async def _lacks(self, option: str) -> bool:
        """If so, asking for it strictly must fail before anything is spent."""
        if option in self._honoured:
            return False
        self._script("Hello.")
        outcome = await self._outcome("Go.", strict=True, **{option: _EXAMPLES[option]})
        expect((outcome.error and outcome.error.code, self._asked), ("UNSUPPORTED", []), "(code, requests)")
        return True

    def _written(self) -> str | None:
        return (self._workspace / "out.txt").read_text() if (self._workspace / "out.txt").exists() else None

    def _runs(self, command: str) -> Message:
        call = ToolCall(f"call_{abs(hash(command))}", self.shell_tool, json.dumps(self.shell_input(command)))
        return Message("assistant", [Text("I will run a command."), call])

    def _script(self, *replies: Message | str) -> None:
        self._asked: list[Received] = []

        def answer(request: Received) -> Response:
            if not request.content:
                return Response("{}", 404)
            reply: Message | str = "Birds"  # A request with no tools is a side matter, such as for a title.
            if request.json.get("tools"):
                self._asked.append(request)
                reply = replies[min(len(self._asked), len(replies)) - 1]
            message = Message("assistant", [Text(reply)]) if isinstance(reply, str) else reply
            return self.encode(Reply(message, "tool-calls" if message.tool_calls else "stop", USAGE))

        self.server.script(answer)

    async def _outcome(self, task: str, is_approved: bool = True, **options: Any) -> Outcome:
        self._events: list[Progress] = []
        subagents: Subagents = self._seam("subagents")
        outcome = await subagents.run(
            self.session, self._row.id, task, Options(**options), on_event=self._events.append, is_approved=is_approved
        )
        advice = "If it cannot ask, give the suite the settings that let it run commands, as bypass."
        require(not (self._approves and outcome.refused), f"it was refused {outcome.refused}. {advice}")
        return outcome

    async def _completed(self, task: str, **options: Any) -> Outcome:
        outcome = await self._outcome(task, **options)
        require(outcome.status == "completed", f"the task ended as {outcome.status}: {outcome.error}")
        return outcome
