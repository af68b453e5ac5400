"""Finds the context window of a session's model, and logs each change of the window as a `model/window` event."""

import re
from collections.abc import Sequence

from seamline._util import Json, event_types
from seamline._util.errors import ACCOUNT_LIMIT
from seamline.llm import Llm, LlmError, Request
from seamline.sessions import Recording, Session
from seamline_plugins._shared.served_model import ServedModel, served_model
from seamline_plugins._shared.window import FORMAT, SMALL_WINDOW, known_window, latest_window_event


class WindowTracker:
    """One for each open session. In a replay, it repeats the recorded events, and finds out nothing by itself."""

    def __init__(self, llm: Llm, session: Session) -> None:
        self.llm = llm
        self.session = session
        self.is_replay = Recording.ROUTE in llm.routes
        self.request: Request | None = None
        self.turn = 0
        self.awaits_loading = False  # The server can tell the window once a request has loaded the model.
        self.cut_at: dict[str, int] = {}  # The windows that cuts have shown, by model.
        self.account_limits: dict[str, int] = {}  # Not restored from the log, since an account's limit may rise.

    @staticmethod
    def of(llm: Llm, session: Session) -> "WindowTracker":
        return session.memo(WindowTracker, lambda: WindowTracker(llm, session))

    async def before_request(self, request: Request) -> None:
        """Look again in each turn, since the user may have restarted the server with another window."""
        last, self.request = self.request, request
        is_same_model = last and (last.route, last.model) == (request.route, request.model)
        if self.is_replay:
            self.repeat_events(request)
        elif not is_same_model or self.turn != self.session.history.turn:
            self.turn = self.session.history.turn
            served = await self._update(request)
            self.awaits_loading = bool(served and not served.is_loaded)

    async def after_reply(self) -> None:
        if self.request and self.is_replay:
            self.repeat_events(self.request)
        elif self.request and self.awaits_loading and self.session.history.has_asked_model:  # Middleware may reply too.
            self.awaits_loading = False
            await self._update(self.request)

    async def learn_from_cut(self, request: Request, read: int, guess: int) -> None:
        """Log that the server read only `read` tokens. The window is `guess`, unless the server tells its window."""
        served = await served_model(self.llm, request, refresh=True)
        told = served.window if served and served.is_loaded else None
        stated = self.llm.model(request.route, request.model).context_window
        if told and not stated:
            self._log(request, told, "server", read=read)
        else:
            self.cut_at[_name(request)] = tokens = told or min(guess, stated or guess)
            self._log(request, tokens, "cut", read=read)

    def learn_from_refusal(self, request: Request, error: LlmError) -> None:
        """If the account's rate limit caps the size of a request, use that size as the window."""
        if self.is_replay:
            self.repeat_events(request)
        elif found := re.search(rf"{ACCOUNT_LIMIT} (\d[\d,]*)", error.message):
            limit, window = int(found[1].replace(",", "")), known_window(self.llm, self.session.history, request)
            self.account_limits[_name(request)] = tokens = min(limit, window or limit)
            self._log(request, tokens, "account")

    def note_long_reply(self, request: Request, window: int, read: int, written: int) -> None:
        """Log that the server dropped the start of the prompt, to make room for a reply of `written` tokens."""
        self._log(request, window, "server", read=read, written=written)

    def repeat_events(self, request: Request, with_cut: bool = False) -> bool:
        """Log the recorded events that are due, up to the next cut. Return whether a cut was logged."""
        recorded = getattr(self.llm.adapter(Recording.ROUTE), "recorded_so_far", None)
        due: Sequence[Json] = recorded(self.session, event_types.MODEL_WINDOW) if recorded else ()
        for data in due[len(self.session.history.recall(event_types.MODEL_WINDOW)) :]:
            if "read" in data and not with_cut:
                break
            self.session.append(event_types.MODEL_WINDOW, data | {"model": _name(request)})
            if "read" in data:
                return True
        return False

    async def _update(self, request: Request) -> ServedModel | None:
        if request.route not in self.llm.routes:  # The request will report this.
            return None
        stated = self.llm.model(request.route, request.model).context_window
        served = None if stated else await served_model(self.llm, request, refresh=True)
        logged = latest_window_event(self.session.history)
        is_outdated = logged and (stated or logged.get("model") != _name(request) or logged["source"] == "account")
        if limit := self.account_limits.get(_name(request)):
            self._log(request, limit, "account")
        elif served and served.window and served.is_loaded:
            self._log(request, served.window, "server")
        elif cut_at := self.cut_at.get(_name(request)):
            self._log(request, cut_at, "cut")
        elif served and served.window:
            self._log(request, served.window, "default")
        elif is_outdated or (stated and stated <= SMALL_WINDOW):
            self._log(request, stated, "catalog")
        return served

    def _log(self, request: Request, tokens: int | None, source: str, **cut: int) -> None:
        # A quarter of the window, at three characters for a token.
        characters = tokens * 3 // 4 if tokens and tokens <= SMALL_WINDOW else None
        data = {"format": FORMAT, "model": _name(request), "tokens": tokens, "source": source}
        data["result_characters"] = characters
        if cut or not data.items() <= latest_window_event(self.session.history).items():
            self.session.append(event_types.MODEL_WINDOW, data | cut)


def _name(request: Request) -> str:
    return f"{request.route}/{request.model}"
