"""`seamline seams`, which prints the seam map without the rest of the dump."""

import json

from seamline._util.terminal import Colours
from seamline.cli import process
from seamline.cli.dump import seam_map, unchanged_vendor_routes
from seamline.cli.options import Parser, compose_tree


def main(argv: list[str]) -> int:
    parser = Parser("seamline seams", "Show who provides each seam, and who consumes it.")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--mermaid", action="store_true", help="draw it as a Mermaid flowchart")
    form.add_argument("--json", action="store_true", help="print it as JSON")
    parser.add_argument("--all", action="store_true", help="name the shipped routes too")
    parser.add_profile_flags()
    parser.add_model_flags()
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        tree, colours = compose_tree(args), Colours(out)
        if args.json:
            print(json.dumps(seam_map.as_json(tree), indent=2), file=out)
        elif args.mermaid:
            print(*seam_map.as_mermaid(tree), sep="\n", file=out)
        else:
            folded = {} if args.all else unchanged_vendor_routes(tree.profile)
            print(*seam_map.as_text(tree, folded, colours), sep="\n", file=out)
    tree.raise_problems()
    return 0
