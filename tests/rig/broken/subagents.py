"""Broken providers of `subagents`."""

import asyncio
from contextlib import suppress
from pathlib import Path

from rig.broken.registry import breaks
from seamline import SeamlineError
from seamline_plugins.subagents.children import child, role


class Child(child.ChildAgent):
    suite = "SubagentsSuite"
    model = "suite/test-model"
    drops = ()  # Options that it declares, and does not pass on.

    @classmethod
    def install(cls, ctx, config):
        cls(ctx, role.Config(), inherits=False).register()

    async def run(self, job):
        job.options = job.options.model_copy(update=dict.fromkeys(self.drops))
        return await super().run(job)


@breaks("a_task_with_a_tool_call_is_done_and_seen", "(the answer, the file)")
class Narrates(Child):
    async def run(self, job):
        return "I will run a command." + await super().run(job)


@breaks("a_resumed_session_remembers", "not shown the first task")
class StartsAfresh(Child):
    drops = ["resume"]


@breaks("an_unknown_session_is_a_failure", "('completed', 1)")
class TakesAnyId(StartsAfresh):
    pass


@breaks("a_refused_key_is_a_failure", "('completed', None)")
class ExitsWithZero(Child):
    async def run(self, job):
        with suppress(SeamlineError):
            return await super().run(job)


@breaks("a_cancellation_leaves_nothing_running", "its command still runs")
class ShieldsItsWork(Child):
    async def run(self, job):
        return await asyncio.shield(super().run(job))


@breaks("what_is_not_approved_is_not_done", "the file that its command writes")
class NeverAsks(Child):
    async def run(self, job):
        Path("out.txt").write_text("heron")


@breaks("the_options_that_it_declares_reach_the_model", "no sign of system")
class DropsThePrompt(Child):
    drops = ["system"]


@breaks("the_thinking_level_reaches_the_model", "low and high both sent")
class DropsTheLevel(Child):
    drops = ["thinking"]


@breaks("the_turn_limit_is_a_failure", "(None, False)")
class IgnoresMaxTurns(Child):
    drops = ["max_turns"]
