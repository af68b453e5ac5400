"""What can be undone of one turn, with the files as they are now."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from seamline.checkpoints.changes import Change
from seamline.checkpoints.steps import LeftAlone, Step, plan_step
from seamline.checkpoints.turns import Call, Turn
from seamline.checkpoints.world import world_of
from seamline.fs import Fs
from seamline.sessions import Session


@dataclass
class Plan:
    turn: Turn
    calls: list[Call]  # Those whose effects stay.
    steps: list[Step] = field(default_factory=list)
    left: list[tuple[Change, str]] = field(default_factory=list)  # The first write to a file, and why it stays.


async def plan_turn(turn: Turn, session: Session, handles: list[Fs], is_read_only: Callable[[str], bool]) -> Plan:
    plan = Plan(turn, turn.other_calls(is_read_only))
    made = {(write.world, folder) for writes in turn.writes.values() for write in writes for folder in write.folders}
    for writes in turn.changes_left():
        first = writes[0]
        try:
            step = await plan_step(await world_of(first, handles, session), writes)
        except LeftAlone as reason:
            plan.left.append((first, str(reason)))
            continue
        if step:
            above = map(str, PurePosixPath(first.path).parents) if step.removes else ()
            step.change.folders = [folder for folder in above if (first.world, folder) in made]
            plan.steps.append(step)
    return plan
