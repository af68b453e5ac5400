"""The agent at work: tools, approvals, signals, retries and sessions."""

import json
import signal
import socket
from itertools import pairwise

import pytest

from rig.box import PYTHON, eventually, is_alive, of_type, parse_lines
from rig.server import calls, fails, says


def use_tool(box, model, reply, *flags):
    """Let the model make one call. Return the logged result, and the text that the model was shown."""
    model.script(reply, says("done"))
    return of_type(box.events(*model.flags, *flags, "go"), "tool/result")[0], model.tool_result()


def start_long_command(box, model):
    model.script(calls("bash", command="echo ran >> runs; sleep 300 & echo $! > pid.tmp; mv pid.tmp pid; wait"))
    process = box.start(*model.flags, "--approve", "all", "go")
    assert eventually((box.work / "pid").exists, 10)
    return process, int((box.work / "pid").read_text())


def test_reads_a_file_and_prints_only_the_answer(box, model):
    box.write("notes.txt", "the code word is heron")
    model.script(calls("read", path="notes.txt"), says("It is heron."))
    assert box.run(*model.flags, "what is the code word?").stdout.strip() == "It is heron."
    assert "the code word is heron" in model.tool_result()
    assert model.headers[0]["user-agent"].startswith("seamline/")


def test_a_greeting_costs_one_small_request(box, model):
    box.run(*model.flags, "hi")
    assert len(model.requests) == 1 and len(json.dumps(model.requests[0])) < 5000


def test_the_log_is_private_and_holds_what_was_printed(box, model):
    events = box.events(*model.flags, "--api-key", "secret-key", "hi")
    [log] = box.logs()
    assert parse_lines(log.read_text()) == events and log.stem == of_type(events, "session/start")[0]["id"]
    assert log.stat().st_mode & 0o077 == 0 and "secret-key" not in log.read_text()
    assert model.headers[0]["authorization"] == "Bearer secret-key"


def test_each_request_extends_the_one_before_even_after_resuming(box, model):
    box.write("a.txt", "alpha")
    model.script(calls("read", path="a.txt"), says("first"), says("second"))
    box.run(*model.flags, "one")
    box.run(*model.flags, "--continue", "two")
    assert len(model.requests) == 3
    for before, after in pairwise(model.requests):
        assert after["messages"][: len(before["messages"])] == before["messages"] and after["tools"] == before["tools"]


@pytest.mark.parametrize(
    "reply",
    [
        calls("no_such_tool"),
        calls("read", path="absent.txt"),
        calls("read", file=3),
        calls("read", raw='{"path": "a.t'),
    ],
    ids=["unknown-tool", "missing-file", "wrong-arguments", "cut-json"],
)
def test_a_bad_call_is_an_error_the_model_reads(box, model, reply):
    result, shown = use_tool(box, model, reply)
    assert result["is_error"] and shown
    [call] = next(m for m in model.requests[-1]["messages"] if m.get("tool_calls"))["tool_calls"]
    assert isinstance(json.loads(call["function"]["arguments"]), dict)  # some servers refuse a history with cut JSON


def test_an_edit_changes_nothing_else(box, model):
    path = box.write("run.sh", b"\xef\xbb\xbfone\r\ntwo\r\nthree")
    path.chmod(0o755)
    use_tool(box, model, calls("edit", path="run.sh", old="one\ntwo", new="1\n2"))
    assert path.read_bytes() == b"\xef\xbb\xbf1\r\n2\r\nthree" and path.stat().st_mode & 0o777 == 0o755


def test_an_ambiguous_edit_is_refused(box, model):
    path = box.write("a.txt", "x\nx\n")
    assert use_tool(box, model, calls("edit", path="a.txt", old="x", new="y"))[0]["is_error"]
    assert path.read_text() == "x\nx\n"


@pytest.mark.parametrize("path", ["../private.txt", "link.txt", ".env"])
def test_private_files_need_approval(box, model, path):
    box.write(".env", "TOKEN=hidden-value")
    (box.work / "link.txt").symlink_to(box.write("../private.txt", "hidden-value"))
    result, shown = use_tool(box, model, calls("read", path=path))
    assert result["is_error"] and "hidden-value" not in shown
    assert "hidden-value" in use_tool(box, model, calls("read", path=path), "--approve", "all")[1]


def test_a_command_needs_approval(box, model):
    assert use_tool(box, model, calls("bash", command="touch made"))[0]["is_error"]
    assert not (box.work / "made").exists()


@pytest.mark.needs("bash")
def test_a_command_sees_no_model_credential(box, model):
    box.env |= {"OPENAI_API_KEY": "secret-key", "BUILD_MODE": "release"}
    shown = use_tool(box, model, calls("bash", command="env"), "--approve", "all")[1]
    assert "BUILD_MODE=release" in shown and "secret-key" not in shown
    assert "secret-key" not in str(model.headers[0])


@pytest.mark.parametrize(
    ("command", "timeout"), [("echo begun; sleep 300", 1), ("sleep 300 & echo begun", 300), ("cat; echo begun", 300)]
)
@pytest.mark.needs("bash")
@pytest.mark.long
def test_a_command_cannot_hang_the_turn(box, model, command, timeout):
    assert "begun" in use_tool(box, model, calls("bash", command=command, timeout=timeout), "--approve", "all")[1]


@pytest.mark.needs("bash")
def test_a_flood_of_output_is_cut_and_keeps_its_end(box, model):
    shown = use_tool(box, model, calls("bash", command="seq 3000000; printf '\\377last'"), "--approve", "all")[1]
    assert len(shown) < 100_000 and "last" in shown


@pytest.mark.parametrize(("sign", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
@pytest.mark.needs("bash")
def test_no_process_outlives_the_harness(box, model, sign, status):
    process, pid = start_long_command(box, model)
    process.send_signal(sign)
    assert process.wait(10) == status
    assert eventually(lambda: not is_alive(pid))


@pytest.mark.needs("bash")
def test_a_killed_session_resumes_without_repeating_the_command(box, model):
    process, _ = start_long_command(box, model)
    process.kill()
    process.wait()
    [log] = box.logs()
    with log.open("a") as file:
        file.write('{"seq": 99, "ti')
    model.script(says("back"))
    assert box.run(*model.flags, "--resume", log.stem, "go on").stdout.strip() == "back"
    assert "interrupted" in model.tool_result().lower() and (box.work / "runs").read_text() == "ran\n"
    assert of_type(parse_lines(log.read_text()), "turn/end")[-1]["outcome"] == "completed"


@pytest.mark.needs("bash")
def test_a_session_has_one_writer(box, model):
    start_long_command(box, model)
    assert box.run(*model.flags, "--resume", box.logs()[0].stem, "me too", status=None).returncode
    assert len(model.requests) == 1


def test_damage_inside_a_log_is_reported_and_left_alone(box, model):
    box.run(*model.flags, "hi")
    [log] = box.logs()
    lines = log.read_text().split("\n")
    log.write_text(damaged := "\n".join([*lines[:2], "garbage", *lines[3:]]))
    result = box.run(*model.flags, "--resume", log.stem, "again", status=None)
    assert result.returncode and "repair" in result.stderr and log.read_text() == damaged


def test_a_rate_limit_is_retried_when_the_server_says(box, model):
    model.script(fails(429, "slow down", {"retry-after": "0.2"}), says("fine"))
    result = box.run(*model.flags, "hi")
    assert result.stdout.strip() == "fine" and "retry 1 of 3 in 0.2 s" in result.stderr


def test_a_cut_stream_is_retried_and_leaves_no_half_answer(box, model):
    whole = says("half an ans")
    model.script(whole | {"body": whole["body"].split("\n\n")[0] + "\n\n", "drop": True}, says("whole answer"))
    assert box.run(*model.flags, "hi").stdout.strip() == "whole answer"
    assert "half an ans" not in json.dumps(model.requests[1])


def test_a_bad_key_fails_at_once_in_the_servers_words(box, model):
    model.script(fails(401, "that key was revoked"))
    assert "that key was revoked" in box.run(*model.flags, "hi", status=1).stderr
    assert len(model.requests) == 1


def test_a_server_that_is_down_is_named(box):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        assert (
            address
            in box.run("--base-url", f"http://{address}/v1", "--model", "m", "--retries", "0", "hi", status=1).stderr
        )


def test_the_step_limit_is_a_failure(box, model):
    model.script(lambda request: calls("glob", id=f"call_{len(request['messages'])}", pattern="*"))
    events = box.events(*model.flags, "--max-steps", "3", "go", status=1)
    assert len(model.requests) == 3 and of_type(events, "turn/end")[0]["error"]["code"] == "MAX_STEPS"


def test_sessions_run_side_by_side_from_python(box, model):
    model.script(lambda request: says(json.dumps(request["messages"][-1]["content"])))
    box.write(
        "many.py",
        f"""
        import asyncio
        from seamline import Harness

        async def main():
            async with Harness("headless", base_url="{model.url}", model="m") as harness:
                results = await asyncio.gather(*(harness.run(f"task-{{n}}.") for n in range(20)))
            print(sum(f"task-{{n}}." in result.text for n, result in enumerate(results)))

        asyncio.run(main())
    """,
    )
    assert box.run("many.py", program=PYTHON).stdout.strip() == "20" and len(box.logs()) == 20


@pytest.mark.long
def test_a_signal_that_reaches_another_thread_still_ends_the_run(box, model):
    plugin = """
        import asyncio, signal, threading
        from seamline import hookimpl

        async def idle(turn, next):
            threading.Timer(0.2, lambda: signal.pthread_kill(threading.get_ident(), signal.SIGTERM)).start()
            await asyncio.Event().wait()

        @hookimpl
        def apply(ctx):
            ctx.on("agent/turn", idle)
    """
    box.write("idle.py", plugin)
    box.write("p.yaml", "plugins: [{name: ./idle.py}]")
    assert box.start("--patch", "p.yaml", *model.flags, "go").wait(10) == 143
