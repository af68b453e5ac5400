#!/usr/bin/env python3
"""Compare the CPU of the tools `grep` and `glob` with the CPU of the `rg` on PATH, on a tree of 100,000 files.

The files are random pieces of Python's standard library, ten to a folder. The contenders take turns, with a warm disk
cache. Each figure is the median of user and system time, and includes the processes that a tool starts.
"""

import argparse
import asyncio
import json
import os
import random
import resource
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from seamline._harness.composing import compose
from seamline._harness.flags import Flags
from seamline.llm import ToolCall

MAX_RATIO = 2
EXTENSIONS = ["py", "py", "py", "js", "ts", "c", "h", "md", "json", "yaml", "txt", "html"]
GITIGNORE = """__pycache__/ *.py[cod] *.so *.o *.egg-info/ build/ dist/ .venv/ .env *.log .coverage .coverage.* htmlcov/
.tox/ .cache node_modules/ *.tmp *.swp *~ .DS_Store .idea/ /site docs/_build/ *.manifest *.spec .mypy_cache/"""
CASES = {
    "a rare word": ("grep", "heron_count"),
    "an absent word": ("grep", "absent_word"),
    "a common word": ("grep", "return"),
    "a regular expression": ("grep", r"def \w+_count\(heron\w*\)"),
    "glob, few files": ("glob", "**/*.proto"),
    "glob, many files": ("glob", "**/*.py"),
}


def make_tree(root, count):
    """Write the files, of which a hundred have the rare word, and another hundred the rare extension."""
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    lines = [line for source in sources for line in source.read_bytes().splitlines(keepends=True)]
    chance, spacing, size = random.Random(1), max(count // 100, 2), 0
    for number in range(count):
        (folder := root / f"package{number // 1000}/module{number // 10 % 100}").mkdir(parents=True, exist_ok=True)
        start = chance.randrange(len(lines) - 200)
        content = b"".join(lines[start : start + chance.randrange(10, 200)])
        content += b"def heron_count(herons):\n" * (number % spacing == 0)
        extension = "proto" if number % spacing == 1 else chance.choice(EXTENSIONS)
        size += (folder / f"file{number}.{extension}").write_bytes(content)
    (root / ".git").mkdir()
    (root / ".gitignore").write_text("\n".join(GITIGNORE.split()))
    return size


def cpu_seconds():
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


async def open_tools(stack, root, **flags):
    tree = compose(Flags("base", **flags), cwd=str(root))
    await stack.enter_async_context(tree.started())
    session = await stack.enter_async_context(tree.service("sessions").open(cwd=str(root), stored=False))

    async def call(tool, pattern):
        result = await tree.service("tools").call(session, ToolCall("1", tool, json.dumps({"pattern": pattern})))
        assert not result.is_error, result.text
        return result.text

    return call


async def compare(root, runs, plain_runs):
    """Print the figures, and return the cases that miss the target."""

    async def ripgrep(tool, pattern):
        options = ["--line-number", pattern] if tool == "grep" else ["--files", f"--glob={pattern}"]
        with tempfile.TemporaryFile() as output:
            subprocess.run(["rg", "--hidden", *options, "."], cwd=root, stdout=output)

    missed = []
    async with AsyncExitStack() as stack:
        contenders = {
            "rg": ripgrep,
            "Seamline": await open_tools(stack, root),
            "without ripgrep": await open_tools(stack, root, set="tool-fs.ripgrep=false"),
        }
        for case, call in CASES.items():
            seconds, results = {name: [] for name in contenders}, {}
            for number in range(runs):
                for name, run in list(contenders.items())[: 2 + (number < plain_runs)]:
                    before = cpu_seconds()
                    results[name] = await run(*call)
                    seconds[name].append(cpu_seconds() - before)
            assert results["Seamline"] == results.get("without ripgrep", results["Seamline"])
            base = statistics.median(seconds.pop("rg"))
            ratios = {name: statistics.median(each) / base for name, each in seconds.items() if each}
            figures = (f"{name} {ratio:5.2f}x" for name, ratio in ratios.items())
            print(f"{case:22}rg {base:5.2f} s", *figures, sep="   ", flush=True)
            missed += [case] * (ratios["Seamline"] > MAX_RATIO)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--plain-runs", type=int, default=1, help="how many of the runs also search without ripgrep")
    parser.add_argument("--tree", type=Path, help="a folder that keeps the files for the next run")
    parser.add_argument("--files", type=int, default=100_000)
    args = parser.parse_args()
    if not (program := shutil.which("rg")):
        sys.exit("There is no rg on PATH. Install ripgrep.")
    with tempfile.TemporaryDirectory() as root:
        os.environ.clear()
        os.environ.update({"HOME": root, "PATH": os.path.dirname(program), "LANG": "C.UTF-8"})
        if not (work := (args.tree or Path(root, "work")).resolve()).exists():
            print(f"{args.files:,} files, {make_tree(work, args.files) / 1e6:.0f} MB")
        print(subprocess.getoutput("rg --version").splitlines()[0])
        if missed := asyncio.run(compare(work, args.runs, args.plain_runs)):
            sys.exit(f"Over {MAX_RATIO} times ripgrep's CPU: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()
