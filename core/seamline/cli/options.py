"""The argument parser, with the flags that every command uses to choose a profile and a model."""

import argparse
from typing import Any, NoReturn

from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError, suggest

_FLAG_NAMES = (
    "profile patch set model base_url api api_key thinking approve max_steps max_cost retries policy finds_project"
)


class Parser(argparse.ArgumentParser):
    """An `ArgumentParser` that has `--debug`, accepts no abbreviated flags, and raises `USAGE` instead of exiting."""

    def __init__(self, prog: str, description: str | None = None, **more: object) -> None:
        # An abbreviation that works today would break as soon as a second flag began the same way.
        super().__init__(prog=prog, description=description, allow_abbrev=False)
        self.add_argument("--debug", action="store_true", help="show tracebacks")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """In an action such as `sessions list`, refuse unknown flags here, where the right flags can be suggested."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown and self.prog.count(" ") > 1:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        """Raise a `USAGE` error, which the launcher prints before it exits with status 2."""
        unknown = message.removeprefix("unrecognized arguments: ")
        if unknown != message:  # Repeat only the flag, because the value after it may be an API key.
            flag = next((word.partition("=")[0] for word in unknown.split() if word.startswith("-")), None)
            advice = suggest(flag, self._option_string_actions) if flag else ""
            message = f"there is no flag {flag}. {advice}" if flag else "there are too many arguments."
        sentence = message if message.endswith("?") else f"{message.rstrip('.')}."
        raise SeamlineError("USAGE", f"{sentence} See {self.prog} --help.")

    def add_profile_flags(self, default: str | None = "headless") -> None:
        """Add `--profile`, `--patch`, `--set`, `--policy` and `--no-project`. `default` is the default `--profile`."""
        add = self.add_argument_group("profile").add_argument
        default_text = default or "headless, or chat on a terminal with no task"
        add("--profile", metavar="NAME|FILE", default=default, help=f"what to compose (default: {default_text})")
        add("--patch", metavar="NAME|FILE", action="append", default=[], help="a layer on top; may be repeated")
        add("--set", metavar="ID.KEY=VALUE", action="append", default=[], help="one setting of a row; may be repeated")
        add("--policy", metavar="FILE", action="append", default=[], help="limits that no layer can loosen")
        add("--no-project", dest="finds_project", action="store_false", help="leave out .seamline/profile.yaml")

    def add_model_flags(self) -> None:
        """Add the flags for the model and its limits, such as `--model`, `--base-url` and `--max-cost`."""
        add = self.add_argument_group("model and limits").add_argument
        add("--model", metavar="[ROUTE/]MODEL", help='ROUTE/ID, an id, or a part of one; see "seamline models"')
        add("--base-url", metavar="URL", help='a server of your own, as the route "adhoc"; --model is then its id')
        protocols = "openai-chat (default), openai-responses, anthropic or google"
        add("--api", metavar="PROTOCOL", help=f"the protocol of --base-url: {protocols}")
        add("--api-key", metavar="KEY", help="the key for this model's route")
        add("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
        add("--approve", metavar="ask|all|none", help="ask about, allow or refuse whatever needs approval")
        add("--max-steps", metavar="N", type=int, help="the most model requests in one turn")
        add("--max-cost", metavar="DOLLARS", type=float, help="the most that one turn may cost")
        add("--retries", metavar="N", type=int, help="how often to retry a failed request")


def read_flags(args: argparse.Namespace) -> Flags:
    return Flags(**{name: getattr(args, name) for name in _FLAG_NAMES.split() if hasattr(args, name)})


def compose_tree(args: argparse.Namespace) -> Tree:
    return compose(read_flags(args))
