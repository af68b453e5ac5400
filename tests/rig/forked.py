"""Forks the command from a process that has already imported Seamline. Imports take most of a short run."""

import gc
import multiprocessing
import os
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_HTTP = "httpx", "httpcore", "httpx_sse", "anyio._backends._asyncio"
_FLEET = "psycopg", "psycopg_pool", "temporalio.client", "temporalio.worker"
_FACES = ("acp", "prompt_toolkit", "markdown_it", "uvicorn")
_context.set_forkserver_preload(["pytest", *_HTTP, *_FLEET, *_FACES, "seamline.cli.main", "rig.preload"])


class ForkedProcess:
    """A forked `seamline` command, with as much of Popen's interface as the tests use.

    `streams` are stdin, stdout and stderr, each a path or a descriptor. If stdin is a terminal, it becomes
    the controlling terminal.
    """

    def __init__(self, arguments, cwd, env, streams):
        # multiprocessing can pass a descriptor to the child only inside a Connection.
        streams = [Connection(os.dup(each)) if isinstance(each, int) else each for each in streams]
        self._process = _context.Process(target=_main, args=(list(map(os.fspath, arguments)), cwd, env, streams))
        with chdir(Path(__file__).parents[1]):  # The first call starts the fork server, which imports `rig`.
            self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.join()

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        assert self.poll() is not None, f"still running after {timeout} s"
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


class PipedProcess(ForkedProcess):
    """A forked command with a pipe for each stream."""

    def __init__(self, arguments, cwd, env):
        theirs, ours = zip(os.pipe(), os.pipe()[::-1], os.pipe()[::-1], strict=True)
        super().__init__(arguments, cwd, env, theirs)
        for end in theirs:
            os.close(end)
        self.stdin, self.stdout, self.stderr = map(partial(open, encoding="utf-8"), ours, "wrr")

    def __exit__(self, *_):
        super().__exit__()
        for pipe in (self.stdin, self.stdout, self.stderr):
            pipe.close()

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def communicate(self, timeout):
        with ThreadPoolExecutor(2) as threads:
            outputs = [threads.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            finally:
                self.kill()
        self.__exit__()
        return [output.result() for output in outputs]


def run_forked(arguments, cwd, env, input, timeout):
    """Run the command to its end, and return its exit status, stdout and stderr."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [os.devnull if input is None else f"{folder}/in", f"{folder}/out", f"{folder}/errors"]
        Path(streams[0]).write_text(input or "", "utf-8")
        process = ForkedProcess(arguments, cwd, env, streams)
        try:
            return process.wait(timeout), *(Path(name).read_text("utf-8") for name in streams[1:])
        finally:
            process.kill()


def _main(arguments, cwd, env, streams):
    from _seamline_start import main

    gc.freeze()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, stream in enumerate(streams):
        mode = os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY
        os.dup2(stream.fileno() if isinstance(stream, Connection) else os.open(stream, mode), number)
        if isinstance(stream, Connection):
            stream.close()
    if os.isatty(0):
        os.login_tty(os.dup(0))
    sys.stdin, sys.argv = open(0, encoding="utf-8", closefd=False), ["seamline", *arguments]  # noqa: SIM115
    sys.exit(main())
