"""The `terminals` seam."""

from typing import Any

from seamline.kernel.registry import Seam

__all__ = ["Terminals"]


class Terminals(Seam[Any]):
    pass
