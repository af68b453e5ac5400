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
from rig.forked import ForkedProcess

NEEDS_POSTGRES = [pytest.mark.long, pytest.mark.needs("postgres")]
NEEDS_FLEET = [*NEEDS_POSTGRES, pytest.mark.needs("temporal", "bash")]
WORKER_MODEL = Path(__file__).with_name("worker_model.py")


def do(*steps):
    """Build a task for `rig.worker_model`. A step is `run COMMAND`, `TOOL JSON` or `say WORDS`."""
    return "\n".join(["do", *steps])


def results(events):
    return ["".join(block["text"] for block in each["content"]) for each in of_type(events, "tool/result")]


def wait_for_file(name):
    """Return a shell command that waits until the file exists."""
    return f"until [ -e {name} ]; do sleep 0.02; done"


def disable_fsync(postgres):
    """Turn fsync off. Tests crash only the server, and each restart would sync every test's database."""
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
        """Open the connection that all queries share. Tests poll, and each connection costs the server a process."""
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
        """Return the stored events of a session. With no `id`, there must be only one session."""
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
                self.process = ForkedProcess(arguments, cwd, env, [os.devnull, self._out, self._errors])
            else:
                streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors}
                self.process = subprocess.Popen([*before, SEAMLINE, *arguments], cwd=cwd, env=env, **streams)
        box.started.append(self.process)

    def stdout(self):
        return self._out.read_text()

    def stderr(self):
        return self._errors.read_text()

    def signal(self, name):
        self.process.send_signal(getattr(signal, name))

    def finish(self, status=0, seconds=60):
        """Wait for the command to exit with `status`, and return its stdout."""
        assert self.process.wait(seconds) == status, self.stderr()
        return self.stdout()


class Worker(Command):
    def __init__(self, box, flags, env, before):
        home = box.root / f"worker-{len(box.started)}"  # As on a machine of its own.
        home.mkdir()
        super().__init__(box, ["--profile", "worker", *flags], home, box.env | {"HOME": str(home)} | env, before)

    def ready(self):
        """Wait until the worker has started, and return it."""
        eventually(lambda: "\n" in self.stdout() or self.process.poll() is not None, 60)
        assert self.stdout(), self.stderr()
        self.name = re.match(r"The worker (\S+)", self.stdout())[1]
        return self


class Fleet(Database):
    def __init__(self, postgres, temporal, box):
        super().__init__(postgres, box)
        self.temporal, self.workers = temporal, []
        self.settings = [f"temporal.address={temporal.address}", f"temporal.queue={self.name}"]
        self.setting_flags = [each for setting in self.settings for each in ("--set", setting)]
        self.flags = ["--patch", "fleet", *self.setting_flags, "--model", "steps/m"]
        self.short_silence = ["--set", "agent-loop.silence=2"]
        (box.root / "worker-model.yaml").write_text(json.dumps({"plugins": [{"name": str(WORKER_MODEL)}]}))

    def keywords(self, *settings):
        return {"patch": ["fleet"], "set": [*self.settings, *settings], "model": "steps/m"}

    def caller(self, *arguments):
        return Command(self.box, [*self.flags, *arguments], self.box.work, self.box.env)

    def launch(self, *flags, env=(), before=()):
        flags = ["--patch", self.box.root / "worker-model.yaml", *self.setting_flags, *flags]
        self.workers.append(Worker(self.box, flags, dict(env), before))
        return self.workers[-1]

    def worker(self, *flags, **more):
        return self.launch(*flags, **more).ready()

    def pair(self, *flags):
        return [each.ready() for each in (self.launch(*flags), self.launch(*flags))]

    def worker_at(self, count=1):
        """Return the worker that logged the `count`th `worker/start` event of the only session."""
        name = self.wait_for("worker/start", count)["data"]["worker"]
        return next(each for each in self.workers if each.name == name)

    def check_workers(self):
        for worker in self.workers:
            assert "Traceback" not in worker.stderr() and "never retrieved" not in worker.stderr(), worker.stderr()

    def cli(self, *args):
        """Run Temporal's own command, and return its stdout."""
        return self.box.run(*args, "--address", self.temporal.address, program="temporal").stdout


@contextmanager
def shared_fleet(postgres, temporal, folder):
    """Yield a fleet that several tests share. The fleet has its own box."""
    box = Box(folder)
    try:
        yield Fleet(postgres, temporal, box)
    finally:
        for process in box.started:
            with process:
                process.kill()


async def wait_until(condition, seconds=20):
    assert await asyncio.to_thread(eventually, condition, seconds)
