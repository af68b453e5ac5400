"""Finds known secrets in text, even when truncation, paging or line wrapping has left only a piece of a secret."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from json import dumps

from seamline._util.secrets.detection import KEY_LENGTH, Secret, is_phrase, is_plain_words

PIECE = 12  # A piece of a secret with this many characters is found anywhere.
_PIECE_AT_CUT = 6  # A secret's start or end with this many characters is found where the text or a line is cut.
STREAM_TAIL = 4  # If this many characters at the end of a stream are part of a secret, more of the secret may follow.
_SAMPLE_LENGTH = 8
_STRIDE = PIECE - _SAMPLE_LENGTH + 1  # With this step between samples, every piece contains a complete sample.
_LENGTHS = range(KEY_LENGTH, _PIECE_AT_CUT - 1, -1)
_CUT_MARKS = ("", "\n", "\r", "…")
_JWT_HEADER = r"^eyJ[\w-]+\.(?=eyJ)"  # Unrelated tokens share a header, so the header is not secret.
_COLOR = r"\x1b\[[0-9;]*[mK]"

_PEM_MARKER = r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
# A line of a key may follow a diff's sign, a line number or grep's "path:12:", or be in a string in source code.
_PEM_LINE = r"""(?x) (?:\\[rn]|[\s"',]|\+(?=\s))++ (?:\S{0,200}?[:-]\d+[:-]|\d+[:\t])?
    (?: -?\+?(?:Proc-Type|DEK-Info|Version|Comment):[^\n\\]*
      | (?P<body> (?!-+END) (?: (?=[a-zA-Z+/=-]*+\d)[a-zA-Z\d+/=-]{16,}+ | [a-zA-Z\d+/=-]{40,}+
                              | [a-zA-Z\d+/=-]++(?=\S{0,4}\s*+\S{0,200}-----END) ) (?!_) ) )"""

Span = tuple[int, int, str]  # The start, the end, and the name of the secret.


class Matcher:
    """Finds a fixed set of secrets in linear time. To rule out a text quickly, it looks up only samples of the text."""

    def __init__(self, secrets: Iterable[Secret], finds_private_keys: bool) -> None:
        self._finds_private_keys = finds_private_keys
        self._exact: list[Secret] = []
        self._prefixes: dict[str, Secret] = {}  # Maps each prefix of up to KEY_LENGTH characters to its secret.
        self._suffixes: dict[str, Secret] = {}
        self._pieces: dict[str, str] = {}
        self._samples: set[str] = set()
        for secret in sorted(secrets, reverse=True):  # If one secret is a prefix of another, the shorter secret wins.
            if secret.is_exact or secret.after:
                self._exact.append(secret)
                continue
            secret = secret._replace(value=re.sub(_JWT_HEADER, "", secret.value))
            self._prefixes |= {secret.value[:length]: secret for length in _LENGTHS}
            self._suffixes |= {secret.value[-length:]: secret for length in _LENGTHS}
            for form in _encodings(secret.value):
                self._pieces |= dict.fromkeys(_substrings(form, PIECE), secret.name)
                self._samples.update(_substrings(form, _SAMPLE_LENGTH))
        self._heads = {start[:_PIECE_AT_CUT] for start in self._prefixes}
        self._tails = {end[-_PIECE_AT_CUT:] for end in self._suffixes}

    def masked(self, text: str, mark: str, *, by_name: bool = False) -> str:
        """Replace each secret with `mark`. Text that holds no secret is returned as the same object."""
        if len(text) < _PIECE_AT_CUT or not (spans := self.find(text)):
            return text
        parts, done = [], 0
        for start, end, name in sorted(spans):
            if start >= done:
                parts += [text[done:start], f"${name}" if name and by_name else mark]
            done = max(done, end)
        return "".join([*parts, text[done:]])

    @cached_property
    def stream_tails(self) -> set[str]:
        return {run for sample in self._samples for run in _substrings(sample, STREAM_TAIL)}

    def find(self, text: str) -> list[Span]:
        if "\x1b" in text:
            return _find_across_gaps(_COLOR, text, self._find_in_plain_text)
        return self._find_in_plain_text(text)

    def _find_in_plain_text(self, text: str) -> list[Span]:
        spans: list[Span] = []
        for head in self._heads:
            spans += self._find_prefixes(text, head) if head in text else ()
        for tail in self._tails:
            spans += self._find_suffixes(text, tail) if tail in text else ()
        for secret in self._exact:
            if secret.value in text:
                pattern = f"({re.escape(secret.value)})"
                if secret.after:
                    end = "(?=@)" if re.search("://([^/]*:)?$", secret.after) else r"(?!-?\w)"
                    pattern = rf"{re.escape(secret.after)}[\"']?{pattern}{end}"
                spans += [(*each.span(1), secret.name) for each in re.finditer(pattern, text)]
        if self._samples:
            spans += _find_across_gaps(r"\r?\n" if "\r" in text else "\n", text, self._find_pieces)
        if self._finds_private_keys and "PRIVATE KEY" in text:
            lines = _find_private_keys(text)
            spans += ((start, end, "") for start, end in lines if not is_plain_words(text[start:end]))
        return spans

    def _find_prefixes(self, text: str, head: str) -> Iterator[Span]:
        """Find each complete short secret, and each start of a secret that comes right before a cut."""
        for at in _find_positions(text, head):
            for piece in (text[at : at + length] for length in _LENGTHS):
                secret, end = self._prefixes.get(piece), at + len(piece)
                if secret and (piece == secret.value or (text[end : end + 1] in _CUT_MARKS and _is_revealing(piece))):
                    yield at, end, secret.name
                    break

    def _find_suffixes(self, text: str, tail: str) -> Iterator[Span]:
        """Find each end of a secret that comes right after a cut."""
        for end in (at + len(tail) for at in _find_positions(text, tail)):
            for at in (max(0, end - length) for length in _LENGTHS):
                secret = self._suffixes.get(text[at:end])
                if secret and text[max(0, at - 1) : at] in _CUT_MARKS and _is_revealing(text[at:end]):
                    yield at, end, secret.name
                    break

    def _find_pieces(self, text: str) -> list[Span]:
        """Find pieces of secrets. Short plain words are skipped, since a prefix like "sk-ant-api03-" is in code too."""
        runs: list[Span] = []
        samples, positions = self._samples, range(0, len(text) - _SAMPLE_LENGTH + 1, _STRIDE)
        hits = [at for at in positions if text[at : at + _SAMPLE_LENGTH] in samples]
        for at in (at for hit in hits for at in range(max(0, hit - _STRIDE + 1), hit + 1)):
            if (name := self._pieces.get(text[at : at + PIECE])) is not None:
                start, _, name = runs.pop() if runs and at < runs[-1][1] else (at, at, name)
                runs.append((start, at + PIECE, name))
        return [run for run in runs if run[1] - run[0] >= KEY_LENGTH or not is_phrase(text[run[0] : run[1]])]


def _find_across_gaps(gap: str, text: str, find: Callable[[str], list[Span]]) -> list[Span]:
    """Run `find` on the text with its gaps removed. Each span is then split at the gaps, so masking keeps the gaps."""
    if not (spans := find(re.sub(gap, "", text))):
        return spans
    starts, shifts = [0], [0]  # For each part: its start without the gaps, and the length of the gaps before it.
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


def _substrings(text: str, length: int) -> list[str]:
    return [text[at : at + length] for at in range(len(text) - length + 1)]


def _encodings(value: str) -> set[str]:
    """Return the value, and the forms that it takes in JSON, in a URL and in base64."""
    from binascii import b2a_base64
    from urllib.parse import quote, unquote

    data = value.encode(errors="replace")
    encoded = (b2a_base64(data[skip:], newline=False).decode()[: len(data[skip:]) * 4 // 3] for skip in range(3))
    return {value, dumps(value)[1:-1], quote(data, safe=""), unquote(value), *encoded}


def _is_revealing(piece: str) -> bool:
    return len(piece) >= PIECE or not is_phrase(piece)


def _find_positions(text: str, wanted: str) -> Iterator[int]:
    at = -1
    while (at := text.find(wanted, at + 1)) >= 0:
        yield at


def _find_private_keys(text: str) -> Iterator[tuple[int, int]]:
    """Find the lines of each private key in PEM form, even if the key's BEGIN or END line was cut off."""
    done, line = 0, re.compile(_PEM_LINE)
    for marker in re.finditer(_PEM_MARKER, text):
        if marker[1] == "END":
            end = last = text.rfind("\n", done, marker.start())
            while end > done and (found := _match_key_line_before(text, done, end)):
                if len(found[1]) < KEY_LENGTH and found.start() > done and end < last:
                    break  # Only a key's last line is short.
                yield found.span(1)
                end = found.start() - 1
        done = marker.end()
        while marker[1] == "BEGIN" and (found := line.match(text, done)):
            yield from [found.span("body")] if found["body"] else []
            done = found.end()


def _match_key_line_before(text: str, start: int, end: int) -> re.Match[str] | None:
    start = max(start, text.rfind("\n", start, end) + 1)
    return re.compile(r"(?:\S{0,200}?:\d+:)?[-\s]*([A-Za-z0-9+/]+=*)\r?").fullmatch(text, start, end)
