"""Command-line flags, and the `Harness` keywords that mirror them. Each is shorthand for a `--set`."""

import csv
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from seamline.kernel import variables
from seamline.kernel.nodes import MAX_DEPTH, Node, Origin, Problems, parse

StrPath = str | os.PathLike[str]


class Change(NamedTuple):
    path: list[str]  # A row's id, and then keys.
    node: Node


class Flags(NamedTuple):
    profile: StrPath = "headless"
    patch: StrPath | Sequence[StrPath] = ()
    set: str | Sequence[str] | Mapping[str, Any] = ()
    model: str | None = None
    base_url: str | None = None
    api: str | None = None
    api_key: str | None = None
    thinking: str | None = None
    approve: str | None = None
    max_steps: int | None = None
    max_cost: float | None = None
    retries: int | None = None
    beneath: Sequence[str] = ()  # Overlays that a command adds by itself. They go under all of the user's changes.
    embedded: bool = False  # For a program that embeds Seamline.
    folder: str | None = None  # Where their paths start from, if the working directory may have changed since.
    moved: tuple[Path, Path] | None = None  # A folder, and the copy of it into which the paths of settings lead.
    default_model: Literal["needed", "optional", "skipped"] = "needed"  # A command may ask no model.
    only_row: str | None = None  # If given, no other row's plugin is imported, unless it is a shipped one.

    def patches(self) -> list[str]:
        return [os.fspath(each) for each in ([self.patch] if isinstance(self.patch, str | os.PathLike) else self.patch)]

    def with_overlay(self, profile: StrPath, settings: Mapping[str, str]) -> "Flags":
        """For a command that adds rows of its own, after all the user's."""
        if isinstance(self.set, Mapping):
            return self._replace(patch=[*self.patches(), profile], set={**self.set, **settings})
        added = (f"{path}={json.dumps(variables.escape(text), ensure_ascii=False)}" for path, text in settings.items())
        return self._replace(patch=[*self.patches(), profile], set=[*self._set_items(), *added])

    def changes(self, problems: Problems) -> Iterator[Change]:
        if self.api and not self.base_url:
            problems.add(Origin("--api"), "this is the protocol of --base-url. Give that too, or leave --api out.")
        for path, node in (*self._settings(problems), *self._shorthands()):
            parts = split_path(path)
            if 1 < len(parts) <= MAX_DEPTH:
                yield Change(parts, node)
            else:
                problems.add(node.origin, "write ID.KEY=VALUE, such as agent-loop.max_steps=20.")

    def _settings(self, problems: Problems) -> Iterator[tuple[str, Node]]:
        origin = Origin("--set")
        if isinstance(self.set, Mapping):
            yield from ((path, _node_of(value, origin)) for path, value in self.set.items())
            return
        for setting in self._set_items():
            path, equals, text = setting.partition("=")
            if not equals:
                yield "", Node(None, origin)
            elif not text.startswith(("[", "{", '"', "'")):
                yield path, Node(None if text == "null" else text, origin, "plain")
            elif node := parse(text, f"--set {path}", problems):
                yield path, node

    def _sets_thinking(self) -> bool:
        return bool(self.thinking) or any(each.partition("=")[0] == "agent-loop.thinking" for each in self._set_items())

    def _set_items(self) -> list[str]:
        """Each `PATH=VALUE` of `set`, or each path if `set` is a mapping."""
        return [self.set] if isinstance(self.set, str) else list(self.set)

    def _shorthands(self) -> Iterator[tuple[str, Node]]:
        if self.model or self.base_url:  # A key that was set for another model must not follow to this one.
            yield "agent-loop.api_key", Node(None, Origin("--model"))
        for flag, path, value in (
            ("--base-url", f"{self.api or 'openai-chat'}.routes.adhoc.base_url", self.base_url),
            ("--model", "agent-loop.model", f"adhoc/{self.model or ''}" if self.base_url else self.model),
            ("--model", "agent-loop.keep_session_model", False if self.model else None),
            ("--api-key", "agent-loop.api_key", self.api_key),
            ("--thinking", "agent-loop.thinking", self.thinking),
            ("--thinking", "agent-loop.keep_session_thinking", False if self._sets_thinking() else None),
            ("--max-steps", "agent-loop.max_steps", self.max_steps),
            ("--max-cost", "limits.cost", self.max_cost),
            ("--retries", "agent-loop.retries", self.retries),
            ("--approve", "approvals.mode", self.approve),
        ):
            if value is not None:
                yield path, _node_of(value, Origin(flag))


def split_path(path: str) -> list[str]:
    """The parts of ID.KEY. As in TOML, a key that has a dot in it goes in double quotes."""
    return next(csv.reader([path.replace("\n", " ").replace("\r", " ")], delimiter="."))


def _node_of(value: Any, origin: Origin) -> Node:
    """A Python value as if it had been written in a profile, with no variables in it."""
    if isinstance(value, Mapping):
        return Node({str(key): _node_of(item, origin) for key, item in value.items()}, origin)
    if isinstance(value, list | tuple):
        return Node([_node_of(item, origin) for item in value], origin)
    if isinstance(value, bool | int | float):
        return Node(str(value).lower(), origin, "plain")
    return Node(None if value is None else variables.escape(str(value)), origin)
