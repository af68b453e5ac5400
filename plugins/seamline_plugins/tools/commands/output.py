HEAD_BYTES = 10_000
TAIL_BYTES = 20_000
SAVED_BYTES = 8 << 20


class Output:
    """A command's output in bounded memory: its start, its end and its size."""

    def __init__(self) -> None:
        self.start = bytearray()
        self.tail = b""
        self.size = 0

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self.start += data[: SAVED_BYTES - len(self.start)]
        self.tail = (self.tail + data)[-TAIL_BYTES:]

    @property
    def is_cut(self) -> bool:
        return self.size > HEAD_BYTES + TAIL_BYTES

    def text(self, whereabouts: str = "") -> str:
        if not self.is_cut:
            return _decoded(self.start)
        note = f"{self.size - HEAD_BYTES - TAIL_BYTES:,} bytes are left out here. {whereabouts}".rstrip()
        return f"{_decoded(self.start[:HEAD_BYTES])}\n[{note}]\n{_decoded(self.tail)}"


def _decoded(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "replace").removesuffix("\n")
