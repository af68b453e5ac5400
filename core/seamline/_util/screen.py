"""Turns a program's output into the text that a terminal would show, in linear time and bounded memory.

A full emulator would wrap long lines, expand tabs and forget a cleared screen, and would be far too slow for a flood.
"""

import re

HEIGHT = 60  # The cursor can go back to this many lines.
WIDTH = 2000  # In a longer line, the cursor can go back only to the last multiple of this.

_ACTIVE = "\x1b\r\b\a\x0e\x0f"
# Not compiled here, since most output has none of these.
_COLOUR = r"\x1b\[[0-9;:]{0,64}m"
_CSI = r"\[[0-?]{0,64}+[ -/]{0,8}+"
_STRING = r"[\]PX^_][^\a\x1b\n]{0,4096}+"  # Such as a window's title, or the address of a link.
_CODE = rf"([\r\b\a\x0e\x0f]|\x1b(?:{_CSI}[@-~]|{_STRING}(?:\a|\x1b\\)|[ -/]{{0,8}}+[0-~])?)"
_UNFINISHED = rf"\x1b(?:{_CSI}|{_STRING}\x1b?|[ -/]{{0,8}}+)\Z"
_LONGEST_CODE = 4100


class Screen:
    """The last lines of some output, which the program can still overwrite."""

    def __init__(self) -> None:
        self._lines = [""]
        self._row = self._column = 0
        self._held = ""  # The start of an escape sequence.
        self._final: list[str] = []

    @property
    def text(self) -> str:
        """The text that follows everything that `feed` has returned."""
        return "\n".join(self._lines)

    def feed(self, text: str) -> str:
        """Take more output. Return the text that has left the screen, and can no longer change."""
        text, self._held = self._held + text, ""
        if any(each in text for each in _ACTIVE):
            if unfinished := re.compile(_UNFINISHED).search(text, max(0, len(text) - _LONGEST_CODE)):
                text, self._held = text[: unfinished.start()], unfinished[0]
            text, *rest = re.split(_CODE, re.sub(_COLOUR, "", text).replace("\r\n", "\n"))
            for code, following in zip(rest[::2], rest[1::2], strict=True):
                self._write(text)
                self._apply(code)
                text = following
        self._write(text)
        final, self._final = "".join(self._final), []
        return final

    def clear(self) -> None:
        """Forget the text, but not an escape sequence that has begun."""
        self._lines, self._row, self._column = [""], 0, 0

    def _write(self, text: str) -> None:
        first, *lines = text.split("\n", HEIGHT)
        if len(lines) == HEIGHT:  # The lines in the middle leave the screen at once, so they can stay in one piece.
            lines += lines.pop().rsplit("\n", HEIGHT)
        self._put(first)
        for line in lines:
            self._start_line()
            self._put(line)

    def _put(self, text: str) -> None:
        if not text:
            return
        line, start = self._lines[self._row], self._column
        self._column += len(text)
        self._lines[self._row] = line = line[:start].ljust(start) + text + line[self._column :]
        if len(line) > WIDTH:
            self._scroll(self._row)
            cut = (len(line) - 1) // WIDTH * WIDTH
            self._final.append(line[:cut])
            self._lines[0], self._column = line[cut:], self._column - cut

    def _start_line(self) -> None:
        self._row, self._column = self._row + 1, 0
        if self._row == len(self._lines):
            self._lines.append("")
            if self._row == HEIGHT:
                self._scroll(1)

    def _scroll(self, count: int) -> None:
        self._final += [line + "\n" for line in self._lines[:count]]
        del self._lines[:count]
        self._row -= count

    def _apply(self, code: str) -> None:
        if code == "\r":
            self._column = 0
        elif code == "\b":
            self._column = max(0, self._column - 1)
        elif code[1:2] == "[" and code[-1] in "Hf":  # A new page begins. The old page may matter, so it stays.
            self._row = len(self._lines) - 1
            self._column = 0
            if self._lines[-1]:
                self._start_line()
        elif code[1:2] == "[" and ((number := code[2:-1] or "0").isdigit()):
            self._move_or_erase(code[-1], int(number))

    def _move_or_erase(self, command: str, number: int) -> None:
        count, line = max(1, number), self._lines[self._row]
        if command in "ABEF":
            self._row = min(max(0, self._row + (count if command in "BE" else -count)), len(self._lines) - 1)
            self._column = 0 if command in "EF" else self._column
        elif command in "CDG":
            column = {"C": self._column + count, "D": self._column - count, "G": count - 1}[command]
            self._column = min(max(0, column), max(len(line), 200))  # A program finds the edge by moving far right.
        elif command in "JK" and number == 0:
            self._lines[self._row] = line[: self._column]
            if command == "J":
                del self._lines[self._row + 1 :]
        elif command == "K":
            rest = line[self._column + 1 :] if number == 1 else ""
            self._lines[self._row] = rest and rest.rjust(len(line))
