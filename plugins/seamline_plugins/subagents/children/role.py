"""A child's role: the prompt, tools and limits in which the child differs from the profile's own agent."""

import fnmatch
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Annotated, Self

from pydantic import Field

from seamline import Context, Grants, SeamlineError
from seamline.agent import Step
from seamline.llm import Reply, Thinking
from seamline.sessions import Denied, Permit, Session
from seamline.subagents import Defaults, Job


class Config(Defaults):
    description: str | None = Field(None, description="Describes this agent to the model.")
    tools: Annotated[list[str], Grants()] = Field(
        ["*"], description="Globs of the tools that the child gets. Its subagents have their own."
    )
    read_only: Annotated[bool, Grants((True, False))] = Field(
        False, description="Forbid the child and all its subagents to change anything."
    )


@dataclass(frozen=True)
class Role:
    ctx: Context  # The row whose middleware enforces the role.
    prompt: str = ""
    tools: tuple[list[str], ...] = ()  # A tool must match a glob in every list.
    read_only: bool = False
    thinking: Thinking | None = None
    max_turns: int | None = None

    @classmethod
    async def for_job(cls, ctx: Context, config: Config, job: Job, inherits: bool) -> Self:
        """Build a child's role. A fork starts from its parent's role, and every child inherits `read_only`."""
        options, parent = job.options, _role_of(job.session) or cls(ctx)
        base = parent if inherits else cls(ctx)
        skills = [(await (await ctx.skills.find(job.session, name)).read()).content for name in options.skills]
        prompts = [base.prompt, options.system, *(text.decode("utf-8-sig", "replace") for text in skills)]
        return cls(
            ctx,
            "\n\n".join(filter(None, prompts)),
            (*base.tools, config.tools),
            parent.read_only or config.read_only,
            options.thinking or base.thinking,
            options.max_turns,
        )

    def assign_to(self, child: Session) -> None:
        child.memo(Role, list[Role]).append(self)
        self.ctx.tools.narrow(child, self.offers)

    def offers(self, tool: str) -> bool:
        """Return whether the child gets a tool. `read_only` hides tools that can write, as some ask for no permit."""
        is_harmless = self.ctx.tools.is_read_only(tool) or tool == f"{self.ctx.tools.prefix}subagent"
        is_listed = all(any(fnmatch.fnmatchcase(tool, glob) for glob in globs) for globs in self.tools)
        return is_listed and (is_harmless or not self.read_only)


def enforce_roles(ctx: Context, config: Config) -> None:
    """Register the middleware that applies the roles of this row's children."""

    def own_role(session: Session) -> Role | None:
        role = _role_of(session)
        return role if role and role.ctx is ctx else None

    def prompt(session: Session) -> str | None:
        role = own_role(session)
        return role.prompt if role else None

    async def limit_step(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        if not (role := own_role(step.session)):
            return await next(step)
        if role.max_turns and step.number > role.max_turns:
            raise SeamlineError("MAX_STEPS", f"there was no answer after {role.max_turns} steps. Raise max_turns.")
        template = replace(step.template, thinking=role.thinking or step.template.thinking)
        return await next(replace(step, template=template))

    def refuse_if_read_only(session: Session | None) -> None:
        if session and (role := own_role(session)) and role.read_only:
            raise Denied(f'Not allowed: "{session.agent}" may only read.')

    async def guard(permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        if permit.action in ("write", "command"):
            refuse_if_read_only(permit.session)
        return await next(permit)

    async def guard_subagents(job: Job, next: Callable[[Job], Awaitable[str | None]]) -> str | None:
        if ctx.subagents.describe(job.agent).concern:  # Such an agent acts without asking for permits.
            refuse_if_read_only(job.session)
        return await next(job)

    @ctx.warn_if
    def check_tools() -> str | None:
        """Warn of globs that match no tool. Skip globs with "__", whose tools may be found only at start-up."""
        unmatched = [glob for glob in config.tools if "__" not in glob and not fnmatch.filter(ctx.tools.routes, glob)]
        message = f"tools has {', '.join(unmatched)}, which matches no tool. There are: {', '.join(ctx.tools.routes)}."
        return message if unmatched and unmatched != ["*"] else None

    ctx.agent.add_prompt(prompt)
    ctx.on("agent/step", limit_step)
    ctx.on("sessions/permit", guard)
    ctx.on("subagents/run", guard_subagents)


def _role_of(session: Session) -> Role | None:
    return next(iter(session.memo(Role, list[Role])), None)
