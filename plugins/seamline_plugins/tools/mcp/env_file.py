"""Reads the `envFile` of a server in another client's file."""

import io
import json
import os
from pathlib import Path

from seamline import Context, require_extra
from seamline._util.secrets.detection import classify_name
from seamline_plugins._shared.agent_files import add_input

MAX_BYTES = 1 << 20


def read_env_file(ctx: Context, name: object) -> dict[str, str]:
    """Return the file's variables, and mask their values. Raises `ValueError`, which never quotes the file."""
    if not isinstance(name, str) or "\0" in name:
        raise ValueError("its envFile must be a path")
    require_extra("mcp", "dotenv")
    path = Path(os.path.normpath(Path(ctx.cwd, os.path.expanduser(name))))
    copy = add_input(ctx, path)
    try:
        if copy.exists() and not copy.is_file():  # Opening a pipe would block.
            raise ValueError("is not a file")
        with copy.open("rb") as stream:
            values = _parse(stream.read(MAX_BYTES + 1))
    except FileNotFoundError:
        raise ValueError(f"its envFile {path} does not exist. Create it, even if it stays empty") from None
    except OSError as error:
        raise ValueError(f"its envFile {path} cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise ValueError(f"its envFile {path} is not UTF-8 text. Save it as UTF-8") from None
    except ValueError as error:
        raise ValueError(f"its envFile {path} {error}") from None
    ctx.secrets.add_settings({"env": values})
    # The file is often the project's own .env, and a masked model name or port would garble the project's code.
    ctx.secrets.add(value for name, value in values.items() if classify_name(name) != "harmless")
    return values


def _parse(content: bytes) -> dict[str, str]:
    """`dotenv_values` would skip a bad line, and would let the file read any variable of this process."""
    from dotenv.parser import parse_stream

    if len(content) > MAX_BYTES:
        raise ValueError(f"is larger than {MAX_BYTES >> 20} MiB")
    values = {}
    for each in parse_stream(io.StringIO(content.decode(json.detect_encoding(content)), newline=None)):
        text = each.original.string
        if each.error or "\0" in text:
            line = each.original.line + text.removesuffix(text.lstrip()).count("\n")
            raise ValueError(f"has a mistake on line {line}. Write NAME=value, and close each quote")
        if each.key and each.value is not None:
            values[each.key] = each.value
    return values
