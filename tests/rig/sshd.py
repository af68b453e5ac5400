"""A loopback port that starts a real sshd for each connection, as inetd does, in a new network namespace."""

import getpass
import os
import queue
import shutil
import socket
import subprocess
import threading
import time
from contextlib import suppress

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin") or "sshd"
PROGRAMS = SSHD, "ssh-keygen", "bwrap"


class Sshd:
    """The SSH server. It writes a key, a known host and the Host "far" to `home`.

    `hidden` is a folder whose content only the remote side sees.
    """

    def __init__(self, folder, home, hidden=None):
        self.folder, self.hidden = folder, hidden
        self.delay = 0  # Seconds each way.
        self.is_frozen = False  # Whether data is silently dropped.
        self.bytes_carried = 0
        self.servers, self.sockets = [], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.remote_home = folder / "home"
        self.remote_home.mkdir(parents=True)
        self._write_keys_and_settings(home / ".ssh")
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.sockets.append(self.listener)
        self.cut()
        for server in self.servers:
            server.kill()
            server.wait()

    def cut(self):
        while self.sockets:
            with suppress(OSError), self.sockets.pop() as each:
                each.shutdown(socket.SHUT_RDWR)

    def _write_keys_and_settings(self, dot_ssh):
        dot_ssh.mkdir(exist_ok=True)
        for key in (self.folder / "host", dot_ssh / "far_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
        (dot_ssh / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(self.folder / 'host.pub').read_text()}")
        (dot_ssh / "config").write_text(
            f"Host far\n HostName 127.0.0.1\n Port {self.port}\n User {getpass.getuser()}\n"
            " IdentityFile ~/.ssh/far_key\n ForwardAgent yes\n SendEnv *\n"
        )
        shutil.copy(dot_ssh / "far_key.pub", self.folder / "authorized")
        (self.folder / "config").write_text(
            f'HostKey "{self.folder}/host"\nAuthorizedKeysFile "{self.folder}/authorized"\nStrictModes no\n'
            "PasswordAuthentication no\nKbdInteractiveAuthentication no\nAcceptEnv *\nPermitUserRC no\n"
            f'SetEnv "HOME={self.remote_home}" "PATH={os.environ["PATH"]}" LANG=C.UTF-8\n'
        )

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ours, theirs = socket.socketpair()
                self.sockets += [client, ours]
                isolate = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
                isolate += ["--tmpfs", "/run", "--dir", "/run/sshd", *["--tmpfs", self.hidden] * bool(self.hidden)]
                with theirs, open(self.folder / "log", "a") as log:
                    command = [*isolate, SSHD, "-i", "-e", "-f", self.folder / "config"]
                    self.servers.append(subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=log, env={}))
                for source, target in (client, ours), (ours, client):
                    in_transit = queue.SimpleQueue()
                    threading.Thread(target=self._receive, args=(source, in_transit), daemon=True).start()
                    threading.Thread(target=self._deliver, args=(in_transit, target), daemon=True).start()

    def _receive(self, source, in_transit):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes_carried += len(data)
                in_transit.put((time.monotonic() + self.delay, data))
        in_transit.put(None)

    def _deliver(self, in_transit, target):
        with suppress(OSError):
            for due, data in iter(in_transit.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if not self.is_frozen:
                    target.sendall(data)
            if not self.is_frozen:
                target.shutdown(socket.SHUT_WR)
