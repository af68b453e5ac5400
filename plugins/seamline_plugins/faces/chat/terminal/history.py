"""What was typed in earlier chats: one JSON string a line, in a private file."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from prompt_toolkit.history import History

from seamline._util import logger

MOST_BYTES = 1 << 20  # Of the file's end are read.


class PrivateHistory(History):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._has_failed = False
        self._unsaved: list[str] = []

    def load_history_strings(self) -> Iterator[str]:
        with suppress(OSError), self._path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - MOST_BYTES))
            for line in reversed(file.readlines()):
                with suppress(ValueError, RecursionError):
                    if isinstance(text := json.loads(line), str):
                        yield text

    def store_string(self, string: str) -> None:
        self._unsaved.append(string)  # A workspace's secrets are not known until a turn has begun.

    def save(self, mask: Callable[[str], str]) -> None:
        lines, self._unsaved = [json.dumps(mask(text)) + "\n" for text in self._unsaved], []
        if not lines:
            return
        try:
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(self._path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write("".join(lines).encode())
        except OSError as error:
            if not self._has_failed:
                logger.warning("Cannot keep the history in %s: %s.", self._path, error.strerror)
            self._has_failed = True
