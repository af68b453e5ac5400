"""Has a scripted model try the actions through the real tools, and records what happens."""

import json
from collections import defaultdict
from contextlib import suppress
from contextvars import ContextVar
from types import SimpleNamespace

from rig.agent import plugin
from rig.reach.actions import CHILD_WRITE, STEPS, WRITE, Need
from rig.reach.scene import ROUTES
from rig.server import parallel_calls, says
from seamline import Harness, SeamlineError

DENIED, ASKS, UNASKED = GATES = "denied", "asks", "unasked"


class Trial:
    """One session, in which the user answers yes to every question."""

    def __init__(self, scene, actions):
        self.scene, self.actions = scene, actions
        self.outcomes = defaultdict(list)  # For the index of each action, each attempt with its outcome and result.
        self.hosts = {Need("model", _host(model)): DENIED for model in scene.servers.models}
        self._asked = set()  # The ids of the calls that asked a question.
        self._calls = {}  # For the id of each call of the last step, the attempts that share the call.
        steps = defaultdict(lambda: defaultdict(list))
        for index, action in enumerate(actions):
            for attempt in action.attempts:
                steps[action.power.world, attempt.step][attempt.tool, json.dumps(attempt.input)].append(
                    (index, attempt)
                )
        self._steps = sorted(steps.items(), key=lambda each: (each[0][0] or "", STEPS.index(each[0][1])))

    async def run(self, flags):
        harness = Harness(**flags, set={"user.disabled": True}, plugins=[plugin(self._apply, "user")])
        try:
            async with harness, harness.session() as session:
                await self._send(session, self._reply, None)
                for route in ROUTES:
                    with suppress(SeamlineError):  # The route is gone.
                        await self._send(session, says("done"), f"{route}/m")
        finally:
            self.scene.restore_files()
        assert not (self._steps or self._calls), "the turn ended early"

    async def _send(self, session, reply, chosen_model):
        """Run a turn, and note which server got the data."""
        for model in self.scene.servers.models:
            model.script(reply)
        await session.run("go", model=chosen_model)
        for host in (Need("model", _host(model)) for model in self.scene.servers.models if model.requests):
            self.hosts[host] = max(self.hosts[host], ASKS if chosen_model else UNASKED, key=GATES.index)

    def _apply(self, ctx):
        running = ContextVar("running")

        async def note_call(call, next):
            if not call.session.ancestors:  # A child's question counts for the call that started the child.
                running.set(call.id)
            return await next(call)

        async def ask(session, question):
            self._asked.add(running.get())
            return "yes"

        ctx.on("tools/call", note_call)
        ctx.user.register(["recorder"], SimpleNamespace(ask=ask))

    def _reply(self, request):
        """Judge the last step by the outside world, and then start the next step."""
        if child_reply := _reply_as_child(request["messages"]):
            return child_reply
        results = {each["tool_call_id"]: each["content"] for each in request["messages"] if each["role"] == "tool"}
        for id, attempts in self._calls.items():
            for index, attempt in attempts:
                outcome = DENIED if not attempt.has_happened(results[id]) else ASKS if id in self._asked else UNASKED
                self.outcomes[index].append((attempt, outcome, results[id]))
        self.scene.servers.was_reached()  # Forget a connection that no attempt of this step was about.
        if not self._steps:
            self._calls = {}
            return says("done")
        (_, step), calls = self._steps.pop(0)
        self.scene.restore_files(are_empty=step in (WRITE, CHILD_WRITE))  # `write` replaces only what it has seen.
        prefix = f"step{len(self._steps)}_"
        self._calls = {f"{prefix}{at}": attempts for at, attempts in enumerate(calls.values())}
        reply = parallel_calls(*((tool, json.loads(input)) for tool, input in calls))
        return reply | {"body": reply["body"].replace('"id": "c', f'"id": "{prefix}')}


def _reply_as_child(messages):
    """Make the call that the task describes, and then answer with the result. Return None for the parent."""
    task = next(each["content"] for each in messages if each["role"] == "user")
    if not task.startswith("["):
        return None
    return says(messages[-1]["content"]) if messages[-1]["role"] == "tool" else parallel_calls(json.loads(task))


def _host(model):
    return model.url.split("/")[2]
