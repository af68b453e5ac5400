"""Runs the command in a process that is forked from one which has imported it. Imports are most of a short run."""

import gc
import multiprocessing
import os
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["pytest", "httpx", "httpcore", "httpx_sse", "anyio._backends._asyncio", "seamline.cli.main"]
)


def run_forked(arguments, cwd, env, input, timeout):
    """The exit status, stdout and stderr."""
    with tempfile.TemporaryDirectory() as folder:
        streams = [os.devnull if input is None else f"{folder}/in", f"{folder}/out", f"{folder}/errors"]
        Path(streams[0]).write_text(input or "", "utf-8")
        process = _context.Process(target=_main, args=(list(map(os.fspath, arguments)), cwd, env, streams))
        with chdir("/"):  # The first start makes the parent, which would import from its working directory.
            process.start()
        try:
            process.join(timeout)
            assert process.exitcode is not None, f"still running after {timeout} s"
            return process.exitcode, *(Path(name).read_text("utf-8") for name in streams[1:])
        finally:
            process.kill()


def _main(arguments, cwd, env, streams):
    from _seamline_start import main

    gc.freeze()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for number, name in enumerate(streams):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = open(0, encoding="utf-8", closefd=False), ["seamline", *arguments]  # noqa: SIM115
    sys.exit(main())
