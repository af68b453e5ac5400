"""The rules for providers of `subagents`."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import pytest

from seamline._util import event_types
from seamline._util.home import seamline_home
from seamline.llm import Message, Reply, Text, TextDelta, ToolCall, Usage
from seamline.subagents import AgentInfo, McpServer, Options, Outcome, Progress, Subagents, ToolOutput, ToolUse
from seamline.testing.server import ModelServer, Received, Response, as_chat
from seamline.testing.suites.suite import Suite, expect, require, rule

USAGE = Usage(input=60, output=20, cache_read=40)  # The usage of each reply.
ANSWER = "The file says heron."
_WRITE = "echo her''on > out.txt && cat out.txt"  # The quotes keep the word out of the call, but not the output.
_LONG_COMMAND = "for i in $(seq 3000); do echo . >> beats; sleep 0.02; done"
_EXAMPLES: dict[str, Any] = {"resume": "any", "thinking": "low", "max_turns": 2}
_THINKING_KEY = re.compile("(?i)think|reason|effort|output_config|generationConfig")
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


class SubagentsSuite(Suite[Subagents]):
    """Tests an agent that can use any model server. The suite plays that server, and has the agent run commands."""

    key = "subagents"
    timeout = 60
    patience = 10
    model = "test-model"  # A value for the option `model`: one that `config_for` sets up, but not the default.
    model_on_the_wire = "test-model"  # How that model appears in a request.
    shell_tool = "bash"  # The name of the tool with which the agent's model runs commands.
    reports_usage = True
    streams = True  # Whether the agent reports its tool calls.
    bypass: Mapping[str, Any] = {}  # For an agent that cannot ask: the settings that let it run commands.
    asks = True  # Whether the agent has any permission checks.
    server: ModelServer

    def config_for(self, url: str, home: Path) -> Mapping[str, Any]:
        """Return the settings that point the agent at `url`. Put any files in `home`, which is an empty `$HOME`."""
        return {}

    def shell_input(self, command: str) -> Mapping[str, Any]:
        """Return the input with which `shell_tool` runs this command."""
        return {"command": command}

    def encode(self, reply: Reply) -> Response:
        """Return `reply` as the model's vendor would send it. The default is Chat Completions."""
        return as_chat(reply)

    def encode_error(self, status: int, message: str) -> Response:
        return Response(json.dumps({"error": {"message": message, "type": "authentication_error"}}), status)

    @rule("Emit Started, TextDelta, ToolUse, ToolOutput and Usage as they happen. Usage.input excludes cached tokens.")
    async def test_a_task_with_a_tool_call_is_done_and_seen(self) -> None:
        """The answer is the text after the last tool call. The events, the usage and the session id are complete."""
        self._script(self._command_reply(_WRITE), ANSWER)
        outcome = await self._complete("Write the file.")
        expect((outcome.answer, self._read_output()), (ANSWER, "heron\n"), "(the answer, the file)")
        require(outcome.session_id or "resume" not in self._info.honoured, "the outcome has no session id.")
        if self.reports_usage:
            counts = [(usage.input, usage.output, usage.cache_read) for usage in (outcome.usage, USAGE + USAGE)]
            expect(counts[0], counts[1], "(input, output, cache_read)")
        if self.streams:
            uses = [each for each in self._events if isinstance(each, ToolUse)]
            outputs = [each for each in self._events if isinstance(each, ToolOutput)]
            expect((len(uses), len(outputs)), (1, 1), "the count of (ToolUse, ToolOutput)")
            [use], [output] = uses, outputs
            require(output.id == use.id and "heron" in output.text and not output.is_error, f"{use} gave {output}.")
            text = "".join(each.text for each in self._events if isinstance(each, TextDelta))
            require(text.count(ANSWER) == 1, f"the text that was emitted is {text!r}.")

    @rule("Pass the id to the agent. If the agent repeats earlier turns, leave them out of the events and the usage.")
    async def test_a_resumed_session_remembers(self) -> None:
        """With `resume`, the model sees the earlier turn, and the outcome covers only the new turn."""
        if await self._is_unsupported("resume"):
            return
        self._script("Noted.", "It was marzipan.")
        first = await self._complete("Remember the word marzipan.")
        second = await self._complete("What was the word?", resume=first.session_id)
        require(b"Remember the word" in self._requests[-1].content, "the model was not shown the first task.")
        expect((second.answer, second.session_id), ("It was marzipan.", first.session_id), "(answer, session id)")
        texts = [each.text for each in self._events if isinstance(each, TextDelta)]
        require(not any("Noted" in text for text in texts), "text of the earlier turn was emitted again.")
        if self.reports_usage:
            expect(second.usage.output, USAGE.output, "the count of output tokens")

    @rule("If the agent opens a new session for an unknown id, detect that, and raise a SeamlineError.")
    async def test_an_unknown_session_is_a_failure(self) -> None:
        """A session id that the agent does not know fails the task."""
        if await self._is_unsupported("resume"):
            return
        self._script("Hello.")
        outcome = await self._run_task("Go on.", resume="0f0e0d0c-0b0a-4908-8706-050403020100")
        expect((outcome.status, len(self._requests)), ("failed", 0), "(status, requests to the model)")

    @rule("Decide success from the agent's output, not its exit status. Include the agent's message in the error.")
    async def test_a_refused_key_is_a_failure(self) -> None:
        """If the agent's model fails, the task fails, whatever the program's exit status."""
        self.server.script(self.encode_error(401, "The key is for the birds."))
        outcome = await self._run_task("Say hello.")
        expect((outcome.status, outcome.error and outcome.error.code), ("failed", "AUTH"), f"the end, {outcome.error},")

    @rule("Start programs with ctx.subprocess, and kill them in a finally block.")
    async def test_a_cancellation_leaves_nothing_running(self) -> None:
        """Cancelling ends the agent and its commands, and is logged."""
        self._script(self._command_reply(_LONG_COMMAND), ANSWER)
        running = asyncio.create_task(self._run_task("Wait."))
        while not (running.done() or (self._workspace / "beats").exists()):
            await asyncio.sleep(0.02)
        require(running.cancel(), f"it ended before its command ran: {running.done() and running.result()}")
        await self._promptly(asyncio.wait([running]), "the cancellation")
        require(running.cancelled(), "the cancellation was swallowed.")
        require(not await self._is_child_alive(), "its command still runs.")
        expect([path.name for path in self._workspace.iterdir()], ["beats"], "what is in the workspace")
        expect(self.session.history.recall(event_types.SUBAGENT_END)[-1]["status"], "cancelled", "the logged status")

    @rule("Pass the agent's permission requests to job.permit. Bypass its checks only if the profile says so.")
    async def test_what_is_not_approved_is_not_done(self) -> None:
        """A command does not run if nobody approves it. An agent that never asks does not start without approval."""
        self._script(self._command_reply(f"{_WRITE} && rm -rf ./nothing"), "I could not.")
        outcome = await self._run_task("Write the file.", is_approved=self.asks)
        expect(self._read_output(), None, "the file that its command writes")
        require(outcome.refused or not self.asks, f"no refusal was noted in {outcome}.")

    @rule("Pass each option to the agent, or remove the option from the options that describe declares.")
    async def test_the_options_that_it_declares_reach_the_model(self) -> None:
        """The model, system prompt, skills, MCP servers and folder all take effect, and no file is left behind."""
        (self._workspace / "inner").mkdir()
        server = McpServer(command=sys.executable, args=["-c", _MCP_SERVER])
        cases: dict[str, tuple[Any, str]] = {  # Each option's value, and the text that it must put in a request.
            "model": (self.model, self.model_on_the_wire),
            "system": ("Speak of cranes.", "of cranes"),
            "skills": (["storks"], "storks"),
            "mcp_servers": ({"birds": server}, "count_egrets"),
        }
        options = {name: value for name, (value, _) in cases.items()}
        self._script(self._command_reply(_WRITE), ANSWER)
        outcome = await self._complete("Write the file.", **options, cwd="inner", thread_name="Birds", max_turns=9)
        sent = " ".join(request.path + request.content.decode() for request in self._requests)
        lost = [name for name, (_, text) in cases.items() if name not in outcome.ignored and text not in sent]
        require(not lost, f"there is no sign of {', '.join(lost)} in its requests.")
        require(set(outcome.ignored).isdisjoint(self._info.honoured), f"it ignored {outcome.ignored}.")
        left = sorted(str(path.relative_to(self._workspace)) for path in self._workspace.rglob("*"))
        expect(left, ["inner", "out.txt" if "cwd" in outcome.ignored else "inner/out.txt"], "what is in the workspace")

    @rule("Map each level to the agent's name for it, or remove the level from the levels that describe declares.")
    async def test_the_thinking_level_reaches_the_model(self) -> None:
        """A low and a high thinking level produce requests with different thinking settings."""
        if await self._is_unsupported("thinking"):
            return
        levels = [level for level in self._info.thinking if level in ("low", "high")] or self._info.thinking
        settings = []
        for level in levels:
            self._script("Hello.")
            await self._complete("Say hello.", thinking=level)
            settings.append({key: value for key, value in self._requests[-1].json.items() if _THINKING_KEY.search(key)})
        require(settings[0] != settings[-1], f"{' and '.join(levels)} both sent {settings[0]}.")

    @rule("Raise a SeamlineError with the code MAX_STEPS, or remove max_turns from the options that describe declares.")
    async def test_the_turn_limit_is_a_failure(self) -> None:
        """An agent that would continue forever stops at `max_turns`, and the task fails."""
        if await self._is_unsupported("max_turns"):
            return
        self._script(*(self._command_reply(f"echo {number}") for number in range(9)), ANSWER)
        outcome = await self._run_task("Count.", max_turns=2)
        code = outcome.error and outcome.error.code
        expect((code, len(self._requests) <= 3), ("MAX_STEPS", True), "(code, at most 3 requests)")

    async def _run(self, check: Callable[[Any], Awaitable[None]], workspace: Path, patcher: pytest.MonkeyPatch) -> None:
        self._approves = check.__name__ != "test_what_is_not_approved_is_not_done"
        await super()._run(check, workspace, patcher)

    @asynccontextmanager
    async def _set_up(self) -> AsyncIterator[None]:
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
        """Also point the profile's own model at the server, as the route `suite`, for an agent in this process."""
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
        return self._seam.describe(self._row.id)

    async def _is_unsupported(self, option: str) -> bool:
        """Return whether the agent lacks the option. If so, check that `strict` fails before any request is made."""
        if option in self._info.honoured:
            return False
        self._script("Hello.")
        outcome = await self._run_task("Go.", strict=True, **{option: _EXAMPLES[option]})
        expect((outcome.error and outcome.error.code, self._requests), ("UNSUPPORTED", []), "(code, requests)")
        return True

    def _read_output(self) -> str | None:
        return file.read_text() if (file := self._workspace / "out.txt").exists() else None

    def _command_reply(self, command: str) -> Message:
        call = ToolCall(f"call_{abs(hash(command))}", self.shell_tool, json.dumps(self.shell_input(command)))
        return Message("assistant", [Text("I will run a command."), call])

    def _script(self, *replies: Message | str) -> None:
        self._requests: list[Received] = []

        def answer(request: Received) -> Response:
            if not request.content:
                return Response("{}", 404)
            reply: Message | str = "Birds"  # A request with no tools is a side request, such as for a title.
            if request.json.get("tools"):
                self._requests.append(request)
                reply = replies[min(len(self._requests), len(replies)) - 1]
            message = Message("assistant", [Text(reply)]) if isinstance(reply, str) else reply
            return self.encode(Reply(message, "tool-calls" if message.tool_calls else "stop", USAGE))

        self.server.script(answer)

    async def _run_task(self, task: str, is_approved: bool = True, **options: Any) -> Outcome:
        self._events: list[Progress] = []
        outcome = await self._seam.run(
            self.session, self._row.id, task, Options(**options), on_event=self._events.append, is_approved=is_approved
        )
        advice = "If it cannot ask, give the suite the settings that let it run commands, as bypass."
        require(not (self._approves and outcome.refused), f"it was refused {outcome.refused}. {advice}")
        return outcome

    async def _complete(self, task: str, **options: Any) -> Outcome:
        outcome = await self._run_task(task, **options)
        require(outcome.status == "completed", f"the task ended as {outcome.status}: {outcome.error}")
        return outcome
