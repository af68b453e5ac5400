"""Asks a server what models it has, before there is a route to it."""

import re
from contextlib import suppress

import httpx

from seamline import SeamlineError
from seamline.text import one_line
from seamline.wire import USER_AGENT

PATIENCE_SECONDS = 10


def base_url(typed: str) -> str:
    """`localhost:8000` will do for `http://localhost:8000/v1`."""
    with suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(typed if "://" in typed else f"http://{typed}")
        is_whole = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 1 << 16
        if is_whole and not (url.userinfo or re.search(r"\s", typed)):
            return str(url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"))
    raise SeamlineError("USAGE", "that must be a URL such as http://localhost:8000/v1, with no password in it.")


async def listed_models(url: str, key: str | None) -> list[str]:
    """Empty if it answers, and lists none."""
    if key and not (key.isascii() and key.isprintable()):
        raise SeamlineError("USAGE", "that holds a line break or a character that no key has. Copy it again.")
    headers = {"user-agent": USER_AGENT} | ({"authorization": f"Bearer {key}"} if key else {})
    try:
        async with httpx.AsyncClient(timeout=PATIENCE_SECONDS, headers=headers) as client:
            response = await client.get(f"{url}/models")
    except httpx.HTTPError as error:
        cause = one_line(str(error)) or type(error).__name__
        raise SeamlineError("TRANSPORT", f"cannot reach {url} ({cause}). Start the server, or check the URL.") from None
    if response.status_code in (401, 403):
        raise SeamlineError("AUTH", f"{url} refused that key. Check both.")
    with suppress(ValueError, LookupError, TypeError):
        return [str(model["id"]) for model in response.json()["data"]]
    return []
