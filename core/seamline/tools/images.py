import base64

from seamline.llm import Image

MAX_IMAGE_BYTES = 5_000_000

# Media type: the bytes that such a file starts with, and those that a whole one has near its end.
_IMAGES = {
    "image/png": (b"\x89PNG\r\n\x1a\n", b"IEND"),
    "image/jpeg": (b"\xff\xd8\xff", b"\xff\xd9"),
    "image/gif": (b"GIF8", b"\x00;"),
    "image/webp": (b"RIFF", b"WEBPVP8"),
}


def image_from(data: bytes) -> Image | None:
    """None unless it is a whole image of a kind that vendors take. Its name or label may say otherwise."""
    for media_type, (start, mark) in _IMAGES.items():
        if data.startswith(start) and mark in data:
            return Image(media_type, base64.b64encode(data).decode())
    return None
