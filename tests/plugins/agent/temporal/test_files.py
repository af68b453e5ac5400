"""Whether a worker has the files that the caller and earlier workers had."""

import pytest

from rig.agent import failure
from rig.box import of_type
from rig.fleet import NEEDS_FLEET, do
from rig.sshd import PROGRAMS, Sshd
from seamline import Harness
from seamline.agent import TurnFailed

pytestmark = [*NEEDS_FLEET, pytest.mark.needs("bwrap")]


def hiding(folder, *more):
    return ["bwrap", "--dev-bind", "/", "/", "--die-with-parent", "--tmpfs", folder, *more]


async def test_a_folder_that_the_worker_lacks_is_an_error_and_so_is_its_own_at_the_same_path(fleet, box):
    (inner := box.work / "inner").mkdir()
    fleet.worker(before=hiding(box.work))
    assert f"has no folder {inner}. Mount one folder" in (await failure(cwd=inner, **fleet.keywords())).message
    async with Harness("base", **fleet.keywords()) as harness, harness.session() as session:
        for _ in range(2):
            with pytest.raises(TurnFailed, match=r"UNREACHABLE: .* but it is not the caller's"):
                await session.run("go")


def test_a_shared_folder_on_another_machine_will_do(fleet, box):
    (other := box.root / "boot_id").write_text("another machine")
    fleet.worker(before=hiding("/mnt", "--bind", other, "/proc/sys/kernel/random/boot_id"))
    assert of_type(box.events(*fleet.flags, "go"), "worker/probe") and not list(box.work.iterdir())


@pytest.mark.needs(*PROGRAMS)
def test_a_remote_world_serves_every_worker_and_another_is_refused(fleet, box):
    def worker(host):
        flags = "--patch", "ssh", "--set", f"ssh.host={host}", "--set", f"ssh.workspace={sshd.remote_home}"
        return fleet.worker(*flags, env={"HOME": str(box.home)}, before=hiding(box.work))

    with Sshd(box.root / "sshd", box.home) as sshd:
        config = box.home / ".ssh/config"
        config.write_text(config.read_text().replace("Host far", "Host far other"))
        first = worker("far")
        box.run(*fleet.flags, do('write {"path": "a.txt", "content": "Over there"}'))
        first.signal("SIGKILL")
        second = worker("far")
        assert "Over there" in box.run(*fleet.flags, "--continue", do('read {"path": "a.txt"}', "say LAST")).stdout
        second.signal("SIGKILL")
        worker("other")
        said = box.run(*fleet.flags, "--continue", "go", status=1).stderr
    assert 'works in "ssh other", and the files of this session are in "ssh far"' in said
