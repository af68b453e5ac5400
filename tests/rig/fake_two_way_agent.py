"""A fake agent that follows a script over stdin and stdout. Its arguments are the script's file and a log file.

The script has a list of steps for each method or type of incoming message. A dict is a message to send, a string is
printed as it is, an int is a status to exit with, and a float is seconds to wait. After sending a request, the agent
waits for the reply.
"""

import json
import os
import sys
import time


def main(script_file, log_file, *arguments):
    with open(script_file) as file, open(log_file, "a", buffering=1) as log:
        script, open_requests = json.load(file), []
        print(json.dumps({"arguments": arguments, "pid": os.getpid(), "files": files()}), file=log)

        def receive():
            line = sys.stdin.readline() or sys.exit()
            log.write(line)
            return json.loads(line)

        while message := receive():
            kind = message.get("method") or message.get("type")
            open_requests += [message["id"]] if kind and "id" in message else []
            unknown = [{"error": {"code": -32601, "message": "Method not found"}}] if kind and "id" in message else []
            for step in script.get(kind, unknown):
                if isinstance(step, int):
                    sys.exit(step)
                if isinstance(step, float):
                    time.sleep(step)
                    continue
                is_a_reply = isinstance(step, dict) and step.keys() <= {"result", "error"}
                step = {"jsonrpc": "2.0", "id": open_requests.pop()} | step if is_a_reply else step
                print(step if isinstance(step, str) else json.dumps(step), flush=True)
                if isinstance(step, dict) and not is_a_reply and step.keys() & {"id", "request_id"}:
                    while "method" in receive():
                        pass


def files():
    return sorted(os.path.relpath(os.path.join(folder, name)) for folder, _, names in os.walk(".") for name in names)


if __name__ == "__main__":
    main(*sys.argv[1:])
