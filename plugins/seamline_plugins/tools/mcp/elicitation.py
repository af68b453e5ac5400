"""Answers an MCP server's requests for input, by asking the user of the session whose call caused them."""

import asyncio
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from mcp import types

from seamline import SeamlineError
from seamline._util import logger
from seamline.sessions import Session
from seamline.text import one_line
from seamline.user import Question, User
from seamline_plugins.tools.mcp.callers import Caller
from seamline_plugins.tools.mcp.forms import Form, Unanswered

Answer = types.ElicitResult | types.ErrorData


class Elicitation:
    def __init__(self, server: str, user: User) -> None:
        self.server = server
        self.user = user

    async def answer(self, callers: Sequence[Caller], request: types.ElicitRequestParams) -> Answer:
        """Ask on behalf of these calls, which have one user. The question is withdrawn once they have all ended."""
        if not (callers := [each for each in callers if not each.ended.done()]):
            self._warn("was cancelled, since it cannot be traced to one session's call. Try again later.")
            return types.ElicitResult(action="cancel")
        sessions = {each.session for each in callers}
        session = callers[0].session if len(sessions) == 1 else callers[0].session.root
        asking = asyncio.create_task(self._ask(session, callers, request))
        ended = asyncio.create_task(asyncio.wait([each.ended for each in callers]))
        try:
            await asyncio.wait([asking, ended], return_when=asyncio.FIRST_COMPLETED)
            return asking.result() if asking.done() else types.ElicitResult(action="cancel")
        finally:
            asking.cancel()
            ended.cancel()

    async def _ask(self, session: Session, callers: Sequence[Caller], request: types.ElicitRequestParams) -> Answer:
        form = Form(self.server, request.message, partial(self._ask_user, session))
        try:
            with ExitStack() as clocks:
                for caller in callers:
                    clocks.enter_context(caller.asking())
                async with session.root.memo(Elicitation, asyncio.Lock):  # Two forms would mix their questions.
                    if isinstance(request, types.ElicitRequestURLParams):
                        await form.show_address(request.url)
                        return types.ElicitResult(action="accept")
                    return types.ElicitResult(action="accept", content=await form.fill(request.requested_schema))
        except Unanswered as stop:
            if stop.reason:
                self._warn(f"{stop.reason}: {one_line(request.message)}")
            return types.ElicitResult(action=stop.action)
        except (ValueError, SeamlineError) as error:
            self._warn(f"cannot be asked: {(cause := one_line(str(error)))}")
            return types.ErrorData(code=types.INVALID_PARAMS, message=f"The question cannot be asked: {cause}")

    async def _ask_user(self, session: Session, question: Question) -> str | None:
        return await self.user.ask(session, question) if self.user.routes else None

    def _warn(self, text: str) -> None:
        logger.warning('A question of the MCP server "%s" %s', self.server, text)
