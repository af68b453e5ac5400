"""Turns a turn's model name into the route, id and key of its requests.

`AgentConfig.model_for` picks the name, and `Llm.resolve` looks the name up. This module logs the outcome, explains
the error if a session's model is gone, and sends the key from --api-key to one route only.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from seamline import SeamlineError
from seamline._util import event_types, logger
from seamline._util.adhoc import ADHOC_ROUTE, qualify_adhoc
from seamline.agent import AgentConfig, Turn
from seamline.llm import Llm, LlmError

ADHOC_WITHOUT_ID = qualify_adhoc(None)  # The `model` setting after --base-url with no --model.


class ModelSelection:
    def __init__(self, llm: Llm, config: AgentConfig, turn: Turn) -> None:
        self.llm = llm
        self.config = config
        self.session = turn.session
        self.name = config.model_for(turn.session, turn.model)
        self.is_from_session = not turn.model and self.name != config.model

    def full_name(self) -> str:
        return "/".join(self._resolve(self.name))

    def request_fields(self) -> dict[str, Any]:
        """Return the `route`, `model` and `api_keys` of the turn's requests."""
        route, model = self._resolve(self.name)
        return {"route": route, "model": model, "api_keys": self._api_keys()}

    def announce(self) -> None:
        """Tell the user if the session keeps its model, and log a partial name's full form. Call this in a turn."""
        announced: set[str] = self.session.memo(ModelSelection, set)
        if self.is_from_session and self.config.model != ADHOC_WITHOUT_ID and self.name not in announced:
            announced.add(self.name)
            logger.info("This session keeps its model, %s. --model changes it.", self.name)
        if self.is_from_session and (route := self.name.partition("/")[0]) not in self.llm.routes:
            flag = "--base-url" if route == ADHOC_ROUTE else "--profile or --patch"
            cause = f'this profile has no route "{route}". If it came from {flag}, give that again'
            raise LlmError("MODEL_NOT_FOUND", f"{cause}.")
        if (full_name := self.full_name()) != self.name:  # So that a later turn cannot resolve it differently.
            self.session.append(event_types.TURN_MODEL, {"model": full_name})

    @contextmanager
    def explain_missing_model(self) -> Iterator[None]:
        try:
            yield
        except LlmError as error:
            if not (self.is_from_session and error.code == "MODEL_NOT_FOUND"):
                raise
            raise error.reworded(
                f"this session's model, {self.name}, is gone: {error.message}\n"
                f"  Nothing is lost. To continue with another model: --resume {self.session.id} --model MODEL"
            ) from None

    def _resolve(self, name: str) -> tuple[str, str]:
        # With --api-key, stored keys must not choose the route, or the flag's key could go to the wrong vendor.
        return self.llm.resolve(name, by_credential=not (self.config.api_key and name == self.config.model))

    def _api_keys(self) -> dict[str, str]:
        if self.config.api_key:
            with suppress(SeamlineError):  # The turn has another model, and the key's model cannot be found.
                name = self.config.model
                route = ADHOC_ROUTE if name == ADHOC_WITHOUT_ID else self._resolve(name)[0]
                return {route: self.config.api_key.get_secret_value()}
        return {}
