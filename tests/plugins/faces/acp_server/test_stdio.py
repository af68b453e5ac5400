"""`--profile acp` on the bare wire: odd input, odd streams, and every way to end."""

import json
import os
import signal
import socket
import subprocess
import time

import pytest

from rig.box import SEAMLINE, eventually, is_alive, of_type, parse_lines
from rig.server import calls, sse

SERVE = "--profile", "acp"


def request(id, method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}) + "\n"


@pytest.fixture
def prompted(box):
    """Starts an agent on pipes, and gives it a prompt."""

    def start(*args):
        process = box.fork(*SERVE, *args)
        print(request(1, "session/new", cwd=str(box.work), mcpServers=[]), file=process.stdin, flush=True)
        session = json.loads(process.stdout.readline())["result"]["sessionId"]
        prompt = request(2, "session/prompt", sessionId=session, prompt=[{"type": "text", "text": "go"}])
        print(prompt, file=process.stdin, flush=True)
        return process

    return start


def endings(box):
    return [end["outcome"] for end in of_type(parse_lines(box.logs()[0].read_text().rpartition("\n")[0]), "turn/end")]


def test_it_takes_no_task_and_composes_without_the_library(box):
    assert "takes no task" in box.run(*SERVE, "a task", status=2).stderr
    box.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imported = {line.rpartition("|")[2].strip() for line in box.run(*SERVE, "--dump-config").stderr.splitlines()}
    assert "pydantic" in imported and not imported & {"acp", "mcp"}


@pytest.mark.long
def test_every_line_of_a_file_is_answered_however_bad(box):
    lines = [
        b"not json \xff\n\n[]\n42\n",
        b"[" * 100_000 + b"\n",
        b'"' + b"x" * (33 << 20) + b'"\n',
        b'{"id": 0, "error": "no object"}\n',
        request(1, "no/such").encode(),
        request(2, "session/new", cwd=5).encode(),
        request(3, "session/new", cwd="/\0\ud800", mcpServers=[]).encode(),
        request(4, "session/load", sessionId="\ud800", cwd=str(box.work), mcpServers=[]).encode(),
        request(5, "session/new", cwd=str(box.work), mcpServers=[]).encode().rstrip(),
    ]
    with box.write("input", b"".join(lines)).open("rb") as file:
        process = box.start(*SERVE, stdin=file)
    out, err = process.communicate(timeout=30)
    replies = parse_lines(out)
    assert [each["error"]["code"] for each in replies if each["id"] is None] == [-32700, -32600, -32600, -32700, -32600]
    codes = {each["id"]: each.get("error", {}).get("code") for each in replies if each["id"]}
    assert (codes, process.returncode, err) == ({1: -32601, 2: -32602, 3: -32602, 4: -32002, 5: None}, 0, "")
    assert not list(box.logs()[0].parent.glob("*.pid"))


@pytest.mark.long
def test_one_socket_that_does_not_block_may_be_both_streams(box):
    ours, theirs = socket.socketpair()
    theirs.setblocking(False)
    with ours, theirs, ours.makefile("rw") as stream:
        box.started.append(process := subprocess.Popen([SEAMLINE, *SERVE], stdin=theirs, stdout=theirs, env=box.env))
        for id in (1, 2):
            print(request(id, "initialize", protocolVersion=99), file=stream, flush=True)
            assert json.loads(stream.readline())["result"]["protocolVersion"] == 1
        ours.shutdown(socket.SHUT_WR)
        assert process.wait(20) == 0


@pytest.mark.long
@pytest.mark.needs("bash")
@pytest.mark.parametrize("approve", ["all", "ask"])
@pytest.mark.parametrize("number", [None, signal.SIGINT, signal.SIGTERM])
def test_the_end_of_input_or_a_signal_ends_the_turn_and_leaves_nothing(box, model, prompted, number, approve):
    model.script(calls("bash", command="sleep 60 & echo $! > pid.tmp; mv pid.tmp pid; wait"))
    process = prompted(*model.flags, "--approve", approve)
    if approve == "ask":
        assert any("session/request_permission" in line for line in process.stdout)
    else:
        assert eventually((box.work / "pid").exists)
    process.send_signal(number) if number else process.stdin.close()
    assert process.wait(20) == (128 + number if number else 0)
    assert parse_lines(process.stdout.read())[-1]["result"]["stopReason"] == "cancelled"
    assert endings(box) == ["aborted"] and not process.stderr.read() and len(model.requests) == 1
    assert approve == "ask" or not is_alive(int((box.work / "pid").read_text()))


@pytest.mark.long
@pytest.mark.parametrize("client", ["slow", "stuck", "gone"])
def test_a_slow_client_loses_nothing_and_one_that_never_reads_is_left(box, model, prompted, client):
    words = [f"{number:02000} " for number in range(500)]  # Far more than a pipe holds.
    deltas = ({"choices": [{"delta": {"content": word}}]} for word in words)
    model.script(sse(*deltas, {"choices": [{"finish_reason": "stop"}]}))
    process = prompted(*model.flags)
    if client == "gone":
        process.stdout.close()
    else:
        assert eventually(lambda: endings(box) == ["completed"])
        process.stdin.close()
    if client == "slow":
        out = b""
        while piece := os.read(process.stdout.fileno(), 1 << 15):
            out += piece
            time.sleep(0.1)
        *updates, last = parse_lines(out.decode())
        texts = [each["params"]["update"].get("content", {}).get("text", "") for each in updates]
        assert "".join(texts) == "".join(words) and "stopReason" in last["result"]
    assert process.wait(20) == 0 and not process.stderr.read()
