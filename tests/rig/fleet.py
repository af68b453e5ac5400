"""Real PostgreSQL and Temporal, with a database and a queue for each fleet, and workers as processes."""

import asyncio
import json
import os
import re
import secrets
import signal
import subprocess
import weakref
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

from rig.box import SEAMLINE, Box, eventually, of_type, parse_lines
from rig.forked import Forked

NEEDS_POSTGRES = [pytest.mark.long, pytest.mark.needs("postgres")]
NEEDS_FLEET = [*NEEDS_POSTGRES, pytest.mark.needs("temporal", "bash")]
ACTOR = Path(__file__).with_name("actor.py")


def do(*steps):
    """A task for the actor. A step is `run COMMAND`, `TOOL JSON` or `say WORDS`."""
    return "\n".join(["do", *steps])


def results(events):
    return ["".join(block["text"] for block in each["content"]) for each in of_type(events, "tool/result")]


def until_there(name):
    return f"until [ -e {name} ]; do sleep 0.02; done"


def never_sync(postgres):
    """Tests crash the server and not the machine. Each restart would sync the files of every test's database."""
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute("ALTER SYSTEM SET fsync = off")
        connection.execute("SELECT pg_reload_conf()")


class Database:
    def __init__(self, server, box, encoding="UTF8"):
        self.server, self.name = server, f"test_{secrets.token_hex(6)}"
        with psycopg.connect(server.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {self.name} TEMPLATE template0 ENCODING {encoding}")
        self.url = server.url(self.name)
        self._connect()
        self.serve(box)

    def _connect(self):
        """One connection is kept, since tests ask again and again, and each new one costs the server a process."""
        self._connection = psycopg.connect(self.url, autocommit=True)
        weakref.finalize(self, self._connection.close)

    def serve(self, box):
        self.box = box
        box.env["SEAMLINE_POSTGRES_URL"] = os.environ["SEAMLINE_POSTGRES_URL"] = self.url

    def sql(self, statement, *values):
        try:
            cursor = self._connection.execute(statement, values or None)
        except psycopg.OperationalError:  # The server was restarted.
            self._connect()
            cursor = self._connection.execute(statement, values or None)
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


class Command:
    """`seamline` in the background, with its output in files."""

    def __init__(self, box, arguments, cwd, env, before=()):
        self._out, self._errors = (box.root / f"{name}-{len(box.started)}.txt" for name in ("out", "errors"))
        with self._out.open("w") as out, self._errors.open("w") as errors:
            if box.may_fork(env) and not before:
                self.process = Forked(arguments, cwd, env, [os.devnull, self._out, self._errors])
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
                self.process = subprocess.Popen([*before, SEAMLINE, *arguments], cwd=cwd, env=env, **streams)
        box.started.append(self.process)

    def printed(self):
        return self._out.read_text()

    def said(self):
        return self._errors.read_text()

    def signal(self, name):
        self.process.send_signal(getattr(signal, name))

    def ends(self, status=0, seconds=60):
        """Gives what it printed."""
        assert self.process.wait(seconds) == status, self.said()
        return self.printed()


class Worker(Command):
    def __init__(self, box, flags, env, before):
        home = box.root / f"worker-{len(box.started)}"  # As on a machine of its own.
        home.mkdir()
        super().__init__(box, ["--profile", "worker", *flags], home, box.env | {"HOME": str(home)} | env, before)

    def ready(self):
        eventually(lambda: "\n" in self.printed() or self.process.poll() is not None, 60)
        assert self.printed(), self.said()
        self.name = re.match(r"The worker (\S+)", self.printed())[1]
        return self


class Fleet(Database):
    def __init__(self, postgres, temporal, box):
        super().__init__(postgres, box)
        self.temporal, self.workers = temporal, []
        self.where = [f"temporal.address={temporal.address}", f"temporal.queue={self.name}"]
        self.where_flags = [each for setting in self.where for each in ("--set", setting)]
        self.flags = ["--patch", "fleet", *self.where_flags, "--model", "actor/m"]
        self.quick = ["--set", "agent-loop.silence=2"]
        (box.root / "actor.yaml").write_text(json.dumps({"plugins": [{"name": str(ACTOR)}]}))

    def keywords(self, *settings):
        return {"patch": ["fleet"], "set": [*self.where, *settings], "model": "actor/m"}

    def caller(self, *arguments):
        return Command(self.box, [*self.flags, *arguments], self.box.work, self.box.env)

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

    def check_the_workers(self):
        for worker in self.workers:
            assert "Traceback" not in worker.said() and "never retrieved" not in worker.said(), worker.said()

    def cli(self, *args):
        """What Temporal's own command prints."""
        return self.box.run(*args, "--address", self.temporal.address, program="temporal").stdout


@contextmanager
def shared_fleet(postgres, temporal, folder):
    """For several tests. So it has a box of its own."""
    box = Box(folder)
    try:
        yield Fleet(postgres, temporal, box)
    finally:
        for process in box.started:
            with process:
                process.kill()


async def soon(condition, seconds=20):
    assert await asyncio.to_thread(eventually, condition, seconds)
