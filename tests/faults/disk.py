import resource
from contextlib import contextmanager


@contextmanager
def files_up_to(size):
    """As on a disk that fills up, a write past that size is done in part, and then fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
