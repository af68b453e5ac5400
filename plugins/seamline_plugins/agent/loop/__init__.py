"""The agent loop: asks the model, runs the tools that the model calls, and repeats until the model answers."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any

from seamline import Context, Finding, Power, SeamlineError, hookimpl
from seamline._util import event_types, logger
from seamline.agent import AgentConfig, Result, Step, Turn
from seamline.llm import Chunk, Reply, Request, Thinking
from seamline.sessions import Session
from seamline_plugins.agent.loop.calls import refuse_calls, run_calls
from seamline_plugins.agent.loop.selection import ADHOC_WITHOUT_ID, ModelSelection

inject = ["agent", "llm", "tools"]
Config = AgentConfig

OPENING = (
    "You are a capable assistant, working in the user's folder. Use your tools when the task needs them. Be brief."
)


class Loop:
    def __init__(self, ctx: Context, config: AgentConfig) -> None:
        self.ctx = ctx
        self.config = config
        self.settings = ctx.agent.carry(config, *config.carried())

    def model(self, session: Session) -> str | None:
        try:
            return ModelSelection(self.ctx.llm, self.config, Turn(session, ())).full_name()
        except SeamlineError:  # The turn will report the error.
            return None

    def thinking(self, session: Session, model: str | None) -> Thinking | None:
        return self.config.thinking_for(session, self.ctx.llm, lambda: self.request(session, model))

    def request(self, session: Session, model: str | None) -> Request:
        selection = ModelSelection(self.ctx.llm, self.config, Turn(session, (), model))
        return Request(**selection.request_fields(), session=session, **self.settings(session).options)

    def obstacle(self, route: str) -> str | None:
        return self.ctx.llm.obstacle(route)

    async def run(self, turn: Turn) -> Result:
        session, history = turn.session, turn.session.history
        selection = ModelSelection(self.ctx.llm, self.config, turn)
        if not turn.has_begun:
            chosen = {"model": selection.name, "thinking": turn.thinking, "answer_schema": turn.schema}
            await session.begin_turn(turn.content, {key: value for key, value in chosen.items() if value is not None})
        try:
            with selection.explain_missing_model():
                answer = await self.take_steps(turn, await self.build_template(turn, selection))
        except GeneratorExit:  # The event loop has closed, so nothing can be awaited.
            raise
        except BaseException as cause:  # A plugin may call sys.exit(), or raise a CancelledError of its own.
            task = asyncio.current_task()
            was_cancelled = isinstance(cause, asyncio.CancelledError) and task and task.cancelling()
            if was_cancelled or isinstance(cause, KeyboardInterrupt):
                await session.end_turn("aborted", SeamlineError("INTERRUPTED", "the turn was cancelled."))
                raise
            logger.debug("the turn failed", exc_info=True)
            error = SeamlineError.of(cause)
            await session.end_turn("failed", error)
            partial_answer = history.messages[-1].text if history.messages[-1].role == "assistant" else ""
            return Result.of(session, partial_answer, error)
        await session.end_turn("completed")
        return Result.of(session, answer)

    async def take_steps(self, turn: Turn, template: Request) -> str:
        session, verdicts = turn.session, dict[str, str | None]()

        async def validate(answer: str) -> str | None:
            if turn.validate and answer not in verdicts:  # Middleware may have validated it already.
                verdicts[answer] = await turn.validate(answer)
            return verdicts.get(answer)

        step, config = self.ctx.agent.chain("step", self.step), self.settings(session)
        for number in range(session.history.steps + 1, config.max_steps + 1):
            if (tools := self.ctx.tools.specs(session)) != template.tools:  # The list may change in mid-turn.
                template = replace(template, tools=tools)
            reply: Reply = await step(Step(session, number, template, config.retries, turn.validate and validate))
            if reply.finish == "length":
                raise SeamlineError("MAX_TOKENS", "the reply hit its output limit. Raise agent-loop.max_tokens.")
            if reply.finish == "stop":
                if reason := await validate(reply.message.text):
                    raise SeamlineError("BAD_OUTPUT", f"the answer was refused: {reason}")
                return reply.message.text
        advice = "Send another message or use --continue, or raise --max-steps."
        raise SeamlineError("MAX_STEPS", f"there was no answer after {config.max_steps} steps. {advice}")

    async def step(self, step: Step) -> Reply:
        session, turn = step.session, step.session.history.turn

        def log(chunk: Chunk) -> None:
            session.append(event_types.ASSISTANT_CHUNK, {"turn": turn, "step": step.number, "chunk": chunk.as_json()})

        reply = await self.ctx.llm.complete(step.request, log, retries=step.retries)
        reply = self.ctx.tools.repair(session, reply)
        session.append(event_types.ASSISTANT_MESSAGE, reply.as_json())
        if reply.finish == "length":
            refuse_calls(session, reply.message.tool_calls)
        else:
            await run_calls(self.ctx.tools, session, reply.message.tool_calls)
        return reply

    async def build_template(self, turn: Turn, selection: ModelSelection) -> Request:
        config = self.settings(turn.session)
        opening = OPENING if config.system is None else config.system
        options: dict[str, Any] = config.options | {"thinking": turn.thinking or config.thinking}
        selection.announce()
        return Request(
            **selection.request_fields(),
            system="\n\n".join(filter(None, [opening, *await self.ctx.agent.prompt(turn.session)])),
            schema=turn.schema,
            session=turn.session,
            **options,
        )


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    ctx.agent.register(["loop"], Loop(ctx, config))
    ctx.declare_powers([Power("model", config.model, setting="model", through="llm")])

    @ctx.doctor
    def run_doctor_check(session: Session) -> AsyncIterator[Finding]:
        from seamline_plugins.agent.loop.doctor import check_model

        return check_model(ctx.llm, config)

    @ctx.warn_if
    def warn_of_unknown_model() -> str | None:
        try:
            ctx.llm.resolve(config.model, by_credential=False)
        except SeamlineError as error:
            if error.code == "MODEL_NOT_FOUND" and config.model != ADHOC_WITHOUT_ID:
                return f'no route of this profile has its model, "{config.model}".'
        return None
