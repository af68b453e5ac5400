"""Finds the known model that a new model most resembles, by their ids alone."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_ID_LENGTH = 200  # No vendor's id is longer, so a longer id has no relative.
_WRAPPING = (
    r"^(?:[a-z-]+\.)+(?=[a-z]{2})"  # Bedrock's region and maker, as in us.anthropic.claude-opus-5.
    r"|^[a-z-]+\.(?=[a-z]+\.v\d)"  # The region alone, if the maker is all of the name, as in us.deepseek.v3.2.
    r"|-v?\d+:\d+$|(?<=\d)-v\d$"  # Bedrock's revision.
)
_DATE = r"[-@](?:(20\d\d)-?(\d\d)-?(\d\d)|(\d\d)-(20\d\d)|(\d{4}))(?![a-z\d])"
_SIZE = r"(?<![a-z\d])(?:\d+x|[ae])?\d+(?:\.\d+)?[bkmt](?![a-z\d])"  # Such as 120b, 8x7b, a3b and 128k.
_FILLERS = {"v", "latest", "preview", "beta", "exp", "experimental", "default"}  # These words name no family.


class Name(NamedTuple):
    """The parts of an id. For `gemini-3.8-flash`, the line is "gemini", the words are {"flash"} and so on."""

    line: str
    words: frozenset[str]
    sizes: frozenset[str]
    version: tuple[float, ...]  # Empty if the id has none.
    date: str  # Empty unless the id names a snapshot.

    @property
    def family(self) -> tuple[object, ...]:
        return self.line, self.words, self.sizes


def parse_name(id: str) -> Name:
    text = re.sub(_WRAPPING, "", id.lower().rpartition("/")[2])
    date = ""
    if dated := re.search(_DATE, text):
        date = "".join(filter(None, dated.group(1, 2, 3, 5, 4, 6)))
        text = f"{text[: dated.start()]}-{text[dated.end() :]}"
    text = re.sub(r"(?<=\d)p(?=\d)", ".", text)  # Fireworks writes 5.3 as 5p3.
    text = re.sub(r"^gpt-?([3-9])(\d)(?!\d)", r"gpt-\1.\2", text)  # Names on Azure often write 4.1 as 41.
    sizes, text = re.findall(_SIZE, text), re.sub(_SIZE, "-", text)
    text = re.sub(r"(?<=\.[2-9])0(?!\d)", "", text)  # Grok 4.20 came before Grok 4.3.
    version = [int(number) for number in re.findall(r"[0-9]+", text)]
    while version[1:] and not version[-1]:
        version.pop()
    line, *words = re.findall(r"[a-z]+", text) or [""]
    return Name(line, frozenset(words) - _FILLERS, frozenset(sizes), tuple(version), date)


def nearest_relative(id: str, known: Iterable[str]) -> str | None:
    """Return the id in `known` that is closest to `id`. A relative has the same line and sizes, and no later version.

    The same family is best, then a family whose name is a part of this family's name, and then the rest of the line.
    """
    if len(id) > MAX_ID_LENGTH or id.startswith("arn:") or not (new := parse_name(id)).line:
        return None
    parsed = ((other, parse_name(other)) for other in known if "*" not in other and new.line in other.lower())
    line = {other: old for other, old in parsed if (old.line, old.sizes) == (new.line, new.sizes)}
    family = [old for old in line.values() if old.words == new.words]
    newest = max((old.version if family else old.version[:1] for old in family or line.values()), default=())

    def is_relative(old: Name) -> bool:
        if not new.version:
            return old.words == new.words and (not old.version or "latest" in id.lower())
        # A model that the catalog has left behind may be far from the generation before it.
        is_close = new.version >= newest or (old.words <= new.words and old.version[:1] == new.version[:1])
        return () < old.version <= new.version and is_close

    def closeness(other: str) -> tuple[object, ...]:
        old = line[other]
        shared = len(old.words) if old.words <= new.words else 0
        overlap = len(old.words & new.words), -len(old.words)
        is_earlier = old.date <= new.date  # If the new id has no date, this prefers a relative with none.
        is_same_place = other.partition(".")[0] == id.partition(".")[0]  # Such as a region of Bedrock.
        return shared, old.version, overlap, is_earlier, old.date, is_same_place, -len(other), other

    return max((other for other, old in line.items() if is_relative(old)), key=closeness, default=None)
