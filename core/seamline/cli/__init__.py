"""The `seamline` command, and the parts that a command of your own needs to take the same flags."""

from seamline.cli.composition import Composition, RowInfo, compose
from seamline.cli.options import Parser
from seamline.cli.process import run, take_stdout

__all__ = ["Composition", "Parser", "RowInfo", "compose", "run", "take_stdout"]
