"""The saved default model. It is a layer right after base.yaml, so any profile, config.yaml or flag overrides it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from seamline._util import variables
from seamline._util.errors import SeamlineError
from seamline._util.home import seamline_home
from seamline._util.storage import write_privately

__all__ = ["path", "saving"]

_HEADING = (
    "# The default model. /setup in the chat rewrites this file. Any profile, config.yaml or flag wins over it.\n"
)


def path() -> Path:
    """Return the path of the file, which may not exist."""
    return seamline_home() / "default-model.yaml"


@contextmanager
def saving(rows: Sequence[Mapping[str, Any]]) -> Iterator[None]:
    """Save `rows` as the default. If the `with` block raises, restore the old default, since every run reads it."""
    try:
        old = path().read_bytes() if path().exists() else None
    except OSError as error:
        raise SeamlineError("STORAGE", f"cannot read {path()}: {error.strerror}. Remove it.") from None
    text = yaml.safe_dump({"plugins": list(rows)}, sort_keys=False, allow_unicode=True)
    write_privately(path(), (_HEADING + variables.escape(text)).encode())
    try:
        yield
    except BaseException:
        if old is None:
            path().unlink(missing_ok=True)
        else:
            write_privately(path(), old)
        raise
