"""Real models: SmolLM2 1.7B where the answer matters, and 135M for the plumbing."""

import shutil

import pytest

from rig.box import CHECKOUT, OUTER_ENV, of_type

pytestmark = pytest.mark.slow

TASK = "Read the file notes.txt and tell me the code word."
TINY = {"embedded.model": "HuggingFaceTB/SmolLM2-135M-Instruct", "embedded.quantization": "none"}
NO_TOOLS = {"tool-fs.disabled": True, "tool-bash.disabled": True}


@pytest.fixture
def llama():
    if not OUTER_ENV.get("LLAMA_URL"):
        pytest.skip("needs llama.cpp. Start tests/real_model/serve, and set LLAMA_URL")
    return "--set", f"openai-chat.routes.llama-cpp.base_url={OUTER_ENV['LLAMA_URL']}", "--model", "llama-cpp/smol"


def test_through_llama_cpp_a_model_reads_a_file_and_answers_from_it(box, llama):
    shutil.copy(CHECKOUT / "docs/examples/sample/notes.txt", box.work)
    result = box.run(*llama, "--max-steps", "4", TASK, timeout=600)
    assert "→ read notes.txt" in result.stderr
    assert "heron" in result.stdout.lower()


def test_llama_cpp_reports_an_overflow(box, llama):
    [end] = of_type(box.events(*llama, "word " * 9000, status=1), "turn/end")
    assert end["error"]["code"] == "CONTEXT_OVERFLOW"


@pytest.mark.needs("git", "make")
def test_make_run_in_a_fresh_copy_shows_the_map_and_the_embedded_model_answers(online, fresh_copy):
    result = online.run("-C", fresh_copy, "run", program="make", timeout=900)
    assert "← embedded [embedded]" in result.stdout
    assert "→ read notes.txt" in result.stderr
    assert "heron" in result.stdout.lower()


def tiny(box, task, status=0, **settings):
    flags = [f"--set={key}={value!s}" for key, value in (TINY | NO_TOOLS | settings).items()]
    return box.run("--patch", "embedded", *flags, task, status=status, timeout=300)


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
