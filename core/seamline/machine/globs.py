"""Translates globs to regular expressions that never backtrack for long, however many stars a glob has."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import count, takewhile

_POSIX_CLASSES = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}
_NAMED = rf"\[:(?:{'|'.join(_POSIX_CLASSES)}):\]"
_MEMBER = rf"(?:{_NAMED}|\\.|[^]\\])"
# A token is a run of stars, a set in brackets, or one character that may be escaped.
TOKEN = re.compile(rf"\[(?:[!^]|(?![!^]))(?:\]|{_MEMBER}){_MEMBER}*\]|\*+|\\?.", re.DOTALL)
_RANGE = re.compile(rf"({_NAMED})|\\?(.)(?:-\\?(.))?", re.DOTALL)
_NOT_DOTS = r"(?!\.\.?(?:/|\Z))"  # No wildcard matches . or ..
_FOLDERS = rf"(?:{_NOT_DOTS}[^/]*/)*"


def translate(glob: str) -> str:
    """Return an expression for `re.match`. The glob must have no braces. A folder's path may end in a slash."""
    names: list[list[str]] = [[]]
    for token in TOKEN.findall(glob):
        if token in ("/", "\\/"):
            names.append([])
        elif token != "\\":
            names[-1].append(token)
    groups, runs = count(), ["/+" if len(names) > 1 and not names[0] else ""]  # The runs between each `**`.
    ending = r"(?<=/)" if len(names) > 1 and not names[-1] else ""
    for name in filter(None, names):
        if len(name) == 1 and name[0].startswith("**"):
            runs += [""] if runs[-1] or len(runs) == 1 else []
        else:
            runs[-1] += _translate_name(name, groups)
    if len(runs) > 1 and not runs[-1]:  # A final `**` matches everything inside a folder.
        runs[-1] = rf"(?<![^/]){_NOT_DOTS}[^/]*"
    # Most paths fail on the last characters, such as those of an extension. So those are tested first.
    last = "".join(takewhile(lambda token: token.isalnum() or token in "._-", reversed(names[-1])))[::-1]
    first_test = rf"(?=(?s:.*){re.escape(last)}/*\Z)" if last and len(runs) > 1 else ""
    return first_test + _join_runs(runs, _FOLDERS, groups) + ending + r"\Z"


class AnyOf:
    """Tests a path against expressions from `translate`."""

    def __init__(self, expressions: Iterable[str]) -> None:
        self.compiled = list(map(re.compile, expressions))
        self.has_every_file = any(each.pattern in _EVERY_FILE for each in self.compiled)

    def __call__(self, path: str) -> bool:
        return any(expression.match(path) for expression in self.compiled)


def select(wanted: Callable[[str], object], files: list[str]) -> list[str]:
    """Return the relative paths that `wanted` accepts. For `AnyOf`, this runs no Python code for each file."""
    if not isinstance(wanted, AnyOf):
        return list(filter(wanted, files))
    if wanted.has_every_file:
        return files
    found = {path for expression in wanted.compiled for path in filter(expression.match, files)}
    return list(filter(found.__contains__, files))


def _translate_name(tokens: list[str], groups: Iterator[int]) -> str:
    runs = [""]  # The runs between each `*`.
    for token in tokens:
        if token[0] == "*":
            runs.append("")
        elif token == "?":
            runs[-1] += "[^/]"
        else:
            runs[-1] += _translate_set(token) if token[0] == "[" and token[1:] else re.escape(token[-1])
    start = "(?=[^/])" + (_NOT_DOTS if tokens[0][0] in "*?[" else "")
    return start + _join_runs(runs, "[^/]*", groups) + r"(?:/+|\Z)"


def _join_runs(runs: list[str], gap: str, groups: Iterator[int]) -> str:
    """Join the runs with gaps. The earliest match of an inner run is always best, so no later match is tried.

    A lookahead with a backreference replaces an atomic group, which Python 3.9 lacks.
    """
    inner = (f"(?=(?P<g{number}>{gap}?{run}))(?P=g{number})" for run, number in zip(runs[1:-1], groups))
    return runs[0] + "".join(inner) + (gap + runs[-1] if len(runs) > 1 else "")


def _translate_set(token: str) -> str:
    is_negated, members = token[1] in "!^", ""
    for named, first, last in _RANGE.findall(token[1 + is_negated : -1]):
        if named:
            members += _POSIX_CLASSES[named[2:-2]]
        else:
            members += re.escape(first) + (f"-{re.escape(last)}" if last > first else "")
    return f"(?!/)[{'^' * is_negated}{members}]"


_EVERY_FILE = translate("**"), translate("**/*")
