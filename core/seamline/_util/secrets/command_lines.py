"""Masks the secrets on a command line, as a dump does, so that `seamline reach` can show the line."""

import shlex
from collections.abc import Sequence

from seamline._util.secrets import MASK, detection, mask_in_url


def masked_argv(argv: Sequence[str]) -> str:
    secret_at = dict(detection.find_in_arguments(argv))
    return shlex.join(MASK if index in secret_at else mask_in_url(word) for index, word in enumerate(argv))


def masked_line(line: str) -> str:
    """Mask a line of shell, and keep its other text as it is written."""
    words = [word.strip("'\"") for word in line.split()]
    found = [*(secret for _, secret in detection.find_in_arguments(words)), *detection.find_in_text(line)]
    for secret in sorted(filter(None, found), key=len, reverse=True):
        line = line.replace(secret, MASK)
    return mask_in_url(line)
