"""Finds a route's credential for each request: --api-key, then auth.json, then a variable, then the route's config."""

from __future__ import annotations

import asyncio
import os
import re
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from pydantic import SecretStr

from seamline._util.adhoc import ADHOC_ROUTE
from seamline._util.errors import LlmError, SeamlineError
from seamline._util.secrets import register_credentials
from seamline.auth import store
from seamline.auth.config import OAuth
from seamline.text import one_line

if TYPE_CHECKING:
    import httpx

MAX_KEY_LENGTH = 64 << 10
COMMAND_SECONDS = 60
MAX_OUTPUT_BYTES = 64 << 10


@dataclass(frozen=True, eq=False, repr=False)
class Credential:
    """The secret that authorises one request."""

    secret: str
    _: KW_ONLY
    is_token: bool = False  # Always sent as a bearer token. If a server refuses it, `find` may get a new token.
    sign: Callable[[httpx.Request], None] | None = None  # Adds headers to a request. The secret is then not sent.

    def __post_init__(self) -> None:
        register_credentials(self.secret)  # Mask it from here on, wherever it came from.


@dataclass(eq=False, repr=False)
class Credentials:
    """The places where a route's credential may be. To look in more places, override `sources` and `find`."""

    route: str
    _: KW_ONLY
    api_key_env: str | None = None
    api_key: SecretStr | None = None
    oauth: OAuth | None = None
    optional: bool = False  # Whether to try without a credential, even though a variable or a login is configured.

    @property
    def required(self) -> bool:
        """Whether a request must not be sent without a credential."""
        return bool(self.api_key_env or self.oauth) and not self.optional

    @property
    def advice(self) -> str:
        """How to give the route a credential."""
        login = f"run: seamline auth login {self.route}"
        return f"set {self.api_key_env}, or {login}" if self.api_key_env else login

    def sources(self) -> list[str]:
        """Name the places that hold a credential. The first is used. Runs no command and asks no server."""
        if self.route == ADHOC_ROUTE:  # Its URL could be anyone's, so it gets a key only from --api-key.
            return []
        stored = store.entry_of(self.route)
        key = stored.get("api_key", "")
        places = {
            "a command in auth.json" if key.startswith("!") else "auth.json": key,
            "an OAuth login in auth.json": stored.get("oauth"),
            f"${self.api_key_env}": self._from_variable(),
            "the profile": self._from_config(),
        }
        return [place for place, value in places.items() if value]

    def obstacle(self) -> str | None:
        """Return `advice` if a credential is required and no place holds one, and otherwise None."""
        return self.advice if self.required and not self.sources() else None

    async def find(self, given: str | None = None, *, refused: Credential | None = None) -> Credential | None:
        """Return the credential, or None. `given` is `request.api_keys.get(route)`.

        After a server has refused a token, pass the token as `refused` to get a new one.
        """
        if given or self.route == ADHOC_ROUTE:
            return Credential(key) if (key := validate_key(given or "", self.route)) else None
        stored = store.entry_of(self.route)
        key = stored.get("api_key", "")
        if "oauth" in stored and not key:
            from seamline.auth.tokens import access_token

            token = await access_token(self.route, self.oauth, stored["oauth"], refused.secret if refused else None)
            return Credential(validate_key(token, self.route), is_token=True)
        key = await _run_key_command(key[1:], self.route) if key.startswith("!") else key
        key = validate_key(key or self._from_variable() or self._from_config(), self.route)
        return Credential(key) if key else None

    def _from_variable(self) -> str:
        return os.environ.get(self.api_key_env or "", "").strip()

    def _from_config(self) -> str:
        return self.api_key.get_secret_value() if self.api_key else ""


def describe_sources(sources: list[str]) -> str:
    """Name the source that is used, and the sources that it overrides."""
    return f"{sources[0]}, ahead of {' and '.join(sources[1:])}" if len(sources) > 1 else "".join(sources)


def validate_key(key: str, route: str) -> str:
    if not (key.strip().isascii() and key.strip().isprintable()):
        message = f'the key for "{route}" holds a line break or a character that no key has. Copy it again.'
        raise LlmError("AUTH", message)
    return key.strip()


def store_key(route: str, text: str) -> None:
    """Store a key in auth.json, replacing the route's entry. Raises `USAGE` if the text is not a bare key."""
    has_wrapping = re.match(r"""\s*(["']|Bearer |export |[A-Z_]+=.)""", text)  # As if pasted from a script.
    if not text.strip() or has_wrapping or len(text) > MAX_KEY_LENGTH:
        raise SeamlineError("USAGE", "that is not a key, so nothing was stored. Give the key alone.")
    key = text.strip() if text.startswith("!") else validate_key(text, route)
    with store.editing() as entries:
        entries[route] = {"api_key": key}


async def _run_key_command(command: str, route: str) -> str:
    """Run a command from auth.json, such as a password manager's, and return the key that it prints."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_shell(
        command, stdin=asyncio.subprocess.DEVNULL, stdout=pipe, stderr=pipe, start_new_session=True
    )
    try:
        async with asyncio.timeout(COMMAND_SECONDS):
            out, err, _ = await asyncio.gather(_read_head(process.stdout), _read_head(process.stderr), process.wait())
    except TimeoutError:
        out, err = b"", f"It took more than {COMMAND_SECONDS} s.".encode()
    finally:
        if process.returncode is None:
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode or not out.strip():
        reason = one_line(err.decode(errors="replace"))
        raise LlmError("AUTH", f'the command for "{route}" in auth.json gave no key. {reason}'.strip())
    return out.decode(errors="replace").strip().splitlines()[0]  # `pass` prints notes after the secret.


async def _read_head(stream: asyncio.StreamReader | None) -> bytes:
    kept = b""
    while stream and (data := await stream.read(MAX_OUTPUT_BYTES)):
        kept = (kept + data)[:MAX_OUTPUT_BYTES]
    return kept
