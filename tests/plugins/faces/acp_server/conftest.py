"""An editor, on the protocol's own library, that starts `seamline --profile acp`."""

import asyncio
import inspect
import json
import socket
import subprocess
from contextlib import AsyncExitStack

import acp
import pytest
from acp import schema

from rig.box import SEAMLINE
from rig.forked import ForkedProcess


class Editor:
    def __init__(self, box):
        self.box = box
        self.wire = []  # All that the agent has sent, in order.
        self.answers = []  # For requests of permission: an option's id, or a function that gives the outcome.

    async def start(self, exits, args, capabilities):
        ours, theirs = socket.socketpair()
        with theirs, (self.box.root / "stderr").open("a") as errors:
            self.process = self._launch(["--profile", "acp", *args], theirs.fileno(), errors.fileno())
        self.box.started.append(self.process)
        reader, self._writer = await asyncio.open_unix_connection(sock=ours)
        exits.callback(self._writer.close)
        self.agent = acp.connect_to_agent(
            self,
            self._writer,
            reader,
            use_unstable_protocol=True,  # For forms.
            observers=[lambda it: self.wire.append(it.message) if it.direction == "incoming" else None],
        )
        exits.push_async_callback(self.agent.close)
        exits.push_async_callback(self.leave)
        self.greeting = await self.agent.initialize(protocol_version=1, client_capabilities=capabilities)

    def _launch(self, args, link, errors):
        box = self.box
        if box.may_fork(box.env):
            return ForkedProcess(args, box.root, box.env, [link, link, errors])
        return subprocess.Popen([SEAMLINE, *args], cwd=box.root, env=box.env, stdin=link, stdout=link, stderr=errors)

    async def leave(self):
        """End the agent's input, and return its exit status."""
        if self.process.poll() is None:
            self._writer.write_eof()
        return await asyncio.to_thread(self.process.wait, 20)

    async def session_update(self, **_):
        pass

    async def request_permission(self, **_):
        answer = self.answers.pop(0)
        outcome = {"outcome": "selected", "optionId": answer} if isinstance(answer, str) else answer()
        return {"outcome": await outcome if inspect.isawaitable(outcome) else outcome}

    async def create_elicitation(self, **_):
        return {"action": "accept", "content": {"answer": self.answers.pop(0)}}

    async def new(self, cwd=None, mcp_servers=(), **more):
        opened = await self.agent.new_session(cwd=str(cwd or self.box.work), mcp_servers=list(mcp_servers), **more)
        return opened.session_id

    async def say(self, session, *blocks):
        prompt = [schema.TextContentBlock(text=it) if isinstance(it, str) else it for it in blocks or ["go"]]
        return await self.agent.prompt(session_id=session, prompt=prompt)

    async def failure(self, request):
        with pytest.raises(acp.RequestError) as failed:
            await request
        return f"{failed.value.data['code']}: {failed.value}"

    async def until(self, condition):
        async with asyncio.timeout(20):
            while not condition():
                await asyncio.sleep(0.01)

    def updates(self, *kinds):
        updates = [each["params"]["update"] for each in self.wire if each.get("method") == "session/update"]
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.updates(kind))

    def calls(self):
        """Each tool call as it is shown now."""
        shown = {}
        for update in self.updates("tool_call", "tool_call_update"):
            assert (update["toolCallId"] in shown) == (update["sessionUpdate"] == "tool_call_update")
            shown.setdefault(update["toolCallId"], {}).update(update)
        return list(shown.values())

    def requests(self):
        return [each["params"] for each in self.wire if each.get("method") == "session/request_permission"]

    def saw(self, text):
        return text in json.dumps(self.wire, ensure_ascii=False)


@pytest.fixture
async def editors(box):
    async def start(*args, capabilities=None):
        await (editor := Editor(box)).start(exits, args, capabilities)
        return editor

    async with AsyncExitStack() as exits:
        yield start
    assert "Traceback" not in (box.root / "stderr").read_text()
