"""Recognizes the settings files and plugins of other agents, for the rows that read their hooks and MCP servers."""

import os
from pathlib import Path

from seamline import Context, SeamlineError
from seamline._util import Json

_MANIFEST_FOLDERS = (".claude-plugin", ".codex-plugin", ".cursor-plugin")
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


def plugin_root(file: Path) -> Path | None:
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
