"""A question with its options, and which of them the user means."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from rich.text import Text

from seamline.text import one_line
from seamline_plugins.faces.chat.drawing.rows import ACCENT, PROMPT, QUIET, Rows, clipped, styled, wrapped


class Option(NamedTuple):
    value: str
    label: str
    note: str = ""


@dataclass(eq=False)
class Menu:
    heading: Rows  # It goes into the scrollback, so it may be of any length.
    options: Sequence[Option] = ()
    _: KW_ONLY
    hint: str = ""
    takes_text: bool = False
    is_secret: bool = False
    is_searchable: bool = False  # What is typed narrows the list.
    default: int | None = None  # Without one, Enter alone answers nothing.

    def __post_init__(self) -> None:
        self.is_numbered = not (self.is_searchable or any(each.value.isdecimal() for each in self.options))
        self.shown = self.options
        self.at = self.default

    @property
    def chosen(self) -> Option | None:
        return None if self.at is None else self.shown[self.at]

    def move(self, step: int) -> None:
        if self.shown:
            self.at = (min(step, 0) if self.at is None else self.at + step) % len(self.shown)

    def follow(self, typed: str) -> None:
        """Point at what `typed` means."""
        text = typed.strip().lower()
        self.shown = self.options
        self.at = self._named(text) if text else self.default
        if text and self.is_searchable:
            named = [] if self.at is None else [self.options[self.at]]
            fitting = [each for each in self.options if each not in named and _fits(text, each)]
            as_typed = [Option(typed.strip(), typed.strip(), "as typed")] if self.takes_text and not named else []
            self.shown = named + fitting + as_typed
            self.at = 0 if self.shown else None

    def answer(self, typed: str) -> str | None:
        if self.chosen:
            return self.chosen.value
        return typed.strip() if self.takes_text and typed.strip() else None

    def rows(self, width: int, most: int) -> Rows:
        """At most about `most`, around the chosen option."""
        start = max(0, min((self.at or 0) - most // 2, len(self.shown) - most))
        size = min(width // 2, max((len(each.label) for each in self.options if each.note), default=0))
        rows: Rows = []
        for index, option in enumerate(self.shown[start : start + most], start):
            is_chosen = index == self.at
            number = f"{index + 1}. " if self.is_numbered else ""
            margin = Text.assemble((PROMPT if is_chosen else "  ", ACCENT), (number, QUIET))
            text = styled(" ".join(option.label.split()).ljust(size), f"bold {ACCENT}" if is_chosen else "")
            text += styled(f"  {one_line(option.note)}" if option.note else "", QUIET)
            rows += [clipped(margin + text, width)] if self.is_searchable else wrapped(text, width, margin)
        if len(self.shown) > most:
            rows.append(styled(f"  … {len(self.shown) - most:,} more", QUIET))
        return rows

    def _named(self, text: str) -> int | None:
        """By its whole name, its number, or the start of its name where no other answer could start so."""
        values = [option.value.lower() for option in self.options]
        if text in values:
            return values.index(text)
        if self.is_numbered and text in (numbers := [str(index + 1) for index in range(len(values))]):
            return numbers.index(text)
        starting = [index for index, value in enumerate(values) if value.startswith(text)]
        return starting[0] if len(starting) == 1 and not self.takes_text else None


def _fits(text: str, option: Option) -> bool:
    return all(word in f"{option.value} {option.label}".lower() for word in text.split())
