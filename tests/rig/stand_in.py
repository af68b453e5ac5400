"""A program that plays a two-way agent's part from a script. Run it with the script's file, and a file for its log.

The script has the steps for each method, or each type, of the messages that it gets. A step is a message, text to
print as it is, a status to exit with, or a fraction of a second to wait. After a request it waits for the reply.
"""

import json
import os
import sys
import time


def main(script_file, log_file, *arguments):
    with open(script_file) as file, open(log_file, "a", buffering=1) as log:
        script, asked = json.load(file), []
        print(json.dumps({"arguments": arguments, "pid": os.getpid(), "files": files()}), file=log)

        def hear():
            line = sys.stdin.readline() or sys.exit()
            log.write(line)
            return json.loads(line)

        while message := hear():
            kind = message.get("method") or message.get("type")
            asked += [message["id"]] if kind and "id" in message else []
            unknown = [{"error": {"code": -32601, "message": "Method not found"}}] if kind and "id" in message else []
            for step in script.get(kind, unknown):
                if isinstance(step, int):
                    sys.exit(step)
                if isinstance(step, float):
                    time.sleep(step)
                    continue
                is_a_reply = isinstance(step, dict) and step.keys() <= {"result", "error"}
                step = {"jsonrpc": "2.0", "id": asked.pop()} | step if is_a_reply else step
                print(step if isinstance(step, str) else json.dumps(step), flush=True)
                if isinstance(step, dict) and not is_a_reply and step.keys() & {"id", "request_id"}:
                    while "method" in hear():
                        pass


def files():
    return sorted(os.path.relpath(os.path.join(folder, name)) for folder, _, names in os.walk(".") for name in names)


if __name__ == "__main__":
    main(*sys.argv[1:])
