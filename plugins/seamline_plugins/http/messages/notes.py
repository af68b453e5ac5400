"""Where the model's request differs from the caller's, for the headers of the response."""

from urllib.parse import quote

MOST_NAMES = 30
LONGEST_NAME = 80


class Notes:
    def __init__(self) -> None:
        self.ignored: dict[str, None] = {}
        self.changed: dict[str, object] = {}

    def ignore(self, *names: str) -> None:
        for name in names:
            self.ignored[name] = None
            self.changed.pop(name, None)

    def headers(self) -> dict[str, str]:
        """Short and in plain ASCII, though the caller may have made the names up."""
        names = [quote(name[:LONGEST_NAME], safe="", errors="replace")[:LONGEST_NAME] for name in self.ignored]
        listed = {
            "seamline-ignored": names[:MOST_NAMES] + ["..."] * (len(names) > MOST_NAMES),
            "seamline-changed": [f"{name}={value}" for name, value in self.changed.items()],
        }
        return {header: ", ".join(values) for header, values in listed.items() if values}
