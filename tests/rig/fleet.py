"""Real PostgreSQL and Temporal, with a database and a queue for each test, and workers as processes."""

import asyncio
import os
import re
import secrets
import signal
import subprocess

import psycopg
import pytest

from rig.box import SEAMLINE, eventually, parse_lines
from rig.forked import Forked

NEEDS_POSTGRES = [pytest.mark.long, pytest.mark.needs("postgres")]
NEEDS_FLEET = [*NEEDS_POSTGRES, pytest.mark.needs("temporal", "bash")]

# It keeps no state, so any worker can go on. Each line of the latest message that starts with "do" is one step.
ACTOR = """
import asyncio, json, os
from seamline import hookimpl
from seamline.llm import Capabilities, Finish, TextDelta, ToolCallDelta, Usage

inject = ["llm"]

class Actor:
    def capabilities(self, route, model):
        return Capabilities(options=["schema"], thinking=("low", "high"))

    async def stream(self, request):
        messages = list(request.messages)
        starts = [at for at, each in enumerate(messages) if each.role == "user" and each.text.startswith("do\\n")]
        since = messages[starts[-1]:] if starts else []
        steps = since[0].text.split("\\n")[1:] if since else []
        done = sum(each.role == "assistant" for each in since)
        kind, _, rest = (steps[done] if done < len(steps) else "say Done.").partition(" ")
        if kind == "say":
            seen = {"TOOLS": " ".join(tool.name for tool in request.tools), "THINKING": str(request.thinking)}
            seen |= {"LAST": messages[-1].text, "ALL": "|".join(each.text for each in messages)}
            seen |= {"PID": str(os.getpid()), "LONG": "Long. " * 400}
            for word in rest.split(" "):
                while word.startswith("wait:") and not os.path.exists(word[5:]):
                    await asyncio.sleep(0.02)
                yield TextDelta("" if word.startswith("wait:") else seen.get(word, word) + " ")
        elif kind == "die":
            os.kill(os.getpid(), 9)
        else:
            for word in "I", " will", " see", " to", " it.":
                yield TextDelta(word)
                await asyncio.sleep(0.02)
            name, input = ("bash", json.dumps({"command": rest})) if kind == "run" else (kind, rest)
            yield ToolCallDelta(name=name, arguments=input)
        yield Usage(input=10, output=5, cost=0.01)
        yield Finish("stop" if kind == "say" else "tool-calls")

@hookimpl
def apply(ctx):
    ctx.llm.register(["actor"], Actor())
"""


def do(*steps):
    """A task for the actor. A step is `run COMMAND`, `TOOL JSON` or `say WORDS`."""
    return "\n".join(["do", *steps])


def until_there(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


class Database:
    def __init__(self, server, box, encoding="UTF8"):
        self.server, self.box, self.name = server, box, f"test_{secrets.token_hex(6)}"
        with psycopg.connect(server.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.name} TEMPLATE template0 ENCODING {encoding}")
        self.url = server.url(self.name)
        box.env["SEAMLINE_POSTGRES_URL"] = os.environ["SEAMLINE_POSTGRES_URL"] = self.url

    def sql(self, statement, *values):
        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def ids(self):
        return [id for (id,) in self.sql("SELECT id FROM seamline.sessions ORDER BY updated")]

    def events(self, id=None):
        """As they are stored, of that session or of the only one."""
        rows = self.sql("SELECT lines FROM seamline.batches WHERE session = coalesce(%s, session) ORDER BY last", id)
        return parse_lines("".join(lines for (lines,) in rows))

    def wait_for(self, kind, count=1, id=None):
        assert eventually(lambda: sum(event["type"] == kind for event in self.events(id)) >= count, 40), self.events(id)
        return [event for event in self.events(id) if event["type"] == kind][count - 1]


class Worker:
    def __init__(self, box, flags, env, before):
        self.log = box.root / f"worker-{secrets.token_hex(3)}.log"
        home = self.log.with_suffix("")  # As on a machine of its own.
        home.mkdir()
        self._out = self.log.with_suffix(".out")
        arguments, env = ["--profile", "worker", *flags], box.env | {"HOME": str(home)} | env
        with self._out.open("w") as out, self.log.open("w") as errors:
            if box.may_fork(env) and not before:
                self.process = Forked(arguments, home, env, [os.devnull, self._out, self.log])
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
                self.process = subprocess.Popen([*before, SEAMLINE, *arguments], cwd=home, env=env, **streams)
        box.started.append(self.process)

    def ready(self):
        eventually(lambda: "\n" in self._out.read_text() or self.process.poll() is not None, 60)
        line = self._out.read_text()
        assert line, self.said()
        self.name = re.match(r"The worker (\S+)", line)[1]
        return self

    def said(self):
        return self.log.read_text()

    def signal(self, name):
        self.process.send_signal(getattr(signal, name))


class Fleet(Database):
    def __init__(self, postgres, temporal, box):
        super().__init__(postgres, box)
        self.temporal, self.workers = temporal, []
        self.where = [f"temporal.address={temporal.address}", f"temporal.queue={self.name}"]
        self.where_flags = [each for setting in self.where for each in ("--set", setting)]
        self.flags = ["--patch", "fleet", *self.where_flags, "--model", "actor/m"]
        self.quick = ["--set", "agent-loop.silence=2"]
        (box.root / "actor.py").write_text(ACTOR)
        (box.root / "actor.yaml").write_text("plugins: [{name: ./actor.py}]")

    def keywords(self, *settings):
        return {"patch": ["fleet"], "set": [*self.where, *settings], "model": "actor/m"}

    def launch(self, *flags, env=(), before=()):
        flags = ["--patch", self.box.root / "actor.yaml", *self.where_flags, *flags]
        self.workers.append(Worker(self.box, flags, dict(env), before))
        return self.workers[-1]

    def worker(self, *flags, **more):
        return self.launch(*flags, **more).ready()

    def pair(self, *flags):
        return [each.ready() for each in (self.launch(*flags), self.launch(*flags))]

    def worker_at(self, count=1):
        """The one that took up the only session, for the first time or a later one."""
        name = self.wait_for("worker/start", count)["data"]["worker"]
        return next(each for each in self.workers if each.name == name)

    def cli(self, *args):
        """What Temporal's own command prints."""
        return self.box.run(*args, "--address", self.temporal.address, program="temporal").stdout


async def soon(condition, seconds=20):
    assert await asyncio.to_thread(eventually, condition, seconds)
