from importlib import util
from typing import Any


def source_of(module: str) -> str:
    """Without importing it."""
    spec: Any = util.find_spec(module)
    return str(spec.loader.get_data(spec.origin).decode())  # The loader that pytest puts in has no `get_source`.
