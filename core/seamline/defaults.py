"""The default model: a layer right after the shipped base.yaml, so that any profile, config.yaml or flag beats it."""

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
    return seamline_home() / "default-model.yaml"


@contextmanager
def saving(rows: Sequence[Mapping[str, Any]]) -> Iterator[None]:
    """Make these rows the default. All runs read it, so if the block that tries it fails, the old one is put back."""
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
