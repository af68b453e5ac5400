"""`seamline reach`, which lists what a profile lets the agent do."""

import json

from seamline._harness.reach import reach
from seamline._util.terminal import Colours
from seamline.cli import process
from seamline.cli.dump import reach_table
from seamline.cli.options import Parser, compose_tree


def main(argv: list[str]) -> int:
    parser = Parser("seamline reach", "List each power of the agent, its gate, and the line that gave it.")
    parser.add_argument("--json", action="store_true", help="print it as JSON")
    parser.add_argument("--all", action="store_true", help="give each shipped power a line of its own")
    parser.add_profile_flags()
    parser.add_model_flags()
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        tree = compose_tree(args)
        powers = reach(tree)
        tree.raise_problems()  # The table of a broken profile would lack powers.
        tree.profile.log_notices()
        if args.json:
            print(json.dumps({"powers": list(map(reach_table.as_json, powers))}, indent=2), file=out)
        else:
            print(*reach_table.as_text(powers, Colours(out), unfold=args.all), sep="\n", file=out)
    return 0
