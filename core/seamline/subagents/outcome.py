from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from seamline._util.errors import SeamlineError
from seamline.llm import Usage

Status = Literal["completed", "failed", "timeout", "cancelled"]


@dataclass(frozen=True)
class Outcome:
    """How a task ended. Only the log ever sees one that was cancelled."""

    status: Status
    answer: str  # The text after its last tool call. After a failure, as far as it got.
    session_id: str | None
    usage: Usage
    _: KW_ONLY
    error: SeamlineError | None = None
    model: str | None = None
    ignored: Mapping[str, str] = field(default_factory=dict)  # The options that were not honoured, and why not.
    refused: Sequence[str] = ()  # What it was not allowed to do, and may have left undone.

    @property
    def caveat(self) -> str | None:
        """A sentence on what was refused, if anything was."""
        if not self.refused:
            return None
        return f"These were refused, so the work may be incomplete: {'; '.join(self.refused[:20])}"

    def as_json(self) -> dict[str, Any]:
        error = self.error and {"code": self.error.code, "message": self.error.message}
        return vars(self) | {"usage": self.usage.figures(), "error": error}
