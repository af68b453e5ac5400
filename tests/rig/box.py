"""`Box`: a throwaway home and workspace, in which a test runs the `seamline` command."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from rig.forked import PipedProcess, run_forked

PYTHON = Path(sys.executable)
SEAMLINE = PYTHON.with_name("seamline")
CHECKOUT = Path(__file__).parents[2]
OUTER_ENV = dict(os.environ)
_PLAIN = ("HOME", "PATH", "LANG", "PYTEST_DEBUG_TEMPROOT", "SEAMLINE_POSTGRES_URL")

GREETER = """
from seamline import PluginConfig, hookimpl
from seamline.llm import Finish, TextDelta

inject = ["llm"]

class Config(PluginConfig):
    greeting: str = "Hello"
    routes: list[str] = ["greeter"]

class Greeter:
    def __init__(self, greeting):
        self.greeting = greeting

    async def stream(self, request):
        yield TextDelta(self.greeting)
        yield Finish("stop")

@hookimpl
def apply(ctx, config):
    ctx.llm.register(config.routes, Greeter(config.greeting))
"""


class Box:
    def __init__(self, root, forks=True):
        self._forks = forks
        self.root, self.home, self.work = root, root / "home", root / "my wörk"
        self.home.mkdir()
        self.work.mkdir()
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}
        # A pytest that a test starts would otherwise spend its time limit on deleting the folders of earlier runs.
        self.env["PYTEST_DEBUG_TEMPROOT"] = str(root)
        self.started = []

    def write(self, name, content):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).lstrip("\n").encode())
        return path

    def install(self, package, modules, profiles=()):
        """Put a package on PYTHONPATH, with a plugin for each source in `modules`, and each of `profiles`."""
        profiles, info = dict(profiles), f"site/{package}-1.0.dist-info"
        entries = ["[seamline.plugins]", *(f"{name} = {package}_{name}" for name in modules)]
        entries += ["[seamline.profiles]", *(f"{name} = {package}" for name in profiles)]
        self.write(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        self.write(f"{info}/entry_points.txt", "\n".join(entries))
        for name, source in modules.items():
            self.write(f"site/{package}_{name}.py", source)
        for name, text in profiles.items():
            self.write(f"site/{package}/{name}.yaml", text)
        self.env["PYTHONPATH"] = str(self.work / "site")
        return self.work / "site"

    def start(self, *args, program=SEAMLINE, stdin=subprocess.DEVNULL):
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.started.append(subprocess.Popen([program, *args], cwd=self.work, env=self.env, encoding="utf-8", **pipes))
        return self.started[-1]

    def fork(self, *args):
        """Like `start`, but fork the command where possible, which is quicker."""
        if not self.may_fork(self.env):
            return self.start(*args, stdin=subprocess.PIPE)
        self.started.append(PipedProcess(args, self.work, self.env))
        return self.started[-1]

    def may_fork(self, env):
        """Return False if the test sets other variables, because Python and some libraries read them only at start."""
        return self._forks and all(name in _PLAIN or name.endswith("_KEY") for name in env)

    def run(self, *args, status=0, timeout=60, program=SEAMLINE, input=None):
        if program == SEAMLINE and self.may_fork(self.env):
            ended, out, err = run_forked(args, self.work, self.env, input, timeout)
        else:
            process = self.start(*args, program=program, stdin=subprocess.DEVNULL if input is None else subprocess.PIPE)
            (out, err), ended = process.communicate(input, timeout), process.returncode
        assert "Traceback (most recent call last)" not in err, err
        assert status is None or ended == status, f"exit {ended}\n{out[-800:]}\n{err}"
        return subprocess.CompletedProcess(args, ended, out, err)

    def events(self, *args, status=0):
        return parse_lines(self.run("--json", *args, status=status).stdout)

    def dump(self, *args):
        return json.loads(self.run("--dump-config", "--json", *args).stdout)

    def logs(self):
        return sorted((self.home / ".seamline/sessions").glob("*.jsonl"))


def parse_lines(text):
    return [json.loads(line) for line in text.split("\n") if line]


def of_type(events, kind):
    return [event["data"] for event in events if event["type"] == kind]


def row(dump, id):
    return next(r for r in flatten(dump["plugins"]) if r["id"] == id)


def flatten(rows):
    return [each for r in rows for each in (r, *flatten(r.get("plugins") or []))]


def routes(dump, seam):
    return {route for provider in dump["seams"][seam]["providers"] for route in provider["routes"]}


def eventually(condition, seconds=20):
    """Poll `condition` until it is true or the time is up, and return its last value."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_alive(pid):
    try:
        os.kill(pid, 0)
        return not Path("/proc/self").exists() or ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False
