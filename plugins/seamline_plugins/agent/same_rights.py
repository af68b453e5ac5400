"""Stops a session from going on with more rights than it had, because a flag was forgotten."""

import os
from collections.abc import Awaitable, Callable, Iterator
from functools import cache
from typing import Annotated

from pydantic import Field

from seamline import Context, Grants, PluginConfig, Restriction, SeamlineError, hookimpl
from seamline.agent import Result, Turn
from seamline.sessions import History

inject = ["agent"]

EVENT = "session/rights"
FORMAT = 1


class Config(PluginConfig):
    widen: Annotated[bool | None, Grants((None, False, True))] = Field(
        None, description="Whether a session may go on with more rights."
    )


def _logged(history: History) -> dict[str, Restriction]:
    if events := history.recall(EVENT):
        if events[-1]["format"] > FORMAT:
            raise SeamlineError("SESSION_FORMAT", "a later Seamline stored this session's rights. Upgrade Seamline.")
        return {name: Restriction(**each) for name, each in events[-1]["restrictions"].items()}
    # Logs from before this event have their deny rules in another, and do not say where those came from.
    rules = [rule.split(" ", 1) for each in history.recall("approvals/deny")[-1:] for rule in each["rules"]]
    flag = "the --profile or --patch that has the rule"
    home = os.path.expanduser("~/")
    names = (f"approvals.deny.{kind}: {text.replace(home, '~/', 1)}" for kind, text in rules)
    return dict.fromkeys(names, Restriction(None, flag, None))


def _forgotten(
    before: dict[str, Restriction], now: dict[str, Restriction], files: set[str]
) -> Iterator[tuple[str, Restriction]]:
    """A limit may go on purpose: its file was edited, or a flag that is new in this run says otherwise."""
    old_flags = {each.file for each in before.values() if each.file}
    for name, old in before.items():
        new = now.get(name) or now.get(name.replace(": ~", f": {os.path.expanduser('~')}"))
        if old.file in files:
            continue
        if old.grants is None:
            is_lost = new is None
        else:
            is_said = new and new.flag and new.flag != "config.yaml" and new.file not in old_flags
            is_lost = bool(new and new.is_looser_than(old) and not is_said)
        if is_lost:
            yield name, old


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    restrictions = cache(ctx.restrictions)

    async def check(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        if turn.has_begun or turn.session.ancestors:  # Its caller has checked.
            return await next(turn)
        before, now = _logged(turn.session.history), restrictions()
        if (
            before
            and not config.widen
            and (lost := dict(_forgotten(before, now, {*map(os.path.realpath, ctx.sources)})))
        ):
            flags = " and ".join(dict.fromkeys(str(each.flag) for each in lost.values()))
            advice = f"Give {flags} again. To go on without, add --set {ctx.id}.widen=true"
            raise SeamlineError("USAGE", f"this session had limits that this run lacks: {'; '.join(lost)}. {advice}")
        if (given := {name: each for name, each in now.items() if each.flag}) != before:
            logged = {name: each._asdict() for name, each in given.items()}
            turn.session.append(EVENT, {"format": FORMAT, "restrictions": logged})
        return await next(turn)

    ctx.on("agent/turn", check)
