"""A real sshd for each connection to a port of our own, as inetd would start it, in a network namespace of its own."""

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
    """`home` gets a key, a known host and the Host "far". `hidden` is a folder whose content only the far side sees."""

    def __init__(self, folder, home, hidden=None):
        self.folder, self.hidden = folder, hidden
        self.delay = 0  # Seconds each way.
        self.is_frozen = False  # What is sent is lost, and nobody is told.
        self.bytes_carried = 0
        self.servers, self.sockets = [], []
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.far_home = folder / "home"
        self.far_home.mkdir(parents=True)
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
            f'SetEnv "HOME={self.far_home}" "PATH={os.environ["PATH"]}" LANG=C.UTF-8\n'
        )

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                ours, theirs = socket.socketpair()
                self.sockets += [client, ours]
                island = ["bwrap", "--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
                island += ["--tmpfs", "/run", "--dir", "/run/sshd", *["--tmpfs", self.hidden] * bool(self.hidden)]
                with theirs, open(self.folder / "log", "a") as log:
                    command = [*island, SSHD, "-i", "-e", "-f", self.folder / "config"]
                    self.servers.append(subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=log, env={}))
                for source, target in (client, ours), (ours, client):
                    on_the_way = queue.SimpleQueue()
                    threading.Thread(target=self._take, args=(source, on_the_way), daemon=True).start()
                    threading.Thread(target=self._deliver, args=(on_the_way, target), daemon=True).start()

    def _take(self, source, on_the_way):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self.bytes_carried += len(data)
                on_the_way.put((time.monotonic() + self.delay, data))
        on_the_way.put(None)

    def _deliver(self, on_the_way, target):
        with suppress(OSError):
            for due, data in iter(on_the_way.get, None):
                time.sleep(max(0, due - time.monotonic()))
                if not self.is_frozen:
                    target.sendall(data)
            if not self.is_frozen:
                target.shutdown(socket.SHUT_WR)
