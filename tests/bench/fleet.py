#!/usr/bin/env python3
"""The fleet on this machine: throughput by the number of workers, the cost of a chunk, and recovery. Linux only."""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from rig.box import Box, parse_lines
from rig.fleet import Database, Fleet
from rig.fleet_faults import run_with_faults
from rig.fleet_servers import Postgres, Temporal
from seamline._harness.composing import compose
from seamline._harness.flags import Flags

SLOTS, DELTAS, MAX_RESUME_SECONDS = 10, 250, 10
CHUNK = {"turn": 1, "step": 1, "chunk": {"type": "text-delta", "index": 0, "text": "three "}}


def cpu(pid):
    """Return the CPU seconds of a process and all its children, running or ended."""
    try:
        ticks = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        children = "".join(each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/children")).split()
    except OSError:
        return 0
    return ticks / os.sysconf("SC_CLK_TCK") + sum(map(cpu, children))


def new_box(folder):
    return Box(Path(tempfile.mkdtemp(dir=folder)), forks=False)  # A fork would not show what a process costs.


def stop(box):
    for process in box.started:
        with process:
            process.kill()


def run_batch(box, flags, task, count, at_once):
    """Run a batch, and return its results and the command's CPU seconds."""
    name = f"{task}-{count}.jsonl"
    box.write(name, "\n".join(json.dumps({"task": task, "id": str(number)}) for number in range(count)))
    before = os.times()
    batch = box.start("batch", name, "--out", f"out-{name}", "--concurrency", str(at_once), *flags)
    errors, after = batch.communicate()[1], os.times()
    results = parse_lines((box.work / f"out-{name}").read_text())
    assert len(results) == count and all(each["text"].endswith("FINISHED") for each in results), errors
    return results, after.children_user + after.children_system - before.children_user - before.children_system


def tasks_per_second(logs):
    return len(logs) * 1000 / (max(log[-1]["time"] for log in logs) - min(log[0]["time"] for log in logs))


def throughput(folder, servers, model, rounds):
    print(f"Tasks of {DELTAS} deltas, 20 ms apart. Each worker has {SLOTS} slots, and twice that many tasks wait.")
    box = new_box(folder)
    run_batch(box, model, f"paced-{DELTAS}", SLOTS * rounds, SLOTS)
    alone = tasks_per_second([parse_lines(log.read_text()) for log in box.logs()])
    print(f"  no fleet, {SLOTS} at once: {alone:.1f} tasks a second")
    for count in 1, 2, 4:
        fleet = Fleet(*servers, box := new_box(folder))
        for worker in [fleet.launch(*model, "--set", f"worker.concurrency={SLOTS}") for _ in range(count)]:
            worker.ready()
        slots = SLOTS * count
        results, _ = run_batch(box, [*fleet.flags, *model], f"paced-{DELTAS}", slots * rounds, 2 * slots)
        rate = tasks_per_second([fleet.events(each["session"]) for each in results])
        print(f"  {count} worker(s): {rate:.1f} tasks a second, {rate / alone:.2f}x")
        stop(box)


def costs(folder, servers, model, count):
    """Print each part's CPU for three kinds of task, which separate the costs of a turn, a step and a chunk."""
    fleet = Fleet(*servers, box := new_box(folder))
    for number in range(10):
        box.write(f"f{number}.txt", f"marker-{number}.\n" + "Some more of the file.\n" * 100)
    worker, flags = fleet.worker(*model), [*fleet.flags, *model]
    run_batch(box, flags, "hello", 20, 20)  # A warm-up.
    start_up = run_batch(box, flags, "hello", 1, 1)[1]
    parts = {"worker": worker.process, "PostgreSQL": fleet.server.process, "Temporal": fleet.temporal.process}
    print(f"For each of {count} tasks, 50 at once: milliseconds of CPU, and what is stored.")
    for task in "hello", "steps-10", "paced-500":
        before, stored = {name: cpu(process.pid) for name, process in parts.items()}, write_counters(fleet)
        _, caller = run_batch(box, flags, task, count, 50)
        spent = {name: cpu(process.pid) - before[name] for name, process in parts.items()}
        spent["caller"] = caller - start_up
        size, wal, commits = ((now - then) / count for now, then in zip(write_counters(fleet), stored, strict=True))
        cells = ", ".join(f"{name} {seconds * 1000 / count:.1f}" for name, seconds in spent.items())
        print(f"  {task}: {cells}; {size / 1000:.1f} KB of tables, {wal / 1000:.1f} KB of WAL, {commits:.1f} commits")
    peak = next(line for line in Path(f"/proc/{worker.process.pid}/status").read_text().splitlines() if "VmHWM" in line)
    print(f"  The worker peaked at {int(peak.split()[1]) * 1024 / 1e6:.0f} MB.")
    stop(box)


def write_counters(database):
    """Return the bytes of tables, the bytes of WAL, and the number of write transactions."""
    size = "pg_total_relation_size('seamline.batches') + pg_total_relation_size('seamline.sessions')"
    [row] = database.sql(f"SELECT {size}, pg_current_wal_lsn() - '0/0', txid_current()")
    return list(map(int, row))


async def chunk_cost(database, sessions_at_once, chunks, flushes):
    """Return the database's costs for each chunk, with only the store and no reader."""
    async with (tree := compose(Flags("base", "postgres"))).started():

        async def stream():
            async with tree.service("sessions").open() as session:
                for _ in range(chunks):
                    session.append("assistant/chunk", CHUNK)
                    if flushes:
                        await session.flush()
                    await asyncio.sleep(0.02)

        before = [cpu(database.server.process.pid), *write_counters(database)]
        await asyncio.gather(*(stream() for _ in range(sessions_at_once)))
        after = [cpu(database.server.process.pid), *write_counters(database)]
    return [(now - then) / (sessions_at_once * chunks) for now, then in zip(after, before, strict=True)]


def chunk_costs(folder, postgres):
    print("For each chunk, 20 ms apart, in the database:")
    first = None
    for name, *shape in [
        ("one session, with a commit for each", 1, 1000, True),
        ("one session", 1, 1000, False),
        ("100 sessions", 100, 1000, False),
    ]:
        seconds, size, wal, commits = asyncio.run(chunk_cost(Database(postgres, new_box(folder)), *shape))
        first = first or seconds
        print(
            f"  {name}: {seconds * 1e6:.0f} µs of CPU, {seconds / first:.3f}x; {size:.0f} bytes of tables, "
            f"{wal:.0f} of WAL, {commits:.4f} commits"
        )


def recovery(folder, servers):
    fleet = Fleet(*servers, box := new_box(folder))
    try:
        delays = run_with_faults(fleet, box, print)
    finally:
        stop(box)
    median, longest = statistics.median(delays), max(delays)
    print(f"  {len(delays)} turns were cut off by a kill, and resumed in {median:.1f} s, or at most {longest:.1f} s.")
    return longest


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["throughput", "costs", "chunks", "recovery"]
    parser.add_argument("--only", choices=parts, nargs="+", default=parts)
    parser.add_argument("--rounds", type=int, default=8, help="tasks for each slot")
    parser.add_argument("--tasks", type=int, default=200, help="of each shape, for the costs")
    args = parser.parse_args()
    script = Path(__file__).with_name("model_server.py")
    with (
        tempfile.TemporaryDirectory() as folder,
        Postgres(Path(folder, "postgres")) as postgres,
        Temporal(Path(folder, "temporal")) as temporal,
        subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as server,
    ):
        os.environ["SEAMLINE_HOME"], servers = folder, (postgres, temporal)
        try:
            model = ["--base-url", f"http://127.0.0.1:{server.stdout.readline().strip()}/v1", "--model", "bench"]
            if "throughput" in args.only:
                throughput(folder, servers, model, args.rounds)
            if "costs" in args.only:
                costs(folder, servers, model, args.tasks)
            if "chunks" in args.only:
                chunk_costs(folder, postgres)
            if "recovery" in args.only and recovery(folder, servers) > MAX_RESUME_SECONDS:
                sys.exit(f"Missed: work must resume within {MAX_RESUME_SECONDS} s of a kill.")
        finally:
            server.kill()


if __name__ == "__main__":
    main()
