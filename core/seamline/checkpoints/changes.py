"""What the log says of each change to a file. It is announced before it is made, and confirmed afterwards."""

import errno
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from seamline._util.errors import SeamlineError
from seamline.sessions import Event, Session

FORMAT = 1
WRITE, UNDO, DONE = "checkpoint/write", "checkpoint/undo", "checkpoint/done"
SKIPPED = "checkpoint/skipped"  # Something else had changed the file, so it was left alone.

Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]


class Change(BaseModel):
    turn: int  # Of an undo: the turn that it takes back.
    world: str | None = None  # The isolated branch, if any.
    route: str
    host: str = ""
    workspace: str
    path: str  # Real, and relative if it is in the workspace, which may move.
    before: Digest | None = None  # None is no file, unless `unsaved` says otherwise.
    after: Digest | None = None
    unsaved: str = ""  # Why there is no copy of what it held. Only logs of 0.1.0 have this.
    folders: list[str] = []  # Those that come, or go, with the file.
    is_done: bool = Field(False, exclude=True)  # If not, it may or may not have been made.

    @property
    def file(self) -> tuple[str | None, str]:
        return self.world, self.path

    @property
    def name(self) -> str:
        return f"{self.path} (in {self.world})" if self.world else self.path

    @staticmethod
    def of(event: Event) -> "Change":
        if event.data.get("format") != FORMAT:
            message = f"the checkpoint at event {event.seq} is not of format {FORMAT}. Upgrade Seamline to undo it."
            raise SeamlineError("SESSION_FORMAT", message)
        try:
            return Change.model_validate(event.data)
        except ValidationError:
            message = f"the checkpoint at event {event.seq} is malformed, so nothing in this session can be undone."
            raise SeamlineError("SESSION_DAMAGED", message) from None

    @asynccontextmanager
    async def logged(self, session: Session, type: str) -> AsyncIterator[None]:
        """Make the change inside this. No crash can then leave one that the log knows nothing of."""
        announced = session.append(type, {"format": FORMAT} | self.model_dump(exclude_defaults=True))
        await session.sync()
        try:
            yield
        except OSError as error:
            if error.errno == errno.ESTALE:
                session.append(SKIPPED, {"seq": announced.seq})
            raise
        session.append(DONE, {"seq": announced.seq})
