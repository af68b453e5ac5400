"""An HTTP client for the providers of web search."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from pydantic import SecretStr

from seamline._kernel.context import BaseContext
from seamline._kernel.tree import Finding
from seamline._util.errors import SeamlineError
from seamline.llm import LlmError
from seamline.sessions import Session
from seamline.text import one_line


class SearchServer:
    """A client for a search API. Create it in `apply`: it hides the key from commands, and adds a doctor check.

    The key comes from `name` in auth.json, or else the variable `api_key_env`, or else `api_key`. If neither setting is
    given, no key is needed. The key is sent as a bearer token, or bare if `key_header` names another header.
    """

    def __init__(
        self,
        ctx: BaseContext,
        name: str,
        base_url: str,
        *,
        api_key: SecretStr | None = None,
        api_key_env: str | None = None,
        key_header: str = "authorization",
    ) -> None:
        from seamline.auth import Credentials

        if not base_url.startswith(("http://", "https://")):
            raise SeamlineError("USAGE", "base_url must be a URL such as https://search.example.com.")
        self._name, self._base_url, self._key_header = name, base_url.rstrip("/"), key_header
        self._credentials = Credentials(name, api_key_env=api_key_env, api_key=api_key)
        self._advice = f'Set {api_key_env}, or api_key in the row "{ctx.id}".'
        if api_key_env:
            ctx.hide_variables([api_key_env])
            ctx.doctor(self._check_key)

    async def ask(
        self, session: Session, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Any:
        """POST `body` as JSON, or GET if there is no body. Return the reply's JSON. Errors never show the key."""
        from seamline.wire import USER_AGENT, Endpoint
        from seamline.wire.errors import translate_errors
        from seamline.wire.http import read_json

        sent = {"user-agent": USER_AGENT, "accept": "application/json", **(headers or {})}
        if key := await self._credentials.find():
            sent[self._key_header] = f"Bearer {key.secret}" if self._key_header == "authorization" else key.secret
        elif self._credentials.required:
            raise SeamlineError("AUTH", f"Searching with {self._name} needs a key. {self._advice}")
        endpoint = Endpoint(self._base_url, sent, session=session)
        try:
            with translate_errors(sent, key):
                async with endpoint.open(path, body) as response:
                    return await read_json(response)
        except LlmError as error:
            cause = one_line(error.message.replace(", which usually ends in /v1", ""), 600)  # Advice for models.
            source = f" (The key came from {self._credentials.sources()[0]}.)" if key and error.code == "AUTH" else ""
            raise SeamlineError(error.code, f"Searching with {self._name} failed: {cause}{source}") from None

    async def _check_key(self, session: Session) -> AsyncIterator[Finding]:
        if sources := self._credentials.sources():
            yield Finding("ok", f"{self._name} has a key in {sources[0]}. It was not tried, since a search costs.")
        else:
            yield Finding("problem", f"{self._name} has no key.", self._advice)
