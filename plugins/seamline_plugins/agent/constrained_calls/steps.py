"""Takes a step with constrained calls."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import replace

from seamline import Context, SeamlineError
from seamline.agent import Step
from seamline.llm import Chunk, Finish, LlmError, ReasoningDelta, Reply, Request, ToolCallDelta, Usage
from seamline_plugins.agent.constrained_calls.edits import Plan
from seamline_plugins.agent.constrained_calls.offer import describe_tools, make_offer
from seamline_plugins.agent.constrained_calls.planner import Planner
from seamline_plugins.agent.constrained_calls.progress import PLANNED, SHELLS, Progress
from seamline_plugins.agent.constrained_calls.task_kind import TaskKind, ask_task_kind
from seamline_plugins.agent.constrained_calls.translation import FINISH, GIVE_UP, Decoder, encode_request, reply_schema

NextStep = Callable[[Step], Awaitable[Reply]]
NextStream = Callable[[Request], AsyncIterator[Chunk]]


class ConstrainedTurn:
    def __init__(self, ctx: Context, step: Step) -> None:
        self.ctx = ctx
        self.number = step.session.history.turn
        self.progress = Progress(step.session.history, ctx.tools)
        self.kind: TaskKind | None = None
        self.planner: Planner | None = None

    async def take_step(self, step: Step, next: NextStep, *, is_steered: bool) -> Reply:
        """`is_steered` says that a later message from the user may have changed the task."""
        ctx, names = self.ctx, {tool.name for tool in step.template.tools}
        if taken := names & {FINISH, GIVE_UP}:
            raise LlmError("UNSUPPORTED", f'constrained calls need the name "{taken.pop()}". Rename that tool.')
        self.progress.update()
        if is_steered or not step.session.history.asked or names.isdisjoint(("write", "edit", *SHELLS)):
            self.kind, self.planner = "other", None
        elif not self.kind:
            self.kind = await ask_task_kind(ctx.llm, step, self.progress)
            if names >= {"read", "write", "edit", "grep"} and (fs := ctx.service("fs", ctx.tools.branch)):
                self.planner = Planner(ctx.llm, fs, self.progress, self.kind)
        if self.planner and (plan := await self.planner.next_plan(step)):
            return await _make_calls(step, next, plan)
        kind = self.planner.kind if self.planner else self.kind
        offer = make_offer(step.request, self.progress, kind, bool(self.planner and self.planner.has_found_no_edit))
        decoder = Decoder(offer, is_json_answer=step.template.schema is not None or step.template.json_mode)

        def constrain(request: Request, next: NextStream) -> AsyncIterator[Chunk]:
            return decoder.decode(next(encode_request(request, describe_tools(request), reply_schema(offer))))

        reply = await next(replace(step, template=replace(step.template, middleware=constrain)))
        if decoder.has_given_up:
            advice = "Give it a hint, in another message or with --continue, or choose a larger model."
            raise SeamlineError("GAVE_UP", f"the model says that it cannot do the task. {advice}")
        return reply


async def _make_calls(step: Step, next: NextStep, plan: Plan) -> Reply:
    """Take a step whose reply is the plan, and needs no request. Guards and the log see ordinary calls."""

    async def reply(request: Request, next: NextStream) -> AsyncIterator[Chunk]:
        yield ReasoningDelta(plan.thought)
        history = step.session.history
        for number, (name, arguments) in enumerate(plan.calls):  # A replay must get the same ids.
            id = f"{PLANNED}{history.turn}_{history.steps}_{number}"
            yield ToolCallDelta(id, name, json.dumps(arguments, ensure_ascii=False))
        yield Usage(cost=0.0)
        yield Finish("stop")

    return await next(replace(step, template=replace(step.template, middleware=reply)))
