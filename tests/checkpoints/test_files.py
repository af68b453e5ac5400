"""Undo finds the files that the turn changed, and no others."""

from pathlib import Path

import pytest

from rig.agent import logged, patch, plugin, scripted, use
from rig.sshd import PROGRAMS, Sshd
from rig.undo import edit, record, text, undo, write
from seamline import SeamlineError
from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.testing import calls

# Another machine, as far as undo can tell: these files, under another route and name.
FAR = """
from seamline import PluginConfig, hookimpl
from contextlib import asynccontextmanager
from seamline_plugins.fs.local import Local

inject = ["fs"]

class Config(PluginConfig):
    host: str = "one"

@hookimpl
def apply(ctx, config):
    class Far(Local):
        is_local = False
        is_started = False

        async def read(self, session, path, start, size):
            assert self.is_started
            return config.host.encode() if path == "/etc/hostname" else await super().read(session, path, start, size)

    @ctx.lifespan
    @asynccontextmanager
    async def connected():
        far.is_started = True
        yield

    ctx.fs.register(["far"], far := Far())
"""


async def test_a_fork_undoes_the_turns_that_it_inherited_in_a_workspace_that_has_moved(box, monkeypatch):
    box.write("a", "old")
    id = await record([edit("a", "old", "new")])
    harness, _ = scripted("ok")
    async with harness, harness.session(fork=id) as fork:
        pass
    monkeypatch.chdir(box.work.rename(box.root / "moved"))
    assert "is gone, so this looks in" in await undo(fork.id, patch=["checkpoints"])
    assert text("a") == "old" and len(logged(fork.id, "checkpoint/write")) == 1
    assert "Nothing is left to undo" in await undo(id, status=1)


async def test_other_files_than_the_sessions_are_refused(box):
    box.write("far.py", FAR), box.write("a", "old")
    far = patch("plugins: [{id: fs, name: ./far.py}]")
    id = await record([edit("a", "old", "new")], patch=[far, "checkpoints"])
    for flags, leads_to in (({}, '"local"'), ({"patch": [far], "set": ["fs.host=two"]}, "two:")):
        with pytest.raises(SeamlineError, match=f'USAGE.* in one:.*"far".* leads to .*{leads_to}.*--patch'):
            await undo(id, **flags)
    assert text("a") == "new"
    await undo(id, patch=[far])
    assert text("a") == "old"


async def test_with_two_routes_on_one_fs_it_warns_and_guesses_at_neither(box):
    box.write("far.py", FAR)
    both = patch("""
        plugins:
          - name: ./far.py
          - {id: tool-fs, config: {fs: local}}
          - {id: tool-bash, disabled: true}
          - {id: instructions, disabled: true}
          - {id: same-world, disabled: true}
    """)
    assert "exactly one fs route" in str(compose(Flags("base", [both, "checkpoints"])).profile.notices.lines())
    result = await use(write("a", "new"), patch=[both, "checkpoints"])
    assert "exactly one fs route" in result.text and not Path("a").exists()


async def test_a_branch_is_undone_in_its_own_world_and_nothing_else_is_started(box):
    box.write("far.py", FAR)
    rows = "[{name: ./far.py}, {id: far-tools, name: tool-fs}, {id: far-checkpoints, name: checkpoints}]"
    branch = patch(f"plugins: [{{id: there, isolate: [fs], prefix: far_, plugins: {rows}}}]")
    id = await record([write("a", "x"), calls("far_write", path="b", content="x")], patch=[branch, "checkpoints"])
    with pytest.raises(SeamlineError, match=r'branch "there".* no such branch'):
        await undo(id)
    broken = plugin(lambda ctx: ctx.lifespan(lambda: 1 / 0))
    printed = await undo(id, patch=[branch], plugins=[broken])
    assert "Removed a." in printed and "Removed b (in there)." in printed and "cannot be undone" not in printed
    assert not (Path("a").exists() or Path("b").exists())


@pytest.mark.long
@pytest.mark.needs("bwrap")
@pytest.mark.parametrize(("ran", "undone"), [(["sandbox"], []), ([], ["sandbox"])])
async def test_the_sandbox_and_this_machine_are_the_same_files(box, ran, undone):
    box.write("a", "old")
    await undo(
        await record([edit("a", "old", "new"), write("sub/b", "new")], patch=[*ran, "checkpoints"]), patch=undone
    )
    assert text("a") == "old" and not Path("sub").exists()


@pytest.mark.long
@pytest.mark.needs(*PROGRAMS)
async def test_over_ssh_it_restores_there_and_only_in_the_workspace_of_the_turn(box):
    there, twin = box.write("there/a", "old").parent, box.write("twin/a", "new").parent
    with Sshd(box.root / "sshd", box.home):
        far = ["ssh.host=far", f"ssh.workspace={there}"]
        id = await record([edit("a", "old", "new"), write("sub/b", "new")], patch=["ssh", "checkpoints"], set=far)
        for wrong in ({}, {"patch": ["ssh"], "set": [*far, f"ssh.workspace={twin}"]}):
            with pytest.raises(SeamlineError, match="that the session ran with"):
                await undo(id, **wrong)
        await undo(id, patch=["ssh"], set=far)
    assert (text("there/a"), text("twin/a")) == ("old", "new") and not (there / "sub").exists()
