"""An MCP server on stdio, written without the SDK so that it can misbehave. Its argument is a JSON object of quirks."""

import json
import os
import sys
import threading
import time

QUIRKS = json.loads(sys.argv[1])
FIELDS_OF_2026 = {"resultType": "complete", "ttlMs": 0, "cacheScope": "public"}
NAMES = ["echo", "give", "die", "hang", "env", "grow", "fail"]
PAGES = QUIRKS.get("pages") or [
    [{"name": name, "description": name, "inputSchema": {"type": "object"}} for name in NAMES]
]


def write_log(text):
    with open("server.log", "a") as log:
        print(text, file=log)


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def call(name, arguments):
    write_log(f"call {name}")
    match name:
        case "give":
            print(end=arguments.pop("print", ""))
            return arguments.get("raw", arguments)
        case "die":
            print("Traceback: out of cheese", os.environ.get("TOKEN"), file=sys.stderr, flush=True)
            os._exit(3)
        case "hang":
            while arguments.get("blocking") and not os.path.exists("go-on"):
                time.sleep(0.01)
            return None
        case "env":
            return text(json.dumps({**os.environ, "cwd": os.getcwd()}))
        case "grow":
            PAGES[0][:1] = [{"name": "grown", "inputSchema": {"type": "object"}}]
            send(method="notifications/tools/list_changed")
        case "fail":
            raise LookupError
    return text(f"{name}: {arguments.get('text', '') * arguments.get('times', 1)}")


def answer(method, params):
    match method:
        case "initialize" if QUIRKS.get("only_2026"):
            raise LookupError
        case "server/discover" if QUIRKS.get("only_2026"):
            return {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
        case "initialize":
            time.sleep(QUIRKS.get("delay", 0))
            capabilities = {"tools": {"listChanged": True}, "resources": {}} | QUIRKS.get("capabilities", {})
            return {
                "protocolVersion": "2025-06-18",
                "capabilities": capabilities,
                "serverInfo": {"name": "odd", "version": "1"},
                "instructions": QUIRKS.get("instructions", ""),
            }
        case "tools/list":
            page = int(params.get("cursor") or 0)
            following = str(page + 1) if page + 1 < len(PAGES) else QUIRKS.get("last_cursor")
            return {"tools": PAGES[page]} | ({"nextCursor": following} if following else {})
        case "tools/call":
            return call(params["name"], params["arguments"])
        case "prompts/list" if "prompts" in QUIRKS:
            page = int(params.get("cursor") or 0)
            more = {"nextCursor": str(page + 1)} if page + 1 < len(QUIRKS["prompts"]) else {}
            return {"prompts": QUIRKS["prompts"][page]} | more
        case "prompts/get":
            said = {"role": "user", "content": {"type": "text", "text": json.dumps(params["arguments"])}}
            return {"messages": QUIRKS.get("messages", [said])}
    raise LookupError


write_log(f"pid {os.getpid()}")
print(QUIRKS.get("banner", ""), flush=True)
if QUIRKS.get("stays"):
    threading.Thread(target=time.sleep, args=(60,)).start()
for request in map(json.loads, sys.stdin):
    if request["method"] == "server/discover" and QUIRKS.get("fragile"):
        sys.exit("unknown method")
    if "id" not in request:
        write_log(request["method"])
        continue
    try:
        if (result := answer(request["method"], request.get("params") or {})) is not None:
            send(id=request["id"], result=result | FIELDS_OF_2026 if QUIRKS.get("only_2026") else result)
    except LookupError:
        send(id=request["id"], error={"code": -32601, "message": "no such thing"})
