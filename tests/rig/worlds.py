"""The `world` fixture, which runs a test once in each world, on the files of `box.work`."""

import os
import shutil
from contextlib import ExitStack

import pytest

from rig import sshd as ssh
from rig.e2b import FakeE2B

_LONG = pytest.mark.long
WORLDS = [
    "local",
    pytest.param("sandbox", marks=[_LONG, pytest.mark.needs("bwrap")]),
    pytest.param("ssh", marks=[_LONG, pytest.mark.needs(*ssh.PROGRAMS, "python3.9")]),
    pytest.param("e2b", marks=_LONG),
]


@pytest.fixture(params=WORLDS)
def world(request, box, monkeypatch):
    """The keyword arguments for a `Harness` in one world."""
    name, settings = request.param, {}
    with ExitStack() as stack:
        if name == "ssh":
            stack.enter_context(ssh.Sshd(box.root / "sshd", box.home))
            settings = {"ssh.host": "far", "ssh.python": os.path.realpath(shutil.which("python3.9"))}
        elif name == "e2b":
            stack.enter_context(FakeE2B(box.root / "cloud")).set_env(monkeypatch)
            settings = {"e2b.workspace": str(box.work), "e2b.domain": "localhost"}
        yield {} if name == "local" else {"patch": name, "set": settings}
