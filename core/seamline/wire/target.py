from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from seamline.llm import LlmError, Model, Request, ThinkingSetting
from seamline.wire.reader import Reader

SHORTEST_REPLY = 256


@dataclass(frozen=True, eq=False, repr=False)
class Target:
    """The model that a request goes to."""

    route: str
    id: str
    model: Model
    compat: Any  # The route's, of the protocol's own class, with the model's flags over it.

    def thinking(self, request: Request) -> ThinkingSetting | None:
        """What the request's level stands for on this model."""
        return self.model.setting_for(request.thinking) if request.thinking else None

    def output_limit(self, asked: int, request: Request) -> int:
        """Some servers refuse a request whose prompt and output limit together pass the window.

        It never falls below an eighth of the window: an overflow is then compacted, where a cut reply would fail.
        """
        window = self.model.context_window
        room = max(window - request.rough_tokens() * 5 // 4, window // 8) if window else asked
        return min(asked, self.model.max_tokens or asked, max(room, SHORTEST_REPLY))

    def unsupported(self, what: str) -> LlmError:
        return LlmError("UNSUPPORTED", f"{self.route}/{self.id} cannot take {what}.")


@dataclass(frozen=True, eq=False, repr=False)
class Post:
    """A request in a protocol's own terms, and who reads the reply."""

    path: str  # After the base URL. It may have a query.
    body: dict[str, Any]
    reader: Reader
    headers: Mapping[str, str] = field(default_factory=dict)


def without_none(fields: dict[str, Any]) -> dict[str, Any]:
    """For a body, since strict servers refuse a null where a field was not asked for."""
    return {name: value for name, value in fields.items() if value is not None}
