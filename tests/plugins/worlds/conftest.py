import pytest

from rig.sshd import Sshd


@pytest.fixture
def sshd(box):
    with Sshd(box.root / "sshd", box.home) as server:
        yield server
