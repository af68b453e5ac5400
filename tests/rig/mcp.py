import json
import sys
from pathlib import Path

from rig.agent import patch

ODD = Path(__file__).with_name("odd_mcp.py")


def odd(quirks=None, **settings):
    return {"command": sys.executable, "args": ["-I", "-S", str(ODD), json.dumps(quirks or {})], **settings}


def tool(name, schema=None):
    return {"name": name, "description": "A tool.", "inputSchema": {"type": "object"} if schema is None else schema}


def with_servers(**servers):
    return patch(json.dumps({"plugins": [{"name": "mcp-client", "config": {"servers": servers}}]}), "mcp.yaml")


def server_log():
    return Path("server.log").read_text().splitlines() if Path("server.log").exists() else []


def server_pids():
    return [int(line.removeprefix("pid ")) for line in server_log() if line.startswith("pid ")]
