"""Pulls diagnostics from typescript-language-server, through a command of its own.

Its pushes cannot be trusted: it sends an empty list once the syntax is checked, and the type errors any time later.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from seamline_plugins.lsp.stdio.shapes import uri_of

COMMAND = "typescript.tsserverRequest"
_SEVERITIES = {"warning": 2, "message": 3, "suggestion": 4}


async def diagnostics(ask: Callable[[str, object], Awaitable[Any]], path: str) -> list[dict[str, Any]]:
    """In the protocol's shape."""
    found = []
    for check in ("syntacticDiagnosticsSync", "semanticDiagnosticsSync"):
        params = {"command": COMMAND, "arguments": [check, {"file": uri_of(path)}]}
        found += (await ask("workspace/executeCommand", params))["body"]
    return [
        {
            "range": {"start": {"line": each["start"]["line"] - 1}},
            "severity": _SEVERITIES.get(each["category"], 1),
            "message": each["text"],
            "code": each.get("code"),
        }
        for each in found
    ]
