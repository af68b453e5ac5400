"""The embedded model: a larger SmolLM where the answer matters, and 135M for the plumbing."""

import pytest

from rig.box import OUTER_ENV, PYTHON, parse_lines

pytestmark = pytest.mark.slow

TINY = {"embedded.model": "HuggingFaceTB/SmolLM2-135M-Instruct", "embedded.quantization": "none"}
NO_TOOLS = {"tool-fs.disabled": True, "tool-bash.disabled": True}


@pytest.mark.needs("git", "make")
def test_make_run_in_a_fresh_copy_shows_the_map_and_the_embedded_model_works(online, fresh_copy):
    if OUTER_ENV.get("CI"):  # The default model would take a fifth of CI's time. This model makes calls, but errs.
        smaller = "--set embedded.model=HuggingFaceTB/SmolLM2-360M-Instruct --set embedded.quantization=none"
        result = online.run(
            "-C", fresh_copy, "run", f"ARGS={smaller} --max-steps 2", program="make", status=2, timeout=900
        )
        assert result.stderr.count("→ ") == 2 and "MAX_STEPS" in result.stderr
    else:
        result = online.run("-C", fresh_copy, "run", program="make", timeout=900)
        assert "+Seeds arrive on Monday." in result.stdout
    assert "← embedded [embedded]" in result.stdout
    assert "→ read notes.txt" in result.stderr


def tiny(box, *arguments, status=0, **settings):
    flags = [f"--set={key}={value!s}" for key, value in (TINY | NO_TOOLS | settings).items()]
    return box.run(*arguments, "--patch", "embedded", *flags, status=status, timeout=300)


def test_the_download_says_its_size_first_and_happens_once(online):
    online.env["HF_HUB_CACHE"] = str(online.home / "models")
    first = tiny(online, "Say hello.", status=None, **{"embedded.max_tokens": 3})
    assert first.stderr.startswith("Downloading HuggingFaceTB/SmolLM2-135M-Instruct, 27")
    assert "100%" in first.stderr
    assert "3 out" in first.stderr
    assert "MAX_TOKENS" in first.stderr
    online.env["HF_HUB_OFFLINE"] = "1"
    second = tiny(online, "word " * 9000, status=1)
    assert "Downloading" not in second.stderr
    assert "CONTEXT_OVERFLOW" in second.stderr


def test_sessions_that_ask_at_once_are_all_answered(online):
    online.write("tasks.jsonl", '{"task": "Count to ten."}\n' * 6)
    batch = "batch", "tasks.jsonl", "--out", "results.jsonl", "--concurrency", "6"
    tiny(online, *batch, status=None, **{"embedded.max_tokens": 1, "agent-loop.system": "Be brief."})
    results = parse_lines((online.work / "results.jsonl").read_text())
    assert [result["error"]["code"] for result in results] == ["MAX_TOKENS"] * 6


def test_it_passes_the_conformance_suite(online):
    suite = """
        from seamline.testing import LlmSuite

        class TestEmbedded(LlmSuite):
            plugin = "embedded"
            model = "embedded/default"
            config = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "quantization": "none", "max_tokens": 8}
            timeout = 240
    """
    online.write("test_embedded.py", suite)
    assert "8 passed" in online.run("-m", "pytest", "test_embedded.py", program=PYTHON, timeout=900).stdout
