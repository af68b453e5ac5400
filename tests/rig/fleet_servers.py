"""PostgreSQL and Temporal as child processes, on loopback, for `make fleet`, the tests and the benchmark."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from glob import glob
from pathlib import Path
from typing import Self

import psycopg

INSTALL = {
    "postgres": "PostgreSQL 14 or later: apt install postgresql, or brew install postgresql",
    "temporal": "the Temporal CLI: brew install temporal, or see https://docs.temporal.io/cli",
}
START_SECONDS = 60


def program(name: str) -> str | None:
    """Return the program's real path. Also search Debian's folder for PostgreSQL, which is not on the PATH."""
    folders = [os.environ.get("PATH", ""), *sorted(glob("/usr/lib/postgresql/*/bin"), reverse=True)]
    found = shutil.which(name, path=os.pathsep.join(folders))
    return found and os.path.realpath(found)


def free_port(wanted: int = 0) -> int:
    try:
        with socket.create_server(("127.0.0.1", wanted)) as listener:
            return int(listener.getsockname()[1])
    except OSError:
        return free_port()


class Server:
    """A server process. Its data and its log are in `folder`, and are kept after it stops."""

    process: subprocess.Popen[bytes]

    def __init__(self, folder: Path, port: int = 0) -> None:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self.folder, self.port, self.log = folder, free_port(port), folder / "log"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self.process = self._spawn(self._command())
        deadline = time.monotonic() + START_SECONDS
        try:
            while not self._is_ready():
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise self._failure()
                time.sleep(0.05)
        except BaseException:
            self.stop()
            raise

    def check(self) -> None:
        if self.process.poll() is not None:
            raise self._failure("has stopped")

    def stop(self, how: signal.Signals = signal.SIGINT) -> None:
        self.process.send_signal(how)
        try:
            self.process.wait(15)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)}
        with self.log.open("ab") as log:  # In a group of its own, so that Ctrl-C stops the workers first.
            return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=0)

    def _failure(self, what: str = "did not start") -> RuntimeError:
        end = self.log.read_text(errors="replace")[-1500:]
        return RuntimeError(f"{type(self).__name__} {what}. This is the end of {self.log}:\n{end}")

    def _command(self) -> list[str]:
        raise NotImplementedError

    def _is_ready(self) -> bool:
        raise NotImplementedError


class Postgres(Server):
    def url(self, database: str = "postgres") -> str:
        return f"postgresql://seamline:{(self.folder / 'password').read_text()}@127.0.0.1:{self.port}/{database}"

    def _command(self) -> list[str]:
        postgres, data, password = Path(program("postgres") or ""), self.folder / "data", self.folder / "password"
        # PostgreSQL refuses to run as root, so a user namespace maps root to another id.
        as_a_user = ["unshare", "--map-user=65534", "--map-group=65534"] if os.geteuid() == 0 else []
        if not data.exists():
            password.write_text(secrets.token_hex(16))
            options = "--username=seamline", "--auth=scram-sha-256", f"--pwfile={password}", "--encoding=UTF8"
            if self._spawn([*as_a_user, str(postgres.with_name("initdb")), "--no-locale", *options, str(data)]).wait():
                raise self._failure()
        return [*as_a_user, str(postgres), "-D", str(data), "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]

    def _is_ready(self) -> bool:
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class Temporal(Server):
    ui_port: int | None = None

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    def _command(self) -> list[str]:
        self._log_start = self.log.stat().st_size if self.log.exists() else 0
        ui = ["--ui-port", str(self.ui_port)] if self.ui_port else ["--headless"]
        # SQLite's own journal would sync the disk several times for each step of a workflow.
        data = ["--db-filename", str(self.folder / "data"), "--sqlite-pragma", "journal_mode=WAL"]
        return [program("temporal") or "", "server", "start-dev", "--ip=127.0.0.1", f"--port={self.port}", *ui, *data]

    def _is_ready(self) -> bool:
        return b"Server: " in self.log.read_bytes()[self._log_start :]
