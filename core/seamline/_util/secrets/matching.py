"""Finds known secrets in text: whole, or in the pieces that a cut, a page or a wrapped line has left."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from seamline._util.secrets.detection import LONG, Secret, is_phrase, is_plain_words

PIECE = 12  # So many characters of a secret are found anywhere.
PIECE_AT_A_CUT = 6  # And so many of its start or its end, where the text or a line is cut.
STREAM_TAIL = 4  # A stream that ends in so many may be in the middle of a secret.
_SAMPLE = 8
_STRIDE = PIECE - _SAMPLE + 1  # Every piece then holds a whole sample.
_LENGTHS = range(LONG, PIECE_AT_A_CUT - 1, -1)
_CUTS = ("", "\n", "\r", "…")
_JWT_HEADER = r"^eyJ[\w-]+\.(?=eyJ)"  # Unrelated tokens have the same one.
_COLOR = r"\x1b\[[0-9;]*[mK]"

_PEM_MARKER = r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
# A line of a key may follow a diff's sign, a line number or grep's "path:12:", or stand in a string of source code.
_PEM_LINE = r"""(?x) (?:\\[rn]|[\s"',]|\+(?=\s))++ (?:\S{0,200}?[:-]\d+[:-]|\d+[:\t])?
    (?: -?\+?(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*
      | (?P<body> (?!-+END) (?: (?=[a-zA-Z+/=-]*+\d)[a-zA-Z\d+/=-]{16,}+ | [a-zA-Z\d+/=-]{40,}+
                              | [a-zA-Z\d+/=-]++(?=\S{0,4}\s*+\S{0,200}-----END) ) (?!_) ) )"""

Span = tuple[int, int, str]  # From, to, and the name of the secret.


class Matcher:
    """It takes time in step with the text, and reads only samples of text that holds no secret."""

    def __init__(self, secrets: Iterable[Secret], *, finds_private_keys: bool) -> None:
        self._finds_private_keys = finds_private_keys
        self._whole: list[Secret] = []
        self._starts: dict[str, Secret] = {}  # By each of its beginnings, up to a long one.
        self._ends: dict[str, Secret] = {}
        self._pieces: dict[str, str] = {}
        self._samples: set[str] = set()
        for secret in sorted(secrets, reverse=True):  # A secret then wins over a longer one that begins with it.
            if secret.is_whole or secret.after:
                self._whole.append(secret)
                continue
            secret = secret._replace(value=re.sub(_JWT_HEADER, "", secret.value))
            self._starts |= {secret.value[:length]: secret for length in _LENGTHS}
            self._ends |= {secret.value[-length:]: secret for length in _LENGTHS}
            for form in _forms(secret.value):
                self._pieces |= dict.fromkeys(_runs(form, PIECE), secret.name)
                self._samples.update(_runs(form, _SAMPLE))
        self._heads = {start[:PIECE_AT_A_CUT] for start in self._starts}
        self._tails = {end[-PIECE_AT_A_CUT:] for end in self._ends}

    def masked(self, text: str, mark: str, *, by_name: bool = False) -> str:
        """The very same object if it holds no secret."""
        if len(text) < PIECE_AT_A_CUT or not (spans := self._spans(text)):
            return text
        parts, done = [], 0
        for start, end, name in sorted(spans):
            if start >= done:
                parts += [text[done:start], f"${name}" if name and by_name else mark]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    def finds_any(self, text: str) -> bool:
        return bool(self._spans(text))

    @cached_property
    def stream_tails(self) -> set[str]:
        return {run for sample in self._samples for run in _runs(sample, STREAM_TAIL)}

    def _spans(self, text: str) -> list[Span]:
        return _across(_COLOR, text, self._in_plain_text) if "\x1b" in text else self._in_plain_text(text)

    def _in_plain_text(self, text: str) -> list[Span]:
        spans: list[Span] = []
        for head in self._heads:
            spans += self._from_start(text, head) if head in text else ()
        for tail in self._tails:
            spans += self._to_end(text, tail) if tail in text else ()
        for secret in self._whole:
            if secret.value in text:
                pattern = f"({re.escape(secret.value)})"
                if secret.after:
                    end = "(?=@)" if re.search("://([^/]*:)?$", secret.after) else r"(?!-?\w)"
                    pattern = rf"{re.escape(secret.after)}[\"']?{pattern}{end}"
                spans += [(*each.span(1), secret.name) for each in re.finditer(pattern, text)]
        if self._samples:
            spans += _across(r"\r?\n" if "\r" in text else "\n", text, self._long_pieces)
        if self._finds_private_keys and "PRIVATE KEY" in text:
            spans += ((start, end, "") for start, end in _private_keys(text) if not is_plain_words(text[start:end]))
        return spans

    def _from_start(self, text: str, head: str) -> Iterator[Span]:
        """A short secret that is whole, or the start of a secret before a cut."""
        for at in _places(text, head):
            for piece in (text[at : at + length] for length in _LENGTHS):
                secret, end = self._starts.get(piece), at + len(piece)
                if secret and (piece == secret.value or (text[end : end + 1] in _CUTS and _tells(piece))):
                    yield at, end, secret.name
                    break

    def _to_end(self, text: str, tail: str) -> Iterator[Span]:
        """The end of a secret after a cut."""
        for end in (at + len(tail) for at in _places(text, tail)):
            for at in (max(0, end - length) for length in _LENGTHS):
                secret = self._ends.get(text[at:end])
                if secret and text[max(0, at - 1) : at] in _CUTS and _tells(text[at:end]):
                    yield at, end, secret.name
                    break

    def _long_pieces(self, text: str) -> list[Span]:
        """A few plain words are spared, since a key's prefix, such as "sk-ant-api03-", stands in code too."""
        runs: list[Span] = []
        samples = self._samples
        hits = [at for at in range(0, len(text) - _SAMPLE + 1, _STRIDE) if text[at : at + _SAMPLE] in samples]
        for at in (at for hit in hits for at in range(max(0, hit - _STRIDE + 1), hit + 1)):
            if (name := self._pieces.get(text[at : at + PIECE])) is not None:
                start, _, name = runs.pop() if runs and at < runs[-1][1] else (at, at, name)
                runs.append((start, at + PIECE, name))
        return [run for run in runs if run[1] - run[0] >= LONG or not is_phrase(text[run[0] : run[1]])]


def _across(gap: str, text: str, find: Callable[[str], list[Span]]) -> list[Span]:
    """What `find` finds once the gaps are taken out of the text. A span is split at each gap, so the gaps stay."""
    if not (spans := find(re.sub(gap, "", text))):
        return spans
    starts, shifts = [0], [0]  # Of each part between gaps: where `find` saw it, and how much later it is in `text`.
    for found in re.finditer(gap, text):
        shifts.append(shifts[-1] + len(found[0]))
        starts.append(found.end() - shifts[-1])
    starts.append(len(text))
    return [
        (max(start, starts[part]) + shifts[part], min(end, starts[part + 1]) + shifts[part], name)
        for start, end, name in spans
        for part in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1))
        if starts[part] < starts[part + 1]
    ]


def _runs(text: str, length: int) -> list[str]:
    return [text[at : at + length] for at in range(len(text) - length + 1)]


def _forms(value: str) -> set[str]:
    """As it is, and as it stands in JSON, in a URL and in base64."""
    from binascii import b2a_base64
    from json import dumps
    from urllib.parse import quote, unquote

    data = value.encode(errors="replace")
    encoded = (b2a_base64(data[skip:], newline=False).decode()[: len(data[skip:]) * 4 // 3] for skip in range(3))
    return {value, dumps(value)[1:-1], quote(data, safe=""), unquote(value), *encoded}


def _tells(piece: str) -> bool:
    return len(piece) >= PIECE or not is_phrase(piece)


def _places(text: str, wanted: str) -> Iterator[int]:
    at = -1
    while (at := text.find(wanted, at + 1)) >= 0:
        yield at


def _private_keys(text: str) -> Iterator[tuple[int, int]]:
    """The lines of a key in PEM form, even if a cut has taken its first line or its last."""
    done, line = 0, re.compile(_PEM_LINE)
    for marker in re.finditer(_PEM_MARKER, text):
        if marker[1] == "END":
            end = last = text.rfind("\n", done, marker.start())
            while end > done and (found := _key_line_before(text, done, end)):
                if len(found[1]) < LONG and found.start() > done and end < last:  # Only a key's last line is short.
                    break
                yield found.span(1)
                end = found.start() - 1
        done = marker.end()
        while marker[1] == "BEGIN" and (found := line.match(text, done)):
            yield from [found.span("body")] if found["body"] else []
            done = found.end()


def _key_line_before(text: str, start: int, end: int) -> re.Match[str] | None:
    start = max(start, text.rfind("\n", start, end) + 1)
    return re.compile(r"(?:\S{0,200}?:\d+:)?[-\s]*([A-Za-z0-9+/]+=*)\r?").fullmatch(text, start, end)
