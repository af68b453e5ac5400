"""The program that `scaling.py` starts. Each line of stdin has an image and its bounds, and gets one line in answer.

Its arguments are the folder that has Pillow, and the seconds that one image may take.
"""

from __future__ import annotations

import base64
import io
import json
import resource
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_MEMORY_BYTES = 2 << 30
MAX_PIXELS = 120_000_000
MAX_SIDE = 1_000_000
READABLE = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "AVIF")  # Pillow starts other programs for some formats.
QUALITY = 85


def fit(media_type: str, encoded: str, side: int, size: int, formats: Sequence[str]) -> dict[str, str]:
    """Return the fields of a copy that fits, or a problem. Return nothing if the image is to be sent as it is."""
    import PIL.Image

    try:
        data = base64.b64decode(encoded)
        picture = PIL.Image.open(io.BytesIO(data), formats=[each for each in READABLE if each in PIL.Image.OPEN])
    except Exception:  # A damaged file can raise anything.
        return {}
    format = "jpeg" if picture.format == "MPO" else str(picture.format).lower()  # Cameras write MPO, a kind of JPEG.
    if max(picture.size) <= side and len(data) <= size and format in formats:
        return {} if media_type == f"image/{format}" else _fields(format, data)
    try:
        return _copy(picture, format, side, size, formats)
    except MemoryError:
        return {"problem": "scaling it took too much time or memory"}
    except Exception:
        return {"problem": "its file is damaged"}


def _copy(picture: Image, format: str, side: int, size: int, formats: Sequence[str]) -> dict[str, str]:
    from PIL import ImageOps
    from PIL.Image import Resampling

    (width, height), is_animated = picture.size, format != "jpeg" and getattr(picture, "is_animated", False)
    longest = min(side, max(width, height))
    picture.draft(None, _scaled(picture.size, longest))  # A JPEG can be decoded at a fraction of its size.
    if picture.width * picture.height > MAX_PIXELS or max(picture.size) > MAX_SIDE:
        return {"problem": f"its {width}x{height} pixels are too many to scale"}
    stored = picture.size
    ImageOps.exif_transpose(picture, in_place=True)  # The copy has no tag that says which way is up.
    width, height = (width, height) if picture.size == stored else (height, width)
    picture = _in_plain_colours(picture)
    # Text stays sharpest in PNG. A photo gains nothing from it.
    preferred = [each for each in (("jpeg",) if format == "jpeg" else ("png", "jpeg")) if each in formats]
    while True:
        copy = picture.resize(_scaled((width, height), longest), Resampling.LANCZOS, reducing_gap=3)
        for target in preferred or formats[:1]:
            if len(data := _encode(copy, target)) <= size:
                scaled = f"The image was scaled from {width}x{height} to {copy.width}x{copy.height} pixels."
                notes = [scaled] * (copy.size != (width, height)) + ["Only the first frame is shown."] * is_animated
                return _fields(target, data) | {"note": f"[{' '.join(notes)}]" if notes else ""}
        longest = int(longest * min(0.9, (size / len(data)) ** 0.5))


def _scaled(size: tuple[int, int], longest: int) -> tuple[int, int]:
    width, height = (max(1, round(each * longest / max(size))) for each in size)
    return width, height


def _in_plain_colours(picture: Image) -> Image:
    if picture.mode.startswith("I;16"):  # A plain conversion would turn all but the darkest values white.
        picture = picture.convert("I").point(lambda value: value / 256).convert("L")
    mode = "RGBA" if picture.has_transparency_data else "L" if picture.mode in ("1", "L") else "RGB"
    picture = picture.convert(mode)
    picture.info = {}  # A colour profile may be of the former mode, and may alone exceed the bytes allowed.
    return picture


def _encode(picture: Image, format: str) -> bytes:
    import PIL.Image

    if picture.mode == "RGBA" and format == "jpeg":
        picture = PIL.Image.alpha_composite(PIL.Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
    picture.save(out := io.BytesIO(), format, quality=QUALITY)
    return out.getvalue()


def _fields(format: str, data: bytes) -> dict[str, str]:
    return {"media_type": f"image/{format}", "data": base64.b64encode(data).decode()}


def main() -> None:
    sys.path.append(sys.argv[1])
    import PIL.Image

    PIL.Image.init()
    PIL.Image.MAX_IMAGE_PIXELS = None  # `_copy` has its own limit, which lets a large JPEG pass.
    with suppress(ValueError, OSError):  # macOS does not have this limit.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    print("ready", flush=True)
    for line in sys.stdin.buffer:
        signal.setitimer(signal.ITIMER_REAL, float(sys.argv[2]))  # The signal ends this program.
        job = json.loads(line)
        print(json.dumps(fit(job["media_type"], job["data"], job["side"], job["bytes"], job["formats"])), flush=True)


if __name__ == "__main__":
    main()
