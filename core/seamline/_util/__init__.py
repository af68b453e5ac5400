"""Helpers that every layer may use, shipped plugins too. Nothing here gives access to a tree of plugins."""

import logging
from typing import Any

Json = dict[str, Any]
logger = logging.getLogger("seamline")
NO_REPLY = "[No reply.]"  # Sent as the model's message where a protocol needs one, and the history has none.
