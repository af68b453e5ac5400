"""Parses the front matter of a SKILL.md.

Front matter is often invalid YAML, for example because a description has a colon, and other agents accept it. So this
module splits the lines by key, and parses only the values that it needs. Other keys may hold anything.
"""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import yaml

from seamline import SeamlineError
from seamline.text import one_line, well_formed

MAX_DESCRIPTION = 2000  # The specification allows 1,024 characters, and people write more.

_FENCED = re.compile(r"\s*+---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_KEY = re.compile(r"""^["']?([\w.-]++)["']?[ \t]*+:(?!//)""", re.MULTILINE)
_COMMENT_LINE = re.compile(r"^[ \t]*+#.*", re.MULTILINE)
_COMMENT = re.compile(r"[ \t]#+(?:[ \t].*)?$", re.MULTILINE)  # Unlike YAML, keep the "#12" of "Fix bug #12".
_BLOCK = re.compile(r"[|>][1-9+-]{0,2}[ \t]*+(?:#.*)?(?:\n|\Z)")
_QUOTED = re.compile(r"""("(?:[^"\\]|\\[\s\S])*+"|'(?:[^']|'')*+')(?:\s++#.*+)*+\s*+""")
_MANUAL = "disable-model-invocation"
_YES, _NO = ("true", "yes", "on", "1"), ("false", "no", "off", "0", "")


class InvalidSkill(Exception):
    """A skill, or one of its files, cannot be used."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix


@contextmanager
def as_invalid_skill() -> Iterator[None]:
    try:
        yield
    except SeamlineError:  # The error of an unreachable world is also an OSError, but is not the skill's fault.
        raise
    except OSError as error:
        raise InvalidSkill(f"it cannot be read: {error.strerror or error}", "Mend it, or remove it.") from None


class FrontMatter(NamedTuple):
    name: str  # It may be empty.
    description: str  # One line.
    is_manual: bool


def parse_front_matter(content: bytes) -> FrontMatter:
    text = content.decode("utf-8-sig", "surrogateescape")
    if re.search("[\0\udc80-\udcff]", text):
        raise InvalidSkill("it is not UTF-8 text", "Save it as UTF-8.")
    if not (fenced := _FENCED.match(re.sub(r"\r\n?", "\n", text))):
        raise InvalidSkill("it has no front matter", 'Start it with the lines "---", "description: ..." and "---".')
    _, *parts = _KEY.split(textwrap.dedent(fenced[1]))
    entries = list(zip(parts[::2], parts[1::2], strict=True))
    name, description, manual = (_value(key, entries) for key in ("name", "description", _MANUAL))
    if not description:
        fix = 'Add a line "description: ...", which says when to use it.'
        raise InvalidSkill("its front matter has no description", fix)
    if manual.lower() not in (*_YES, *_NO):
        raise InvalidSkill(f'its {_MANUAL} is "{one_line(manual, 40)}"', "Write true or false.")
    return FrontMatter(name, one_line(description, MAX_DESCRIPTION), manual.lower() in _YES)


def _value(key: str, entries: list[tuple[str, str]]) -> str:
    written = [value for each, value in entries if each.lower() == key]
    if len(written) > 1:
        raise InvalidSkill(f'its front matter has "{key}" twice', "Remove one.")
    return " ".join(_scalar(key, written[0]).split()) if written else ""


def _scalar(key: str, written: str) -> str:
    """Parse a YAML scalar as text, so that `yes` and `1.10` stay as written."""
    start = re.sub(r"\A(?:\s++#(?!\S).*+)*+\s*+", "", written)
    if header := _BLOCK.match(start):
        return re.sub(r"(?m)^#.*", "", start[header.end() :])
    if quoted := _QUOTED.fullmatch(start):
        try:
            return well_formed(yaml.safe_load(quoted[1]))
        except (yaml.YAMLError, ValueError, OverflowError):  # An invalid escape, as in "C:\Users".
            return quoted[1][1:-1]
    first, _, rest = written.partition("\n")
    plain = _COMMENT.sub("", first + "\n" + _COMMENT_LINE.sub("", rest)).strip()
    if re.fullmatch(r"\*[\w-]+", plain):
        raise InvalidSkill(f"its {key} is a YAML alias", "Write the text itself.")
    return "" if plain in ("~", "null") else plain
