"""The `lsp` seam."""

from typing import Any

from seamline.kernel.registry import Seam

__all__ = ["Lsp"]


class Lsp(Seam[Any]):
    pass
