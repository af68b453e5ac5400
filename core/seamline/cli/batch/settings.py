"""The settings that shape a task's answer. The journal has them, so that a later run can tell if its own differ."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from seamline._harness.flags import BASE
from seamline._harness.replay.workspace import find_repository
from seamline._kernel.profile.rows import Row
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError
from seamline.cli.batch.tasks import Task, digest
from seamline.cli.dump.settings import DEFAULT, Setting, effective_config
from seamline.text import one_line

Settings = dict[str, str | None]

_INSTRUCTIONS = "AGENTS.md"
_MAX_INSTRUCTION_BYTES = 256 << 10  # A turn refuses a larger file.
# The others are digests, since they may be long or hold a password.
_PLAIN = ("model", "thinking", "folder", "protocol")
_SHAPE_NO_ANSWER = (
    "same-rights",
    "checkpoints",
    "limits",
    "model-overrides",
    "otel",
    "same-world",
    "subagent-limits",
    "temporal",
)
_OF_THE_AGENT = ("system", "temperature", "top_p", "stop", "json_mode", "parallel_tools", "max_tokens")
_NOT_OF_A_REQUEST = r"key|_env$|timeout|^(base_url|oauth|headers|retries|catalog|cost|name|overflow|profile|replies)$"
_OF_THE_ROUTE = ("base_url", "protocol", "route")


async def settings_of(tasks: Iterable[Task], tree: Tree) -> dict[str, Settings]:
    """By the key of each task."""
    rows = {name: value for row in tree.profile.rows.values() for name, value in _of_row(row, tree).items()}
    agent, llm = tree.service("agent"), tree.service("llm", may_be_empty=True)
    shared: dict[tuple[str | None, ...], Settings] = {}
    found = {}
    async with tree.service("sessions").open(stored=False) as blank:
        for task in tasks:
            if (kind := (task.model, task.thinking, task.cwd)) not in shared:
                own: Settings = {key: getattr(task, key) or rows.get(key) for key in ("model", "thinking")}
                with suppress(SeamlineError):  # The turn will say why, or only the workers know the route.
                    request = agent.request(blank, task.model)
                    own = {"model": f"{request.route}/{request.model}", "thinking": task.thinking or request.thinking}
                    own["base_url"] = digest(llm.describe(request.route).base_url)
                    own |= _of_route(request.route, request.model, tree)
                folder = os.path.realpath(task.folder)
                shared[kind] = rows | own | {"folder": folder, _INSTRUCTIONS: _instructions(Path(folder), tree)}
            found[task.key] = shared[kind]
    return found


def difference(old: Settings, now: Settings, was_refused: bool = True) -> str | None:
    """The first, in words. Approvals count only for a task that was refused something."""
    names = [*_PLAIN, *old, *now] if "folder" in old else old  # With an older journal, only the model is known.
    ignored = set() if was_refused else {"approvals"}
    if "base_url" not in old or "base_url" not in now:  # Only the workers know the route, or its key is not set.
        ignored.update(_OF_THE_ROUTE)
    if _INSTRUCTIONS not in old:
        ignored.add(_INSTRUCTIONS)
    name, answered = now["model"] or "", old.get("model")
    if not answered or ("/" not in name and name.lower() in answered.lower()):  # A part of an id may stand for it.
        ignored.add("model")
    names = [name for name in names if name not in ignored]
    return next((_told(name, old, now) for name in names if old.get(name) != now.get(name)), None)


def _told(name: str, old: Settings, now: Settings) -> str:
    if name in _PLAIN:
        return f"the {name} {one_line(old.get(name) or 'default')}, not {one_line(now.get(name) or 'default')}"
    if name == _INSTRUCTIONS:
        return f"other instructions in {name}"
    of_the_route = {"base_url": "another base URL", "route": "other settings of the model's route"}
    return of_the_route.get(name) or f'other settings of "{one_line(name)}"'


def _instructions(folder: Path, tree: Tree) -> str:
    """A digest of the files that the row `instructions` reads for a folder of this machine."""
    texts = []
    if any(row.enabled and row.name == "instructions" for row in tree.profile.rows.values()):
        with suppress(OSError):  # The turn will say why.
            repository = find_repository(folder)
            for each in (folder, *folder.parents):
                if each.is_relative_to(repository) and (path := each / _INSTRUCTIONS).is_file():
                    with path.open(encoding="utf-8-sig", errors="replace") as file:
                        texts.append(file.read(_MAX_INSTRUCTION_BYTES).strip())
    return digest([text for text in texts if text])


def _of_route(route: str, model: str, tree: Tree) -> Settings:
    """The plugin that serves a route, and those of its settings that the user gave and that shape a request."""
    row = tree.registry("llm", tree.profile.root).routes[route].row

    def given(setting: Setting, keys: tuple[str, ...]) -> Iterator[object]:
        of_another = keys[:1] == ("routes",) and keys[1:2] not in ((), (route,))
        of_another |= keys[-2:-1] == ("models",) and not fnmatchcase(model, keys[-1])
        if of_another or setting.is_secret or (keys and re.search(_NOT_OF_A_REQUEST, keys[-1])):
            return
        for key, child in sorted(setting.children.items()):
            yield from given(child, (*keys, key))
        if not (setting.children or setting.value == {} or setting.origin.startswith((DEFAULT, "shipped/"))):
            yield keys, setting.value

    return {"protocol": os.path.basename(row.name or ""), "route": digest(list(given(effective_config(row, tree), ())))}


def _of_row(row: Row, tree: Tree) -> Settings:
    """Nothing for a row that is as base.yaml has it, so that an upgrade of Seamline changes nothing."""
    provided = {registry.key for registry in tree.registries.values() if row in registry.rows("provider")}
    is_face = tree.face and tree.face[0] is row
    if is_face or provided & {"sessions", "user"} or row.name in _SHAPE_NO_ANSWER or (row.name or "<")[0] == "<":
        return {}  # The last are branches, and the batch's own budget.
    base = tree.profile.sources.label(BASE)
    is_in_base = row.origin.source == base
    if not row.enabled:
        return {row.id: "disabled"} if is_in_base and row.id != "sessions" else {}
    given: dict[str, Any] = {
        key: setting.value
        for key, setting in effective_config(row, tree).children.items()
        if setting.origin != DEFAULT and not setting.is_secret
    }
    if provided & {"agent", "llm"}:  # Limits, keys, prices and the routes that are not used may change.
        names = _OF_THE_AGENT if "agent" in provided else ("model",)
        plain = {key: given.get(key) for key in ("model", "thinking") if "agent" in provided}
        return plain | {f"{row.id}.{key}": digest(given[key]) for key in names if given.get(key) is not None}
    is_as_shipped = is_in_base and not given and row.origins.get("name", row.origin).source == base
    return {} if is_as_shipped else {row.id: digest([os.path.basename(row.name or ""), given])}
