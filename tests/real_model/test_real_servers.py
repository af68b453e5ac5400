"""llama.cpp with SmolLM2 360M, and LiteLLM in front of it. The 135M model writes the summary, which saves a minute.

They run in a network namespace with loopback alone, so they can have the ports that the shipped routes name.
"""

import json
import shutil
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from rig.box import CHECKOUT, OUTER_ENV, PYTHON, SEAMLINE, eventually, of_type, parse_lines
from rig.netns import PROGRAMS, loopback_namespace

pytestmark = [pytest.mark.slow, pytest.mark.needs("micromamba", *PROGRAMS)]

TASK = "Read the file notes.txt and tell me the code word."
LLAMA = "--base-url", "http://localhost:8080/v1", "--model", "smol"
SERVERS = ("serve", "8080", "health"), ("serve", "8000", "health", "135M"), ("litellm", "4000", "health/liveliness")
FLOOD = "0123456789" * 300  # Each digit is a token, so this is beyond the window of 2,048, and looks as if it fits.
_IS_UP = "import sys, urllib.request as web; web.urlopen(sys.argv[1])"
_CALLER = """
import sys, anthropic
url, token, task = sys.argv[1:]
schema = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
tools = [{"name": "read", "description": "Read a file.", "input_schema": schema}]
said = [{"role": "user", "content": task}]

def reply():
    client = anthropic.Anthropic(base_url=url, api_key=token)
    with client.messages.stream(model="any", max_tokens=200, tools=tools, messages=said) as stream:
        return stream.get_final_message().content

call = reply()[-1]
result = {"type": "tool_result", "tool_use_id": call.id, "content": "The code word is heron."}
said += [{"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}]
print(call.input, reply(), sep="\\n")
"""


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    """The prefix that runs a command in the servers' network namespace."""
    env = OUTER_ENV | {"PATH": f"{CHECKOUT}/.tools/bin:{OUTER_ENV['PATH']}"}
    with ExitStack() as stack:

        def start(*command, **streams):
            process = stack.enter_context(subprocess.Popen(command, env=env, **streams))
            stack.callback(process.kill)
            return process

        enter = stack.enter_context(loopback_namespace())
        for name, port, health, *size in SERVERS:
            script, log = Path(__file__).with_name(name), tmp_path_factory.mktemp(name) / "log"
            subprocess.run([script, "--prepare", *size], env=env, check=True)
            start(*enter, script, port, *size, stdout=stack.enter_context(log.open("w")), stderr=subprocess.STDOUT)
            probe = [*enter, PYTHON, "-c", _IS_UP, f"http://127.0.0.1:{port}/{health}"]
            is_up = eventually(lambda: not subprocess.run(probe, env={}, capture_output=True).returncode, 180)  # noqa: B023
            assert is_up, log.read_text()
        yield enter


@pytest.fixture
def seamline(box, inside):
    shutil.copy(CHECKOUT / "docs/examples/sample/notes.txt", box.work)
    return lambda *args, **more: box.run(*inside[1:], SEAMLINE, *args, program=inside[0], timeout=900, **more)


def test_one_session_with_calls_moves_through_three_protocols_and_recovers_from_an_overflow(box, seamline):
    def turn(api, task, *more):
        flags = "--api", api, "--set", "constrained-calls.disabled=true", "--max-steps", "4", "--json"
        events = parse_lines(seamline(*LLAMA, *flags, *more, task).stdout)
        assert {message["protocol"] for message in of_type(events, "assistant/message")} == {api}
        return events

    more = []
    for api, file, word in (
        ("openai-chat", "notes", "heron"),
        ("openai-responses", "b", "otter"),
        ("anthropic", "c", "lynx"),
    ):
        box.write(f"{file}.txt", f"The code word is {word}.\n")
        events = turn(api, f"Read the file {file}.txt and tell me the code word.", *more)
        assert word in str(of_type(events, "tool/result"))
        assert word in str(of_type(events, "assistant/message")[-1]["content"]).lower()
        more = ["--continue"]

    flood = seamline(*LLAMA, "--continue", "--set", "compaction.disabled=true", FLOOD, status=1)
    assert "CONTEXT_OVERFLOW" in flood.stderr
    writer = "--set", "compaction.model=vllm/smol"  # That route's port is 8000.
    events = turn("openai-responses", "Read the file b.txt and tell me the code word.", "--continue", *writer)
    assert [each["reason"] for each in of_type(events, "history/replace")] == ["compaction"]
    assert of_type(events, "usage/extra")[0]["usage"]["output"] and FLOOD in box.logs()[0].read_text()


def test_llama_cpp_lists_its_model_and_holds_it_to_a_schema(box, seamline):
    seamline("models", "refresh", "llama-cpp")
    assert json.loads(seamline("models", "smol", "--json").stdout)["context_window"] == 2048
    box.write("n.json", json.dumps({"type": "object", "properties": {"sum": {"type": "integer"}}, "required": ["sum"]}))
    no_tools = "--set", "tool-fs.disabled=true", "--set", "tool-bash.disabled=true"
    answer = seamline("--model", "smol", *no_tools, "--schema", "n.json", "What is 2 plus 3?").stdout
    assert list(json.loads(answer)) == ["sum"]


def test_a_litellm_proxy_works_as_a_route(seamline):
    seamline("--model", "litellm/proxied", "--retries", "0", TASK, status=1)  # LiteLLM needs its key.
    seamline("auth", "login", "litellm", input="sk-tests")
    seamline("models", "refresh", "litellm")
    result = seamline("--model", "proxied", "--max-steps", "4", TASK)
    assert "→ read notes.txt" in result.stderr and "heron" in result.stdout.lower()
    assert "CONTEXT_OVERFLOW" in seamline("--model", "proxied", FLOOD, status=1).stderr


def test_litellms_sdk_completes_a_tool_call(box, seamline):
    route = {"vendor": "openai", "base_url": "http://localhost:8080/v1"}
    box.write("sdk.yaml", json.dumps({"plugins": [{"name": "litellm-sdk", "config": {"routes": {"sdk": route}}}]}))
    flags = "--patch", "sdk.yaml", "--model", "sdk/smol", "--set", "constrained-calls.disabled=true"
    events = parse_lines(seamline(*flags, "--max-steps", "4", "--json", TASK).stdout)
    answer = of_type(events, "assistant/message")[-1]
    assert "heron" in str(of_type(events, "tool/result")) and "heron" in str(answer["content"]).lower()
    assert answer["protocol"] == "litellm-sdk" and answer["usage"]["output"]


def test_anthropics_client_completes_a_tool_call_through_the_messages_api(box, inside):
    server = box.start(*inside[1:], SEAMLINE, "--profile", "web", *LLAMA, program=inside[0])
    url, token = server.stdout.readline().split()[-1].split("/?token=")
    asked, answer = box.run(
        *inside[1:], PYTHON, "-c", _CALLER, url, token, TASK, program=inside[0], timeout=900
    ).stdout.split("\n", 1)
    assert "notes.txt" in asked and "heron" in answer.lower()
