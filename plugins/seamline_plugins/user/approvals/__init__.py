"""The approval policy: rules first, then the user. Deny beats everything, even `--approve all`."""

import fnmatch
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from seamline import Context, Grants, PluginConfig, hookimpl
from seamline._util import logger
from seamline.agent import Step
from seamline.llm import Reply, ToolResult
from seamline.sessions import Denied, DeniedPaths, Permit, Session
from seamline.text import one_line
from seamline.tools import Call
from seamline.user import Question
from seamline_plugins.user.approvals.rules import Rules

if TYPE_CHECKING:
    from seamline_plugins.user.approvals.review import Review

inject = ["agent", "sessions", "tools", "user"]

_VERBS = {"read": "read", "write": "write", "command": "run", "tool": "use"}
_FOR_THE_SESSION = "session"


class Config(PluginConfig):
    mode: Annotated[Literal["ask", "all", "none"], Grants(("none", "ask", "all"))] = Field(
        "ask", description="The answer where no rule gives one."
    )
    allow: Annotated[Rules, Grants(beats="mode")] = Field(
        default_factory=Rules.model_construct, description="What needs no approval."
    )
    deny: Rules = Field(default_factory=Rules.model_construct, description="What is refused, whatever else allows it.")


class Policy:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config
        # The default mode goes too, so that a worker's "all" never stands in for a caller's "ask".
        given = {"mode": config.mode, "allow": config.allow.from_this_home(), "deny": config.deny.from_this_home()}
        self.settings = ctx.agent.carry(config.model_copy(update=given), *given)
        self.is_enforced_in = ctx.sessions.deny_paths(self.denied_paths)

    def denied_paths(self, session: Session) -> DeniedPaths:
        workspace = os.path.realpath(session.cwd)
        rules = (*self.config.deny.paths(workspace), *self.settings(session).deny.paths(workspace))
        return DeniedPaths({(rule.action, os.path.expanduser(rule.text)): rule for rule in rules}.values())

    async def judge(self, permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        assert permit.session
        turns = self.settings(permit.session)  # On a worker, the caller's rules count beside its own.
        if rule := self.config.deny.denying(permit) or turns.deny.denying(permit):
            raise Denied(f'Not allowed to {_deed(permit)}: the rule "{rule}" denies it. Do not try another way.')
        review = self.review(permit, turns)
        granted = await next(permit)  # Before any yes of ours, so that a later guard still has its say.
        if review and isinstance(granted, bool) and (doubt := await review.doubt()):
            # No mode or sandbox says yes to what a rule may deny.
            granted = await self.ask(permit.session, replace(permit, concern=doubt), is_in_doubt=True)
        elif granted is False:
            granted = turns.mode == "all" or await self.decide(permit.session, permit, review, turns)
        if review and granted is True:
            review.note_folders()
        return granted

    def review(self, permit: Permit, turns: Config) -> "Review | None":
        """For a command, if any rule bears on commands."""
        allow, deny = [self.config.allow, turns.allow], [self.config.deny, turns.deny]
        if permit.action != "command" or not any(
            a.command or d.command or d.has_paths for a, d in zip(allow, deny, strict=True)
        ):
            return None
        from seamline_plugins.user.approvals.review import Review  # Most runs have no rules, and need not load it.

        return Review(self.ctx, permit, allow, deny, permit.confined and self.is_enforced_in(permit.world))

    async def decide(self, session: Session, permit: Permit, review: "Review | None", turns: Config) -> bool:
        if permit.confined and not (review and review.has_unenforced_paths):
            return True
        if self.config.allow.allows(permit) or turns.allow.allows(permit):
            if not (review and (concern := await review.concern())):
                return True
            return await self.ask(session, replace(permit, concern=concern), has_rule=True)
        if permit.confined:
            permit = replace(permit, concern="this world cannot hold commands to the deny rules for paths")
        return await self.ask(session, permit)

    async def check_tool(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """Most tools never ask for a permit, and a deny rule must hold for them too."""
        if self.config.deny.tool or self.settings(call.session).deny.tool:
            await call.session.permit(Permit("tool", call.name, concern=None))
        return await next(call)

    async def hide_denied_tools(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        """Or the model would pay for their descriptions, and spend steps on trying them."""
        if rules := [*self.config.deny.tool, *self.settings(step.session).deny.tool]:
            kept = [tool for tool in step.template.tools if not any(fnmatch.fnmatchcase(tool.name, r) for r in rules)]
            step = replace(step, template=replace(step.template, tools=kept))
        return await next(step)

    def unknown_tools(self) -> str | None:
        """A misspelt rule would deny nothing. A name with "__" in it may be discovered at start."""
        tools = self.ctx.tools.routes
        idle = [rule for rule in self.config.deny.tool if "__" not in rule and not fnmatch.filter(tools, rule)]
        return (
            f"deny.tool has {', '.join(idle)}, which matches no tool. There are: {', '.join(tools)}." if idle else None
        )

    async def ask(self, session: Session, permit: Permit, *, has_rule: bool = False, is_in_doubt: bool = False) -> bool:
        approved: set[tuple[str | None, ...]] = session.root.memo(self, set)
        # A command means something else on another terminal. A tool is approved with any arguments.
        same = permit.world, permit.action, permit.target, permit.detail if permit.action == "command" else None
        if same in approved:
            return True
        if not permit.may_ask:
            return False
        answer = None
        if self.settings(session).mode != "none":
            target = "\n".join([permit.target.removesuffix("\n"), permit.detail]).rstrip("\n").replace("\n", "\n    ")
            where = f' in "{permit.world}"' if permit.world else ""
            who = f'the subagent "{permit.agent}"' if permit.agent else "the agent"
            text = f"Allow {who} to {_VERBS[permit.action]} this{where}? ({permit.concern})\n    {target}"
            question = Question(text, ["yes", _FOR_THE_SESSION, "no"], is_approval=True)
            answer = await self.ctx.user.ask(session, question)
        if answer == _FOR_THE_SESSION:
            approved.add(same)
        if answer in ("yes", _FOR_THE_SESSION):
            return True
        if answer is not None:
            raise Denied(f"The user did not allow you to {_deed(permit)}.")
        if is_in_doubt:
            advice = "Unless it does what a rule denies, write it plainly, with each program spelt out."
            raise Denied(f"Not allowed to {_deed(permit)}: {permit.concern}, and nobody has approved it. {advice}")
        rule = "" if has_rule or permit.syntax == "keys" else f"add a rule to {self.ctx.id}.allow.{permit.action}, or "
        logger.warning("Refused to %s. To allow it, %spass --approve all.", _deed(permit), rule)
        raise Denied(f"Not allowed to {_deed(permit)}: {permit.concern}, and nobody has approved it.")


def _deed(permit: Permit) -> str:
    return f"{_VERBS[permit.action]} `{one_line(permit.target)}`"


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    policy = Policy(ctx, config)
    ctx.on("sessions/permit", policy.judge)
    ctx.on("tools/call", policy.check_tool)
    ctx.on("agent/step", policy.hide_denied_tools)
    ctx.warn_if(policy.unknown_tools)
