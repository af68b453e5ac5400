"""Keys that a user types in."""

import re

from seamline._util.errors import SeamlineError
from seamline.auth import store
from seamline.auth.credentials import checked

LONGEST_KEY = 64 << 10


def store_key(route: str, text: str) -> None:
    """Keep it in auth.json, in place of what the route had there. Text that is no key is refused."""
    is_dressed = re.match(r"""\s*(["']|Bearer |export |[A-Z_]+=.)""", text)  # As it stood in a script.
    if not text.strip() or is_dressed or len(text) > LONGEST_KEY:
        raise SeamlineError("USAGE", "that is no key, so nothing was stored. Give the key alone.")
    key = text.strip() if text.startswith("!") else checked(text, route)
    with store.editing() as entries:
        entries[route] = {"api_key": key}
