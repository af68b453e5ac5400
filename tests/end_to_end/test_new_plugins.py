"""A third party's first five minutes, in an environment that has only Seamline."""

import pytest

from rig.box import CHECKOUT, PYTHON

pytestmark = [pytest.mark.slow, pytest.mark.needs("git", "bash")]

SHOWN = {"llm": "You said: Hello", "tools": '"text":"3"', "fs": "The code word is heron.", "shell": '/my-shell"'}


def test_each_kind_is_written_installed_tested_and_used_and_a_wiped_one_restored(online, fresh_copy):
    box, uv = online, CHECKOUT / ".tools/bin/uv"
    box.run("build", "--wheel", "--out-dir", "dist", fresh_copy, program=uv, timeout=300)
    [wheel] = box.work.glob("dist/*.whl")
    box.run("venv", "--seed", "--python", PYTHON, venv := box.work / "venv", program=uv, timeout=300)
    box.run("pip", "install", "--python", venv, wheel, program=uv, timeout=300)
    box.env["PATH"] = f"{venv}/bin:{box.env['PATH']}"
    for seam, shown in SHOWN.items():
        said = box.run("plugins", "new", f"my-{seam}", "--seam", seam, program="seamline").stdout
        steps = "\n".join(said.splitlines()[1:])  # Exactly what it tells the author to type.
        out = box.run("-ec", f"{steps} --json", program="bash", timeout=600).stdout
        assert " passed in " in out and shown in out

    box.run("uninstall", "--yes", "seamline-my-shell", program="pip")
    remedy = box.run("--patch", "my-shell", "hi", program="seamline", status=2).stderr.partition("run: ")[2]
    box.run("-ec", remedy, program="bash", timeout=600)
    assert "← shell [my-shell]" in box.run("seams", "--patch", "my-shell", program="seamline").stdout

    box.run("install", "--force-reinstall", "--no-deps", "./my-shell", program="pip", timeout=600)  # As a wheel.
    assert (
        "site-packages/seamline_my_shell/my-shell.yaml"
        in box.run("--patch", "my-shell", "--dump-config", program="seamline").stdout
    )
