"""The same calls give the same results in every world, with real programs."""

import json
import os
import shutil
from pathlib import Path

import pytest

from rig import sshd as ssh
from rig.agent import patch, play
from rig.box import PYTHON
from seamline.testing import calls

pytestmark = [pytest.mark.long, pytest.mark.needs(*ssh.PROGRAMS, "bash", "pwsh")]

SCENARIO = [
    (calls("write", path="lib.py", content="def greet(name):\n    return 'Hi ' + name\n"), "Wrote lib.py."),
    (calls("write", path="main.py", content="from lib import greet\n\nprint(greet('Ada'))\n"), "Wrote main.py."),
    (calls("edit", path="lib.py", old="Hi", new="Hello"), "Edited lib.py."),
    (calls("grep", pattern="Hello"), "lib.py:2:    return 'Hello ' + name"),
    (calls("bash", command="python3 -B main.py"), "Hello Ada"),
    (calls("pwsh", command="(python3 -B main.py).ToUpper()"), "HELLO ADA"),
    (
        calls("job", action="start", command="python3 -B main.py; sleep 300", wait_for="Ada"),
        "Hello Ada\n[Job 1 is running.]",
    ),
    (calls("persistent_bash", command="mkdir inner; cd inner; word=heron"), "[No output.]"),
    (calls("persistent_bash", command="echo $word in ${PWD##*/}"), "heron in inner"),
    (calls("persistent_pwsh", command="cd inner; $word = 'egret'"), "[No output.]"),
    (calls("persistent_pwsh", command='"$word in $(Split-Path $PWD -Leaf)"'), "egret in inner"),
    (calls("terminal", action="open", command="python3 -B -q", wait_for=">>>"), ">>>\n[Terminal 1 is running.]"),
    (calls("terminal", action="send", text="from lib import *", wait_for=">>>"), None),
    (calls("terminal", action="send", text="exit(len(greet('')))", wait_for="!"), None),
    (
        calls("terminal", action="read"),
        ">>> from lib import *\n>>> exit(len(greet('')))\n[Terminal 1 has ended with status 6.]",
    ),
    (calls("lsp", action="definition", path="main.py", line=3, symbol="greet"), "lib.py:1: def greet(name):"),
]


@pytest.fixture(autouse=True)
def _programs(monkeypatch):
    pwsh = Path(shutil.which("pwsh")).parent
    monkeypatch.setenv("PATH", os.pathsep.join([str(pwsh), "/usr/bin", "/bin", "/usr/sbin", str(PYTHON.parent)]))


@pytest.mark.parametrize("world", ["local", "sandbox", "ssh"])
async def test_edit_run_keep_state_and_find_a_definition(box, world):
    (hidden := box.root / "far side").mkdir()
    pwsh = os.path.dirname(os.path.realpath(shutil.which("pwsh")))
    rows = {
        "local": [],
        "sandbox": [{"id": "sandbox", "config": {"read": [pwsh, f"{shutil.which('pwsh')}/../..", shutil.which("ty")]}}],
        "ssh": [{"id": "ssh", "config": {"host": "far", "workspace": str(hidden)}}],
    }
    overlays = ["pwsh", "terminals", "jobs", "lsp", *[world] * (world != "local")]
    profile = patch(json.dumps({"extends": overlays, "plugins": [{"name": "tool-persistent-pwsh"}, *rows[world]]}))
    with ssh.Sshd(box.root / "sshd", box.home, hidden):
        approve = "none" if world == "sandbox" else "all"
        results = await play(*(call for call, _ in SCENARIO), patch=profile, approve=approve)
        assert not os.listdir(hidden)
    assert [wanted and result.text for result, (_, wanted) in zip(results, SCENARIO, strict=True)] == [
        wanted for _, wanted in SCENARIO
    ]
    assert (box.work / "lib.py").exists() == (world != "ssh")


async def test_one_agent_holds_a_local_and_a_remote_tool_set(box):
    (hidden := box.root / "far side").mkdir()
    profile = f"""
        plugins:
          - id: remote
            isolate: [ssh, fs, subprocess, shell]
            prefix: remote_
            plugins:
              - {{name: ssh, config: {{host: far, workspace: {hidden}}}}}
              - name: fs-ssh
              - name: subprocess-ssh
              - {{id: remote-shell, name: bash}}
              - {{id: remote-files, name: tool-fs}}
              - {{id: remote-bash, name: tool-bash}}
    """
    writes = [calls(f"{prefix}write", path="where", content=prefix or "here") for prefix in ("", "remote_")]
    reads = [calls(f"{prefix}bash", command="cat where") for prefix in ("", "remote_")]
    with ssh.Sshd(box.root / "sshd", box.home, hidden):
        results = await play(writes, reads, patch=patch(profile), approve="all")
    assert [result.text for result in results[2:]] == ["here", "remote_"]
