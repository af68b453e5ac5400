"""A language server that does as a script says. Its argument is JSON: for each method, a list of steps.

A step is {"result": ...} or {"error": ...}, which answers; {"send": message}; {"publish": messages, "version": offset},
which pushes diagnostics for the last file named; {"print": text}; {"sleep": seconds}; or {"die": last words}.
"method#2" is for the second such message alone. ROOT stands for the URI of the workspace. All that it gets is logged.
"""

import collections
import json
import os
import sys
import time

script, log = sys.argv[1:]
counts, document = collections.Counter(), {}


def write(data):
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send(message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body))


def run_step(step, message):
    if "result" in step or "error" in step:
        send({"id": message["id"], **step})
    elif "send" in step:
        send(step["send"])
    elif "publish" in step:
        items = [{"range": {"start": {"line": 0}}, "message": text} for text in step["publish"]]
        version = {"version": document["version"] + step["version"]} if "version" in step else {}
        params = {"uri": document["uri"], "diagnostics": items, **version}
        send({"method": "textDocument/publishDiagnostics", "params": params})
    elif "print" in step:
        write(step["print"].encode())
    elif "sleep" in step:
        time.sleep(step["sleep"])
    else:
        print(step["die"], file=sys.stderr, flush=True)
        os._exit(3)


while header := sys.stdin.buffer.readline():
    sys.stdin.buffer.readline()
    message = json.loads(sys.stdin.buffer.read(int(header.split()[1])))
    with open(log, "a") as file:
        print(json.dumps(message), file=file)
    method, params = message.get("method"), message.get("params", {})
    if method == "exit":
        break
    if method == "initialize":
        steps = {"initialize": [{"result": {"capabilities": {}}}], "shutdown": [{"result": None}]}
        steps |= json.loads(script.replace("ROOT", params["rootUri"]))
    document |= params.get("textDocument", {})
    counts[method] += 1
    unknown = [{"error": {"code": -32601, "message": "unknown"}}] if method and "id" in message else []
    for step in steps.get(f"{method}#{counts[method]}", steps.get(method, unknown)):
        run_step(step, message)
