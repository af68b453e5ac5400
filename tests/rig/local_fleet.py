"""`make fleet`: PostgreSQL, Temporal and two workers on this machine, until Ctrl-C. Arguments go to the workers."""

import os
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from rig.fleet_servers import INSTALL, Postgres, Temporal, free_port, program

WORKERS = 2
FOLDER = Path(__file__).parents[2] / "build/fleet"
SEAMLINE = Path(sys.executable).with_name("seamline")


def main() -> None:
    if missing := [f"  {advice}" for name, advice in INSTALL.items() if not program(name)]:
        both = "conda-forge has both, as postgresql and temporalio-cli."
        sys.exit("\n".join(["The fleet needs these on the PATH:", *missing, both]))
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # A shell's background job ignores SIGINT.
        signal.signal(number, signal.default_int_handler)
    FOLDER.mkdir(0o700, parents=True, exist_ok=True)
    try:
        with suppress(KeyboardInterrupt), FileLock(FOLDER / "lock", timeout=0), ExitStack() as running:
            run(running)
    except Timeout:
        sys.exit(f"This checkout's fleet is running already. To use it: . {shlex.quote(str(FOLDER / 'env'))}")
    except RuntimeError as error:
        sys.exit(str(error))


def run(running: ExitStack) -> None:
    postgres = running.enter_context(Postgres(FOLDER / "postgres", 5544))
    temporal = Temporal(FOLDER / "temporal", 7233)
    temporal.ui_port = free_port(8233)
    running.enter_context(temporal)
    variables = {"SEAMLINE_POSTGRES_URL": postgres.url(), "TEMPORAL_ADDRESS": temporal.address}
    variables |= {"TEMPORAL_NAMESPACE": "default", "TEMPORAL_API_KEY": ""}  # Overrides any other Temporal.
    (FOLDER / "env").write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))
    workers = [start_worker(running, variables) for _ in range(WORKERS)]
    print(
        f"\nThe fleet is up, with Temporal's web UI at http://127.0.0.1:{temporal.ui_port}. In another terminal:\n\n"
        f"  . {shlex.quote(str(FOLDER / 'env'))}\n"
        f'  {shlex.quote(str(SEAMLINE))} --patch fleet --model ROUTE/MODEL "Say hello"\n\n'
        "The workers use this terminal's API keys. Ctrl-C stops the fleet, and the sessions are kept.",
        flush=True,
    )
    while any(worker.poll() is None for worker in workers):
        time.sleep(0.2)
        postgres.check()
        temporal.check()
    raise RuntimeError("All the workers have ended.")


def start_worker(running: ExitStack, variables: dict[str, str]) -> subprocess.Popen[str]:
    command = [str(SEAMLINE), "--profile", "worker", *sys.argv[1:]]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    worker = subprocess.Popen(command, env=os.environ | variables, text=True, process_group=0, **pipes)
    running.enter_context(worker)
    running.callback(worker.send_signal, signal.SIGINT)
    if not (greeting := worker.stdout.readline()):
        raise RuntimeError("A worker did not start.")
    print(greeting, end="")
    return worker


if __name__ == "__main__":
    main()
