"""The outpost's source, packed to be sent. Nothing has to be installed in a world, and the two ends always match."""

import base64
import zlib
from collections.abc import Iterator
from functools import cache
from importlib import util
from pathlib import Path

from seamline.machine.sources import source_of

# What Python is started with. It runs the first line of its input, which is the parcel.
ARGUMENTS = ["-I", "-S", "-c", "exec(input())"]


@cache
def parcel(silence: float | None) -> bytes:
    modules = {"seamline": "", **dict(_modules("seamline.machine"))}
    program = f"{source_of('seamline.machine.arrival')}\narrive({modules!r}, {silence!r})"
    packed = base64.b64encode(zlib.compress(program.encode(), 1))
    return b"import base64, zlib; exec(zlib.decompress(base64.b64decode('%s')))\n" % packed


def _modules(package: str) -> Iterator[tuple[str, str]]:
    spec = util.find_spec(package)
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    for file in folder.rglob("*.py"):
        name = ".".join([package, *file.relative_to(folder).with_suffix("").parts])
        yield name.removesuffix(".__init__"), file.read_text("utf-8")
