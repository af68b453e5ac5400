"""The settings of the agent, and the choice of a model's name and a thinking level for each turn."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, get_args

from pydantic import Field, SecretStr

from seamline._kernel.plugins import PluginConfig
from seamline._util import logger
from seamline._util.adhoc import qualify_adhoc
from seamline._util.errors import SeamlineError
from seamline.llm import Cache, Llm, Option, Request, Thinking
from seamline.sessions import Session

_REQUEST_FIELDS = {*get_args(Option), "thinking", "idle_timeout"} - {"schema"}


class AgentConfig(PluginConfig):
    """The settings of the row `agent-loop`, whichever plugin the row names. Flags such as --model set them."""

    model: str = Field(min_length=1, description="ROUTE/MODEL, a model's id, or a part of an id.")
    keep_session_model: bool = Field(True, description="A resumed session keeps the model that it had.")
    system: str | None = Field(None, description="Replaces the opening of the system prompt.")
    max_steps: int = Field(100, ge=1, description="Model requests in one turn.")
    retries: int = Field(3, ge=0, description="Extra tries of one request.")
    idle_timeout: float = Field(300, gt=0, description="Seconds that a reply may stay silent.")
    thinking: Thinking | None = Field(None, description="How much the model thinks.")
    keep_session_thinking: bool = Field(True, description="A resumed session keeps the level that was chosen for it.")
    temperature: float | None = Field(None, ge=0, description="Sent only if set.")
    top_p: float | None = Field(None, ge=0, le=1, description="Sent only if set.")
    stop: list[str] | None = Field(None, description="Sequences that end a reply.")
    json_mode: bool | None = Field(None, description="Whether the answer is a JSON object.")
    parallel_tools: bool | None = Field(None, description="If false, a reply calls one tool at most.")
    cache: Cache | None = Field(None, description="How long the prompt is marked for caching.")
    max_tokens: int | None = Field(None, ge=1, description="The most output tokens in one reply.")
    api_key: SecretStr | None = Field(None, description="What --api-key sets. It goes only to the route of `model`.")

    @property
    def options(self) -> dict[str, Any]:
        """The settings that map to fields of a `Request`. Settings that are None are left out."""
        return {name: value for name, value in vars(self).items() if name in _REQUEST_FIELDS and value is not None}

    @classmethod
    def carried(cls) -> list[str]:
        """Return the names of the settings that are sent unchanged with a turn that another process runs."""
        resolved_by_caller = "model", "keep_session_model", "keep_session_thinking", "api_key"
        return [name for name in AgentConfig.model_fields if name not in resolved_by_caller]

    def model_for(self, session: Session, asked: str | None) -> str:
        """Pick the model's name for the next turn: `asked`, else the session's last model, else the `model` setting.

        The name may be partial. `Llm.resolve` turns it into a route and an id.
        """
        last = session.history.model if self.keep_session_model else None
        # --base-url without --model leaves a route with no id. Do not fall back to a vendor's model.
        if self.model == qualify_adhoc(None) and not (asked or (last or "").startswith(self.model)):
            raise SeamlineError("USAGE", "--base-url needs --model, with the id that the server knows the model by.")
        return asked or last or self.model

    def thinking_for(self, session: Session, llm: Llm, request: Callable[[], Request]) -> Thinking | None:
        """Return the user's thinking level for the next turn, or None to use the profile's.

        `request` builds that turn's request. If its model lacks the session's level, warn and return None.
        """
        if not self.keep_session_thinking:
            return self.thinking
        if not (kept := session.history.thinking):
            return None
        with suppress(SeamlineError):  # The turn will report the error, or only the workers know the route.
            route, model = (built := request()).route, built.model
            if kept not in llm.capabilities(route, model).thinking:
                note = '%s/%s has no thinking level "%s", so the session continues without it. --thinking sets another.'
                logger.warning(note, route, model, kept)
                return None
        return kept
