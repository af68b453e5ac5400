"""Applies a small model's description of a change to a file's text. Each function returns None rather than guess."""

import ast
import json
import posixpath
import re
import tomllib
import warnings
from collections.abc import Callable
from contextlib import suppress
from difflib import SequenceMatcher, get_close_matches

from seamline._util import Json

_PARSERS: dict[str, Callable[[str], object]] = {".py": ast.parse, ".json": json.loads, ".toml": tomllib.loads}
_JSON_WITH_COMMENTS = r"(^|/)(([jt]sconfig[^/]*|\.?devcontainer|\.eslintrc|\.vscode/[^/]+)\.json)$"
_SETTING = r"""(?m)^[ \t]*+(?:export )?["']?([\w.-]{1,100})["']?[ \t]*+(?:=(?!=)|:[ \t]+\S)"""


def replace_line(content: str, old: str, new: str, *, is_adding: bool = False) -> str | None:
    line = _find_line(content, old)
    if not old.strip() or old.strip() == new.strip() or (is_adding and not _words(old) <= _words(new)):
        return None
    if new.strip() and (line or " " in old.strip()) and not _is_related(old, new):
        return None  # The model probably means to add the new line, and the old line would be lost.
    if not line:
        return content.replace(old, new) if content.find(old) == content.rfind(old) >= 0 else None
    return content[: line.start()] + (_indented_like(line[0], new) if new.strip() else "") + content[line.end() :]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _is_related(old: str, new: str) -> bool:
    """Return whether `new` may be a changed form of `old`: the texts share a word, or differ as a typo does."""
    is_symbols = not _words(old)  # Such as a closing bracket.
    return (
        is_symbols
        or bool(_words(old) & _words(new))
        or SequenceMatcher(None, old.strip()[:200], new.strip()[:200]).ratio() > 0.7
    )


def find_overwritten_setting(task: str, old: str, new: str) -> str | None:
    """Return a setting that the task does not name, if an edit puts a setting that the task names in its place."""

    def is_named(key: str) -> bool:
        return bool(re.search(word_pattern(key), task, re.IGNORECASE))

    before, after = (set(re.findall(_SETTING, text)) for text in (old, new))
    wanted = [key for key in after - before if is_named(key)]
    lost = (key for key in sorted(before - after) if wanted and not is_named(key))
    return next((key for key in lost if not get_close_matches(key, wanted, cutoff=0.7)), None)  # Unless it is a typo.


def insert_after_line(content: str, old: str, new: str) -> str | None:
    if not (new.strip() and (line := _find_line(content, old))):
        return None
    return content[: line.end()].removesuffix("\n") + "\n" + as_file_text(new) + content[line.end() :]


def insert_json_member(content: str, neighbour: str, new: str) -> str | None:
    """Add a member on the line after `neighbour`, with the comma that JSON needs."""
    if not (new.strip() and (line := _find_line(content, neighbour))):
        return None
    old, added = line[0].rstrip(), _indented_like(line[0], new.strip().removesuffix(","))
    if old.removesuffix(",").endswith(("}", "]")):
        return None  # The member may belong inside the brackets.
    lines = f"{old}\n{added.rstrip()},\n" if old.endswith(",") else f"{old},\n{added}"
    changed = content[: line.start()] + lines + content[line.end() :]
    with suppress(ValueError, RecursionError):
        json.loads(changed, object_pairs_hook=_refuse_duplicate_keys)
        return changed
    return None


def _refuse_duplicate_keys(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")


def _find_line(content: str, text: str) -> re.Match[str] | None:
    found = list(re.finditer(rf"(?m)^[ \t]*+{re.escape(text.strip())}[ \t]*$\n?", content))
    return found[0] if len(found) == 1 else None


def _indented_like(line: str, new: str) -> str:
    """A model often leaves out the indentation of the first line, and then perhaps of the other lines too."""
    indent, (first, *rest) = line[: len(line) - len(line.lstrip())], new.strip("\n").split("\n")
    if first != first.lstrip():
        return "".join(f"{each}\n" for each in (first, *rest))
    opens_a_block = first.rstrip().endswith((":", "{"))
    is_indented = all(each.startswith(indent) for each in rest if each)
    if rest and opens_a_block and not rest[0].removeprefix(indent).startswith((" ", "\t")):
        is_indented = False
    margin = "" if is_indented else indent
    return "".join([f"{indent}{first}\n", *(f"{margin * bool(each)}{each}\n" for each in rest)])


def rewrite(content: str, rewritten: str, *, is_adding: bool = False) -> str | None:
    rewritten = as_file_text(rewritten)
    with suppress(ValueError, RecursionError):
        old, new = json.loads(content), json.loads(rewritten)
        if not _has_keys_of(new, old):
            return None
        if "\n" not in rewritten.strip() and (indent := re.match(r"\s*[{\[]\n([ \t]+)", content)):
            rewritten = json.dumps(new, indent=indent[1], ensure_ascii=False) + "\n"  # A model tends to write one line.
    return merge(content, rewritten, is_adding=is_adding)


def _has_keys_of(new: object, old: object) -> bool:
    if not isinstance(old, dict):
        return True
    return isinstance(new, dict) and all(key in new and _has_keys_of(new[key], value) for key, value in old.items())


def merge(content: str, rewritten: str, *, is_adding: bool = False) -> str | None:
    """Return `content` with the lines that `rewritten` adds or changes. Return None if that would lose a line.

    A model's copy of a file often differs in blank lines, and leaves out the parts that the task is not about.
    """
    before, after = content.splitlines(keepends=True), rewritten.splitlines(keepends=True)
    old, new = ([at for at, line in enumerate(lines) if line.strip()] for lines in (before, after))
    matcher = SequenceMatcher(None, [before[at].rstrip() for at in old], [after[at].rstrip() for at in new], False)
    for change, old_start, old_end, new_start, new_end in reversed(matcher.get_opcodes()):
        if change in ("equal", "delete"):
            continue
        added = after[new[new_start] : new[new_end - 1] + 1]
        if change == "replace":
            lines, text = [before[at] for at in old[old_start:old_end]], "".join(added)
            is_whole = new_end - new_start >= len(lines)
            if is_whole and all(_words(a) <= _words(text) if is_adding else _is_related(a, text) for a in lines):
                before[old[old_start] : old[old_end - 1] + 1] = added
                continue
            if not is_adding:
                return None
        if old_end:  # The new lines go after the old lines, with the blank lines that the model put before them.
            at, gap = old[old_end - 1] + 1, after[new[new_start - 1] + 1 : new[new_start]] if new_start else []
            before[at - 1 : at] = [before[at - 1].removesuffix("\n") + "\n", *gap, *added]
        else:
            before[:0] = after[new[new_start] : new[new_end] if new_end < len(new) else None]
    return "".join(before)


def new_syntax_error(path: str, content: str, changed: str) -> str | None:
    """Return the parser's error, if a file of Python, JSON or TOML could be parsed before the change and not after."""
    error = _syntax_error(path, changed)
    return error if error and not _syntax_error(path, content) else None


def find_parser(path: str) -> Callable[[str], object] | None:
    return None if re.search(_JSON_WITH_COMMENTS, path) else _PARSERS.get(posixpath.splitext(path)[1])


def _syntax_error(path: str, text: str) -> str | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            if parse := find_parser(path):
                parse(text)
    except SyntaxError as error:
        return f"{error.msg}: line {error.lineno}"
    except (ValueError, RecursionError, MemoryError) as error:
        return str(error) or type(error).__name__
    return None


def smallest_edit(content: str, changed: str) -> Json:
    """Return the `old` and `new` of an edit of whole lines that turns `content` into `changed`."""
    before, after = content.splitlines(keepends=True), changed.splitlines(keepends=True)
    most = min(len(before), len(after))
    head = next((n for n in range(most) if before[n] != after[n]), most)
    tail = next((n for n in range(most - head) if before[-1 - n] != after[-1 - n]), most - head)
    margin = 1
    while True:
        old = "".join(before[head : len(before) - tail])
        if not (head or tail) or (old.strip() and content.find(old) == content.rfind(old)):
            return {"old": old, "new": "".join(after[head : len(after) - tail])}
        head, tail, margin = max(0, head - margin), max(0, tail - margin), margin * 2


def word_pattern(text: str) -> str:
    """Return a regular expression that finds `text`, but not as a part of a longer word."""
    return r"\b" * bool(re.match(r"\w", text)) + re.escape(text) + r"\b" * bool(re.match(r"\w", text[-1]))


def as_file_text(text: str) -> str:
    """Remove a code fence around the whole text, and end the text with a line break."""
    fenced = re.fullmatch(r"(?s)\s*(`{3,})\w*\n(.*)\n\1\s*", text)
    text = fenced[2] if fenced and f"\n{fenced[1]}" not in fenced[2] else text
    return text and text.removesuffix("\n") + "\n"
