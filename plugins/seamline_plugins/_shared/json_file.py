"""Reads a JSON file that a profile names, and reports each problem in it as a composition error."""

import json
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from seamline import SeamlineError
from seamline._util import Json
from seamline.text import one_line

T = TypeVar("T")


def read_json_file(file: Path, parse: Callable[[bytes], T], *, max_bytes: int) -> T:
    """Return what `parse` makes of the file's bytes. `parse` rejects a file by raising `ValueError`."""
    try:
        with file.open("rb") as stream:
            content = stream.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise ValueError(f"it is larger than {max_bytes >> 20} MiB")
        return parse(content)
    except OSError as error:
        message = f"cannot read {file}: {error.strerror}. The path is relative to the profile that names it."
    except json.JSONDecodeError as error:
        message = f"{file}:{error.lineno}: this is not JSON ({error.msg}). Fix that line."
    except UnicodeError:
        message = f"{file} is not UTF-8 text. Save it as UTF-8."
    except RecursionError:
        message = f"{file} is nested too deeply. Flatten it."
    except ValueError as error:
        message = f"{file}: {one_line(str(error))}."
    raise SeamlineError("BAD_PLUGIN", message)


def reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> Json:
    """Build a JSON object. A repeated key is an error if a whole list or object would be lost."""
    uses = Counter(key for key, value in pairs if isinstance(value, list | dict))
    if repeated := [key for key, count in uses.items() if count > 1]:
        raise ValueError(f'"{repeated[0]}" appears twice in one object. Keep one of the two')
    return dict(pairs)
