"""Patterns of the `regex` package, which searches this machine, put so that Python's `re` reads them alike."""

import re
import sys
from functools import cache

_CLASS = r"\\[pP](?:\{[^}]*\}|\w)"
_PART = re.compile(rf"({_CLASS})|\\.|\[(\^?+)(\]?+(?:\[:\^?\w+:\]|\\.|[^]\\])*+)\]|\[.*", re.DOTALL)
_MEMBER = re.compile(rf"({_CLASS}|\[:\^?\w+:\])|\\.|([\[&|~])", re.DOTALL)


def for_re(pattern: str) -> str:
    r"""With each class that `re` lacks, such as `\p{L}` and `[:alpha:]`, written out."""
    return _PART.sub(_part, pattern)


def _part(found: re.Match[str]) -> str:
    if found[1]:
        return f"[{_ranges(found[1])}]"
    return found[0] if found[3] is None else f"[{found[2]}{_MEMBER.sub(_member, found[3])}]"


def _member(found: re.Match[str]) -> str:
    return _ranges(found[1]) if found[1] else re.escape(found[2]) if found[2] else found[0]


@cache
def _ranges(name: str) -> str:
    import regex

    try:
        runs = regex.finditer(f"[{name}]+", "".join(map(chr, range(sys.maxunicode + 1))))
    except regex.error as error:
        raise ValueError(f"the pattern is not a valid regular expression: {error}") from None
    return "".join(rf"\U{run.start():08x}-\U{run.end() - 1:08x}" for run in runs)
