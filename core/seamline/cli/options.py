"""The flags that shape a composition, shared by every command that composes one."""

import argparse
from typing import Any, NoReturn

from seamline._harness.flags import Flags, compose
from seamline._kernel.profile.sources import known_profiles
from seamline._kernel.profile.yaml_nodes import entries_of
from seamline._kernel.tree import Tree
from seamline._util import logger
from seamline._util.errors import SeamlineError, suggest
from seamline.llm import Llm


class Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str | None = None, **more: object) -> None:
        # An abbreviation that works today would break as soon as a second flag began the same way.
        super().__init__(prog=prog, description=description, allow_abbrev=False)
        self.add_argument("--debug", action="store_true", help="show tracebacks")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """An action's own parser knows its flags, so it does not leave those that are unknown to its command's."""
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown and self.prog.count(" ") > 1:
            self.error(f"unrecognized arguments: {' '.join(unknown)}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        unknown = message.removeprefix("unrecognized arguments: ")
        if unknown != message:  # Only the flag is repeated, since what follows it may be a key.
            flag = next((word.partition("=")[0] for word in unknown.split() if word.startswith("-")), None)
            advice = suggest(flag, self._option_string_actions) if flag else ""
            message = f"there is no flag {flag}. {advice}" if flag else "there are too many arguments."
        raise SeamlineError(
            "USAGE", f"{message.rstrip('.')}{'' if message.endswith('?') else '.'} See {self.prog} --help."
        )

    def add_profile_flags(self, default: str | None = "headless") -> None:
        add = self.add_argument_group("profile").add_argument
        usual = default or "headless, or chat on a terminal with no task"
        add("--profile", metavar="NAME|FILE", default=default, help=f"what to compose (default: {usual})")
        add("--patch", metavar="NAME|FILE", action="append", default=[], help="a layer on top; may be repeated")
        add("--set", metavar="ID.KEY=VALUE", action="append", default=[], help="one setting of a row; may be repeated")

    def add_model_flags(self) -> None:
        add = self.add_argument_group("model and limits").add_argument
        add("--model", metavar="[ROUTE/]MODEL", help='ROUTE/ID, an id, or a part of one; see "seamline models"')
        add("--base-url", metavar="URL", help='a server of your own, as the route "adhoc"; --model is then its id')
        add(
            "--api",
            metavar="PROTOCOL",
            help="of --base-url: openai-chat (default), openai-responses, anthropic or google",
        )
        add("--api-key", metavar="KEY", help="the key for this model's route")
        add("--thinking", metavar="LEVEL", help="off, minimal, low, medium, high, xhigh or max")
        add("--approve", metavar="ask|all|none", help="what needs approval is asked about, allowed or refused")
        add("--max-steps", metavar="N", type=int, help="model requests in a turn")
        add("--max-cost", metavar="DOLLARS", type=float, help="what a turn may cost")
        add("--retries", metavar="N", type=int, help="extra tries of one request")


def flags_of(args: argparse.Namespace) -> Flags:
    return Flags(**{name: getattr(args, name) for name in Flags._fields if hasattr(args, name)})


def composed(args: argparse.Namespace) -> Tree:
    return compose(flags_of(args))


def composed_for(flags: Flags, *keys: str) -> Tree:
    """For a command that uses only these seams. What is wrong with a row that they do not stand on is a warning."""
    flags = flags._replace(default_model="optional")
    tree = (keys == ("sessions",) and _for_the_store(flags)) or compose(flags)
    profile = tree.profile
    left_out = [line for line in profile.notices.lines() if "default model" in line]
    if profile.problems and profile.has_all_rows and all(_is_whole(tree, key) for key in keys):
        left_out += [f"{line}\n  This command goes on without that." for line in profile.problems.lines()]
        profile.problems.clear()
    for line in left_out:
        logger.warning("%s", line)
    return tree


def _for_the_store(flags: Flags) -> Tree | None:
    """Without importing other people's plugins, since an import may never end. None if the store may depend on one."""
    tree = compose(flags._replace(only_row="sessions"))
    profile, rows = tree.profile, [row for row in tree.profile.rows.values() if row.name and row.enabled]
    if all(row in tree.plugins or row in tree.failed for row in rows):
        return tree
    providers = tree.registry("sessions", profile.root).rows("provider")
    if len(providers) != 1 or any("sessions" in entries_of(row.config) for row in rows):
        return None
    needed = tree.with_dependencies(providers)
    stands_alone = needed == providers or all(tree.loader.is_shipped(row.name or "") for row in needed)
    if not (stands_alone and profile.has_all_rows and _is_whole(tree, "sessions")):
        return None
    profile.problems.clear()  # They may come only of the plugins that were left out.
    return tree


def _is_whole(tree: Tree, key: str) -> bool:
    """A row that failed to load may be the provider that was meant, unless another is the only one that could be."""
    registry = tree.registry(key, tree.profile.root)
    is_settled = len(registry.routes) == 1 and not any(chosen == key for _, chosen in tree.choices)
    needed = tree.with_dependencies(registry.rows("provider"))
    has_foundations = all(each.routes for row in needed for each in tree.dependencies(row))
    is_faulty = any(each in tree.profile.faulty for row in needed for each in row.lineage())
    is_sound = has_foundations and not (is_faulty or tree.failed.intersection(needed))
    return (is_settled or tree.seams[key].routed) and is_sound


def named_route(llm: Llm, name: str) -> str:
    if name not in llm.routes:
        advice = f"{suggest(name, llm.routes)} A route of an overlay or a profile needs its --patch or --profile."
        if name in known_profiles():
            advice = f'If it is in the profile "{name}", add --patch {name}.'
        raise SeamlineError("USAGE", f'there is no route "{name}". {advice}')
    return name
