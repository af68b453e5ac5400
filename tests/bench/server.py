#!/usr/bin/env python3
"""One server with hundreds of sessions that stream at once, and very long sessions opened in Chromium. Linux only."""

import argparse
import asyncio
import json
import re
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path

import httpx

sys.path.insert(0, str(Path(__file__).parents[1]))

from rig.box import Box, of_type, parse_lines
from rig.browser import Tab, chromium
from rig.web import WebServer, echo_model

MAX_MEGABYTES, MAX_TASK_SECONDS = 250, 0.2
WATCH_TASKS = """window.longest = 0;
new PerformanceObserver(list => list.getEntries().forEach(task => longest = Math.max(longest, task.duration)))
    .observe({type: "longtask"})"""
HAS_ENDED = "() => [...document.querySelectorAll('.markdown')].at(-1)?.textContent.includes('THE END')"


def peak_megabytes(served):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{served.process.pid}/status").read_text())[1]) * 1024 / 1e6


def log_of(box, session):
    return box.home / f".seamline/{session}.jsonl"


async def listen(served, session, is_slow):
    """Return the session's event lines, up to the end of the turn. A bare socket leaves the CPU to the server."""
    reader, writer = await asyncio.open_connection("127.0.0.1", served.url.rpartition(":")[2], limit=1 << 20)
    writer.write(f"GET /api/{session}/events HTTP/1.0\r\nHost: localhost\r\nx-api-key: {served.token}\r\n\r\n".encode())
    lines = []
    while not (lines and b'"type":"turn/end"' in lines[-1]):
        if (line := await reader.readuntil()).startswith(b'data: {"seq"'):
            lines.append(line.removeprefix(b"data: "))
            if is_slow and len(lines) == 5:
                await asyncio.sleep(20)
    writer.close()
    return lines


async def stream_all(served, sessions, deltas):
    listening = [asyncio.create_task(listen(served, each, not index % 50)) for index, each in enumerate(sessions)]
    async with httpx.AsyncClient(base_url=served.url, headers=served.client.headers, timeout=300) as client:

        async def send(share):
            for session in share:
                (await client.post(f"/api/{session}/messages", json={"text": f"paced-{deltas}"})).raise_for_status()

        await asyncio.gather(*(send(sessions[start::50]) for start in range(50)))
    return await asyncio.gather(*listening)


def many_sessions(box, model_flags, count, deltas):
    """Stream many sessions at once, and return the targets that were missed."""
    with WebServer(box, *model_flags) as served:
        served.until(served.new("hello"))
        alone = peak_megabytes(served)
        sessions = [served.new() for _ in range(count)]
        received = asyncio.run(stream_all(served, sessions, deltas))
        peak = peak_megabytes(served)
    faulty, spans = 0, []
    for session, lines in zip(sessions, received, strict=True):
        events = list(map(json.loads, lines))
        text = "".join(each["chunk"].get("text", "") for each in of_type(events, "assistant/chunk"))
        is_complete = text == "one two three four five\n" * (deltas // 5) + "FINISHED"
        faulty += not (is_complete and b"".join(lines) == log_of(box, session).read_bytes())
        times = [event["time"] for event in events if event["type"] == "assistant/chunk"]
        spans.append((times[0], times[-1]))
    at_once = max(sum(start <= moment <= end for start, end in spans) for moment, _ in spans)
    print(f"{count} sessions, {at_once} streaming at once: {peak:.0f} MB, {peak / alone:.1f}x one's {alone:.0f} MB")
    print(f"{sum(map(len, received)):,} events received; {faulty} streams differ from their log or from the reply")
    return ["memory"] * (peak > MAX_MEGABYTES) + ["no loss"] * bool(faulty) + ["all at once"] * (at_once < count)


def make_long_session(box, served, task, size):
    """Repeat one real turn until the session has `size` events. The last reply ends in THE END."""
    served.until(session := served.new(task))
    served.post(f"{session}/close")
    events = parse_lines(log_of(box, session).read_text())
    turn = cycle([event for event in events[1:] if event["type"] != "request/header"])
    while len(events) < size or events[-1]["type"] != "turn/end":
        events.append(next(turn) | {"seq": len(events) + 1})
    text = "".join(json.dumps(event) + "\n" for event in events)
    log_of(box, session).write_text("THE END".join(text.rsplit("FINISHED", 1)))
    return session


def start_unfinished_reply(served, size):
    session = served.new(f"count:{size} THE END wait:ever", model="echo/m")
    while served.get(session)["seq"] < size:
        time.sleep(0.1)
    return session


def time_opening(browser, served, session):
    """Return the seconds until the session's end is on the screen, and the longest freeze of the page."""
    with Tab(browser, served) as tab:
        tab.page.evaluate(WATCH_TASKS)
        start = time.perf_counter()
        tab.page.evaluate("id => location.hash = id", session.removeprefix("sessions/"))
        tab.page.wait_for_function(HAS_ENDED, timeout=120_000)
        seconds = time.perf_counter() - start
        tab.page.wait_for_timeout(300)
        return seconds, tab.page.evaluate("longest") / 1000


def long_sessions(box, model_flags, size, runs):
    box.write("f0.txt", "marker-0.")
    with WebServer(box, *echo_model(box)[:2], *model_flags) as served, chromium() as browser:
        sessions = {
            "500 events of tool calls": make_long_session(box, served, "steps-1", 500),
            f"{size:,} events of tool calls": make_long_session(box, served, "steps-1", size),
            f"{size:,} events of long replies": make_long_session(box, served, "paced-200", size),
            f"{size:,} chunks of an unfinished reply": start_unfinished_reply(served, size),
        }
        rounds = [[time_opening(browser, served, session) for session in sessions.values()] for _ in range(runs)]
    medians = [list(map(statistics.median, zip(*timings, strict=True))) for timings in zip(*rounds, strict=True)]
    for name, (seconds, longest) in zip(sessions, medians, strict=True):
        task = f"{longest * 1000:.0f} ms" if longest else "under 50 ms"
        print(f"{name:40}{seconds:6.2f} s {seconds / medians[0][0]:5.1f}x   longest task: {task}")
    return ["no freeze"] * any(longest > MAX_TASK_SECONDS for _, longest in medians)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=500)
    parser.add_argument("--deltas", type=int, default=1000, help="in each reply, 20 ms apart; a multiple of 5")
    parser.add_argument("--events", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=5, help="of opening each session")
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    command = [sys.executable, Path(__file__).with_name("model_server.py")]
    with tempfile.TemporaryDirectory() as root, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as model:
        try:
            route = f"openai-chat.routes.bench.base_url=http://127.0.0.1:{model.stdout.readline().strip()}/v1"
            box, flags = Box(Path(root), forks=False), ["--set", route, "--model", "bench/bench"]
            missed = many_sessions(box, flags, args.sessions, args.deltas) if args.sessions else []
            missed += long_sessions(box, flags, args.events, args.runs) if args.events else []
        finally:
            model.kill()
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
