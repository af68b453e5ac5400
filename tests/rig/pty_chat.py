"""The chat in a pseudo-terminal, with pyte as the screen."""

import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
from contextlib import suppress

import pyte

from rig.box import PYTHON, SEAMLINE
from rig.forked import ForkedProcess
from rig.server import sse
from rig.terminal import LOGIN

ENTER, ESCAPE, UP, DOWN, TAB = "\r", "\x1b", "\x1b[A", "\x1b[B", "\t"
CTRL_C, CTRL_D, CTRL_U, CTRL_Z = "\x03", "\x04", "\x15", "\x1a"
PROMPT = "\N{HEAVY RIGHT-POINTING ANGLE QUOTATION MARK ORNAMENT}"
IDLE = "/help for more"
TIMEOUT_SECONDS = 40


def stalled_reply(*deltas):
    """Return a reply that sends these deltas, and then stays open."""
    chunks = ({"content": each} if isinstance(each, str) else each for each in deltas)
    return sse(*({"choices": [{"index": 0, "delta": each}]} for each in chunks), done=False) | {"then_repeat": b""}


class Screen(pyte.Screen):
    """A screen with scrollback. pyte does not support dim text, so dim text is marked as blinking."""

    def __init__(self, columns, rows):
        self.scrollback = []
        super().__init__(columns, rows)

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.scrollback.append(self.text_of(0))
        super().index()

    def select_graphic_rendition(self, *codes, **more):
        super().select_graphic_rendition(*(5 if code == 2 else code for code in codes), **more)

    def text_of(self, row):
        return "".join(self.buffer[row][column].data for column in range(self.columns)).rstrip()


class Chat:
    def __init__(self, box, *args, size=(100, 30), program=SEAMLINE, **env):
        self.fd, child_fd = os.openpty()
        self.screen = Screen(*size)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self.resize(*size)
        self.modes_before = self.modes
        env = box.env | {"TERM": "xterm-256color"} | env
        if program == SEAMLINE and box.may_fork(box.env):
            self.process = ForkedProcess(args, box.work, env, [child_fd] * 3)
        else:
            self.process = subprocess.Popen(
                [PYTHON, "-c", LOGIN, program, *args], stdin=child_fd, cwd=box.work, env=env
            )
        box.started.append(self.process)
        os.close(child_fd)
        os.set_blocking(self.fd, False)

    @property
    def window(self):
        if self.screen.dirty:
            self.screen.dirty.clear()
            self._window = "\n".join(map(self.screen.text_of, range(self.screen.lines))).rstrip()
        return self._window

    @property
    def text(self):
        """The scrollback and the window."""
        return "\n".join([*self.screen.scrollback, self.window])

    @property
    def input(self):
        """The text before the cursor in its row, without the prompt."""
        cursor = self.screen.cursor
        return "".join(self.screen.buffer[cursor.y][column].data for column in range(2, cursor.x)).rstrip()

    @property
    def modes(self):
        return termios.tcgetattr(self.fd)

    def press(self, keys):
        data = keys.encode()
        while data:
            if select.select([self.fd], [self.fd], [], TIMEOUT_SECONDS)[1]:
                data = data[os.write(self.fd, data) :]
            else:
                self._read(0)
        return self

    def type(self, text):
        """Type text and wait for its echo, so that the next key is not part of the same burst."""
        return self.press(text).until(lambda: self.input.endswith(text.rstrip()[-20:]))

    def send(self, text):
        """Type a line, enter it, and wait until it has left the input."""
        return self.type(text).press(ENTER).until(lambda: not self.input.endswith(text.rstrip()[-20:]))

    def run(self, line, *expected):
        """Enter a line, wait for the `expected` texts, and then wait until the chat is idle."""
        before = {text: self.text.count(text) for text in expected}
        self.type(line).press(ENTER).until(lambda: all(self.text.count(text) > n for text, n in before.items()))
        return self.wait_idle()

    def sees(self, *texts):
        """Wait until all these texts are on the screen or in the scrollback."""
        return self.until(lambda: all(text in self.text for text in texts))

    def asks(self, text):
        """Wait for a menu whose question or options contain the text."""
        is_open = lambda: self.screen.text_of(self.screen.cursor.y).startswith("?")  # noqa: E731
        return self.until(lambda: is_open() and text in self.text.rpartition("  → ")[2])

    def wait_idle(self):
        return self.until(lambda: IDLE in self.window.rpartition("\n")[2])

    def until(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self._read(0) or not condition():
            assert time.monotonic() < deadline, f"The wait timed out. The screen:\n{self.text[-4000:]}"
            assert self._read(0.05) is not None or condition(), f"The chat has ended:\n{self.text[-4000:]}"
        return self

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.fd, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def finish(self):
        """Wait for the chat to exit, read its remaining output, and return its exit status."""
        self.until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        assert not re.search("Traceback|INTERNAL|never retrieved", self.text), self.text
        return self.process.poll()

    def quit(self):
        assert self.press(CTRL_D).finish() == 0

    def close(self):
        """Close the terminal, as closing its window would."""
        if self.fd is not None:
            os.close(self.fd)
            self.fd = None

    def kill(self, number=signal.SIGTERM):
        self.process.send_signal(number)
        return self

    def _read(self, seconds):
        """Read output onto the screen, and return it. Return None at the end of the output."""
        if not select.select([self.fd], [], [], seconds)[0]:
            return b""
        with suppress(OSError):  # How Linux says that the other end has closed.
            if data := os.read(self.fd, 1 << 16):
                self.raw += data
                self._stream.feed(data)
                return data
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(TIMEOUT_SECONDS)
        return None
