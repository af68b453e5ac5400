"""A question with its options, and the option that the user has selected."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

from rich.text import Text

from seamline.text import one_line
from seamline_plugins.faces.chat.drawing.rows import ACCENT, DIM, PROMPT, Rows, clip, styled, wrap


class Option(NamedTuple):
    value: str
    label: str
    note: str = ""


@dataclass(eq=False)
class Menu:
    heading: Rows  # The heading goes into the scrollback, so it may have any length.
    options: Sequence[Option] = ()
    _: KW_ONLY
    hint: str = ""
    takes_text: bool = False
    is_secret: bool = False
    is_searchable: bool = False  # Typing narrows the list.
    default: int | None = None  # Without a default, Enter alone answers nothing.

    def __post_init__(self) -> None:
        self.is_numbered = not (self.is_searchable or any(each.value.isdecimal() for each in self.options))
        self.visible = self.options
        self.selected = self.default

    @property
    def chosen(self) -> Option | None:
        return None if self.selected is None else self.visible[self.selected]

    def move(self, step: int) -> None:
        if self.visible:
            self.selected = (min(step, 0) if self.selected is None else self.selected + step) % len(self.visible)

    def on_typed(self, typed: str) -> None:
        """Select the option that `typed` names, and narrow a searchable list."""
        text = typed.strip().lower()
        self.visible = self.options
        self.selected = self._find_option(text) if text else self.default
        if text and self.is_searchable:
            named = [] if self.selected is None else [self.options[self.selected]]
            matching = [each for each in self.options if each not in named and _is_match(text, each)]
            as_typed = [Option(typed.strip(), typed.strip(), "as typed")] if self.takes_text and not named else []
            self.visible = named + matching + as_typed
            self.selected = 0 if self.visible else None

    def answer(self, typed: str) -> str | None:
        if self.chosen:
            return self.chosen.value
        return typed.strip() if self.takes_text and typed.strip() else None

    def rows(self, width: int, limit: int) -> Rows:
        """Draw at most `limit` options, around the selected option."""
        start = max(0, min((self.selected or 0) - limit // 2, len(self.visible) - limit))
        size = min(width // 2, max((len(each.label) for each in self.options if each.note), default=0))
        rows: Rows = []
        for index, option in enumerate(self.visible[start : start + limit], start):
            is_chosen = index == self.selected
            number = f"{index + 1}. " if self.is_numbered else ""
            margin = Text.assemble((PROMPT if is_chosen else "  ", ACCENT), (number, DIM))
            text = styled(" ".join(option.label.split()).ljust(size), f"bold {ACCENT}" if is_chosen else "")
            text += styled(f"  {one_line(option.note)}" if option.note else "", DIM)
            rows += [clip(margin + text, width)] if self.is_searchable else wrap(text, width, margin)
        if len(self.visible) > limit:
            rows.append(styled(f"  … {len(self.visible) - limit:,} more", DIM))
        return rows

    def _find_option(self, text: str) -> int | None:
        """Find an option by its name, its number, or a prefix that no other answer could have."""
        values = [option.value.lower() for option in self.options]
        if text in values:
            return values.index(text)
        if self.is_numbered and text in (numbers := [str(index + 1) for index in range(len(values))]):
            return numbers.index(text)
        starting = [index for index, value in enumerate(values) if value.startswith(text)]
        return starting[0] if len(starting) == 1 and not self.takes_text else None


def _is_match(text: str, option: Option) -> bool:
    return all(word in f"{option.value} {option.label}".lower() for word in text.split())
