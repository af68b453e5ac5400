from collections.abc import Iterator
from contextlib import contextmanager

from seamline import SeamlineError


class Flaw(Exception):
    """Why a skill or a file of it cannot be used, and the fix."""

    def __init__(self, cause: str, fix: str) -> None:
        self.cause = cause
        self.fix = fix


@contextmanager
def as_flaw() -> Iterator[None]:
    try:
        yield
    except SeamlineError:  # A world that is out of reach raises an OSError too, and no skill is to blame.
        raise
    except OSError as error:
        raise Flaw(f"it cannot be read: {error.strerror or error}", "Mend it, or remove it.") from None
