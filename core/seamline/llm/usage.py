from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(slots=True)
class Usage:
    """Counts of tokens, and what they cost. Two can be added."""

    input: int = 0  # Without cached tokens.
    output: int = 0  # With reasoning.
    cache_read: int = 0
    cache_write: int = 0
    cost: float | None = None  # In US dollars. None is unknown.

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    @property
    def total(self) -> int:
        return self.input + self.output + self.cache_read + self.cache_write

    @staticmethod
    def from_figures(figures: dict[str, Any]) -> Usage:
        """Passes over what a later release may have added."""
        return Usage(**{name: figures[name] for name in Usage.__slots__ if name in figures})

    def figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__slots__}

    def as_json(self) -> dict[str, Any]:
        return {"type": "usage", **self.figures()}
