"""Keys that a user types in."""

import re

from seamline.auth import store
from seamline.auth.credentials import checked
from seamline.errors import SeamlineError

LONGEST_KEY = 64 << 10


def store_key(route: str, text: str | None) -> None:
    """Keep it in auth.json, in place of what the route had there. None only removes that."""
    if text is None and route not in store.read():
        return
    key = None if text is None else _key_in(text, route)
    with store.editing() as entries:
        if key:
            entries[route] = {"api_key": key}
        else:
            entries.pop(route, None)


def _key_in(text: str, route: str) -> str:
    is_dressed = re.match(r"""\s*(["']|Bearer |export |[A-Z_]+=.)""", text)  # As it stood in a script.
    if not text.strip() or is_dressed or len(text) > LONGEST_KEY:
        raise SeamlineError("USAGE", "that is no key, so nothing was stored. Give the key alone.")
    return text.strip() if text.startswith("!") else checked(text, route)
