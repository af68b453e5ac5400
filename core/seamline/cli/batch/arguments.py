"""The command line."""

import argparse
import math
import os

from seamline.cli.options import Parser


def parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("seamline batch", "Run a file of tasks. Run again, it does only what is unfinished.")
    add = parser.add_argument
    add(
        "tasks", metavar="TASKS.jsonl", help='a line is {"task": TEXT}, with any id, model, thinking, cwd, schema, meta'
    )
    add("--out", metavar="RESULTS.jsonl", required=True, help="gets a line for each task that finishes")
    add("--concurrency", metavar="N", type=_count, default=4, help="tasks at once (default: 4)")
    add(
        "--route-concurrency",
        metavar="ROUTE=N",
        type=_cap,
        action="append",
        default=[],
        help="tasks at once on that route; may be repeated",
    )
    add("--budget", metavar="DOLLARS", type=_dollars, help="what the batch may cost, with its earlier runs")
    add("--retry-failed", action="store_true", help="try the tasks that have failed again")
    add("--keep-results", action="store_true", help="go on though results were made with other settings")
    add("--keep-going", action="store_true", help="do not stop at a failure that seems to hit every task")
    parser.add_profile_flags(default="base")
    parser.add_model_flags()
    args = parser.parse_args(argv)
    if os.path.exists(args.out):
        if not os.path.isfile(args.out):
            parser.error(f"--out must be an ordinary file, which a later run can read, and {args.out} is not")
        if os.path.exists(args.tasks) and os.path.samefile(args.tasks, args.out):
            parser.error("--out is the file of tasks. Give the results a file of their own")
    elif not os.path.basename(args.out) or not os.path.isdir(os.path.dirname(os.path.realpath(args.out))):
        parser.error(f'--out must be a file in a folder that exists, and "{args.out}" is not')
    return args


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError("give a whole number, of 1 or more")
    return int(text)


def _cap(text: str) -> tuple[str, int]:
    route, _, count = text.partition("=")
    if not (route and count) or "/" in route:
        raise argparse.ArgumentTypeError("write ROUTE=N, such as openai=8")
    return route, _count(count)


def _dollars(text: str) -> float:
    try:
        dollars = float(text)
    except ValueError:
        dollars = 0
    if not 0 < dollars < math.inf:
        raise argparse.ArgumentTypeError("give a number of US dollars above 0, such as 2.50")
    return dollars
