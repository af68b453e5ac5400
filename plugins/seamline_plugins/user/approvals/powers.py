"""What the rules and the mode do to the agent's powers. This mirrors `Approvals.check_permit`, for `seamline reach`."""

from collections.abc import Iterator

from seamline._util.powers import COMMANDS, Kind
from seamline._util.powers.matching import allowed_targets, covers, overlaps
from seamline.powers import Power
from seamline_plugins.user.approvals.rules import Rules

KINDS: tuple[Kind, ...] = "command", "read", "write", "tool"


def denials(deny: Rules) -> Iterator[Power]:
    for kind in KINDS:
        for index, rule in enumerate(getattr(deny, kind)):
            yield Power(kind, rule, "denied", ("deny", kind, index), tools=(), through="sessions")


def decide(power: Power, mode: str, allow: Rules, is_routine: bool) -> Iterator[Power]:
    """Yield what becomes of a power that needs approval. `is_routine` is for a command in a confined world."""
    power = power._replace(is_decided=True)
    if is_routine and power.by == COMMANDS and power.kind == "command":
        yield power._replace(gate="unasked")
    elif mode == "all" and not (power.kind == "network" and power.confined):  # A list of hosts still holds.
        yield power._replace(gate="unasked", setting="mode")
    else:
        parts = list(_allowed_parts(power, allow))
        if whole := next((each for each in parts if each.target == power.target), None):
            yield whole
        else:
            yield power._replace(gate="denied", setting="mode") if mode == "none" and power.gate == "asks" else power
            yield from parts


def _allowed_parts(power: Power, allow: Rules) -> Iterator[Power]:
    """A power of another kind, such as a fetch's network, is approved with the tool that asks for it."""
    kind = power.kind if power.kind in KINDS else "tool"
    asked = [power] if kind == power.kind else [Power("tool", name.lstrip("*")) for name in power.tools or ()]
    for index, text in enumerate(getattr(allow, kind)):
        rule = Power(kind, text, through="sessions", workspace=power.workspace)
        allowed = power._replace(gate="unasked", setting=("allow", kind, index))
        if any(covers(rule, each) for each in asked):
            yield allowed
        elif kind == power.kind:
            yield from (allowed._replace(target=target) for target in allowed_targets(rule, power))
        elif any(overlaps(rule, each) for each in asked):
            yield allowed
