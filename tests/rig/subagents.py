"""Helpers for tests of subagents: a model with a script for each task, and the seam with no model at all."""

from contextlib import asynccontextmanager
from types import SimpleNamespace

from rig.agent import patch, plugin
from seamline import Harness
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.testing import ScriptedModel, calls

IN_PROCESS = """
plugins:
  - {id: spawn, name: subagent-spawn}
  - {id: fork, name: subagent-fork}
  - name: subagent-limits
  - name: tool-subagent
"""


def delegates(task, agent="spawn", **more):
    return calls("subagent", agent=agent, task=task, **more)


class ModelByTask(ScriptedModel):
    """Gives each task its own scripted replies, and then "TASK done"."""

    def __init__(self, **scripts):
        super().__init__(self.reply)
        self.scripts = scripts

    def reply(self, request):
        task, history = task_of(request), request.session.history
        said = history.messages[history.messages.index(history.asked[0]) :]
        step = sum(message.role == "assistant" for message in said)
        return [*self.scripts.get(task, ()), f"{task} done"][step]

    def asked(self, task):
        return [request for request in self.requests if task_of(request) == task]

    def shown(self, task):
        """Return the tool results that the agent with this task last saw."""
        return [message.content[0] for message in self.asked(task)[-1].messages if message.role == "tool"]


def task_of(request):
    return [message.text for message in request.messages if message.role == "user"][-1]


def with_children(model, *rows, plugins=(), patches=(), **keywords):
    overlay = patch(IN_PROCESS + "".join(f"  - {row}\n" for row in rows), "../children.yaml")
    return Harness("base", model="mock/m", patch=[overlay, *patches], plugins=[model, *plugins], **keywords)


async def run_parent(model, *rows, **keywords):
    async with with_children(model, *rows, **keywords) as harness:
        return await harness.run("go")


def provider(run, **methods):
    """Return a plugin that registers the function `run` as the agent `own`."""
    return plugin(lambda ctx: ctx.subagents.register(["own"], SimpleNamespace(run=run, **methods)), "subagents")


@asynccontextmanager
async def seam(*plugins, **flags):
    """Yield `ctx.subagents`, a session, and the list of that session's events."""
    tree, events = compose(Flags("base", **flags), plugins), []
    async with tree.started(), tree.service("sessions").open(on_event=events.append) as session:
        yield tree.service("subagents"), session, events
