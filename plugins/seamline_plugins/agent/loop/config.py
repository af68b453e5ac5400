from pydantic import Field, SecretStr

from seamline import PluginConfig, SeamlineError
from seamline.llm import Thinking


class Config(PluginConfig):
    model: str = Field(min_length=1, description="ROUTE/MODEL")
    keep_session_model: bool = Field(True, description="A resumed session goes on with the model that it had.")
    system: str | None = Field(None, description="Replaces the opening of the system prompt.")
    max_steps: int = Field(100, ge=1, description="Model requests in one turn.")
    retries: int = Field(3, ge=0, description="Extra tries of one request.")
    idle_timeout: float = Field(300, gt=0, description="Seconds that a reply may stay silent.")
    thinking: Thinking | None = None
    temperature: float | None = Field(None, ge=0)
    max_tokens: int | None = Field(None, ge=1, description="Output tokens of one reply.")
    api_key: SecretStr | None = Field(None, description="What --api-key sets. It goes only to the route of `model`.")

    def model_after(self, last: str | None) -> str:
        """The model for a session that last used `last`."""
        model = (self.keep_session_model and last) or self.model
        # --base-url without --model leaves a route and no id. It must not be passed over for a vendor's.
        if self.model.endswith("/") and (model == self.model or not model.startswith(self.model)):
            raise SeamlineError("USAGE", "--base-url needs --model, with the id that the server knows the model by.")
        return model
