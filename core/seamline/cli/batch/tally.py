"""What a batch needs of a session's events, beyond its history."""

from typing import Any

from seamline._util.events import EventType
from seamline.sessions import Event, Sessions


class Tally:
    def __init__(self) -> None:
        self.cost = 0.0  # Without what is unknown.
        self.calls = 0
        self.refused = 0
        self.ending: dict[str, Any] = {}  # How the last turn ended, if it has.

    @staticmethod
    async def of(sessions: Sessions, id: str) -> "Tally":
        tally = Tally()
        async for event in sessions.read(id):
            tally.add(event)
        return tally

    def add(self, event: Event) -> None:
        self.cost += cost_of(event) or 0
        match event.type:
            case EventType.TOOL_CALL:
                self.calls += 1
            case EventType.TOOL_DENIED:
                self.refused += 1
            case EventType.TURN_START:
                self.ending = {}
            case EventType.TURN_END:
                self.ending = event.data


def cost_of(event: Event) -> float | None:
    """None is unknown."""
    if event.type in (EventType.ASSISTANT_MESSAGE, EventType.USAGE_EXTRA) or (
        event.type == EventType.TOOL_RESULT and "usage" in event.data
    ):
        cost: float | None = event.data.get("usage", {}).get("cost")
        return cost
    return 0
