"""Recognizes the settings files and plugins of other agents, for the rows that read their hooks and MCP servers."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from seamline import Context, SeamlineError, seamline_home
from seamline._util import Json, logger
from seamline._util.fingerprint import fingerprint

_MANIFEST_FOLDERS = (".claude-plugin", ".codex-plugin", ".cursor-plugin")
_ROOT_VARIABLES = ("CLAUDE_PLUGIN_ROOT", "CURSOR_PLUGIN_ROOT", "PLUGIN_ROOT", "extensionPath")
_SETTINGS_FILES = (
    ".claude/settings*.json",
    ".codex/config.toml",
    ".gemini/settings.json",
    ".claude.json",
    "managed-settings.json",
    "claude_desktop_config.json",
    "gemini-extension.json",
    "opencode.json*",
)
# Keys that show a file of any name to be an agent's settings.
_SETTINGS_KEYS = (
    "permissions hooks mcpServers mcp_servers env model statusLine outputStyle apiKeyHelper includeCoAuthoredBy "
    "enabledPlugins extraKnownMarketplaces enabledMcpjsonServers enableAllProjectMcpServers alwaysThinkingEnabled "
    "disableAllHooks cleanupPeriodDays attribution sandbox approval_policy sandbox_mode contextFileName inputs"
)


def plugin_variables(file: Path) -> dict[str, str]:
    """Return the folder of the plugin that has this file, and the folder for its data, under each agent's names."""
    if not (root := _plugin_root(file)):
        return {}
    own = seamline_home() / "plugin-data" / f"{root.name}-{fingerprint(str(root))[:8]}"
    data = os.environ.get("CLAUDE_PLUGIN_DATA") or str(own)
    return dict.fromkeys(_ROOT_VARIABLES, str(root)) | dict.fromkeys(("CLAUDE_PLUGIN_DATA", "PLUGIN_DATA"), data)


def create_at_start(ctx: Context, folder: str) -> None:
    """Create a plugin's data folder when the row starts, since composing has no side effects."""

    @ctx.lifespan
    @asynccontextmanager
    async def create() -> AsyncIterator[None]:
        try:
            os.makedirs(folder, 0o700, exist_ok=True)
        except OSError as error:
            logger.warning("%s: cannot create %s: %s. Set CLAUDE_PLUGIN_DATA.", ctx.id, folder, error.strerror)
        yield


def _plugin_root(file: Path) -> Path | None:
    """Return the folder of the plugin that has this file. Only the path counts, so no new file can move the root."""
    if file.parent.name in _MANIFEST_FOLDERS or file.match("hooks/*.json"):
        return file.parent.parent
    is_in_editor_folder = file.parent.name.startswith(".")
    if file.name in (".mcp.json", "gemini-extension.json") or (file.name == "mcp.json" and not is_in_editor_folder):
        return file.parent
    return None


def is_manifest(file: Path) -> bool:
    return file.name == "plugin.json" and file.parent.name in _MANIFEST_FOLDERS


def is_settings(file: Path, document: Json) -> bool:
    """Whether this is an agent's settings file, which need not have any hook or server."""
    if not document.keys() - {"$schema"} or any(map(file.match, _SETTINGS_FILES)):
        return True
    return "name" not in document and not document.keys().isdisjoint(_SETTINGS_KEYS.split())  # A package has a name.


def manifest_parts(ctx: Context, file: Path, manifest: Json, key: str, usual: str) -> list[Path | Json]:
    """Return the plugin's `usual` file if it has one, then each file or object that its manifest has under `key`."""
    root, listed = file.parent.parent, manifest.get(key) or []
    items = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(item, dict) or (isinstance(item, str) and "\0" not in item) for item in items):
        raise SeamlineError("BAD_PLUGIN", f'{file}: "{key}" must be an object, a path, or a list of those.')
    names = (item.removeprefix("${CLAUDE_PLUGIN_ROOT}/") for item in items if isinstance(item, str))
    named = [Path(os.path.normpath(root / name)) for name in names]
    files = {path: add_input(ctx, path) for path in dict.fromkeys([root / usual, *named])}
    present = [copy for path, copy in files.items() if path in named or copy.exists()]
    return [*present, *(item for item in items if isinstance(item, dict))]


def original_path(ctx: Context, file: Path) -> Path:
    """Return the path that a setting names, for working out other paths."""
    return ctx._original_path(file)


def add_input(ctx: Context, file: Path) -> Path:
    """Protect a file that another file names, and show it to `trust`, `reach` and `diff`. Returns where to read it."""
    return ctx._add_input(file)
