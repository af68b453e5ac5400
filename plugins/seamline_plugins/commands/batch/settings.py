"""The settings that affect a task's answer. The journal stores them, so that a later run can detect a change.

Old journals must keep matching, so neither the names nor the inputs of the digests may change.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from seamline import SeamlineError
from seamline.cli import Composition, RowInfo
from seamline.text import one_line
from seamline_plugins._shared.instruction_files import InstructionReader, LocalFiles, read_personal
from seamline_plugins.commands.batch.tasks import Task, digest

Settings = dict[str, str | None]

_BASE = "shipped/base.yaml:"  # How an origin in that file starts.
_INSTRUCTIONS = "AGENTS.md"
# These are stored as text. All other settings are stored as digests, because they may be long or hold a password.
_PLAIN = ("model", "thinking", "folder", "protocol")
_IGNORED_PLUGINS = "same-rights checkpoints limits model-overrides otel same-world subagent-limits temporal"
_IGNORED_KEYS = r"key|_env$|timeout|^(base_url|oauth|headers|retries|catalog|cost|name|overflow|profile|replies)$"
_AGENT_KEYS = ("system", "temperature", "top_p", "stop", "json_mode", "parallel_tools", "max_tokens")
_ROUTE_SETTINGS = ("base_url", "protocol", "route", "route_values")


async def collect_settings(tasks: Iterable[Task], profile: Composition) -> dict[str, Settings]:
    """Return the settings of each task, by the task's key."""
    rows = {name: value for row in profile.rows.values() for name, value in _row_settings(row).items()}
    reading_row = next((row for row in profile.rows.values() if row.enabled and row.name == "instructions"), None)
    agent, llm = profile.service("agent"), profile.service("llm", may_be_empty=True)
    shared: dict[tuple[str | None, ...], Settings] = {}
    by_task = {}
    async with profile.service("sessions").open(stored=False) as blank:
        for task in tasks:
            if (kind := (task.model, task.thinking, task.cwd)) not in shared:
                own: Settings = {key: getattr(task, key) or rows.get(key) for key in ("model", "thinking")}
                with suppress(SeamlineError):  # The turn will report the error, or only the workers know the route.
                    request = agent.request(blank, task.model)
                    own = {"model": f"{request.route}/{request.model}", "thinking": task.thinking or request.thinking}
                    own["base_url"] = digest(llm.describe(request.route).base_url)
                    own |= _route_settings(request.route, request.model, profile)
                folder = os.path.realpath(task.folder)
                instructions = await _read_instructions(Path(folder), reading_row) if reading_row else []
                shared[kind] = rows | own | {"folder": folder, _INSTRUCTIONS: digest(instructions)}
            by_task[task.key] = shared[kind]
    return by_task


def describe_difference(old: Settings, new: Settings, was_refused: bool = True) -> str | None:
    """Describe the first setting that differs. Approvals count only if one of the task's tool calls was refused."""
    names = [*_PLAIN, *old, *new] if "folder" in old else old  # With an older journal, only the model is known.
    ignored = set() if was_refused else {"approvals"}
    if "base_url" not in old or "base_url" not in new:  # Only the workers know the route, or its key is not set.
        ignored.update(_ROUTE_SETTINGS)
    ignored |= {_INSTRUCTIONS, "route_values"} - old.keys()  # Older journals lack these.
    model, old_model = new["model"] or "", old.get("model")
    if not old_model or ("/" not in model and model.lower() in old_model.lower()):  # --model takes a part of an id.
        ignored.add("model")
    changed = (name for name in names if name not in ignored and old.get(name) != new.get(name))
    return next((_describe(name, old, new) for name in changed), None)


def _describe(name: str, old: Settings, new: Settings) -> str:
    if name in _PLAIN:
        return f"the {name} {one_line(old.get(name) or 'default')}, not {one_line(new.get(name) or 'default')}"
    if name == _INSTRUCTIONS:
        return f"other instructions in {name} or CLAUDE.md"
    if name in _ROUTE_SETTINGS:
        return "another base URL" if name == "base_url" else "other settings of the model's route"
    return f'other settings of "{one_line(name)}"'


async def _read_instructions(folder: Path, row: RowInfo) -> list[str]:
    """Read the files that the row `instructions` puts in the system prompt, from `folder` up."""
    texts, folders = [], [folder, *folder.parents]
    reader = InstructionReader(LocalFiles(), None, lambda warning: None)
    with suppress(OSError, SeamlineError):  # The turn will report the error, and any warning.
        top = next((depth for depth, each in enumerate(folders) if (each / ".git").exists()), 0)
        for each in folders[: top + 1]:
            texts.append((await reader.read_folder(str(each)))[1])
        if row.config.get("personal", True):
            texts.append(await read_personal(reader))
    return [text for text in texts if text]


def _route_settings(route: str, model: str, profile: Composition) -> Settings:
    """Return the plugin that serves a route, and a digest of the user's settings that affect a request to `model`."""
    row = next(row for row in profile.rows.values() if route in row.provides.get("llm", ()))

    def user_values(value: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
        is_other_route = keys[:1] == ("routes",) and keys[1:2] not in ((), (route,))
        is_other_model = keys[-2:-1] == ("models",) and not fnmatchcase(model, keys[-1])
        if is_other_route or is_other_model or row.is_secret(*keys) or (keys and re.search(_IGNORED_KEYS, keys[-1])):
            return
        if isinstance(value, dict):
            for key in sorted(value):
                yield from user_values(value[key], (*keys, key))
        elif (origin := row.origin_of(*keys)) != "default" and not origin.startswith("shipped/"):
            yield keys, value

    values = list(user_values(row.config, ()))
    # Older journals have only "route", which wrongly leaves out the values from a file such as defaults.yaml.
    older = [(keys, value) for keys, value in values if not row.origin_of(*keys).startswith("default")]
    return {"protocol": os.path.basename(row.name or ""), "route": digest(older), "route_values": digest(values)}


def _row_settings(row: RowInfo) -> Settings:
    """Return a row's settings. An unchanged row of base.yaml has none, so that an upgrade changes nothing."""
    seams = {label.rpartition("/")[2] for label in row.provides}
    if not row.name or row.name.startswith("<"):  # A branch, or the budget of the batch.
        return {}
    if row.is_face or seams & {"sessions", "user"} or row.name in _IGNORED_PLUGINS.split():
        return {}
    is_in_base = row.origin.startswith(_BASE)
    if not row.enabled:
        return {row.id: "disabled"} if is_in_base and row.id != "sessions" else {}
    given = {key: row.config[key] for key in row.config if row.origin_of(key) != "default" and not row.is_secret(key)}
    if seams & {"agent", "llm"}:  # Limits, API keys, prices and unused routes may change.
        keys = _AGENT_KEYS if "agent" in seams else ("model",)
        plain = {key: given.get(key) for key in ("model", "thinking") if "agent" in seams}
        return plain | {f"{row.id}.{key}": digest(given[key]) for key in keys if given.get(key) is not None}
    is_as_shipped = is_in_base and not given and row.name_origin.startswith(_BASE)
    return {} if is_as_shipped else {row.id: digest([os.path.basename(row.name), given])}
