"""Makes a digest of settings, as for `Power.fingerprint`."""

import hashlib
import json


def fingerprint(*values: object) -> str:
    """Return text that changes with the values, but not with the order of their keys. It reveals no secret."""
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
