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

    def text(self, saved_at: str | None = None) -> str:
        if not self.is_cut:
            return _decoded(self.start)
        note = f"{self.size - HEAD_BYTES - TAIL_BYTES:,} bytes are left out here."
        if saved_at:
            note += (
                f" {'All of it' if self.size <= SAVED_BYTES else f'The first {SAVED_BYTES >> 20} MiB'} is in {saved_at}"
            )
        return f"{_decoded(self.start[:HEAD_BYTES])}\n[{note}]\n{_decoded(self.tail)}"


def _decoded(data: bytes | bytearray) -> str:
    return data.decode("utf-8", "replace").removesuffix("\n")
