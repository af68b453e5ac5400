"""Ollama with SmolLM2 135M, in a network namespace with loopback alone. No tools are offered, to keep prompts short."""

import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from rig.box import CHECKOUT, OUTER_ENV, PYTHON, SEAMLINE, eventually, of_type, parse_lines
from rig.netns import PROGRAMS, loopback_namespace

pytestmark = [pytest.mark.slow, pytest.mark.needs("micromamba", *PROGRAMS)]

SCRIPT = Path(__file__).with_name("ollama")
WINDOWS = {11500: "", 11501: "768"}  # By port. The first server has Ollama's default.
BRIEF = "--set", "tool-fs.disabled=true", "--set", "tool-bash.disabled=true", "--set", "agent-loop.max_tokens=20"
_IS_UP = "import sys, urllib.request as web; web.urlopen(sys.argv[1])"


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """The prefix that runs a command in the servers' network namespace."""
    env = OUTER_ENV | {"PATH": f"{CHECKOUT}/.tools/bin:{OUTER_ENV['PATH']}"}
    subprocess.run([SCRIPT, "135M", "--prepare"], env=env, check=True)
    with ExitStack() as stack:
        enter, log = stack.enter_context(loopback_namespace()), tmp_path_factory.mktemp("ollama") / "log"
        streams = {"stdout": stack.enter_context(log.open("w")), "stderr": subprocess.STDOUT}
        for port, window in WINDOWS.items():
            command = [*enter, SCRIPT, "135M", str(port)]
            server = subprocess.Popen(command, env=env | {"OLLAMA_CONTEXT_LENGTH": window}, **streams)
            stack.callback(stack.enter_context(server).terminate)  # A kill would leave the model's process running.
            probe = [*enter, PYTHON, "-c", _IS_UP, f"http://127.0.0.1:{port}/api/version"]
            is_up = eventually(lambda: not subprocess.run(probe, env={}, capture_output=True).returncode, 60)  # noqa: B023
            assert is_up, log.read_text()
        yield enter


@pytest.fixture
def seamline(box, inside):
    def run(*args):
        """Return the run's events and its warnings. The model's own answer may be poor or too long."""
        ran = box.run(*inside[1:], SEAMLINE, *BRIEF, "--json", *args, program=inside[0], timeout=300, status=None)
        return parse_lines(ran.stdout), ran.stderr

    return run


def test_the_default_window_is_learnt_from_the_server_that_ollama_host_names(box, seamline):
    box.env["OLLAMA_HOST"] = "0.0.0.0:11500"
    events, _ = seamline("--model", "ollama/smol", "Say hello.")
    learnt = [(each["source"], each["tokens"]) for each in of_type(events, "model/window")]
    assert learnt == [("default", 4096), ("server", 4096)], "the model was trained for 8,192 tokens"


def test_a_cut_prompt_fails_its_turn_and_the_session_goes_on_after_a_summary(seamline):
    server = "--base-url", "http://127.0.0.1:11501/v1", "--model", "smol"
    events, warnings = seamline(*server, "Add these up: " + "0123456789" * 90)  # Each digit is a token.
    assert of_type(events, "turn/end")[0]["error"]["code"] == "CONTEXT_OVERFLOW"
    assert "the server cut the prompt" in warnings and of_type(events, "model/window")[-1]["tokens"] == 768

    events, warnings = seamline(*server, "--continue", "Say hello.")
    assert of_type(events, "history/replace")[0]["reason"] == "compaction" and "cut the prompt" not in warnings
    assert 0 < of_type(events, "usage/extra")[0]["usage"]["input"] < 768 - 256
    assert 0 < of_type(events, "assistant/message")[0]["usage"]["input"] < 768
