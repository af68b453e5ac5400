"""Measure Seamline's other jobs, each against a baseline run. Fail if any job is over its limit.

Usage: own_costs.py [--seamline VENV] [--runs N]
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

from compare import PEERS, command, measure, medians, prepare, set_up

EVENTS = 500_000
# job: (its baseline, the limit on its CPU as a multiple of the baseline's)
TARGETS = {
    "--help": ("hello", 1),
    "--dump-config": ("hello", 1),
    "reach": ("--dump-config", 1.2),
    "diff": ("--dump-config", 2.2),
    "diff --from": ("--dump-config", 2.2),
    "resume": ("stream-x10", 0.5),
    "replay-2400": ("replay-400", 6),
}


def lengthen(log):
    """Repeat the log's text chunk up to `EVENTS` events. Seamline would log such a fast stream in fewer events."""
    events = list(map(json.loads, log.read_bytes().splitlines()))
    at = next(at for at, event in enumerate(events) if event["data"].get("chunk", {}).get("type") == "text-delta")
    events[at : at + 1] *= EVENTS - len(events) + 1
    with log.open("w") as file:
        for seq, event in enumerate(events, 1):
            print(json.dumps(event | {"seq": seq}, separators=(",", ":")), file=file)


def replay(seamline, steps, home, env):
    """Record a session with this many steps, and return the command that replays it."""
    (home / "work/note.txt").write_text("A note.")
    mock = "--patch", "mock", "--set", "mock.replies=[{tool: read, input: {path: note.txt}}]"
    log, limit = home / f"{steps}.jsonl", ("--max-steps", str(steps), "--set", "limits.repeats=0")
    with log.open("w") as out:
        streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": subprocess.DEVNULL}
        subprocess.run([seamline, *mock, *limit, "--json", "Read"], cwd=home / "work", env=env, **streams)
    return [seamline, "sessions", "replay", log, *limit]


def changed_profile(home, env):
    """Commit a team's profile, then make it stricter, and return its path."""
    (repository := home / "team").mkdir()
    (profile := repository / "team.yaml").write_text("extends: headless\n")
    author = "-c", "user.name=bench", "-c", "user.email=bench@example.com"
    for arguments in (["init"], ["add", "."], [*author, "commit", "--message", "Add the profile"]):
        subprocess.run(["git", *arguments], cwd=repository, env=env, capture_output=True, check=True)
    rules = "{id: approvals, config: {deny: {command: [rm, git push], read: [secrets], write: ['*.lock']}}}"
    profile.write_text(f"extends: headless\nplugins: [{rules}]\n")
    return profile


def costs(args, url, home):
    env, hello = prepare(home, url), command("seamline", args.seamline, url, "hello", 1)
    measure(hello, home, env, 1)
    [log] = home.glob(".seamline/sessions/*.jsonl")
    lengthen(log)
    long_log, profile = shutil.copy(log, home), changed_profile(home, env)
    jobs = {  # Each with the number of answers that it prints.
        "hello": (hello, 1),
        "--help": ([hello[0], "--help"], 0),
        "--dump-config": ([hello[0], "--dump-config"], 0),
        "reach": ([hello[0], "reach"], 0),
        "diff": ([hello[0], "diff", "headless", profile], 0),
        "diff --from": ([hello[0], "diff", profile, "--from", "HEAD"], 0),
        "stream-x10": (command("seamline", args.seamline, url, f"stream-{EVENTS}", 1), 1),
        "resume": ([*hello, "--resume", log.stem], 1),
        **{f"replay-{steps}": (replay(hello[0], steps, home, env), 0) for steps in (400, 2400)},
    }
    runs = {name: [] for name in jobs}
    for _ in range(args.runs):
        shutil.copy(long_log, log)
        for name, (argv, answers) in jobs.items():
            runs[name].append(measure(argv, home, env, answers))
    return {name: medians(each) for name, each in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seamline", type=lambda path: Path(path).absolute(), default=PEERS / "seamline")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    with set_up() as (url, home):
        figures = costs(args, url, home)
    missed = []
    for name, (other, limit) in TARGETS.items():
        ratio = figures[name]["cpu_s"] / figures[other]["cpu_s"]
        print(f"{name:15}{ratio:.2f} times the CPU of {other:15}{figures[name]['peak_mb']:.0f} MB")
        if ratio >= limit:
            missed.append(name)
    sys.exit(f"Missed: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
