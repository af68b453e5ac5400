import os
import signal
import subprocess
import sys

import pytest

from rig.agent import patch
from rig.box import SEAMLINE, eventually, of_type, parse_lines
from rig.server import calls, fails, says, sse
from rig.terminal import Terminal

NOISY = """
    import asyncio, os, threading, time
    from seamline import hookimpl

    print("noise at import")

    @hookimpl
    def apply(ctx):
        async def step(step, next):
            print("noise in a step")
            os.write(1, b"noise from C\\n")
            %s
            return await next(step)

        ctx.on("agent/step", step)
"""


def noisy(more=""):
    patch(NOISY % more, "noisy.py")
    return "--patch", patch("plugins: [{name: ./noisy.py}]")


def task(model):
    return model.requests[0]["messages"][-1]["content"]


def test_progress_goes_to_stderr_as_inert_text(box, model):
    model.script(calls("read", path="\x1b[2Jabsent"), says("Sorry."))
    result = box.run(*model.flags, "go")
    assert result.stdout == "Sorry.\n"
    assert result.stderr.startswith("→ read \\x1b[2Jabsent\n✗ ")
    assert "\x1b" not in result.stderr


def test_an_answer_cannot_drive_the_terminal(box, model):
    model.script(says("\x1b]0;title\x07hi"))
    terminal = Terminal(box, *model.flags, "go")
    assert terminal.finish() == 0
    assert "\\x1b]0;title\\x07hi" in terminal.screen
    assert "\x07" not in terminal.screen


@pytest.mark.parametrize(
    ("arguments", "expected"), [(["Review"], "Review\n\n+ é\n"), (["Review", "-"], "Review\n\n+ é\n"), ([], "+ é\n")]
)
def test_piped_input_is_added_to_the_task(box, model, arguments, expected):
    box.run(*model.flags, *arguments, input="\ufeff+ é\n")
    assert task(model) == expected


@pytest.mark.long
def test_slow_piped_input_is_waited_for_aloud(box, model):
    process = box.start(*model.flags, "Review", stdin=subprocess.PIPE)
    assert "Waiting for input on stdin" in process.stderr.readline()
    assert process.communicate("the diff", 60)[0] == "done\n" and task(model) == "Review\n\nthe diff"


IMPATIENT = "import sys, seamline.cli.main as m, seamline._util.stdin as s; s.SILENCE_SECONDS = 0.2; sys.exit(m.main())"


@pytest.mark.parametrize(("command", "sent"), [(["hi"], ""), (["hi"], "half of it"), (["delegate", "spawn", "hi"], "")])
def test_a_pipe_that_stays_silent_stops_the_run(box, model, command, sent):
    process = box.start("-c", IMPATIENT, *command, *model.flags, program=sys.executable, stdin=subprocess.PIPE)
    print(sent, end="", file=process.stdin, flush=True)
    assert process.wait(60) == 2 and not model.requests
    assert 'add a "-" argument. To run without input, add </dev/null.' in process.stderr.read()


@pytest.mark.long
def test_a_dash_waits_without_limit(box, model):
    process = box.start("-c", IMPATIENT, "hi", "-", *model.flags, program=sys.executable, stdin=subprocess.PIPE)
    assert "Waiting for input on stdin" in process.stderr.readline()
    assert process.communicate("late", 60)[0] == "done\n" and task(model) == "hi\n\nlate"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le"])
def test_piped_input_in_another_encoding_is_refused_and_not_mangled(box, model, encoding):
    with box.write("input", ("cafe" if "le" in encoding else "café").encode(encoding)).open() as piped:
        process = box.start(*model.flags, "hi", stdin=piped)
    assert "not UTF-8" in process.communicate(timeout=60)[1] and process.returncode == 2


@pytest.mark.long
def test_a_pipe_that_has_spoken_is_waited_for_aloud(box, model):
    process = box.start(*model.flags, "hi", stdin=subprocess.PIPE)
    print("context", file=process.stdin, flush=True)
    assert "Waiting for the end of stdin" in process.stderr.readline()
    assert process.communicate("more", 60)[0] == "done\n" and "context\\nmore" in str(model.requests)


@pytest.mark.needs("bash")
@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_to_a_full_disk_is_a_storage_error(box):
    said = box.run("-c", '"$0" --dump-config >/dev/full', SEAMLINE, program="bash", status=1).stderr
    assert said.startswith("STORAGE: cannot write the output: No space left")


def test_a_task_may_look_like_a_flag_after_two_dashes(box, model):
    box.run(*model.flags, "--", "--help me")
    assert task(model) == "--help me"


def test_json_holds_only_events_even_if_a_plugin_prints_and_the_turn_fails(box, model):
    model.script(calls("glob", pattern="*"), fails(401, "revoked"))
    result = box.run("--json", *noisy(), *model.flags, "go", status=1)
    [end] = of_type(parse_lines(result.stdout), "turn/end")
    assert (end["outcome"], end["error"]["code"], end["usage"]["output"]) == ("failed", "AUTH", 5)
    assert "noise from C" in result.stderr
    assert "AUTH: " in result.stderr


@pytest.mark.long
def test_a_megabyte_of_json_survives_a_slow_pipe(box, model):
    model.script(says("x" * 1_000_000))
    process = box.start("--json", *model.flags, "go")
    assert eventually(lambda: model.requests)
    received = b""
    while piece := os.read(process.stdout.fileno(), 512):
        received += piece
    assert len(of_type(parse_lines(received.decode()), "assistant/message")[0]["content"][0]["text"]) == 1_000_000


def test_a_reader_that_leaves_ends_the_run_quietly(box, model):
    model.script(sse(done=False) | {"then_repeat": b'data: {"choices":[{"delta":{"content":"x"}}]}\n\n'})
    process = box.start("--json", *model.flags, "go")
    process.stdout.readline()
    process.stdout.close()
    assert (process.wait(60), process.stderr.read()) == (141, "")


@pytest.mark.long
def test_a_thread_or_a_task_that_lingers_does_not_keep_the_process_alive(box, model):
    thread = "threading.Thread(target=time.sleep, args=[600], daemon=False).start()"
    flags = noisy(f"{thread}; ctx.task = asyncio.create_task(asyncio.sleep(600))")
    assert box.run(*flags, *model.flags, "go").stdout == "done\n"


def test_an_interrupt_during_a_reply_closes_the_connection_and_ends_the_turn(box, model):
    model.script(sse(done=False) | {"then_repeat": b": ping\n\n"})
    process = box.start(*model.flags, "go")
    assert eventually(lambda: model.requests)
    process.send_signal(signal.SIGINT)
    assert (process.wait(60), process.stderr.read()) == (130, "")
    assert of_type(parse_lines(box.logs()[0].read_text()), "turn/end")[0]["outcome"] == "aborted"
    assert model.hung_up.wait(20)


def test_a_traceback_needs_debug(box, model):
    flags = *noisy("raise KeyError('oops')"), *model.flags, "go"
    assert "INTERNAL: KeyError: 'oops'" in box.run(*flags, status=1).stderr
    assert "noisy.py" in box.start("--debug", *flags).communicate()[1]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([], "give a task"),
        (["--patch", "mock", "seams"], "A command comes first"),
        (["--patch", "mock", "session"], "A command comes first"),
        (["--modle", "x", "hi"], 'Did you mean "--model"?'),
        (["fix", "the", "bug"], "in quotes"),
        (["--base-url", "http://localhost:1/v1", "hi"], "needs --model"),
        (["--profile", "base", "hi"], "has no face"),
    ],
)
def test_bad_usage_exits_2_with_the_fix(box, arguments, said):
    assert said in box.run(*arguments, status=2).stderr


def test_without_the_default_key_the_ways_forward_are_shown_and_no_other_vendor_is_picked(box, model):
    box.env["GROQ_API_KEY"] = "key"
    local = [
        f"--set={route}.base_url={model.url}" for route in ("openai-responses.routes.openai", "openai-chat.routes.groq")
    ]
    errors = box.run(*local, "hi", status=1).stderr
    assert all(way in errors for way in ("OPENAI_API_KEY", "--model groq/", "--base-url", "--patch embedded"))
    assert not model.requests


@pytest.mark.needs("bash")
def test_closed_input_and_error_streams_are_no_failure(box):
    assert "mock model" in box.run("-c", '"$0" --patch mock hi <&- 2>&-', SEAMLINE, program="bash").stdout


@pytest.mark.needs("bash")
def test_progress_shows_what_a_job_runs_and_why_a_long_command_failed(box):
    replies = (
        "[{tool: job, input: {action: start, command: sleep 9}}, {tool: bash, input: {command: seq 999; nil}}, Ok]"
    )
    shown = box.run(
        "--patch", "mock", "--patch", "jobs", "--approve", "all", "--set", f"mock.replies={replies}", "go"
    ).stderr
    assert "→ job start sleep 9" in shown and "nil: command not found" in shown
