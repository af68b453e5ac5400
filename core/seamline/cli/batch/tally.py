"""What a batch needs of a session's events, beyond its history."""

from typing import Any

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
            case "tool/call":
                self.calls += 1
            case "tool/denied":
                self.refused += 1
            case "turn/start":
                self.ending = {}
            case "turn/end":
                self.ending = event.data


def cost_of(event: Event) -> float | None:
    """None is unknown."""
    if event.type in ("assistant/message", "usage/extra") or (event.type == "tool/result" and "usage" in event.data):
        cost: float | None = event.data.get("usage", {}).get("cost")
        return cost
    return 0
