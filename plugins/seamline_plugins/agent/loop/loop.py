import asyncio
import logging

from seamline import Context, SeamlineError
from seamline.agent import Result, Step, Turn
from seamline.llm import Reply, Request
from seamline.sessions import Session
from seamline_plugins.agent.loop.calls import refuse_calls, run_calls
from seamline_plugins.agent.loop.config import Config
from seamline_plugins.agent.loop.retry import ask_with_retries

OPENING = (
    "You are a capable assistant, working in the user's folder. Use your tools when the task needs them. Be brief."
)


class Loop:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config

    async def run(self, turn: Turn) -> Result:
        session, history = turn.session, turn.session.history
        if history.turn_start:
            await end_turn(session, "aborted", SeamlineError("INTERRUPTED", "the process ended during this turn."))
        model = turn.model or self.config.model_after(history.model)
        if not turn.model and model != self.config.model and not self.config.model.endswith("/"):
            logging.getLogger("seamline").info("This session keeps its model, %s. --model changes it.", model)
        session.append("turn/start", {"turn": history.turn + 1, "model": model})
        session.append("user/message", {"content": [block.as_json() for block in turn.content]})
        try:
            answer = await self.take_steps(session, await self.template(session, model))
        except asyncio.CancelledError:
            await end_turn(session, "aborted", SeamlineError("INTERRUPTED", "the turn was cancelled."))
            raise
        except Exception as cause:
            logging.getLogger("seamline").debug("the turn failed", exc_info=True)
            error = cause if isinstance(cause, SeamlineError) else unexpected(cause)
            await end_turn(session, "failed", error)
            cut_answer = history.messages[-1].text if history.messages[-1].role == "assistant" else ""
            return Result(cut_answer, history.turn_usage, session.id, "failed", error)
        await end_turn(session, "completed")
        return Result(answer, history.turn_usage, session.id)

    async def take_steps(self, session: Session, template: Request) -> str:
        step = self.ctx.agent.chain("step", self.step)
        for number in range(1, self.config.max_steps + 1):
            reply: Reply = await step(Step(session, number, template))
            if reply.finish == "length":
                raise SeamlineError("MAX_TOKENS", "the reply hit its output limit. Raise agent-loop.max_tokens.")
            if reply.finish == "stop":
                return reply.message.text
        advice = "Go on with --continue, or raise --max-steps."
        raise SeamlineError("MAX_STEPS", f"there was no answer after {self.config.max_steps} steps. {advice}")

    async def step(self, step: Step) -> Reply:
        reply = await ask_with_retries(self.ctx.llm, step, self.config.retries)
        step.session.append("assistant/message", reply.as_json())
        if reply.finish == "length":
            refuse_calls(step.session, reply.message.tool_calls)
        else:
            await run_calls(self.ctx.tools, step.session, reply.message.tool_calls)
        return reply

    async def template(self, session: Session, name: str) -> Request:
        config = self.config
        route, model = await self.ctx.llm.resolve(name)
        keyed_route = route if name == config.model else config.model.partition("/")[0]
        sections = [OPENING if config.system is None else config.system, *await self.ctx.agent.prompt(session)]
        return Request(
            route=route,
            model=model,
            system="\n\n".join(filter(None, sections)),
            tools=self.ctx.tools.specs(),
            temperature=config.temperature,
            max_tokens=config.max_tokens,
            thinking=config.thinking,
            session=session,
            idle_timeout=config.idle_timeout,
            api_keys={keyed_route: config.api_key.get_secret_value()} if config.api_key else {},
        )


async def end_turn(session: Session, outcome: str, error: SeamlineError | None = None) -> None:
    for call_id in list(session.history.open_calls):
        session.log_interruption(call_id)
    failure = {"error": {"code": error.code, "message": error.message}} if error else {}
    session.append("turn/end", {"outcome": outcome, **failure, "usage": session.history.turn_usage.figures()})
    await session.sync()


def unexpected(cause: Exception) -> SeamlineError:
    error = SeamlineError("INTERNAL", f"{type(cause).__name__}: {cause}. --debug shows the traceback.")
    error.__cause__ = cause
    return error
