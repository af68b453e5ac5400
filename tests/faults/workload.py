"""The session that the kill trial interrupts: its files, and a model that never asks for the same step twice."""

import json
import os
from itertools import count

from rig.server import Model, as_response, says, sse

ANSWER = "All done."


def _lines(word, number):
    return "".join(f"{word} {at}\n" for at in range(number))


_LARGE = "MARK\n" + _lines("a line of a large file", 250_000)
_EDITED = _LARGE.replace("MARK", "MARK!")  # It moves every byte, and a second edit would show.
# The content of each file before and after its one change.
FILES = {
    "replaced.txt": (_lines("old", 2000), _lines("new", 30_000)),
    "new/folder/made.txt": (None, _lines("made", 30_000)),
    "large.txt": (_LARGE, _EDITED),
    "linked.txt": (_LARGE, _EDITED),  # This file has a hard link, so it must be changed in place.
    "small.txt": ("MARK\n", "MARK!\n"),
}


def _write(path):
    return "write", {"path": path, "content": FILES[path][1]}


def _edit(path):
    return "edit", {"path": path, "old": "MARK", "new": "MARK!"}


def _bash(name, command):
    return "bash", {"command": f"echo {name} >> ../ran; {command}"}


STEPS = [
    [("read", {"path": "large.txt"}), ("read", {"path": "replaced.txt"})],
    [_edit("large.txt")],
    [_bash("flood", "sleep 600 & seq 200000 | cat"), _edit("small.txt")],
    [("read", {"path": "replaced.txt"}), _edit("linked.txt")],  # Again, in case a kill cut the first read short.
    [_write("replaced.txt")],
    [_write("new/folder/made.txt")],
    [_bash("daemons", "setsid sleep 600 & (trap '' TERM HUP; setsid sh -c 'sleep 600 & wait' &); sh -c 'sleep 0.05'")],
]


def create_files(box):
    for name, (old, _) in FILES.items():
        if old is not None:
            box.write(name, old.encode())
    os.link(box.work / "linked.txt", box.root / "second name")


def target(arguments):
    """Return the file that a call changes, or the name of the command that it runs."""
    input = json.loads(arguments)
    return input.get("path") or input["command"].split()[1]


class WorkloadModel(Model):
    def __init__(self):
        super().__init__()
        self.ids = count()

    def answer(self, request):
        try:
            messages = request.json["messages"]
        except ValueError:  # The client was killed halfway through the request.
            raise ConnectionResetError from None
        self.received.clear()  # Otherwise the requests of hundreds of sessions would fill the memory.
        self.requests.append(messages)
        step = sum(message["role"] == "assistant" for message in messages)
        reply = self._reply_with_calls(STEPS[step]) if step < len(STEPS) else says(ANSWER)
        return as_response(reply | {"split_at": [len(reply["body"]) // 2]})

    def _reply_with_calls(self, calls):
        deltas = [{"content": word} for word in ("On ", "to ", "the ", "next.")]
        for index, (name, input) in enumerate(calls):
            opening = {"index": index, "id": f"call_{next(self.ids)}", "function": {"name": name}}
            text = json.dumps(input)
            parts = (text[at : at + 9000] for at in range(0, len(text), 9000))
            rest = ({"index": index, "function": {"arguments": part}} for part in parts)
            deltas += [{"tool_calls": [piece]} for piece in (opening, *rest)]
        choices = [*({"delta": delta} for delta in deltas), {"delta": {}, "finish_reason": "tool_calls"}]
        return sse(*({"choices": [choice]} for choice in choices))
