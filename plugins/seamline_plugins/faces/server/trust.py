"""What the server serves while a project's profile awaits trust: the review, and a refusal for all other requests."""

import asyncio
import secrets
import socket
from contextlib import suppress
from typing import Literal

from pydantic import BaseModel, ConfigDict
from starlette.requests import Request
from starlette.types import ASGIApp

from seamline import Invocation, SeamlineError
from seamline._util import Json, logger
from seamline.dialogue import ProjectReview
from seamline.http import Endpoint, HttpError, read_body
from seamline.serving import serve

POLL_SECONDS = 1  # How soon the server notices a changed file, or `seamline trust` in another terminal.
_ADVICE = "Answer in the web app, or run: seamline trust"


class _Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    id: str
    answer: Literal["trust", "without", "retry"]


class TrustQuestion:
    def __init__(self, invocation: Invocation, carried: object, listener: socket.socket) -> None:
        self._invocation, self._carried, self._listener = invocation, carried, listener
        self._id = ""  # New for each review, even after a restart, so that an answer applies only to what was shown.
        self._review: ProjectReview | None = None
        self._failure: str | None = None
        self._lock = asyncio.Lock()
        self._reloaded = asyncio.Event()

    def endpoints(self) -> dict[str, Endpoint]:
        others = {f"{method} /{{path:path}}": self._refuse for method in ("GET", "POST", "PUT", "PATCH", "DELETE")}
        handlers = {"GET /api/project": self._show, "POST /api/project": self._answer, **others}
        return {route: Endpoint(handler) for route, handler in handlers.items()}

    async def serve_until_answered(self, app: ASGIApp) -> None:
        """Return once a tree has started, with the project's profile or without it."""
        await self._advance()
        async with asyncio.TaskGroup() as tasks:
            serving = tasks.create_task(serve(app, self._listener))
            while not self._reloaded.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._reloaded.wait(), POLL_SECONDS)
                async with self._lock:
                    await self._advance_if_outdated()
            serving.cancel()

    async def _show(self, request: Request) -> Json:
        async with self._lock:
            await self._advance_if_outdated()
        return await self._state()

    async def _answer(self, request: Request) -> Json:
        body = await read_body(request, _Answer)
        async with self._lock:
            await self._advance_if_outdated()
            if self._reloaded.is_set():
                raise HttpError(409, "NO_QUESTION", "the question has been answered already.")
            if body.answer == "trust":
                if body.id != self._id or not self._review:
                    raise HttpError(409, "NO_QUESTION", "the project's files have changed. Read the new review.")
                self._review.trust()
            await self._advance(without_project=body.answer == "without")
        return await self._state()

    async def _refuse(self, request: Request) -> Json:
        cause = f"the project's profile has not started. {self._failure}\n" if self._failure else ""
        cause = cause or "the project's profile is not trusted, so nothing runs yet. "
        raise HttpError(503, "COMPOSITION", cause + _ADVICE, headers={"x-should-retry": "false"})

    async def _state(self) -> Json:
        # Wait until this server takes no more connections, so that the client's next request reaches the new tree.
        while self._reloaded.is_set() and self._listener.fileno() >= 0:
            await asyncio.sleep(0.02)
        review = self._review.as_json() if self._review else None
        return {"id": self._id, "is_waiting": not self._reloaded.is_set(), "review": review, "failure": self._failure}

    async def _advance_if_outdated(self) -> None:
        if self._review and self._review.is_outdated():
            await self._advance()

    async def _advance(self, *, without_project: bool = False) -> None:
        """Review the project as it is now. If there is nothing to ask, start the new tree."""
        self._id, self._review, self._failure = secrets.token_hex(8), None, None
        try:
            if not without_project and (review := self._invocation.review_project()):
                self._review = review
                logger.warning("%s Nothing runs yet. %s", review.as_json()["notice"], _ADVICE)
                return
            await self._invocation.reload(self._carried, without_project=without_project)
        except Exception as error:
            self._failure = SeamlineError.of(error).message
            logger.warning("%s\nNothing runs yet. Fix that, and try again in the web app.", self._failure)
        else:
            logger.info("Running %s the project's profile.", "without" if without_project else "with")
            self._reloaded.set()
