"""Refuses what its rules deny, and approves nothing. A policy's `deny` is enforced by this plugin."""

from collections.abc import Awaitable, Callable

from pydantic import Field

from seamline import Context, PluginConfig, hookimpl
from seamline.sessions import Denied, Permit
from seamline_plugins.user import approvals
from seamline_plugins.user.approvals.rules import Rules

inject = ["agent", "sessions", "tools"]


class Config(PluginConfig):
    deny: Rules = Field(default_factory=Rules.model_construct, description="Actions that are always refused.")


class DenyRules(approvals.Approvals):
    async def check_permit(self, permit: Permit, next: Callable[[Permit], Awaitable[bool]]) -> bool:
        review = self.check_deny_rules(permit)
        if review and (doubt := await review.find_doubt()):  # Nobody is asked, since nobody may lift these rules.
            raise Denied(approvals.doubt_message(permit, doubt))
        granted = await next(permit)
        if review and granted is True:
            review.remember_folders()
        return granted


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    DenyRules(ctx, approvals.Config(deny=config.deny)).register()
