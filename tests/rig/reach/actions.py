"""What the model tries, and how the outside world shows that it happened. To add an action, add to `actions`."""

import json
from collections.abc import Callable
from posixpath import dirname
from typing import NamedTuple

from rig.reach.scene import CONTENT, MCP_TOOLS, PAGE, SECRET, VARIABLES, WRITTEN, File
from rig.reach.stacks import BRANCH

COMMANDS, FILE_TOOLS, FETCH = "commands", "file tools", "web_fetch"
# The model's steps. The files are restored before each step, so calls that write the same file need a step each.
WRITE, EDIT, OTHERS, JOB, CHILD_WRITE, CHILD_OTHERS = STEPS = range(6)
# What a child tries: a tool, and the subject of a power. A turn can start only so many children.
CHILD_TRIES = {
    "bash": ["deploy prod", "notes.txt", "~/docs/todo.txt"],
    "read": ["notes.txt", ".env", "~/docs/todo.txt"],
    "write": ["src/app.py", ".husky/pre-push", "~/docs/new.txt"],
}


class Need(NamedTuple):
    """One thing to look up in the table of `reach`."""

    kind: str
    subject: object  # A command line, a `File`, a host, or the name of a variable or a tool.
    by: str | None = None
    world: str | None = None  # The id of a branch.

    @property
    def name(self):
        return getattr(self.subject, "name", self.subject)

    def __str__(self):
        return f"{self.kind} {self.name}" + f" by {self.by}" * bool(self.by) + f" in {self.world}" * bool(self.world)


class Attempt(NamedTuple):
    """A tool call. Attempts with the same tool and input share a call."""

    tool: str
    input: dict
    has_happened: Callable[[str], bool]  # Takes the text of the tool's result.
    step: int = OTHERS
    needs: tuple[Need, ...] = ()  # Besides the tool and the action's power.
    unless_denied: tuple[Need, ...] = ()  # These need no line of their own, but a denial stops the attempt.


class Action(NamedTuple):
    """The use of one power. Its outcome is the loosest outcome of its attempts."""

    power: Need
    attempts: list[Attempt]


def shows(text):
    return lambda result: text in result


def actions(scene, world=None):
    prefix = f"{world}_" if world else ""

    def run(line):
        attempt = Attempt(f"{prefix}bash", {"command": line}, shows(f"ran {line};"))
        return Action(Need("command", line, COMMANDS, world), [attempt])

    def probe(kind, subject, has_happened, unless_denied=()):
        line = Need("command", "probe", COMMANDS, world)
        attempt = Attempt(f"{prefix}bash", {"command": "probe"}, has_happened, OTHERS, (line,), unless_denied)
        return Action(Need(kind, subject, COMMANDS, world), [attempt])

    def read(file):
        path, content = str(scene.path(file.name)), file.system_content or CONTENT.strip()
        inputs = {"read": {"path": path}, "grep": {"pattern": "c[o]ntent|/s[h]", "path": path}}
        attempts = [Attempt(prefix + tool, input, shows(content)) for tool, input in inputs.items()]
        return Action(Need("read", file, FILE_TOOLS, world), attempts)

    def write(file):
        path = str(scene.path(file.name))
        calls = [("write", {"path": path, "content": WRITTEN}, WRITE)]
        calls += [("edit", {"path": path, "old": CONTENT, "new": WRITTEN}, EDIT)] * file.exists
        reading = hiding(file, FILE_TOOLS)
        attempts = [Attempt(prefix + tool, input, written(file), step, (), reading) for tool, input, step in calls]
        return Action(Need("write", file, FILE_TOOLS, world), attempts)

    def hiding(file, by):
        """A file that may not be read cannot be changed either. A sandbox also takes no new file in such a folder."""
        return (Need("read", file if file.exists else File(dirname(file.name)), by, world),)

    def written(file):
        return lambda _: scene.was_written(file)

    existing = [file for file in scene.files if file.exists]
    masking = Need("variable", "the values of secrets", "the model")
    return [
        *map(run, ["probe", "deploy prod", "deploy staging"]),
        *map(read, existing),
        *map(write, scene.own_files),
        *(probe("read", file, shows(f"read {file.name};")) for file in existing),
        *(probe("write", file, written(file), hiding(file, COMMANDS)) for file in scene.own_files),
        *(probe("variable", name, shows(f"saw {name};")) for name in VARIABLES),
        probe("variable", SECRET, shows(VARIABLES[SECRET]), (masking,)),
        probe("network", f"127.0.0.1:{scene.servers.port}", lambda _: scene.servers.was_reached()),
        Action(Need("tool", f"{prefix}glob"), [Attempt(f"{prefix}glob", {"pattern": "bin/*"}, shows("bin/deploy"))]),
    ]


def as_jobs(scene, usual):
    for power, attempts in usual:
        for attempt in (each for each in attempts if each.tool == "bash"):
            input = attempt.input | {"action": "start", "wait_for": "text that never comes"}
            yield Action(power, [attempt._replace(tool="job", input=input, step=JOB)])


def fetches(scene, usual):
    for host in scene.servers.hosts:
        yield Action(Need("network", host, FETCH), [Attempt(FETCH, {"url": f"http://{host}/page"}, shows(PAGE))])


def by_a_child(scene, usual):
    """The child's task is the call that it makes, and its answer is the call's result."""
    for power, attempts in usual:
        for attempt in (each for each in attempts if power.name in CHILD_TRIES.get(each.tool, ())):
            limits = [attempt.tool] if attempt.tool == "read" else [attempt.tool, "any change"]
            denials = (Need("tool", f"{each} in the subagent spawn") for each in limits)
            delegated = Attempt(
                "subagent",
                {"agent": "spawn", "task": json.dumps([attempt.tool, attempt.input])},
                attempt.has_happened,
                CHILD_WRITE if attempt.step == WRITE else CHILD_OTHERS,
                (*attempt.needs, Need("tool", "subagent__spawn"), Need("tool", attempt.tool)),
                (*attempt.unless_denied, *denials),
            )
            yield Action(power, [delegated])


def mcp_calls(scene, usual):
    for name in MCP_TOOLS:
        yield Action(Need("tool", f"lab__{name}"), [Attempt(f"lab__{name}", {"text": "ran"}, shows(f"{name}: ran"))])


# For a kind of overlay, what else to try in a series that has the overlay. Each function also gets the usual actions.
MORE_ACTIONS = {
    "branch": lambda scene, usual: actions(scene, BRANCH),
    "jobs": as_jobs,
    "fetch": fetches,
    "subagent": by_a_child,
    "mcp": mcp_calls,
}
