"""The command-line flags, or the `Harness` keywords of the same names, and the layers and changes that they make.

Flags such as --model are shorthand for a --set on a shipped row. This module knows those rows, so the kernel need not.
--model only sets `agent-loop.model` here. `AgentConfig.model_for` then picks the name for each turn.
"""

import csv
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from seamline import defaults
from seamline._harness.project import Project, Untrusted
from seamline._kernel.plugins import Loader
from seamline._kernel.profile.layers import merge_layers
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.sources import SHIPPED, Change, Files, Overrides, is_path
from seamline._kernel.profile.yaml_nodes import MAX_DEPTH, Node, Origin, Problems, node_of, parse
from seamline._util import variables
from seamline._util.adhoc import ADHOC_ROUTE, qualify_adhoc
from seamline._util.secrets import Secrets, is_secret_setting, mask_in_url, mask_setting

StrPath = str | os.PathLike[str]
BASE = SHIPPED / "base.yaml"
SYSTEM_POLICY = "/etc/seamline/policy.yaml"
_FACES = "chat", "web", "headless", "acp", "mcp-server", "worker"


class Reviewed(NamedTuple):
    """What a reviewer has accepted. A composition for a review imports no other code."""

    plugin: Callable[[Path], Path | None] = Path  # Returns the accepted copy of a plugin file, if there is one.
    policy: Callable[[Path], Path] = Path  # Returns the accepted copy of a file that --policy names.
    are_packages_unchanged: bool = True  # False if an installed package has code that is under review.


class Flags(NamedTuple):
    """The flags that shape a composition. `Harness` takes those up to `policy` as keywords."""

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
    policy: StrPath | Sequence[StrPath] = ()
    finds_project: bool = False  # Use the profile of the workspace's project, if the user trusts it.
    project_folder: str | None = None  # Where to look for that project, if not in the workspace.
    projects: Sequence[Path] = ()  # A project's profiles, which need no more checks.
    beneath: Sequence[str] = ()  # A command's own overlays, which go under all of the user's changes.
    embedded: bool = False  # For a program that embeds Seamline.
    folder: str | None = None  # Where relative paths start, if the working directory may change later.
    moved: tuple[Path, Path] | None = None  # A folder and its copy. Paths in settings are redirected to the copy.
    default_model: Literal["needed", "optional", "skipped"] = "needed"  # Some commands need no model.
    only_row: str | None = None  # If given, no other row's plugin is imported, except for shipped plugins.
    reads_home: bool = True
    files: Files = Files()
    reviewed: Reviewed | None = None  # Makes this a review.

    def patches(self) -> list[str]:
        return _paths(self.patch)

    def named_policies(self) -> list[tuple[str, str]]:
        return [(file, "--policy") for file in _paths(self.policy)]

    def policies(self) -> list[tuple[str, str]]:
        """Return the file of each policy that holds, with what named the file."""
        files = self.named_policies()
        files += [(file, "$SEAMLINE_POLICY")] if (file := os.environ.get("SEAMLINE_POLICY")) else []
        try:
            os.lstat(SYSTEM_POLICY)
        except (FileNotFoundError, NotADirectoryError):
            return files
        except OSError:
            pass  # A policy that cannot be read stops the run.
        return [*files, (SYSTEM_POLICY, "this machine")]

    def loader(self) -> Loader:
        """Return a loader that imports only what the policies allow, for a caller that composes no tree."""
        loader = Loader()
        if files := self.policies():
            from seamline._harness.policy.files import read_policies
            from seamline._harness.policy.imports import limit_imports

            limit_imports(loader, read_policies(files, Profile(self.overrides()), Secrets()))
        return loader

    def with_overlay(self, profile: StrPath, settings: Mapping[str, str]) -> "Flags":
        """Return these flags with a command's own overlay and settings added after the user's."""
        if isinstance(self.set, Mapping):
            return self._replace(patch=[*self.patches(), profile], set={**self.set, **settings})
        added = (f"{path}={json.dumps(variables.escape(text), ensure_ascii=False)}" for path, text in settings.items())
        return self._replace(patch=[*self.patches(), profile], set=[*self._set_items(), *added])

    def to_arguments(self, uses_project: bool, row: Row) -> list[str]:
        """Return the profile flags with which another command composes `row` as these flags do, with secrets masked."""

        def locate(name: str) -> str:  # A program's folder may not be the folder of the user's terminal.
            return str(Path(self.folder or os.getcwd(), name)) if self.embedded and is_path(name) else name

        words = [] if self.profile == "headless" else ["--profile", locate(os.fspath(self.profile))]
        words += [word for patch in self.patches() for word in ("--patch", locate(patch))]
        for path, node in self._settings(Problems()):
            if (keys := split_path(path))[:1] == [row.id]:
                value = _masked(node, keys)
                is_bare = node.style == "plain" and isinstance(value, str)
                words += ["--set", f"{path}={value if is_bare else json.dumps(value, ensure_ascii=False)}"]
        words += [word for file in _paths(self.policy) for word in ("--policy", locate(file))]
        return words if uses_project or self.embedded else [*words, "--no-project"]

    def read(self) -> Profile:
        """Merge the layers into rows, without importing any plugin."""
        if not (self.finds_project and (project := Project(os.path.realpath(self.folder or ".")))):
            return merge_layers(self.overrides())
        try:
            project.check()
            project.check(
                project.named_in(profile := self._replace(finds_project=False, projects=project.files).read())
            )
        except Untrusted as reason:
            project.report(reason, profile := merge_layers(self.overrides()))
        return profile

    def overrides(self) -> Overrides:
        return Overrides(
            profile=os.fspath(self.profile),
            overlays=self.beneath,
            patches=self.patches(),
            changes=self._changes,
            base=BASE,
            saved_defaults=None if self.default_model == "skipped" else defaults.path(),
            hint_if_incomplete=_hint_if_no_agent,
            folder=Path(self.folder or os.getcwd()),
            moved=self.moved,
            is_embedded=self.embedded,
            only_row=self.only_row,
            projects=self.projects,
            faces=[SHIPPED / f"{face}.yaml" for face in _FACES] if self.projects else (),
            is_optional_row=lambda id: any(id in _rows_of(face) for face in _FACES),
            reads_home=self.reads_home,
            files=self.files,
        )

    def _changes(self, problems: Problems) -> Iterator[Change]:
        if self.api and not self.base_url:
            problems.add(Origin("--api"), "this flag sets the protocol of --base-url. Add --base-url, or remove --api.")
        for path, node in self._settings(problems):
            parts = split_path(path)
            if 1 < len(parts) <= MAX_DEPTH:
                yield Change(parts, node)
            else:
                problems.add(node.origin, "write ID.KEY=VALUE, such as agent-loop.max_steps=20.")
        yield from self._shorthands()

    def _settings(self, problems: Problems) -> Iterator[tuple[str, Node]]:
        origin = Origin("--set")
        if isinstance(self.set, Mapping):
            yield from ((path, node_of(value, origin)) for path, value in self.set.items())
            return
        for setting in self._set_items():
            path, equals, text = setting.partition("=")
            if not equals:
                yield "", Node(None, origin)
            elif not text.startswith(("[", "{", '"', "'")):
                yield path, Node(None if text == "null" else text, origin, "plain")
            elif node := parse(text, f"--set {path}", problems):
                yield path, node

    def _set_items(self) -> list[str]:
        """Return each `PATH=VALUE` of `set`, or each path if `set` is a mapping."""
        return [self.set] if isinstance(self.set, str) else list(self.set)

    def _shorthands(self) -> Iterator[Change]:
        sets_thinking = self.thinking or "agent-loop.thinking" in (each.partition("=")[0] for each in self._set_items())
        if self.model or self.base_url:  # A key that was set for another model must not be sent to this model.
            yield Change(["agent-loop", "api_key"], Node(None, Origin("--model")), is_optional=True)
        if self.base_url is not None:
            hint = "That row speaks the protocol that --api names. Check --api, or add the row."
            setting = split_path(f"{self.api or 'openai-chat'}.routes.{ADHOC_ROUTE}.base_url")
            yield Change(setting, node_of(self.base_url, Origin("--base-url")), hint)
        for flag, path, value in (
            ("--model", "agent-loop.model", qualify_adhoc(self.model) if self.base_url else self.model),
            ("--model", "agent-loop.keep_session_model", False if self.model else None),
            ("--api-key", "agent-loop.api_key", self.api_key),
            ("--thinking", "agent-loop.thinking", self.thinking),
            ("--thinking", "agent-loop.keep_session_thinking", False if sets_thinking else None),
            ("--max-steps", "agent-loop.max_steps", self.max_steps),
            ("--max-cost", "limits.cost", self.max_cost),
            ("--retries", "agent-loop.retries", self.retries),
            ("--approve", "approvals.mode", self.approve),
        ):
            if value is not None:
                yield Change(path.split("."), node_of(value, Origin(flag)))


def _paths(given: StrPath | Sequence[StrPath]) -> list[str]:
    return [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]


def _masked(node: Node, keys: Sequence[str]) -> object:
    """Return a setting as plain data. As in a dump, every header and variable counts as a secret."""
    if isinstance(node.value, dict):
        return {key: _masked(item, [*keys, key]) for key, item in node.value.items()}
    if isinstance(node.value, list):
        return [_masked(item, keys) for item in node.value]
    if not node.value:
        return node.value
    is_secret = keys[-2] in ("headers", "env") or is_secret_setting(keys, node.value)
    return mask_setting(node.value) if is_secret else mask_in_url(node.value)


@cache
def _rows_of(shipped: str) -> Collection[str]:
    return Flags(shipped, reads_home=False, default_model="skipped").read().rows


def _hint_if_no_agent(ids: Collection[str]) -> str:
    hint = 'To build on the usual agent, write "extends: headless", or give this profile with --patch.'
    return "" if "agent-loop" in ids else hint


def split_path(path: str) -> list[str]:
    """Split ID.KEY into its parts. As in TOML, a key that contains a dot goes in double quotes."""
    return next(csv.reader([path.replace("\n", " ").replace("\r", " ")], delimiter="."))
