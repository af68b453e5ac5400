"""A script that stands between the harness and one program. Its arguments are `SOCKET PROGRAM ARGS...`.

It writes two lines to the socket: the program's pid, or minus an errno, and later its exit status. When the socket
closes, which even `kill -9` of the harness brings about, it ends the program and all that it left behind.
It imports little, since it runs for every command, and it must fit in a socket's buffer, which may be 8 KiB.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would import `enum` and double the start-up.
import os
import select
import sys
import time

GRACE_SECONDS = 0.5
PR_SET_CHILD_SUBREAPER = 36


def main(lifeline: int, argv: list[str]) -> None:
    os.set_inheritable(lifeline, False)
    if sys.platform == "linux":
        import ctypes

        # Orphans, even those that called setsid, become our children and not init's.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

    signals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    on_terminal = os.isatty(0)
    try:
        pid = start_on_terminal(argv) if on_terminal else start(argv)
    except OSError as error:
        return report(lifeline, -(error.errno or 1))
    try:
        nowhere = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(nowhere, stream)
        report(lifeline, pid)
        watch(pid, lifeline, signals)
    finally:
        end_all(pid, lifeline, signal.SIGHUP if on_terminal else signal.SIGTERM)  # A shell there ignores SIGTERM.


def start(argv: list[str]) -> int:
    return os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))


def start_on_terminal(argv: list[str]) -> int:
    """As the leader of a session, with the terminal as its own, so that Ctrl-C and job control work."""
    import fcntl
    import termios

    failure, failing = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT, signal.SIGTSTP):
                signal.signal(number, signal.SIG_DFL)
            os.execvp(argv[0], argv)
        except OSError as error:
            report(failing, error.errno or 1)
        finally:
            os._exit(1)
    os.close(failing)
    if said := os.read(failure, 99):
        raise OSError(int(said), "")
    return pid


def watch(pid: int, lifeline: int, signals: int) -> None:
    """Until nothing is left to watch, or someone wants it all ended."""
    poll = select.poll()
    poll.register(lifeline, select.POLLIN)
    poll.register(signals, select.POLLIN)
    while reap(pid, lifeline):
        if lifeline in dict(poll.poll()) or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            return


def end_all(pid: int, lifeline: int, warning: int) -> None:
    send(-pid, warning)  # First a chance to remove lock files.
    deadline = time.monotonic() + GRACE_SECONDS
    while reap(pid, lifeline) and time.monotonic() < deadline:
        time.sleep(0.005)
    send(-pid, signal.SIGKILL)
    deadline += 5  # A child that runs as another user cannot be killed.
    while reap(pid, lifeline) and time.monotonic() < deadline:
        for child in children():
            send(child, signal.SIGKILL)
        time.sleep(0.005)


def reap(pid: int, lifeline: int) -> bool:
    """Collect the children that have ended. Returns whether any is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                report(lifeline, os.waitstatus_to_exitcode(ended[1]))
    except ChildProcessError:
        return False
    return True


def children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def send(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        return


def report(lifeline: int, number: int) -> None:
    try:
        os.write(lifeline, b"%d\n" % number)
    except OSError:  # The harness is gone.
        return


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)
