import re

from seamline_plugins.tools.commands.output import Output

_FOR_THE_TERMINAL = re.compile(rb"\r(?=\n)|\x1b\[[\d;?]{0,20}[A-Za-z]")


class Marks:
    """Parts what a shell writes into its output and its marks, wherever a read happens to end."""

    def __init__(self, token: str) -> None:
        self.output = Output()
        self.status: int | None = None
        self._mark = re.compile(rb"\x1e%s(-?\d{0,10})\x1e" % token.encode())
        self._longest = len(token) + 12
        self._held = b""

    def feed(self, data: bytes) -> None:
        *pairs, rest = self._mark.split(self._held + data)
        for text, status in zip(pairs[::2], pairs[1::2], strict=True):
            self._add(text)
            self.status = int(status) if status else self.status
        cut = max(rest.rfind(start, -self._longest) for start in (b"\x1e", b"\x1b"))
        cut = len(rest) - rest.endswith(b"\r") if cut < 0 else cut
        self._add(rest[:cut])
        self._held = rest[cut:]

    def _add(self, text: bytes) -> None:
        self.output.add(_FOR_THE_TERMINAL.sub(b"", text))
