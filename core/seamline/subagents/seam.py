import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from seamline._kernel.registry import Seam
from seamline._util import logger
from seamline._util.errors import SeamlineError
from seamline._util.events import EventType
from seamline.sessions import Permit, Session
from seamline.subagents.events import Outcome, Progress
from seamline.subagents.job import Job
from seamline.subagents.options import AgentInfo, Defaults, Options


class Subagent(Protocol):
    """It may also have `describe`, `obstacle` and `list_models`, as `Subagents` has them."""

    async def run(self, job: Job) -> str | None:
        """Emit events, and return the answer, or None if that is `job.answer`. A failure is a `SeamlineError`.

        On cancellation, which is also how a timeout arrives, end all that was started before leaving.
        """


class Subagents(Seam[Subagent]):
    requires = ("run",)
    events = guarded = ("run",)
    routed = True
    may_be_empty = True

    async def run(
        self,
        session: Session,
        agent: str,
        task: str,
        options: Options | None = None,
        *,
        on_event: Callable[[Progress], object] | None = None,
        is_approved: bool = False,
    ) -> Outcome:
        """A failure or a timeout is an outcome. All is logged in `session`, and what is spent counts in its turn.

        `is_approved` is for an agent that the user has named. A rule can still deny it.
        """
        info = self.describe(agent)
        if not task.strip():
            raise SeamlineError("USAGE", f"the task is empty. Say what {agent} should do.")
        job = Job(agent, task, _merged(info.defaults or Defaults(), options or Options()), session, on_event)
        job._log(EventType.SUBAGENT_START, task=task, options=list(job.options.given()))

        async def start(job: Job) -> str | None:
            concern = None if is_approved else info.concern
            await session.permit(Permit("tool", f"subagent__{agent}", concern, detail=job.task))
            return await job._timed(self.adapter(agent).run(job))

        outcome = None
        try:
            _drop_unhonoured(job, info)
            if obstacle := await self.obstacle(session, agent):
                raise SeamlineError("UNAVAILABLE", obstacle)
            outcome = job._outcome("completed", await self.chain("run", start)(job))
        except Exception as cause:
            logger.debug("%s failed", agent, exc_info=True)
            error = SeamlineError.of(cause)
            outcome = job._outcome("timeout" if error.code == "TIMEOUT" else "failed", error=error)
        finally:
            job._log(EventType.SUBAGENT_END, **(outcome or job._outcome("cancelled")).as_json())
        return outcome

    def describe(self, agent: str) -> AgentInfo:
        declared = getattr(self.adapter(agent), "describe", None)
        if not isinstance(info := declared(agent) if declared else AgentInfo(), AgentInfo):
            raise SeamlineError("BAD_PLUGIN", f'describe of "{agent}" must return a seamline.subagents.AgentInfo.')
        return info

    async def obstacle(self, session: Session, agent: str) -> str | None:
        """Why it cannot take a task in the session's world, with the remedy. None if it is installed and ready."""
        declared = getattr(self.adapter(agent), "obstacle", None)
        found: str | None = await declared(session, agent) if declared else None
        return found

    async def obstacles(self, session: Session, agents: Sequence[str]) -> dict[str, str | None]:
        """Of several agents, side by side."""
        asked = [asyncio.create_task(self.obstacle(session, agent)) for agent in agents]
        await asyncio.gather(*asked, return_exceptions=True)  # None is left running if one fails.
        return {agent: task.result() for agent, task in zip(agents, asked, strict=True)}

    async def list_models(self, session: Session, agent: str) -> Sequence[str] | None:
        """What its option `model` takes. None if it cannot tell."""
        declared = getattr(self.adapter(agent), "list_models", None)
        models: Sequence[str] | None = await declared(session, agent) if declared else None
        return models


def _merged(defaults: Defaults, options: Options) -> Options:
    joined = {
        "mcp_servers": defaults.mcp_servers | options.mcp_servers,
        "extra_args": defaults.extra_args + options.extra_args,
        "skills": sorted({*defaults.skills, *options.skills}),
    }
    return Options(**defaults.given() | options.given() | joined, strict=defaults.strict or options.strict)


def _drop_unhonoured(job: Job, info: AgentInfo) -> None:
    reasons = info.lacking(job.options)
    for name, reason in reasons.items():
        job.ignore(name, reason)
    job.options = job.options.model_copy(update={name: Options.model_fields[name].get_default() for name in reasons})
