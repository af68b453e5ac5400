"""Finds a route's credential, afresh for each request: --api-key, then auth.json, its variable, and its config."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from seamline._util.adhoc import ADHOC_ROUTE
from seamline._util.errors import LlmError
from seamline._util.secrets import remember
from seamline.auth import store
from seamline.auth.command import output_of
from seamline.auth.config import OAuth

if TYPE_CHECKING:
    import httpx


@dataclass(frozen=True, eq=False, repr=False)
class Credential:
    """What one request is authorised with."""

    secret: str
    _: KW_ONLY
    is_token: bool = False  # It goes as a bearer token, wherever keys go. If it is refused, a new one may be had.
    sign: Callable[[httpx.Request], None] | None = None  # Adds headers to a request. The secret is then not sent.

    def __post_init__(self) -> None:
        remember(self.secret)  # Wherever it came from, it is masked from here on.


@dataclass(eq=False, repr=False)
class Credentials:
    """Where one route's credential may be. To add a place after these, override `sources` and `find`."""

    route: str
    _: KW_ONLY
    api_key_env: str | None = None
    api_key: SecretStr | None = None
    oauth: OAuth | None = None
    optional: bool = False  # Whether to try without one, though a variable or a login is named.

    @property
    def required(self) -> bool:
        return bool(self.api_key_env or self.oauth) and not self.optional

    @property
    def advice(self) -> str:
        """How to give the route a credential."""
        login = f"run: seamline auth login {self.route}"
        return f"set {self.api_key_env}, or {login}" if self.api_key_env else login

    def sources(self) -> list[str]:
        """The places that hold one now, the first of which is used. It runs no command and asks no server."""
        stored = self._stored()
        key = stored.get("api_key", "")
        places = {
            "a command in auth.json" if key.startswith("!") else "auth.json": key,
            "an OAuth login in auth.json": stored.get("oauth"),
            f"${self.api_key_env}": self._from_variable(),
            "the profile": self._from_config(),
        }
        return [place for place, holds_one in places.items() if holds_one]

    def obstacle(self) -> str | None:
        return self.advice if self.required and not self.sources() else None

    async def find(self, given: str | None = None, *, refused: Credential | None = None) -> Credential | None:
        """`given` is `request.api_keys.get(route)`. After a server has refused a token, pass it as `refused`."""
        stored = {} if given else self._stored()
        key = stored.get("api_key", "")
        if "oauth" in stored and not key:
            from seamline.auth.tokens import access_token

            token = await access_token(self.route, self.oauth, stored["oauth"], refused.secret if refused else None)
            return Credential(checked(token, self.route), is_token=True)
        key = await output_of(key[1:], self.route) if key.startswith("!") else key
        key = checked(given or key or self._from_variable() or self._from_config(), self.route)
        return Credential(key) if key else None

    def _stored(self) -> dict[str, Any]:
        return {} if self.route == ADHOC_ROUTE else store.entry_of(self.route)

    def _from_variable(self) -> str:
        return os.environ.get(self.api_key_env or "", "").strip() if self.route != ADHOC_ROUTE else ""

    def _from_config(self) -> str:
        return self.api_key.get_secret_value() if self.api_key and self.route != ADHOC_ROUTE else ""


def in_order(sources: list[str]) -> str:
    """The source that is used, and those that it hides."""
    return f"{sources[0]}, ahead of {' and '.join(sources[1:])}" if len(sources) > 1 else "".join(sources)


def checked(key: str, route: str) -> str:
    if not (key.strip().isascii() and key.strip().isprintable()):
        message = f'the key for "{route}" holds a line break or a character that no key has. Copy it again.'
        raise LlmError("AUTH", message)
    return key.strip()
