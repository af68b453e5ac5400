"""Simulates a full disk."""

import resource
from contextlib import contextmanager


@contextmanager
def limit_file_size(size):
    """Limit the size of files. As on a full disk, a write past the limit is done in part, and then fails."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
