"""`seamline plugins list | show | install | remove | schema | new`."""

import argparse
import json
from pathlib import Path
from typing import TextIO

from seamline._util.errors import SeamlineError
from seamline.cli import process
from seamline.cli.commands.plugins import scaffold
from seamline.cli.commands.plugins.listing import list_plugins, show_plugin
from seamline.cli.commands.plugins.schema import profile_schema
from seamline.cli.options import Parser, read_flags


def main(argv: list[str]) -> int:
    parser = Parser("seamline plugins", "Inspect, install, remove or create plugins.")
    actions = parser.add_subparsers(required=True, metavar="list|show|install|remove|schema|new", parser_class=Parser)
    listing = actions.add_parser("list", help="every installed plugin, with its package")
    listing.add_argument("--json", action="store_true", help="one JSON object a line")
    listing.set_defaults(action=lambda args, out: list_plugins(out, args.json))
    show = actions.add_parser("show", help="what one plugin injects, and its settings")
    show.add_argument("name", metavar="NAME|FILE")
    show.add_argument("--json", action="store_true", help="as JSON")
    show.set_defaults(action=lambda args, out: show_plugin(args.name, out, args.json))
    install = actions.add_parser("install", help="install packages, or what a profile requires")
    specs = "a name, a wheel, a path or a git URL; with none, what the profile requires"
    install.add_argument("specs", metavar="SPEC", nargs="*", help=specs)
    editable = "a folder whose edits take effect without a new install; may be repeated"
    install.add_argument("-e", "--editable", metavar="FOLDER", action="append", default=[], help=editable)
    install.add_profile_flags()
    install.set_defaults(action=_install, profile=None)
    remove = actions.add_parser("remove", help="uninstall packages")
    remove.add_argument("names", metavar="NAME", nargs="+", help='a package, as "plugins list" names it')
    remove.set_defaults(action=_remove)
    schema = actions.add_parser("schema", help="a JSON Schema of profiles, for editors")
    schema.add_profile_flags()
    schema.set_defaults(action=_print_schema)
    new = actions.add_parser("new", help="write a package with a working plugin, a profile and tests")
    new.add_argument("name", metavar="NAME", help="the new plugin and its folder; or a path ending in NAME")
    new.add_argument("--seam", choices=scaffold.SEAMS, help="the seam that the plugin provides")
    new.add_argument("--http", action="store_true", help="an llm behind HTTP, with a protocol on seamline.wire")
    new.set_defaults(action=lambda args, out: print(scaffold.write(Path(args.name), args.seam, args.http), file=out))
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        return int(args.action(args, out) or 0)


def _install(args: argparse.Namespace, out: TextIO) -> None:
    from seamline.cli.commands.plugins.install import install_required, install_specs

    if not (args.specs or args.editable):
        args.profile = "headless" if args.profile is None else args.profile
        install_required(read_flags(args), out)
    elif args.profile or args.patch or args.set or args.policy or not args.finds_project:
        raise SeamlineError("USAGE", "give either packages or a profile's flags. For both, run the command twice.")
    else:
        install_specs(args.specs, args.editable, out)


def _remove(args: argparse.Namespace, out: TextIO) -> None:
    from seamline.cli.commands.plugins.install import remove

    remove(args.names, out)


def _print_schema(args: argparse.Namespace, out: TextIO) -> None:
    print(json.dumps(profile_schema(read_flags(args).read()), indent=2), file=out)
