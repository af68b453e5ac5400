"""Logs what an adapter was given, and whatever it gave that the agent's own events would not show."""

from __future__ import annotations

from collections.abc import Sequence

from seamline._util import Json
from seamline._util.errors import LlmError
from seamline.llm.chunks import Chunk
from seamline.llm.messages import Source
from seamline.llm.request import Request, RequestSession


class Record:
    """It stands beneath all middleware, which may change a request or a reply, or hide a failure."""

    def __init__(self, session: RequestSession, request: Request, source: Source, keeps_chunks: bool) -> None:
        self.session = session
        self.request = request
        self.source = source
        self.chunks: list[Chunk] | None = [] if keeps_chunks else None
        self.sent = 0

    async def begin(self) -> None:
        self.sent = await self.session.log_request(self.request, self.source)

    def end(self, last: Sequence[Chunk] = (), error: LlmError | None = None) -> None:
        data: Json = {} if self.chunks is None else {"chunks": [chunk.as_json() for chunk in (*self.chunks, *last)]}
        if error:
            data["error"] = {"code": error.code, "message": error.message, "retry_after": error.retry_after}
        if data:
            self.session.append("request/reply", {"sent": self.sent} | data)
