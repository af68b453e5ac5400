"""Helpers that start `fake_mcp_server.py` from a profile, and read its log."""

import json
import sys
from pathlib import Path

from rig.agent import patch

FAKE_SERVER = Path(__file__).with_name("fake_mcp_server.py")


def fake_server(quirks=None, **settings):
    """Return the settings of a fake server with these quirks."""
    return {"command": sys.executable, "args": ["-I", "-S", str(FAKE_SERVER), json.dumps(quirks or {})], **settings}


def tool(name, schema=None):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object"} if schema is None else schema}


def with_servers(**servers):
    return patch(json.dumps({"plugins": [{"name": "mcp-client", "config": {"servers": servers}}]}), "mcp.yaml")


def server_log():
    return Path("server.log").read_text().splitlines() if Path("server.log").exists() else []


def server_pids():
    return [int(line.removeprefix("pid ")) for line in server_log() if line.startswith("pid ")]
