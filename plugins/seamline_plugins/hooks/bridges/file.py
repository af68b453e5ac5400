"""Reads a hook file. A mistake in it stops the composition, and what cannot be run is never dropped in silence."""

import difflib
import json
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from seamline import SeamlineError
from seamline._util import Json
from seamline.text import one_line
from seamline_plugins._shared.json_file import read_json_file
from seamline_plugins.hooks.bridges.config import GUARDS, TOOL_EVENTS, Config, Dialect, Hook

MAX_BYTES = 4 << 20
SECONDS = 600
SECONDS_AT_THE_END = 5
_WITHOUT_MATCHERS = ("UserPromptSubmit", "Stop")
_SHAPE = '{"hooks": {"EVENT": [{"matcher": "...", "hooks": [{"type": "command", "command": "..."}]}]}}'


class _Handler(BaseModel):
    model_config = ConfigDict(defer_build=True)

    type: Annotated[str, StringConstraints(strip_whitespace=True)]
    command: str = ""
    args: tuple[str, ...] | None = None
    shell: Literal["bash", "powershell"] = "bash"
    timeout: float | None = Field(None, gt=0, allow_inf_nan=False)
    condition: str | None = Field(None, alias="if")
    is_async: bool = Field(False, alias="async")
    rewakes: bool = Field(False, alias="asyncRewake")


class _Group(BaseModel):
    model_config = ConfigDict(defer_build=True)

    matcher: str | None = None
    hooks: list[_Handler]


class _File(BaseModel):
    model_config = ConfigDict(defer_build=True)

    hooks: dict[str, list[_Group]]
    permissions: Any = None


def read_hooks(config: Config, dialect: Dialect, row: str) -> tuple[list[Hook], list[str]]:
    """The hooks that can be run, and a warning for each kind that cannot."""
    hooks, warnings, content = [], [], _content(config.file)
    if isinstance(content.permissions, dict) and content.permissions.get("deny") and "permissions" not in config.skip:
        remedy = f'Write them in approvals.deny, and add "permissions" to {row}.skip.'
        raise _mistake(f"{config.file} has rules in permissions.deny, which would not hold here. {remedy}")
    for event, groups in content.hooks.items():
        for matcher, handler in ((group.matcher, handler) for group in groups for handler in group.hooks):
            if event in config.skip or handler.type in config.skip:
                continue
            if event in dialect.events and handler.type == "command":
                hooks.append(_hook(config.file, event, _matcher(config.file, event, matcher, dialect), handler))
                continue
            name = one_line(handler.type if event in dialect.events else event)
            kind = f'{event} hooks of type "{name}"' if event in dialect.events else f"{name} hooks"
            lack, remedy = f"{config.file} has {kind}, which Seamline cannot run.", f'add "{name}" to {row}.skip.'
            if guard := _guard_like(event):
                advice = "Write them as commands" if guard == event else f'If you meant "{guard}", write that'
                raise _mistake(f"{lack} They may guard tools. {advice}; or, to go without them, {remedy}")
            warnings.append(f"{lack} They are left out. To say that you know, {remedy}")
    warnings += (f"{config.file}: {idle}" for hook in hooks for idle in _our_names_in(hook, dialect))
    return hooks, list(dict.fromkeys(warnings))


def _our_names_in(hook: Hook, dialect: Dialect) -> Iterator[str]:
    """A matcher such as "bash" looks right, and would never fit."""
    for tool, view in {"bash": dialect.bash, **dialect.tool_views}.items():
        if hook.event in TOOL_EVENTS and hook.matcher.fullmatch(tool) and not view.fits(hook):
            yield f'a {hook.event} matcher has "{tool}", which hooks know as "{view.name}". Write that.'


def _guard_like(event: str) -> str | None:
    """A misspelt guard must not pass for an event that is merely unknown here."""
    guards = {guard.lower(): guard for guard in GUARDS}
    nearest = difflib.get_close_matches(event[:100].lower(), guards, n=1, cutoff=0.85)
    return guards[nearest[0]] if nearest else None


def _hook(file: Path, event: str, matcher: re.Pattern[str], handler: _Handler) -> Hook:
    command, args = handler.command, handler.args
    if not command.strip():
        raise _mistake(f'{file}: a {event} hook has no "command". Give it one.')
    if handler.condition and event not in TOOL_EVENTS:
        raise _mistake(f'{file}: a {event} hook has "if", which fits only the events of tools. Remove it.')
    if handler.shell == "powershell" and args is None:
        command, args = "pwsh", ("-NoProfile", "-NonInteractive", "-Command", command)
    timeout = handler.timeout or (SECONDS_AT_THE_END if event == "SessionEnd" else SECONDS)
    return Hook(event, matcher, command, args, timeout, handler.condition, handler.is_async or handler.rewakes)


def _matcher(file: Path, event: str, written: str | None, dialect: Dialect) -> re.Pattern[str]:
    if not written or written == "*" or event in _WITHOUT_MATCHERS:
        written = ""
    elif re.fullmatch(dialect.plain_list, written):
        written = f"^({'|'.join(name.strip() for name in re.split('[|,]', written))})$"
    try:
        return re.compile(written)
    except (re.error, RecursionError, OverflowError) as error:
        cause = f'the {event} matcher "{one_line(written)}" is not a regular expression ({error})'
        raise _mistake(f"{file}: {cause}. Mend it.") from None


def _content(file: Path) -> _File:
    settings = read_json_file(file, lambda content: _parse(file, content), max_bytes=MAX_BYTES)
    try:
        return _File.model_validate(settings)
    except ValidationError as error:
        first = error.errors()[0]
        where = one_line(".".join(map(str, first["loc"]))) or "its content"
        fault = "is missing" if first["type"] == "missing" else f"is wrong ({first['msg'].partition(' or inst')[0]})"
        raise _mistake(f"{file}: {where} {fault}. The shape is {_SHAPE}.") from None


def _parse(file: Path, content: bytes) -> Any:
    if file.suffix.lower() != ".toml":
        return json.loads(content, object_pairs_hook=_unique)
    settings = tomllib.loads(content.decode("utf-8-sig"))
    if isinstance(settings.get("hooks"), dict):
        settings["hooks"].pop("state", None)  # Where Codex notes which hooks its user trusts.
    return settings


def _unique(pairs: list[tuple[str, Any]]) -> Json:
    """A second list of hooks would otherwise take the place of the first."""
    uses = Counter(key for key, value in pairs if isinstance(value, list | dict))
    if repeated := [key for key, count in uses.items() if count > 1]:
        raise ValueError(f'"{repeated[0]}" appears twice in one object. Keep one of the two')
    return dict(pairs)


def _mistake(message: str) -> SeamlineError:
    return SeamlineError("BAD_PLUGIN", message)
