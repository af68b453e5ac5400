"""What sets a child apart from the profile's own agent: its prompt, its tools and its limits."""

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

_ROLE = object()


class Config(Defaults):
    description: str | None = Field(None, description="What the model is told of this agent.")
    tools: Annotated[list[str], Grants()] = Field(
        ["*"], description="Globs of the tools that it is offered. Its subagents have their own."
    )
    read_only: Annotated[bool, Grants((True, False))] = Field(
        False, description="Whether it, and all its subagents, may change nothing."
    )


@dataclass(frozen=True)
class Role:
    ctx: Context  # Of the row whose middleware plays it.
    prompt: str = ""
    tools: tuple[list[str], ...] = ()  # A tool must match a glob of each.
    read_only: bool = False
    thinking: Thinking | None = None
    max_turns: int | None = None

    @classmethod
    async def of(cls, ctx: Context, config: Config, job: Job, inherits: bool) -> Self:
        """A fork starts from its parent's role. No child leaves a read-only one."""
        options, parent = job.options, _role(job.session) or cls(ctx)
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

    def give(self, child: Session) -> None:
        _roles(child).append(self)
        self.ctx.tools.narrow(child, self._offers)

    def _offers(self, tool: str) -> bool:
        """A tool that asks for no permit could change anything, so a read-only agent lacks it."""
        is_harmless = self.ctx.tools.is_read_only(tool) or tool == f"{self.ctx.tools.prefix}subagent"
        is_listed = all(any(fnmatch.fnmatchcase(tool, glob) for glob in globs) for globs in self.tools)
        return is_listed and (is_harmless or not self.read_only)


def play_roles(ctx: Context, config: Config) -> None:
    def own(session: Session | None) -> Role | None:
        role = _role(session) if session else None
        return role if role and role.ctx is ctx else None

    def prompt(session: Session) -> str | None:
        role = own(session)
        return role.prompt if role else None

    async def shape(step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        if not (role := own(step.session)):
            return await next(step)
        if role.max_turns and step.number > role.max_turns:
            raise SeamlineError("MAX_STEPS", f"there was no answer after {role.max_turns} steps. Raise max_turns.")
        template = replace(step.template, thinking=role.thinking or step.template.thinking)
        return await next(replace(step, template=template))

    def refuse_if_read_only(session: Session | None) -> None:
        if session and (role := own(session)) and role.read_only:
            raise Denied(f'Not allowed: "{session.agent}" may only read.')

    async def guard(permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        if permit.action in ("write", "command"):
            refuse_if_read_only(permit.session)
        return await next(permit)

    async def keep_to_children(job: Job, next: Callable[[Job], Awaitable[str | None]]) -> str | None:
        if ctx.subagents.describe(job.agent).concern:  # It would not ask for permits.
            refuse_if_read_only(job.session)
        return await next(job)

    @ctx.warn_if
    def unknown_tools() -> str | None:
        """A name with "__" in it may be discovered at start."""
        idle = [glob for glob in config.tools if "__" not in glob and not fnmatch.filter(ctx.tools.routes, glob)]
        there = f"There are: {', '.join(ctx.tools.routes)}."
        return f"tools has {', '.join(idle)}, which matches no tool. {there}" if idle and idle != ["*"] else None

    ctx.agent.add_prompt(prompt)
    ctx.on("agent/step", shape)
    ctx.on("sessions/permit", guard)
    ctx.on("subagents/run", keep_to_children)


def _role(session: Session) -> Role | None:
    return next(iter(_roles(session)), None)


def _roles(session: Session) -> list[Role]:
    return session.memo(_ROLE, list)
