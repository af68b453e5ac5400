"""A trace that continues in another process."""

import asyncio
import contextvars
from dataclasses import replace

import pytest

from rig.agent import logged, patch
from rig.collector import Collector
from rig.fleet import do
from rig.tracing import CHAT, TURN
from seamline import Harness, hookimpl
from seamline.agent import Result, Turn
from seamline.llm import Request, Text
from seamline.scripted import ScriptedModel


class Fleet:
    """Stands in for a provider of `agent` that has its turns taken elsewhere: in a task with an empty context."""

    inject = ("agent", "llm", "sessions")
    workers = 2

    @hookimpl
    def apply(self, ctx):
        self.ctx = ctx
        ctx.agent.register(["fleet"], self)

    async def run(self, turn):
        turn.session.append("turn/start", {})
        for _ in range(self.workers):
            taking = self.ctx.agent.chain("turn", self.work)(replace(turn, has_begun=True))
            result = await asyncio.create_task(taking, context=contextvars.Context())
        turn.session.append("turn/end", {"outcome": "completed"})
        return result

    async def work(self, turn):
        reply = await self.ctx.llm.complete(Request(route="mock", model="m", system="12345678", session=turn.session))
        turn.session.append("assistant/message", reply.as_json())
        return Result.of(turn.session, "ok")


async def test_workers_continue_with_the_callers_trace_and_never_with_an_earlier_one(collector):
    fleet, profile = Fleet(), patch("plugins: [{name: sessions-jsonl}, {name: otel}]")
    harness = Harness(profile, plugins=[ScriptedModel("ok"), fleet])
    async with harness, fleet.ctx.sessions.open() as session:
        result = await fleet.ctx.agent.run(session, "go")
        fleet.workers = 1
        await fleet.run(Turn(session, [Text("from a caller that does not trace")]))

    assert collector.tree() == [TURN, ["take_turn", [CHAT], "take_turn", [CHAT]], TURN, [CHAT]]
    first = collector.spans[:5]
    for total in ("gen_ai.usage.input_tokens", "seamline.turn.input_tokens"):
        assert sum(span.attributes.get(total, 0) for span in first) == result.usage.input == 4
    [left] = logged(session.id, "otel/trace")
    assert left["turn"] == 1 and first[0].raw.trace_id.hex() in left["traceparent"]


@pytest.mark.long
@pytest.mark.needs("postgres", "temporal")
def test_a_turn_on_the_fleet_is_one_trace(fleet, box):
    with Collector() as collector:
        traced = "--patch", "otel", "--set", f"otel.endpoint={collector.endpoint}"
        worker = fleet.worker(*traced)
        box.run(*fleet.flags, *traced, do('glob {"pattern": "*"}'))
        worker.signal("SIGTERM")
        worker.process.wait(20)
    assert collector.tree() == [TURN, ["take_turn", [CHAT, "execute_tool glob", CHAT]]]
