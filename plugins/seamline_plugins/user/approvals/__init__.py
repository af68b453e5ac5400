"""Decides permits by the rules, and otherwise asks the user. A deny rule overrides even `--approve all`."""

import fnmatch
import os
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from seamline import Context, Grants, PluginConfig, Power, hookimpl
from seamline._util import logger
from seamline.agent import Step
from seamline.llm import Reply, ToolResult
from seamline.sessions import Denied, DeniedPaths, Permit, Session
from seamline.text import one_line
from seamline.tools import Call
from seamline.user import Question
from seamline_plugins.user.approvals import powers
from seamline_plugins.user.approvals.rules import Rules

if TYPE_CHECKING:
    from seamline_plugins.user.approvals.review import CommandReview

inject = ["agent", "sessions", "tools", "user"]

_VERBS = {"read": "read", "write": "write", "command": "run", "tool": "use", "network": "reach"}
_SESSION_ANSWER = "session"


class Config(PluginConfig):
    mode: Annotated[Literal["ask", "all", "none"], Grants(("none", "ask", "all"))] = Field(
        "ask", description="What to do when no rule applies: ask the user, allow all, or allow none."
    )
    allow: Annotated[Rules, Grants(beats="mode")] = Field(
        default_factory=Rules.model_construct, description="Actions that need no approval."
    )
    deny: Rules = Field(default_factory=Rules.model_construct, description="Actions that are always refused.")


class Approvals:
    def __init__(self, ctx: Context, config: Config) -> None:
        self.ctx = ctx
        self.config = config
        # A fleet's caller sends even its default mode, so that a worker's "all" never replaces the caller's "ask".
        carried = {"mode": config.mode, "allow": config.allow.expand_home(), "deny": config.deny.expand_home()}
        self.settings = ctx.agent.carry(config.model_copy(update=carried), *carried)
        self.is_enforced_in = ctx.sessions.deny_paths(self.denied_paths)

    def register(self, decide: Callable[[Power], Iterable[Power]] | None = None) -> None:
        self.ctx.on("sessions/permit", self.check_permit)
        self.ctx.on("tools/call", self.check_tool)
        self.ctx.on("agent/step", self.hide_denied_tools)
        self.ctx.declare_powers(lambda: powers.denials(self.config.deny), decide=decide)

    def decide_power(self, power: Power) -> Iterable[Power]:
        is_routine = bool(power.confined) and (self.is_enforced_in(power.world) or not self.config.deny.has_paths)
        return powers.decide(power, self.config.mode, self.config.allow, is_routine)

    def denied_paths(self, session: Session) -> DeniedPaths:
        workspace = os.path.realpath(session.cwd)
        rules = (*self.config.deny.as_denied_paths(workspace), *self.settings(session).deny.as_denied_paths(workspace))
        return DeniedPaths({(rule.action, os.path.expanduser(rule.text)): rule for rule in rules}.values())

    async def check_permit(self, permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        assert permit.session
        settings, review = self.settings(permit.session), self.check_deny_rules(permit)
        granted = await next(permit)  # This comes before any approval, so that a later guard can still refuse.
        if review and isinstance(granted, bool) and (doubt := await review.find_doubt()):
            # Neither `--approve all` nor a sandbox approves a line that a rule might deny.
            granted = await self.ask(permit.session, replace(permit, concern=doubt), is_in_doubt=True)
        elif granted is False:
            # A list of hosts holds with `--approve all`, or else listing one host would open them all.
            granted = settings.mode == "all" and permit.action != "network"
            granted = granted or await self.decide(permit.session, permit, review, settings)
        if review and granted is True:
            review.remember_folders()
        return granted

    def check_deny_rules(self, permit: Permit) -> "CommandReview | None":
        """Raise if a rule denies the permit. Return the further checks of a command, if some rule can apply to it."""
        assert permit.session
        settings = self.settings(permit.session)  # A worker applies the caller's rules as well as its own.
        if rule := self.config.deny.find_denying_rule(permit) or settings.deny.find_denying_rule(permit):
            raise Denied(f'Not allowed to {_describe(permit)}: the rule "{rule}" denies it. Do not try another way.')
        allow, deny = [self.config.allow, settings.allow], [self.config.deny, settings.deny]
        has_rules = any(rules.command for rules in allow + deny) or any(rules.has_paths for rules in deny)
        if permit.action != "command" or not has_rules:
            return None
        from seamline_plugins.user.approvals.review import CommandReview  # Most runs have no rules, and never load it.

        return CommandReview(self.ctx, permit, allow, deny, permit.confined and self.is_enforced_in(permit.world))

    async def decide(self, session: Session, permit: Permit, review: "CommandReview | None", settings: Config) -> bool:
        if permit.confined and not (review and review.has_unenforced_paths):
            return True
        if self.config.allow.allows(permit) or settings.allow.allows(permit):
            if not (review and (concern := await review.find_concern())):
                return True
            return await self.ask(session, replace(permit, concern=concern), has_rule=True)
        if permit.confined:
            permit = replace(permit, concern="this world cannot hold commands to the deny rules for paths")
        return await self.ask(session, permit)

    async def check_tool(self, call: Call, next: Callable[[Call], Awaitable[ToolResult]]) -> ToolResult:
        """Apply `deny.tool` to every call, since most tools never ask for a permit."""
        if self.config.deny.tool or self.settings(call.session).deny.tool:
            await call.session.permit(Permit("tool", call.name, concern=None))
        return await next(call)

    async def hide_denied_tools(self, step: Step, next: Callable[[Step], Awaitable[Reply]]) -> Reply:
        """Leave denied tools out of the request, so that the model spends no tokens or steps on them."""
        if rules := [*self.config.deny.tool, *self.settings(step.session).deny.tool]:
            kept = [tool for tool in step.template.tools if not any(fnmatch.fnmatchcase(tool.name, r) for r in rules)]
            step = replace(step, template=replace(step.template, tools=kept))
        return await next(step)

    def check_tool_rules(self) -> str | None:
        """Warn of a misspelt deny rule, which matches no tool. Skip names with "__", since MCP tools appear later."""
        tools = self.ctx.tools.routes
        unmatched = [rule for rule in self.config.deny.tool if "__" not in rule and not fnmatch.filter(tools, rule)]
        warning = f"deny.tool has {', '.join(unmatched)}, which matches no tool. There are: {', '.join(tools)}."
        return warning if unmatched else None

    async def ask(self, session: Session, permit: Permit, *, has_rule: bool = False, is_in_doubt: bool = False) -> bool:
        approved: set[tuple[str | None, ...]] = session.root.memo(self, set)
        # A command is approved only for the terminal that its `detail` names. A tool is approved for any arguments.
        key = permit.world, permit.action, permit.target, permit.detail if permit.action == "command" else None
        if key in approved:
            return True
        if not permit.may_ask:
            return False
        answer = None
        if self.settings(session).mode != "none":
            target = "\n".join([permit.target.removesuffix("\n"), permit.detail]).rstrip("\n").replace("\n", "\n    ")
            where = f' in "{permit.world}"' if permit.world else ""
            who = f'the subagent "{permit.agent}"' if permit.agent else "the agent"
            text = f"Allow {who} to {_VERBS[permit.action]} this{where}? ({permit.concern})\n    {target}"
            question = Question(text, ["yes", _SESSION_ANSWER, "no"], is_approval=True)
            answer = await self.ctx.user.ask(session, question)
        if answer == _SESSION_ANSWER:
            approved.add(key)
        if answer in ("yes", _SESSION_ANSWER):
            return True
        if answer is not None:
            raise Denied(f"The user did not allow you to {_describe(permit)}.")
        if is_in_doubt:
            raise Denied(doubt_message(permit, f"{permit.concern}, and nobody has approved it"))
        rule = "" if has_rule or permit.syntax == "keys" else f"add a rule to {self.ctx.id}.allow.{permit.action}, or "
        if permit.action != "network":  # The world warns, since the fix is in its own settings.
            logger.warning("Refused to %s. To allow it, %spass --approve all.", _describe(permit), rule)
        raise Denied(f"Not allowed to {_describe(permit)}: {permit.concern}, and nobody has approved it.")


def doubt_message(permit: Permit, doubt: str) -> str:
    advice = "Unless it does what a rule denies, write it plainly, with each program spelt out."
    return f"Not allowed to {_describe(permit)}: {doubt}. {advice}"


def _describe(permit: Permit) -> str:
    return f"{_VERBS[permit.action]} `{one_line(permit.target)}`"


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    approvals = Approvals(ctx, config)
    approvals.register(approvals.decide_power)
    ctx.warn_if(approvals.check_tool_rules)
