"""The `web` seam."""

from typing import Any

from seamline.kernel.registry import Seam

__all__ = ["Web"]


class Web(Seam[Any]):
    pass
