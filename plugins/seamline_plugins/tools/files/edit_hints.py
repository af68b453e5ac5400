"""The errors of an edit. Each quotes what the next try needs, without line numbers that a model would copy."""

import re
from collections import Counter
from dataclasses import dataclass

from seamline.tools import ToolError

MAX_QUOTED_CHARACTERS = 2000
MAX_LISTED = 20
_MAX_QUOTED_PLACES = 5
_MAX_NEIGHBOURS = 3
_LINE_WIDTH = 160
_SMALL_FILE_CHARACTERS = 600
_SEARCHED_CHARACTERS, _SEARCHED_LINES = 1 << 20, 20_000


class NotFound(ToolError):
    """The text to replace is not in the file."""


@dataclass
class Hints:
    """Builds the errors for one file. `text` has LF line endings. With a `room` of 0, nothing of it is quoted."""

    name: str
    text: str
    room: int

    def empty_old(self) -> ToolError:
        advice = f"To add text at the end of {self.name}, give its end as old, and the same end and your text as new."
        body = self.text.rstrip()
        start = len(body)
        for _ in range(2 * _MAX_NEIGHBOURS):
            start = body.rfind("\n", 0, max(0, start - 1)) + 1
            if body.find(body[start:]) == start:
                break
        end = body[start:][-self.room // 4 :]
        return ToolError(
            _readable(f"old is empty. {advice}" + f" The file ends with:\n{end}" * bool(self.room and end))
        )

    def ambiguous(self, spans: list[tuple[int, int]], times: int) -> ToolError:
        numbers = list(dict.fromkeys(self._line(start) for start, _ in spans[:MAX_LISTED]))
        lines = ", ".join([*map(str, numbers), *["..."] * (times > MAX_LISTED)])
        problem = f"The text to replace appears {times} times in {self.name} (line{'s' * (len(numbers) > 1)} {lines})."
        advice = "To change one, add a neighbouring line to both old and new. To change all, set replace_all."
        places = {self._line(start): (start, end) for start, end in reversed(spans[:MAX_LISTED])}
        parts, room = [f"{problem} {advice}"], self.room
        for number in numbers[:_MAX_QUOTED_PLACES]:
            passage = f"Around line {number}:\n{self._surroundings(*places[number])}"
            if (room := room - len(passage)) < 0:
                break
            parts.append(passage)
        return ToolError(_readable("\n\n".join(parts)))

    def unclear_indentation(self, start: int, end: int) -> ToolError:
        problem = f"The text to replace is not in {self.name}. Line {self._line(start)} has it with other indentation."
        passage = self.text[self.text.rfind("\n", 0, start) + 1 : end][: self.room]
        return ToolError(_readable(f"{problem} Indent old and new like this:\n{passage}" if passage else problem))

    def missing(self, old: str, new: str) -> NotFound:
        return NotFound(_readable(self._explain_miss(old, new)))

    def _explain_miss(self, old: str, new: str) -> str:
        problem = f"The text to replace is not in {self.name}."
        if not self.room:
            return f"{problem} Read the file, and copy the text exactly."
        if not self.text.strip():
            return f"{problem} The file is empty, so use write."
        # A short text, such as "1", is often in the file by chance.
        if len(new.strip()) >= 8 and new not in old and self.text.count(new) == 1:
            problem += f" Your new text is already at line {self._line(self.text.index(new))}."
        if "\\n" in old and old.replace("\\n", "\n") in self.text:
            return f"{problem} Your old has a backslash and an n where the file has a line break."
        if closest := self._closest(old):
            return f"{problem} The closest passage starts at line {closest[0]}:\n{closest[1]}"
        if len(self.text) <= min(self.room, _SMALL_FILE_CHARACTERS):
            return f"{problem} The whole file is:\n{self.text.rstrip()}"
        return f"{problem} Read the file again, and copy the text exactly."

    def _line(self, offset: int) -> int:
        return self.text.count("\n", 0, offset) + 1

    def _surroundings(self, start: int, end: int) -> str:
        """Return a match with a line on each side, or with more lines if those are needed to tell it from the rest."""
        text = self.text
        low, high = max(0, start - _LINE_WIDTH * 2), end + _LINE_WIDTH
        *above, left = text[low:start].split("\n")
        right, *below = text[end:high].split("\n")
        above = above[bool(low) :]  # The first may be only the end of a line.
        below = below[: len(below) - (high < len(text))]
        match = text[start:end]
        if match.endswith("\n"):
            match, right, below = match[:-1], "", [right, *below]
        if len(match) > self.room // 4:
            match = f"{match[: self.room // 8]}\n[...]\n{match[-self.room // 8 :]}"
        middle = left[-_LINE_WIDTH // 2 :] + match + right[: _LINE_WIDTH // 2]
        above, below = above * (len(left) <= _LINE_WIDTH // 2), below * (len(right) <= _LINE_WIDTH // 2)
        for count in range(1, _MAX_NEIGHBOURS + 1):
            passage = "\n".join([*above[-count:], middle, *below[:1]]).strip("\n")
            if text.count(passage) <= 1 and (not above[-count:] or above[-count:][0].strip()):
                break
        return passage

    def _closest(self, old: str) -> tuple[int, str] | None:
        """Return the line number and the text of the passage that is most like `old`."""
        wanted = old.strip("\n").split("\n")
        keys = [_key(line) for line in wanted]
        lines = self.text.split("\n")
        if not (anchor := _find_anchor(keys, lines)):
            return None
        first = max(0, anchor[0] - anchor[1])
        passage = lines[first : first + len(wanted)]
        if len(passage) == 1 and len(passage[0]) > self.room // 2:
            column = passage[0].casefold().find(max(keys[0].split(), key=len, default=""))
            return first + 1, passage[0][max(0, column - _LINE_WIDTH) :][: self.room // 2]
        if sum(map(len, passage)) + len(passage) > self.room:  # Start where the difference is.
            differing = (index for index, line in enumerate(passage) if _key(line) != keys[index])
            skipped = max(0, next(differing, 0) - 1)
            first, passage = first + skipped, passage[skipped:]
        return first + 1, "\n".join(passage)[: self.room].rstrip("\n")


def _key(line: str) -> str:
    return " ".join(line[: 2 * _LINE_WIDTH].casefold().split())


def _find_anchor(keys: list[str], lines: list[str]) -> tuple[int, int] | None:
    """Return the index of a line of the file, and the index of the wanted line that it resembles."""
    import difflib

    # Each line that both have votes for where the passage starts.
    indexes = {key: index for index, key in enumerate(keys) if len(key) > 3}
    shared = ((number, indexes.get(_key(line))) for number, line in enumerate(lines[: 50 * _SEARCHED_LINES]))
    if votes := Counter(number - index for number, index in shared if index is not None):
        return votes.most_common(1)[0][0], 0
    longest = max(keys, key=len)
    searched = "\n".join(lines[:_SEARCHED_LINES])[:_SEARCHED_CHARACTERS].casefold()
    if longest and (at := searched.find(longest)) >= 0:
        return searched.count("\n", 0, at), keys.index(longest)
    # Comparing is slow, so only the lines that share the most words are compared.
    words, candidates = set(re.findall(r"\w+", longest)), [_key(line) for line in searched.split("\n")]
    likely = sorted(dict.fromkeys(candidates), key=lambda key: -len(words.intersection(re.findall(r"\w+", key))))
    if similar := difflib.get_close_matches(longest, likely[:200], n=1, cutoff=0.5):
        return candidates.index(similar[0]), keys.index(longest)
    for word in sorted((word for word in words if len(word) > 3), key=lambda word: (-len(word), word)):
        if (at := searched.find(word)) >= 0:
            return searched.count("\n", 0, at), keys.index(longest)
    return None


def _readable(message: str) -> str:
    """Show the bytes of a file that is not UTF-8 as `read` shows them."""
    return message.encode(errors="surrogateescape").decode(errors="replace")
