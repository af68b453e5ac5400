"""Seamline as a new user gets it."""

import pytest

from rig.box import CHECKOUT, PYTHON
from rig.server import calls, says

pytestmark = [pytest.mark.slow, pytest.mark.needs("git", "make", "bash")]

UV = CHECKOUT / ".tools/bin/uv"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_runs_a_task(online, fresh_copy, model, source):
    box, requirement = online, f"git+{fresh_copy.as_uri()}"
    if source == "wheel":
        box.run("build", "--out-dir", "dist", fresh_copy, program=UV, timeout=300)  # Builds from the source archive.
        [requirement] = box.work.glob("dist/*.whl")
    box.run("-m", "venv", "venv", program=PYTHON)
    box.run("install", "--no-compile", requirement, program=box.work / "venv/bin/pip", timeout=600)
    fresh_copy.rename(box.root / "gone")

    model.script(calls("bash", command="echo heron"), says("It is heron."))
    seamline = box.work / "venv/bin/seamline"
    assert box.run(*model.flags, "--approve", "all", "go", program=seamline).stdout == "It is heron.\n"
    assert model.tool_result() == "heron"
    advice = box.run("--patch", "embedded", "go", program=seamline, status=2).stderr
    assert "venv/bin/seamline' plugins install 'seamline[embedded]'" in advice
    added = box.run("plugins", "install", "seamline[terminals]", program=seamline, timeout=600)  # Its source is gone.
    assert added.stdout.startswith("Installed seamline[terminals] ")
    installed = {path.name for path in box.work.glob("venv/lib/*/site-packages/seamline*/**/*")}
    assert {"py.typed", "smollm2.jinja", "LICENSE"} <= installed


def test_make_run_with_a_model_of_your_own_downloads_none_and_passes_the_task_as_typed(online, fresh_copy, model):
    task = """-What's in "$HOME" $(shell touch x) `id`?"""
    online.env["DEEPSEEK_API_KEY"] = "key"
    route = f"ARGS=--set openai-chat.routes.deepseek.base_url={model.url}"
    online.run("-C", fresh_copy, "run", "MODEL=deepseek/chat", f"TASK={task}", route, program="make", timeout=600)
    assert model.requests[0]["messages"][-1]["content"] == task
    assert not [*fresh_copy.glob(".venv/lib/*/site-packages/mistralrs"), *fresh_copy.glob("x")]
