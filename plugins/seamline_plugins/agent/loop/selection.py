"""Which model takes a turn, and which route gets the key of --api-key."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from seamline import SeamlineError
from seamline._util import logger
from seamline._util.adhoc import ADHOC_ROUTE, qualify_adhoc
from seamline.agent import AgentConfig, Turn
from seamline.llm import Llm, LlmError

_NO_ID = qualify_adhoc(None)


class Choice:
    def __init__(self, llm: Llm, config: AgentConfig, turn: Turn) -> None:
        self.llm = llm
        self.config = config
        self.session = turn.session
        self.name = config.model_for(turn.session, turn.model)
        self.is_kept = not turn.model and self.name != config.model

    def resolved(self) -> str:
        return "/".join(self._resolve(self.name))

    def address(self) -> dict[str, Any]:
        """The `route`, `model` and `api_keys` of the turn's requests."""
        route, model = self._resolve(self.name)
        return {"route": route, "model": model, "api_keys": self._keys()}

    def destination(self) -> dict[str, Any]:
        """The address, for a turn that has begun. What the user would not expect of it is said and logged."""
        told: set[str] = self.session.memo(Choice, set)
        if self.is_kept and self.config.model != _NO_ID and self.name not in told:
            told.add(self.name)
            logger.info("This session keeps its model, %s. --model changes it.", self.name)
        if self.is_kept and (gone := self.name.partition("/")[0]) not in self.llm.routes:
            flag = "--base-url" if gone == ADHOC_ROUTE else "--profile or --patch"
            cause = f'this profile has no route "{gone}". If it came from {flag}, give that again'
            raise LlmError("MODEL_NOT_FOUND", f"{cause}.")
        if (resolved := self.resolved()) != self.name:  # A later turn must not resolve it to something else.
            self.session.append("turn/model", {"model": resolved})
        return self.address()

    @contextmanager
    def explaining_its_loss(self) -> Iterator[None]:
        try:
            yield
        except LlmError as error:
            if not (self.is_kept and error.code == "MODEL_NOT_FOUND"):
                raise
            raise error.reworded(
                f"this session's model, {self.name}, is gone: {error.message}\n"
                f"  Nothing is lost. To go on with another model: --resume {self.session.id} --model MODEL"
            ) from None

    def _resolve(self, name: str) -> tuple[str, str]:
        """A key that was typed says nothing of its route, so it must not follow a guess made from other keys."""
        return self.llm.resolve(name, by_credential=not (self.config.api_key and name == self.config.model))

    def _keys(self) -> dict[str, str]:
        if self.config.api_key:
            with suppress(SeamlineError):  # The turn has another model, and the key's own cannot be found.
                name = self.config.model
                route = ADHOC_ROUTE if name == _NO_ID else self._resolve(name)[0]
                return {route: self.config.api_key.get_secret_value()}
        return {}
