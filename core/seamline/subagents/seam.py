"""The `subagents` seam, and the protocol that its providers implement."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Protocol

from seamline._kernel.registry import Seam
from seamline._util import event_types, logger
from seamline._util.errors import SeamlineError
from seamline.sessions import Permit, Session
from seamline.subagents.events import Outcome, Progress
from seamline.subagents.job import Job
from seamline.subagents.options import AgentInfo, Defaults, Options


class Subagent(Protocol):
    """What a provider implements. `describe`, `obstacle` and `list_models` are optional: see `Subagents`."""

    async def run(self, job: Job) -> str | None:
        """Run the task, and emit its events. Return the answer, or None to use `job.answer`.

        Raise `SeamlineError` on failure. A timeout arrives as a cancellation. When cancelled, end everything that was
        started before returning.
        """


class Subagents(Seam[Subagent]):
    """`ctx.subagents`. Each route is the name of an agent."""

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
        """Have `agent` do a task. A failure or a timeout is returned as an outcome, and is not raised.

        The events are logged in `session`, and the cost counts in its turn. Set `is_approved` if the user named the
        agent. A deny rule still applies.
        """
        info = self.describe(agent)
        if not task.strip():
            raise SeamlineError("USAGE", f"the task is empty. Say what {agent} should do.")
        job = Job(agent, task, _merge_options(info.defaults or Defaults(), options or Options()), session, on_event)
        job._log(event_types.SUBAGENT_START, task=task, options=list(job.options.given()))

        async def start(job: Job) -> str | None:
            concern = None if is_approved else info.concern
            await session.permit(Permit("tool", f"subagent__{agent}", concern, detail=job.task))
            return await job._run_with_timeouts(self.adapter(agent).run(job))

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
            job._log(event_types.SUBAGENT_END, **(outcome or job._outcome("cancelled")).as_json())
        return outcome

    def describe(self, agent: str) -> AgentInfo:
        method = getattr(self.adapter(agent), "describe", None)
        if not isinstance(info := method(agent) if method else AgentInfo(), AgentInfo):
            raise SeamlineError("BAD_PLUGIN", f'describe of "{agent}" must return a seamline.subagents.AgentInfo.')
        return info

    async def obstacle(self, session: Session, agent: str) -> str | None:
        """Return why the agent cannot run in the session's world, and how to fix that. None means it is ready."""
        if refusal := self.refusal(agent):
            return f"{refusal}."
        method = getattr(self.adapter(agent), "obstacle", None)
        found: str | None = await method(session, agent) if method else None
        return found

    async def obstacles(self, session: Session, agents: Sequence[str]) -> dict[str, str | None]:
        """Call `obstacle` for several agents concurrently."""
        tasks = [asyncio.create_task(self.obstacle(session, agent)) for agent in agents]
        await asyncio.gather(*tasks, return_exceptions=True)  # Leave no task running if one fails.
        return {agent: task.result() for agent, task in zip(agents, tasks, strict=True)}

    async def list_models(self, session: Session, agent: str) -> Sequence[str] | None:
        """Return the values that the agent's `model` option accepts, or None if the agent cannot list them."""
        method = getattr(self.adapter(agent), "list_models", None)
        models: Sequence[str] | None = await method(session, agent) if method else None
        return models

    def _may_run(self, agent: str) -> bool:
        """Return False if a policy or the profile rules the agent out, whatever is installed. This starts nothing."""
        method = getattr(self.adapter(agent), "_profile_obstacle", None)
        return not (self.refusal(agent) or (method and method(agent)))


def _merge_options(defaults: Defaults, options: Options) -> Options:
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
