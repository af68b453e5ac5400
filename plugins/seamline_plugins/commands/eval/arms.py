"""An arm is a profile under test. It is composed afresh for each trial, in the world that the task needs."""

import argparse
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from seamline import CompositionError, Context, SeamlineError, cli, hookimpl
from seamline._util import variables
from seamline._util.errors import suggest
from seamline._util.globs import escape_path, folder_matcher
from seamline._util.storage import digest_of
from seamline.sessions import DeniedPath
from seamline.text import one_line
from seamline_plugins.commands.batch.flags import UNATTENDED
from seamline_plugins.commands.batch.tasks import digest
from seamline_plugins.commands.eval.fingerprints import profile_fingerprint, with_variables
from seamline_plugins.commands.eval.task import EvalTask

_IN_CONTAINER = Path(__file__).with_name("in_container.yaml")


class HiddenChecks:
    """A plugin that hides the tasks and the results from the agent, wherever the profile lets commands read."""

    inject = ("sessions",)

    def __init__(self, paths: Sequence[str]) -> None:
        real = {Path(os.path.realpath(path)): path for path in paths}
        globs = {path: escape_path(str(each)) for each, path in real.items() if real.keys().isdisjoint(each.parents)}
        self._rules = [DeniedPath("read", path, [glob], folder_matcher(glob)) for path, glob in globs.items()]

    @hookimpl
    def apply(self, ctx: Context) -> None:
        ctx.sessions.deny_paths(lambda session: self._rules)


class Sources:
    """A plugin that finds the files that an arm is made of."""

    ctx: Context

    @hookimpl
    def apply(self, ctx: Context) -> None:
        self.ctx = ctx


class Arm:
    def __init__(
        self, name: str, args: argparse.Namespace, tasks: Sequence[EvalTask], plugins: Sequence[object]
    ) -> None:
        self.name, self._plugins = name, plugins
        rows = cli.compose(args).rows  # Without its world, this profile may be broken.
        self.world = "container" if "container" in rows else "sandbox"  # The id of the world's row.
        self._check_world(rows.values())
        patches = [UNATTENDED] * ("user" in rows) + [self.world] * (self.world not in rows)
        # If the arm has no container of its own, a --set for one is meant for the tasks that name an image.
        has_images = self.world == "sandbox" and any(task.container for task in tasks)
        for_images = [each for each in args.set if has_images and each.startswith("container.")]
        self._for_images = [each.replace("container", self.world, 1) for each in for_images]
        sets = [*_settings_for_trials(rows.values()), *(each for each in args.set if each not in for_images)]
        self._args = _with(args, patch=[*patches, *args.patch], set=sets)
        self.profile = self.compose_checked(tasks[0], sources := Sources())
        self._digests = {path: digest_of(path) for path in sources.ctx.sources}
        self._fingerprint = profile_fingerprint(self.profile, self._digests, (self.world, "fs", "subprocess"))
        self.image_ids: dict[str, str] = {}  # By the task's name.
        self.scripts = self._find_scripts(tasks[0])
        self.copied: list[str] = []  # The scripts that each workspace gets from the current folder.

    def fingerprint(self, task: EvalTask) -> str:
        world = with_variables(self._stated[bool(task.container)])
        return digest([self._fingerprint, world, self.copied, self.image_ids.get(task.name)])

    def compose(self, task: EvalTask, workspace: str | None = None, more: Sequence[object] = ()) -> cli.Composition:
        args = self._args
        if task.container:
            settings = {**task.container, **self._network_for(task)}
            sets = [f"{self.world}.{key}={json.dumps(_escape(value))}" for key, value in settings.items()]
            args = self._in_container(sets)
        return cli.compose(args, cwd=workspace, project=".", plugins=[*self._plugins, *more])

    def compose_checked(self, task: EvalTask, plugin: object) -> cli.Composition:
        """Raise if the profile is broken. A wrong setting that came from the task gets the task's line."""
        profile = self.compose(task, more=[plugin])
        try:
            for key in ("agent", "sessions"):
                profile.service(key)
        except CompositionError as error:
            problems = error.problems
            for key in task.container or ():
                problems = [each.replace(f"--set {self.world}.{key}:1", task.origin) for each in problems]
            raise CompositionError(problems) from None
        return profile

    def find_problem(self, task: EvalTask) -> str | None:
        """Return why a task cannot run. A task does not get the network merely because its own file asks for it."""
        if task.network and self._stated_network is None:
            value = "true" if task.network is True else json.dumps(task.network)
            flag = f"--set 'container.network={value}'"
            return f"the task expects a network. Allow it with {flag}, or go without it with container.network=false."
        for script, name in product(self.copied, task.file_names):
            if Path(script).is_relative_to(name) or Path(name).is_relative_to(script):
                return f"the task has the file {name}, and an arm runs {script} from the current folder. Rename one."
        return None

    def check_unchanged(self) -> None:
        """Raise if a profile or a plugin was edited during the run, since one arm would then be two."""
        for path, before in self._digests.items():
            if digest_of(path) != before:
                raise SeamlineError("USAGE", f"{path} has changed during the run.")

    def _find_scripts(self, task: EvalTask) -> dict[str, str]:
        """Return the row of each script that exists. A script's path is relative if it moves with the workspace."""
        with tempfile.TemporaryDirectory() as elsewhere:
            fixed = {script for row in self.compose(task, elsewhere).rows.values() for script in row.scripts}
        return {
            os.path.normpath(script) if script in fixed else os.path.relpath(script): row.id
            for row in self.profile.rows.values()
            for script in filter(os.path.isfile, row.scripts)
        }

    def _in_container(self, sets: Sequence[str] = ()) -> argparse.Namespace:
        args, swap = self._args, [_IN_CONTAINER] * (self.world == "sandbox")
        return _with(args, patch=[*args.patch, *swap], set=[*args.set, *self._for_images, *sets])

    def _stated_settings(self, has_image: bool) -> dict[str, Any]:
        """Return the settings that the user has given the world's row."""
        row = cli.compose(self._in_container() if has_image else self._args).rows[self.world]
        return {key: value for key, value in row.config.items() if row.origin_of(key) != "default"}

    @cached_property
    def _stated(self) -> dict[bool, dict[str, Any]]:
        """By whether a task names an image."""
        return {has_image: self._stated_settings(has_image) for has_image in (False, True)}

    @property
    def _stated_network(self) -> Any:
        return self._stated[True].get("network")

    def _network_for(self, task: EvalTask) -> dict[str, Any]:
        """A task may narrow the profile's network, and never widens it."""
        narrows = task.network is False or (task.network is not None and self._stated_network is True)
        return {"network": task.network} if narrows else {}

    def _check_world(self, rows: Iterable[cli.RowInfo]) -> None:
        for row in rows:
            is_other = row.id in ("fs", "subprocess") and row.name not in (f"{row.id}-local", f"{row.id}-{self.world}")
            if is_other or (row.id == self.world and not row.enabled):
                cause = f'{row.name_origin}: the arm "{one_line(self.name)}" has neither the sandbox nor a container'
                raise SeamlineError("USAGE", f"{cause}. Each trial needs a fresh, confined workspace on this machine.")


def make_arms(args: argparse.Namespace, tasks: Sequence[EvalTask], plugins: Sequence[object]) -> list[Arm]:
    arms = [first := Arm(os.path.normpath(args.profile), args, tasks, plugins)]
    for name, flags in _other_arms(args, first):
        copies = sum(bool(re.fullmatch(rf"{re.escape(name)}( \(\d+\))?", arm.name)) for arm in arms)
        arms.append(Arm(f"{name} ({copies + 1})" if copies else name, flags, tasks, plugins))
    # Every arm gets the scripts of all arms, so that a task is the same for each.
    copied = {name for arm in arms for name in arm.scripts if not name.startswith(("/", "../"))}
    for arm in arms:
        arm.copied = sorted(copied)
    return arms


def _settings_for_trials(rows: Iterable[cli.RowInfo]) -> Iterator[str]:
    for row in (each for each in rows if each.enabled):
        if row.name == "mcp-client":  # An arm without its MCP servers would be another arm.
            yield f'"{row.id}".required=true'
        elif row.name == "constrained-calls":  # One trial must not learn from another.
            yield f'"{row.id}".remember_days=0'


def _other_arms(args: argparse.Namespace, first: Arm) -> Iterator[tuple[str, argparse.Namespace]]:
    enabled = [id for id, row in first.profile.rows.items() if row.enabled and not str(row.name).startswith("<")]
    for flag, value in args.arms:
        if flag == "--against":
            yield os.path.normpath(value), _with(args, profile=value)
        elif value in enabled:
            yield f"without {value}", _with(args, set=[*args.set, f'"{value}".disabled=true'])
        else:
            message = f'--without: {args.profile} has no enabled row "{one_line(value)}".'
            raise SeamlineError("USAGE", f"{message} {suggest(value, enabled)}")


def _with(args: argparse.Namespace, **changes: object) -> argparse.Namespace:
    return argparse.Namespace(**vars(args) | changes)


def _escape(value: Any) -> Any:
    """Keep a task's text from being read as a `${VARIABLE}`."""
    if isinstance(value, dict):
        return {key: _escape(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_escape, value))
    return variables.escape(value) if isinstance(value, str) else value
