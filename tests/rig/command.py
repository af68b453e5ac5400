"""Runs a subcommand in this process, which saves the second that a new process takes to start."""

import io
import signal
from importlib import metadata
from typing import NamedTuple
from unittest import mock

from seamline import cli
from seamline.cli import process


class CommandResult(NamedTuple):
    status: int
    stdout: str


def command(name, *arguments):
    out = io.StringIO()
    [entry] = metadata.entry_points(group="seamline.commands", name=name)
    with (
        mock.patch.multiple(process, take_stdout=lambda: out, _exit_soon=lambda status: None),
        mock.patch.object(cli, "take_stdout", return_value=out),
        mock.patch.object(signal, "signal"),
        mock.patch.object(out, "close", return_value=None),
    ):
        return CommandResult(entry.load()(list(map(str, arguments))), out.getvalue())
