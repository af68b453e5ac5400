"""Refuses to continue a session with more rights than it had, as when the user forgets a flag."""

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
        None, description="Allow a session to continue with more rights than it had."
    )


def _logged_restrictions(history: History) -> dict[str, Restriction]:
    if events := history.recall(EVENT):
        if events[-1]["format"] > FORMAT:
            raise SeamlineError("SESSION_FORMAT", "a later Seamline stored this session's rights. Upgrade Seamline.")
        return {name: Restriction(**each) for name, each in events[-1]["restrictions"].items()}
    # Logs of release 0.1.0 have their deny rules in another event, which does not name their source.
    rules = [rule.split(" ", 1) for each in history.recall("approvals/deny")[-1:] for rule in each["rules"]]
    flag = "the --profile or --patch that has the rule"
    home = os.path.expanduser("~/")
    names = (f"approvals.deny.{kind}: {text.replace(home, '~/', 1)}" for kind, text in rules)
    return dict.fromkeys(names, Restriction(None, flag, None))


def _lost_restrictions(
    before: dict[str, Restriction], now: dict[str, Restriction], old_files: set[str], files: set[str]
) -> Iterator[tuple[str, Restriction]]:
    """Yield the restrictions that this run lacks by accident. An edited file or a new flag counts as deliberate."""
    for name, old in before.items():
        new = now.get(name) or now.get(name.replace(": ~", f": {os.path.expanduser('~')}"))
        if old.file in files or old.flag == "config.yaml":  # This run reads the file, so a change is an edit.
            continue
        if old.grants is None:
            is_lost = new is None
        else:
            is_deliberate = new and new.flag and new.flag != "config.yaml" and new.file not in old_files
            is_lost = bool(new and new.is_looser_than(old) and not is_deliberate)
        if is_lost:
            yield name, old


@hookimpl
def apply(ctx: Context, config: Config) -> None:
    restrictions = cache(ctx.restrictions)

    async def check(turn: Turn, next: Callable[[Turn], Awaitable[Result]]) -> Result:
        if turn.has_begun or turn.session.ancestors:  # The calling process or session has checked.
            return await next(turn)
        history, now = turn.session.history, restrictions()
        before, given = _logged_restrictions(history), {name: each for name, each in now.items() if each.flag}
        if not (before or given):
            return await next(turn)
        files = {os.path.realpath(file) for file in ctx.sources if file.suffix != ".py"}
        old_files = {file for each in history.recall(EVENT)[-1:] for file in each["files"]}
        if not config.widen and (lost := dict(_lost_restrictions(before, now, old_files, files))):
            flags = " and ".join(dict.fromkeys(str(each.flag) for each in lost.values()))
            advice = f"Give {flags} again. To go on without, add --set {ctx.id}.widen=true"
            raise SeamlineError("USAGE", f"this session had limits that this run lacks: {'; '.join(lost)}. {advice}")
        if (given, files) != (before, old_files):
            logged = {name: each._asdict() for name, each in given.items()}
            turn.session.append(EVENT, {"format": FORMAT, "restrictions": logged, "files": sorted(files)})
        return await next(turn)

    ctx.on("agent/turn", check)
