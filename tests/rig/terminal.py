"""Runs the command in a pseudo-terminal."""

import codecs
import os
import select
import subprocess
from contextlib import suppress

from rig.box import PYTHON, SEAMLINE

LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"


class Terminal:
    def __init__(self, box, *args):
        self.fd, child_fd = os.openpty()
        self.screen = ""
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")  # A read may end inside a character.
        command = [PYTHON, "-c", LOGIN, SEAMLINE, *args]
        self.process = subprocess.Popen(command, stdin=child_fd, cwd=box.work, env=box.env | {"TERM": "xterm"})
        box.started.append(self.process)
        os.close(child_fd)

    def answer(self, prompt, typed):
        seen = len(self.screen)
        while prompt not in self.screen[seen:]:
            assert self._read(), self.screen
        os.write(self.fd, typed.encode())

    def finish(self):
        """Read the remaining output into `screen`, and return the exit status."""
        while self._read():
            pass
        os.close(self.fd)
        return self.process.wait(60)

    def _read(self):
        assert select.select([self.fd], [], [], 60)[0], self.screen
        data = b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            data = os.read(self.fd, 1 << 16)
        self.screen += self.decoder.decode(data)
        return data
