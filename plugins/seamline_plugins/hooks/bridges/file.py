"""Reads a hook file. An error in the file stops the composition, and every hook that cannot run is reported."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, StringConstraints, ValidationError

from seamline import Context, SeamlineError
from seamline._util import Json
from seamline.text import one_line
from seamline_plugins._shared.agent_files import is_manifest, is_settings, manifest_parts, original_path
from seamline_plugins._shared.json_file import read_json_file, reject_duplicate_keys
from seamline_plugins.hooks.bridges.config import EVENTS, GUARD_EVENTS, TOOL_EVENTS, Config, Dialect, Hook

MAX_BYTES = 4 << 20
DEFAULT_TIMEOUT = 600
SESSION_END_TIMEOUT = 5
_WITHOUT_MATCHERS = ("UserPromptSubmit", "Stop")
_SHAPE = '{"hooks": {"EVENT": [{"matcher": "...", "hooks": [{"type": "command", "command": "..."}]}]}}'


class _Handler(BaseModel, defer_build=True):
    type: Annotated[str, StringConstraints(strip_whitespace=True)]
    command: str = ""
    args: tuple[str, ...] | None = None
    shell: Literal["bash", "powershell"] = "bash"
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)
    condition: str | None = Field(None, alias="if")
    is_async: bool = Field(False, alias="async")
    rewakes: bool = Field(False, alias="asyncRewake")


class _Group(BaseModel, defer_build=True):
    matcher: str | None = None
    hooks: list[_Handler]


class _File(BaseModel, defer_build=True):
    hooks: dict[str, list[_Group]]
    permissions: Any = None


def read_hooks(config: Config, dialect: Dialect, ctx: Context) -> tuple[list[Hook], list[str]]:
    """Return the hooks that can run, and a warning for each kind of hook that cannot."""
    hooks, warnings, row, content = [], [], ctx.id, _load(ctx, config.file)
    has_hooks = any(group.hooks for groups in content.hooks.values() for group in groups)
    if not has_hooks:
        warnings.append(f"{config.file} has no hooks, so this row does nothing.")
    if isinstance(content.permissions, dict) and content.permissions.get("deny") and "permissions" not in config.skip:
        fix = f'Write them in approvals.deny, and add "permissions" to {row}.skip.'
        warnings.append(f"{config.file} has rules in permissions.deny, which Seamline does not enforce. {fix}")
        if has_hooks:  # With its hooks running, the file would seem to be in force as a whole.
            raise _error(warnings[-1])
    for event, groups in content.hooks.items():
        for matcher, handler in ((group.matcher, handler) for group in groups for handler in group.hooks):
            if event in config.skip or handler.type in config.skip:
                continue
            if event in dialect.events and handler.type == "command":
                pattern = _compile_matcher(config.file, event, matcher, dialect)
                hooks.append(_build_hook(config.file, event, pattern, handler))
                continue
            name = one_line(handler.type if event in dialect.events else event)
            kind = f'{event} hooks of type "{name}"' if event in dialect.events else f"{name} hooks"
            problem, fix = f"{config.file} has {kind}, which Seamline cannot run.", f'add "{name}" to {row}.skip.'
            if guard := _similar_guard(event):
                advice = "Write them as commands" if guard == event else f'If you meant "{guard}", write that'
                raise _error(f"{problem} They may guard tools. {advice}; or, to skip them, {fix}")
            warnings.append(f"{problem} They are skipped. To silence this warning, {fix}")
    warnings += (f"{config.file}: {warning}" for hook in hooks for warning in _matcher_warnings(hook, dialect))
    return hooks, list(dict.fromkeys(warnings))


def _matcher_warnings(hook: Hook, dialect: Dialect) -> Iterator[str]:
    """Warn of a matcher that uses Seamline's name for a tool. "bash" looks right, but never matches."""
    for tool, view in {"bash": dialect.bash, **dialect.tool_views}.items():
        if hook.event in TOOL_EVENTS and hook.matcher.fullmatch(tool) and not view.matches(hook):
            yield f'a {hook.event} matcher has "{tool}", which hooks know as "{view.name}". Write that.'


def _similar_guard(event: str) -> str | None:
    """Return the guard event that `event` resembles, so that a misspelt guard is not skipped as an unknown event."""
    guards = {guard.lower(): guard for guard in GUARD_EVENTS}
    nearest = difflib.get_close_matches(event[:100].lower(), guards, n=1, cutoff=0.85)
    return guards[nearest[0]] if nearest else None


def _build_hook(file: Path, event: str, matcher: re.Pattern[str], handler: _Handler) -> Hook:
    command, args = handler.command, handler.args
    if not command.strip():
        raise _error(f'{file}: a {event} hook has no "command". Give it one.')
    if handler.condition and event not in TOOL_EVENTS:
        raise _error(f'{file}: a {event} hook has "if", which works only for tool events. Remove it.')
    if handler.shell == "powershell" and args is None:
        command, args = "pwsh", ("-NoProfile", "-NonInteractive", "-Command", command)
    timeout = handler.timeout or (SESSION_END_TIMEOUT if event == "SessionEnd" else DEFAULT_TIMEOUT)
    return Hook(event, matcher, command, args, timeout, handler.condition, handler.is_async or handler.rewakes)


def _compile_matcher(file: Path, event: str, written: str | None, dialect: Dialect) -> re.Pattern[str]:
    if not written or written == "*" or event in _WITHOUT_MATCHERS:
        written = ""
    elif re.fullmatch(dialect.name_list_pattern, written):
        written = f"^({'|'.join(name.strip() for name in re.split('[|,]', written))})$"
    try:
        return re.compile(written)
    except (re.error, RecursionError, OverflowError) as error:
        cause = f'the {event} matcher "{one_line(written)}" is not a regular expression ({error})'
        raise _error(f"{file}: {cause}. Fix the matcher.") from None


def _load(ctx: Context, file: Path) -> _File:
    named, settings = original_path(ctx, file), _read(file)
    if not isinstance(settings, dict):
        return _validate(file, settings)
    if is_manifest(named) and not _has_misplaced_hooks(settings):
        merged = _File(hooks={})
        for part in manifest_parts(ctx, named, settings, "hooks", "hooks/hooks.json"):
            if isinstance(part, Path):
                content = _validate(part, _read(part))
            else:
                content = _validate(file, part if "hooks" in part else {"hooks": part})
            for event, groups in content.hooks.items():
                merged.hooks.setdefault(event, []).extend(groups)
        return merged
    if settings.get("hooks") is None and is_settings(named, settings) and not _has_misplaced_hooks(settings):
        settings["hooks"] = {}
    return _validate(file, settings)


def _has_misplaced_hooks(settings: Json) -> bool:
    """Whether a key is an event or a misspelling of "hooks". Such a file must not pass for a file without hooks."""
    words = [word.lower() for word in ("hooks", *EVENTS)]
    keys = (key for key, value in settings.items() if key != "hooks" and isinstance(value, dict | list))
    return any(difflib.get_close_matches(key[:100].lower(), words, cutoff=0.8) for key in keys)


def _read(file: Path) -> Any:
    return read_json_file(file, lambda content: _parse(file, content), max_bytes=MAX_BYTES)


def _validate(file: Path, settings: object) -> _File:
    try:
        return _File.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        where = one_line(".".join(map(str, first["loc"]))) or "its content"
        problem = "is missing" if first["type"] == "missing" else f"is wrong ({first['msg'].partition(' or inst')[0]})"
        raise _error(f"{file}: {where} {problem}. The shape is {_SHAPE}.") from None


def _parse(file: Path, content: bytes) -> Any:
    if file.suffix.lower() != ".toml":
        return json.loads(content, object_pairs_hook=reject_duplicate_keys)
    settings = tomllib.loads(content.decode("utf-8-sig"))
    if isinstance(settings.get("hooks"), dict):
        settings["hooks"].pop("state", None)  # Codex records here which hooks its user trusts.
    return settings


def _error(message: str) -> SeamlineError:
    return SeamlineError("BAD_PLUGIN", message)
