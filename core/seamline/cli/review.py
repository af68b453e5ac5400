"""Composes a profile that nobody has reviewed yet, for `seamline diff` and `seamline trust`."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from seamline._harness.flags import Flags
from seamline._harness.reach.declared import variables_in
from seamline._kernel.profile.yaml_nodes import Node
from seamline._util import variables

MIN_MASKED = 4  # A shorter value, such as 1, is too common to replace in text.


@contextmanager
def unset_variables_as_names(*sides: Flags) -> Iterator[Callable[[str], str]]:
    """Let each unset variable stand for itself, since a reviewer need not have the keys that a profile reads.

    Yields a function that replaces each variable's value with its name, so that a profile cannot print a secret.
    """
    texts = (
        text
        for flags in sides
        for layer in flags.read().sources.layers
        for _, text in variables_in(Node(layer.rows, layer.rows[0].origin) if layer.rows else None)
    )
    names, unset = set[str](), set[str]()
    for text in texts:
        names.update(variables.names(text))
        unset.update(name for name in variables.names(text) if name not in os.environ and f"${{{name}}}" in text)
    values = {value: name for name in names if len(value := os.environ.get(name, "")) >= MIN_MASKED}

    def hide_values(text: str) -> str:
        for value in sorted(values, key=len, reverse=True):
            text = text.replace(value, f"${{{values[value]}}}").replace(value.lower(), f"${{{values[value]}}}")
        return text

    os.environ.update({name: f"${{{name}}}" for name in unset})
    try:
        yield hide_values
    finally:
        for name in unset:
            del os.environ[name]


def is_installed(plugin: str) -> bool:
    """Whether a plugin comes from a package that the user has installed, and not from a file beside the profile."""
    return not Path(plugin).is_absolute()
