"""A script that supervises one program for the harness. The arguments are `SOCKET PROGRAM ARGS...`.

The script writes two lines to the socket: the program's pid, or minus an errno, and later the exit status. When the
socket closes, as it does even after `kill -9` of the harness, the script ends the program and all of its descendants.
The script runs for every command, so it imports little. Its source must fit in a socket's buffer, which may be 8 KiB.
"""

import _signal as signal  # type: ignore[import-not-found]  # `signal` would import `enum` and double the start-up.
import os
import select
import sys
import time

GRACE_SECONDS = 0.5
PR_SET_CHILD_SUBREAPER = 36


def main(socket: int, argv: list[str]) -> None:
    os.set_inheritable(socket, False)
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
        return report(socket, -(error.errno or 1))
    try:
        devnull = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(devnull, stream)
        report(socket, pid)
        watch(pid, socket, signals)
    finally:
        end_all(pid, socket, signal.SIGHUP if on_terminal else signal.SIGTERM)  # Interactive shells ignore SIGTERM.


def start(argv: list[str]) -> int:
    return os.posix_spawnp(argv[0], argv, os.environ, setpgroup=0, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ))


def start_on_terminal(argv: list[str]) -> int:
    """Start the program as a session leader that controls the terminal, so that Ctrl-C and job control work."""
    import fcntl
    import termios

    error_reader, error_writer = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setsid()
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            for number in (signal.SIGPIPE, signal.SIGXFSZ, signal.SIGQUIT, signal.SIGTSTP):
                signal.signal(number, signal.SIG_DFL)
            os.execvp(argv[0], argv)
        except OSError as error:
            report(error_writer, error.errno or 1)
        finally:
            os._exit(1)
    os.close(error_writer)
    if code := os.read(error_reader, 99):
        raise OSError(int(code), "")
    return pid


def watch(pid: int, socket: int, signals: int) -> None:
    """Wait until no child is left, the socket closes, or a signal other than SIGCHLD arrives."""
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    poll.register(signals, select.POLLIN)
    while reap(pid, socket):
        if socket in dict(poll.poll()) or set(os.read(signals, 4096)) != {signal.SIGCHLD}:
            return


def end_all(pid: int, socket: int, first_signal: int) -> None:
    send_signal(-pid, first_signal)  # This lets the program remove its lock files.
    deadline = time.monotonic() + GRACE_SECONDS
    while reap(pid, socket) and time.monotonic() < deadline:
        time.sleep(0.005)
    send_signal(-pid, signal.SIGKILL)
    deadline += 5  # A child that runs as another user cannot be killed.
    while reap(pid, socket) and time.monotonic() < deadline:
        for child in list_children():
            send_signal(child, signal.SIGKILL)
        time.sleep(0.005)


def reap(pid: int, socket: int) -> bool:
    """Collect the children that have ended. Return whether any child is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == pid:
                report(socket, os.waitstatus_to_exitcode(ended[1]))
    except ChildProcessError:
        return False
    return True


def list_children() -> list[int]:
    found = []
    for name in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as stat:
                if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found.append(int(name))
        except (OSError, IndexError):
            continue
    return found


def send_signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except OSError:
        return


def report(socket: int, number: int) -> None:
    try:
        os.write(socket, b"%d\n" % number)
    except OSError:  # The harness is gone.
        return


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
    os._exit(0)
