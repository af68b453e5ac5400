"""The seams that the core defines. A profile uses about half of them, so each is imported when it is first needed."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from seamline.kernel.registry import Seam

_KEYS = (
    "agent",
    "llm",
    "tools",
    "fs",
    "shell",
    "subprocess",
    "terminals",
    "lsp",
    "web",
    "subagents",
    "skills",
    "sessions",
    "user",
    "slash",
    "http",
)


class _Seams(Mapping[str, type[Seam[Any]]]):
    """The seam with the key `llm` is the class `seamline.llm.Llm`, and so on."""

    def __getitem__(self, key: str) -> type[Seam[Any]]:
        if key not in _KEYS:
            raise KeyError(key)
        seam: type[Seam[Any]] = getattr(import_module(f"seamline.{key}"), key.title())
        return seam

    def __iter__(self) -> Iterator[str]:
        return iter(_KEYS)

    def __len__(self) -> int:
        return len(_KEYS)


SEAMS = _Seams()
