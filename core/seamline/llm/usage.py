"""Token counts and cost."""

from __future__ import annotations

from dataclasses import dataclass

from seamline._util import Json


@dataclass(slots=True)
class Usage:
    """The tokens of one or more requests, and their cost. `+` adds two usages."""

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
    def from_figures(figures: Json) -> Usage:
        """The reverse of `figures`. Unknown keys are skipped, since a later release may have added them."""
        return Usage(**{name: figures[name] for name in Usage.__slots__ if name in figures})

    def figures(self) -> Json:
        """Return the fields as a dict, in the form that the log stores."""
        return {name: getattr(self, name) for name in self.__slots__}

    def as_json(self) -> Json:
        return {"type": "usage", **self.figures()}
