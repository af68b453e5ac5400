"""Finds a route's credential, afresh for each request: --api-key, then auth.json, its variable, and its config."""

from __future__ import annotations

import asyncio
import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from seamline._util.adhoc import ADHOC_ROUTE
from seamline._util.errors import LlmError, SeamlineError
from seamline._util.secrets import remember
from seamline.auth import store
from seamline.auth.config import OAuth
from seamline.text import one_line

if TYPE_CHECKING:
    import httpx
MAX_KEY_LENGTH = 64 << 10
SECONDS = 60
KEPT_BYTES = 64 << 10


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


def describe_sources(sources: list[str]) -> str:
    """The source that is used, and those that it hides."""
    return f"{sources[0]}, ahead of {' and '.join(sources[1:])}" if len(sources) > 1 else "".join(sources)


def checked(key: str, route: str) -> str:
    if not (key.strip().isascii() and key.strip().isprintable()):
        message = f'the key for "{route}" holds a line break or a character that no key has. Copy it again.'
        raise LlmError("AUTH", message)
    return key.strip()


def store_key(route: str, text: str) -> None:
    """Keep it in auth.json, in place of what the route had there. Text that is no key is refused."""
    is_dressed = re.match(r"""\s*(["']|Bearer |export |[A-Z_]+=.)""", text)  # As it stood in a script.
    if not text.strip() or is_dressed or len(text) > MAX_KEY_LENGTH:
        raise SeamlineError("USAGE", "that is no key, so nothing was stored. Give the key alone.")
    key = text.strip() if text.startswith("!") else checked(text, route)
    with store.editing() as entries:
        entries[route] = {"api_key": key}


async def output_of(command: str, route: str) -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_shell(
        command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        async with asyncio.timeout(SECONDS):
            out, errors, _ = await asyncio.gather(_start_of(process.stdout), _start_of(process.stderr), process.wait())
    except TimeoutError:
        out, errors = b"", f"It took more than {SECONDS} s.".encode()
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode or not out.strip():
        said = one_line(errors.decode(errors="replace"))
        raise LlmError("AUTH", f'the command for "{route}" in auth.json gave no key. {said}'.strip())
    return out.decode(errors="replace").strip().splitlines()[0]  # pass prints notes after the secret.


async def _start_of(stream: asyncio.StreamReader | None) -> bytes:
    kept = b""
    while stream and (data := await stream.read(KEPT_BYTES)):
        kept = (kept + data)[:KEPT_BYTES]
    return kept
