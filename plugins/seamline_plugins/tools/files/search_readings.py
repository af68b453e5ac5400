"""The other ways to read a glob or a pattern, for a search that finds nothing as it is written."""

import re
from itertools import product
from typing import NamedTuple

MAX_AMBIGUOUS_GROUPS = 4
_GROUP = re.compile(r"(?<!\\)(\[+[^\]/]*\]+|\{+[^/{}]*\}+)")
_LIST_ITEM = re.compile(r"(?:\{[^{}]*\}|\([^()]*\)|\[[^][]*\]|[^\s,;|])+")
_GLOB_HABITS = [
    (r"^\^?\.\*\\\.(.*?)\$?$", r"*.\1"),  # A regular expression, such as .*\.py$
    (r"\\+(?=[\w*])", "/"),
    (r"[@+]?\(([^()]*\|[^()]*)\)", lambda found: "{" + found[1].replace("|", ",") + "}"),
    (r"\{[^{}]*\}", lambda found: re.sub(r"\s*,\s*", ",", found[0])),
    (r"(?<=\.)\{(\w+)\}", r"\1"),
    (r"\*\*(?=[^/*])", "**/*"),
    (r"^(\.?/)+", ""),
]
_SPECIAL = r"[][(){}*+?^$\\.|]"
_OPTIONAL = re.compile(r"(\[[^][]*\]|[^|()])[*?]\??")
_EMPTY_CHOICE = re.compile(r"(^|[|(])(\||$)|\|\)")
_BASIC_SYNTAX = {r"\<": r"\b", r"\>": r"\b"} | {"\\" + each: each for each in "|(){}+?"}


class Selection(NamedTuple):
    """The globs that a path must match one of, and the globs that it must not match."""

    globs: list[str]
    excluded: list[str]
    shown: str  # For the model.


class Reading(NamedTuple):
    """A regular expression, and the words that tell the model how it differs from the model's own."""

    pattern: str
    how: str


def with_literal_brackets(glob: str) -> list[str]:
    """Return the glob, and its forms in which brackets or braces are part of a name, as in app/[id]/*.[jt]sx."""
    parts = _GROUP.split(glob)
    if len(parts) // 2 > MAX_AMBIGUOUS_GROUPS:
        return list(dict.fromkeys([glob, re.sub(r"(?<!\\)\[", r"\\[", glob)]))
    forms = ([part, re.sub(r"[][{}]", r"\\\g<0>", part)] if at % 2 else [part] for at, part in enumerate(parts))
    return list(map("".join, product(*forms)))


def split_list(text: str) -> list[str]:
    """Split a list of globs, which may be in quotes or be written as JSON."""
    text = re.sub(r"""^\s*\[\s*(["'].*["'])\s*\]\s*$""", r"\1", text)
    return [item for each in _LIST_ITEM.findall(text) if (item := re.sub("[\"'`]", "", each))]


def read_loosely(text: str, prefixes: list[str], *, with_contents: bool) -> Selection:
    """Read `text` as a list of globs, names or extensions that match at any depth and in any case.

    `prefixes` are the names of the searched folder, which a glob may repeat. With `with_contents`, a glob that matches
    a folder selects the files in the folder.
    """
    items = split_list(text)
    if len(items) > 1 and not re.search(r"[,;|!]|\*.*\s.*\*|\.\w+\s", text):  # The space may be part of a name.
        items = [text.strip(), *items] if "*" not in text and "." not in text else [text.strip()]
    wanted = [glob for item in items if item[0] != "!" for glob in _widen(item, prefixes)] or ["**/*"]
    unwanted = [glob for item in items if item[0] == "!" for glob in _widen(item[1:], prefixes)]
    shown = ", ".join(dict.fromkeys(wanted)) + (f" without {', '.join(unwanted)}" if unwanted else "")
    globs, excluded = (
        [_in_any_case(form) + end for glob in globs for form in with_literal_brackets(glob) for end in ends]
        for globs, ends in [(wanted, ["", "/**"][: 1 + with_contents]), (unwanted, ["", "/**"])]
    )
    return Selection(globs, excluded, shown)


def _widen(glob: str, prefixes: list[str]) -> list[str]:
    for prefix in prefixes:
        glob = glob.removeprefix("./").removeprefix(prefix.rstrip("/") + "/")
    for habit, meaning in _GLOB_HABITS:
        glob = re.sub(habit, meaning, glob)  # type: ignore[call-overload]
    glob = glob.rstrip("/").removeprefix("**/")
    if re.fullmatch(r"(\.[\w+]+)+|\.\{.*\}", glob):
        return [f"**/*{glob}"]
    if re.fullmatch(r"[\w+-]+|\{[\w,]+\}", glob):
        return [f"**/*.{glob}", f"**/{glob}", f"**/{glob}.*"]
    folder, slash, name = glob.rpartition("/")
    if slash and "*" in name and "**" not in glob:
        glob = f"{folder}/**/{name}"
    return [f"**/{glob}" if glob not in ("", ".") else "**/*"]


def _in_any_case(glob: str) -> str:
    if re.search(r"\{\w+\.\.\w+", glob):  # The letters of a range, such as {a..c}, must stay as they are.
        return glob
    return re.sub(r"\\.|\[[^]]*\]+|([a-zA-Z])", lambda it: f"[{it[1]}{it[1].swapcase()}]" if it[1] else it[0], glob)


def other_syntaxes(pattern: str) -> list[Reading]:
    """Return what a pattern means as plain text, or in the syntax of another program. The likeliest is first."""
    readings = {}
    if re.search(r"[][(){}*+?^$\\]", pattern):
        readings[_escape(pattern, _SPECIAL)] = "as plain text"
    others = [pattern.strip(), re.sub(r"\\\\(?=\S)", r"\\", pattern)]
    if re.search(r"\\[|<>]|\]\\[+?]|\\\{\d", pattern):
        # In grep's basic syntax, the escaped characters are the special ones.
        others.append(re.sub(r"\\.|[|(){}+?]", lambda it: _from_basic(it[0]), pattern))
        others.append(pattern.replace("\\|", "|"))
    if re.search(r"[|\\]|\.[*+]|^\^|\$$", pattern):  # An expression, apart from its brackets.
        others.append(_escape(pattern, r"(?<!\\)[][(){}]"))
    if "|" in pattern.strip("|") and "||" not in pattern:
        others.append(_escape(pattern, r"[][(){}*+?^$]"))
    if wrapped := re.fullmatch(r"""(["'`])(.+)\1|/(.+)/[gim]*|\*(.*[^*])\*?""", pattern):
        others.append(wrapped[2] or wrapped[3] or wrapped[4])
    for other in others:
        if other != pattern and not _may_match_every_line(other):
            readings.setdefault(other, f"as {other}")
    return [Reading(*each) for each in readings.items()]


def other_case(patterns: list[str]) -> list[Reading]:
    """Return the readings that ignore case, for the patterns that have letters and do not ignore it already."""
    cased = (each for each in patterns if "(?i" not in each and (text := re.sub(r"\\.", "", each)) != text.swapcase())
    return [Reading(f"(?i){each}", "in another case") for each in cased]


def _may_match_every_line(pattern: str) -> bool:
    """Return whether one of the pattern's alternatives is empty, or has only optional characters."""
    return bool(_EMPTY_CHOICE.search(_OPTIONAL.sub("", re.sub(r"\\.", "x", pattern))))


def _from_basic(token: str) -> str:
    return _BASIC_SYNTAX.get(token, token) if token[1:] else "\\" + token


def _escape(text: str, special: str) -> str:
    return re.sub(special, r"\\\g<0>", text)
