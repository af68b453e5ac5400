"""Reads the file of `--schema`."""

from typing import Any

from seamline._util.errors import SeamlineError
from seamline.schemas import flaw
from seamline.text import from_json

MAX_BYTES = 1 << 20


def read_schema(path: str) -> dict[str, Any]:
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise SeamlineError("USAGE", f"{path} is larger than {MAX_BYTES >> 20} MiB. Shorten the schema.")
        schema: dict[str, Any] = from_json(content, allow_nan=False)
    except OSError as error:
        raise SeamlineError(
            "USAGE", f"cannot read {path}: {error.strerror}. --schema takes the path of a file."
        ) from None
    except ValueError as error:
        raise SeamlineError("USAGE", f"{path} is not JSON: {error}. Mend it, and save it as UTF-8.") from None
    if found := flaw(schema):
        raise SeamlineError("USAGE", f"{path} is not a JSON Schema: {found}.")
    return schema
