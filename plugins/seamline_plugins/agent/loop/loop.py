import asyncio
import logging
from dataclasses import replace
from typing import Any

from seamline import Context, SeamlineError
from seamline.agent import Result, Step, Turn
from seamline.llm import Chunk, Reply, Request
from seamline.sessions import Session
from seamline_plugins.agent.loop.calls import refuse_calls, run_calls
from seamline_plugins.agent.loop.choice import Choice
from seamline_plugins.agent.loop.config import Config

OPENING = (
    "You are a capable assistant, working in the user's folder. Use your tools when the task needs them. Be brief."
)


class Loop:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    def model(self, session: Session) -> str | None:
        try:
            return Choice(self.ctx.llm, self.config, Turn(session, ())).resolved()
        except SeamlineError:  # The turn will say why.
            return None

    def request(self, session: Session, model: str | None) -> Request:
        choice = Choice(self.ctx.llm, self.config, Turn(session, (), model))
        return Request(**choice.address(), session=session, **self.config.options)

    async def run(self, turn: Turn) -> Result:
        session, history = turn.session, turn.session.history
        if history.turn_start:
            await end_turn(session, "aborted", SeamlineError("INTERRUPTED", "the process ended during this turn."))
        choice = Choice(self.ctx.llm, self.config, turn)
        session.append("turn/start", {"turn": history.turn + 1, "model": choice.name})
        session.append("user/message", {"content": [block.as_json() for block in turn.content]})
        try:
            with choice.explaining_its_loss():
                answer = await self.take_steps(session, await self.template(turn, choice))
        except asyncio.CancelledError:
            await end_turn(session, "aborted", SeamlineError("INTERRUPTED", "the turn was cancelled."))
            raise
        except Exception as cause:
            logging.getLogger("seamline").debug("the turn failed", exc_info=True)
            error = SeamlineError.of(cause)
            await end_turn(session, "failed", error)
            cut_answer = history.messages[-1].text if history.messages[-1].role == "assistant" else ""
            return Result.of(session, cut_answer, error)
        await end_turn(session, "completed")
        return Result.of(session, answer)

    async def take_steps(self, session: Session, template: Request) -> str:
        step = self.ctx.agent.chain("step", self.step)
        for number in range(1, self.config.max_steps + 1):
            if (tools := self.ctx.tools.specs(session)) != template.tools:  # The list may change in mid-turn.
                template = replace(template, tools=tools)
            reply: Reply = await step(Step(session, number, template, self.config.retries))
            if reply.finish == "length":
                raise SeamlineError("MAX_TOKENS", "the reply hit its output limit. Raise agent-loop.max_tokens.")
            if reply.finish == "stop":
                return reply.message.text
        advice = "Go on with another message or --continue, or raise --max-steps."
        raise SeamlineError("MAX_STEPS", f"there was no answer after {self.config.max_steps} steps. {advice}")

    async def step(self, step: Step) -> Reply:
        session, turn = step.session, step.session.history.turn

        def log(chunk: Chunk) -> None:
            session.append("assistant/chunk", {"turn": turn, "step": step.number, "chunk": chunk.as_json()})

        reply = await self.ctx.llm.complete(step.request, log, retries=step.retries)
        session.append("assistant/message", reply.as_json())
        if reply.finish == "length":
            refuse_calls(session, reply.message.tool_calls)
        else:
            await run_calls(self.ctx.tools, session, reply.message.tool_calls)
        return reply

    async def template(self, turn: Turn, choice: Choice) -> Request:
        opening = OPENING if self.config.system is None else self.config.system
        options: dict[str, Any] = self.config.options | {"thinking": turn.thinking or self.config.thinking}
        return Request(
            **choice.destination(),
            system="\n\n".join(filter(None, [opening, *await self.ctx.agent.prompt(turn.session)])),
            schema=turn.schema,
            session=turn.session,
            **options,
        )


async def end_turn(session: Session, outcome: str, error: SeamlineError | None = None) -> None:
    for call_id in list(session.history.open_calls):
        session.log_interruption(call_id)
    failure = {"error": {"code": error.code, "message": error.message}} if error else {}
    spent = {"usage": session.history.turn_usage.figures(), "session_usage": session.history.usage.figures()}
    session.append("turn/end", {"outcome": outcome, **failure, **spent})
    await session.sync()
