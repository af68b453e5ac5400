"""`seamline auth login | logout | status`. No secret is ever printed."""

import argparse
import asyncio
import getpass
import json
import sys
import webbrowser
from typing import Any, TextIO

from seamline._util.errors import SeamlineError, suggest
from seamline._util.stdin import read_stdin
from seamline._util.terminal import Colours, Line, table
from seamline.auth import Credentials, OAuth, login, store, store_key
from seamline.auth.credentials import MAX_KEY_LENGTH, describe_sources
from seamline.cli import process
from seamline.cli.options import Parser, composed_for, flags_of, named_route
from seamline.llm import Llm
from seamline.text import inert


def main(argv: list[str]) -> int:
    parser = Parser("seamline auth", "Keep the credentials of routes in auth.json.")
    actions = parser.add_subparsers(required=True, metavar="login|logout|status", parser_class=Parser)
    enter = actions.add_parser("login", help="store a key, typed or piped in, or log in with the route's OAuth")
    enter.add_argument("route", metavar="ROUTE")
    way = enter.add_mutually_exclusive_group()
    way.add_argument("--device", action="store_true", help="log in with a device code, and not in a browser here")
    way.add_argument("--key", action="store_true", help="ask for a key, though the route has OAuth")
    leave = actions.add_parser("logout", help="forget what is stored for a route")
    leave.add_argument("route", metavar="ROUTE")
    status = actions.add_parser("status", help="where each route's credential comes from")
    status.add_argument("route", metavar="ROUTE", nargs="?")
    status.add_argument("--json", action="store_true", help="one JSON object a line")
    for each, action in ((enter, _login), (leave, _logout), (status, _status)):
        each.add_profile_flags()
        each.set_defaults(action=action)
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        tree = composed_for(flags_of(args), "llm")
        tree.raise_problems()
        args.action(tree.service("llm"), args, out)
    return 0


def _login(llm: Llm, args: argparse.Namespace, out: TextIO) -> None:
    route = named_route(llm, args.route)
    if not (credentials := llm.describe(route).credentials):
        raise SeamlineError("USAGE", f'the provider of "{route}" takes no credential from auth.json.')
    oauth = None if args.key else credentials.oauth
    if args.device and not (oauth and oauth.device_url):
        raise SeamlineError("USAGE", f'"{route}" has no oauth.device_url. Add one to the route, or leave --device out.')
    store.read()  # If the file cannot be used, that is better known before the login than after.
    if oauth:
        tokens = _tokens(oauth, args.device)
        with store.editing() as entries:
            entries[route] = {"oauth": tokens}
    else:
        store_key(route, _key(route))
    print(inert(f"Stored for {route}, in {store.path()}."), file=out)


def _key(route: str) -> str:
    """Never an argument, which would stay in the shell's history."""
    try:
        if sys.stdin.isatty():
            return getpass.getpass(f"The key for {route} (it is not shown): ")
        return asyncio.run(read_stdin(MAX_KEY_LENGTH, "Pipe the key in, or type it on a terminal.")).decode(
            "utf-8-sig", "replace"
        )
    except EOFError:
        return ""


def _tokens(oauth: OAuth, device: bool) -> dict[str, Any]:
    def visit(url: str) -> None:
        print(f"To log in, open:\n  {inert(url)}", file=sys.stderr, flush=True)
        if sys.stderr.isatty():
            webbrowser.open(url)

    def show(url: str, code: str) -> None:
        print(inert(f"To log in, open {url} and enter the code {code}"), file=sys.stderr, flush=True)

    return (
        login.log_in_with_device_code(oauth, show)
        if device or not oauth.authorize_url
        else login.log_in_with_browser(oauth, visit)
    )


def _logout(llm: Llm, args: argparse.Namespace, out: TextIO) -> None:
    stored = store.read()
    if args.route not in (*llm.routes, *stored):  # What is stored for a route that is gone can still be removed.
        raise SeamlineError("USAGE", f'there is no route "{args.route}". {suggest(args.route, (*llm.routes, *stored))}')
    if args.route in stored:
        with store.editing() as entries:
            entries.pop(args.route, None)
    credentials = llm.describe(args.route).credentials if args.route in llm.routes else None
    rest = f" It has a key in {sources[0]}." if credentials and (sources := credentials.sources()) else ""
    print(inert(f"{'Forgot what' if args.route in stored else 'Nothing'} was stored for {args.route}.{rest}"), file=out)


def _status(llm: Llm, args: argparse.Namespace, out: TextIO) -> None:
    lines: list[Line] = []
    for route in [named_route(llm, args.route)] if args.route else sorted(llm.routes):
        credentials, obstacle = llm.describe(route).credentials, llm.obstacle(route)
        if args.json:
            sources = credentials.sources() if credentials else []
            print(
                json.dumps({"route": route, "sources": sources, "usable": not obstacle, "obstacle": obstacle}), file=out
            )
        lines.append(
            ("quiet" if obstacle else None, (route, _source(credentials), f"no: {obstacle}" if obstacle else "yes"))
        )
    if not (args.json or args.route):
        others = sorted(store.read().keys() - {*llm.routes})
        lines += [("quiet", (route, "auth.json", "no: this profile has no such route")) for route in others]
    if not args.json:
        print(*table(("ROUTE", "CREDENTIAL", "USABLE"), lines, Colours(out)), sep="\n", file=out)


def _source(credentials: Credentials | None) -> str:
    if not (credentials and (sources := credentials.sources())):
        return "none" if credentials and credentials.required else "none needed"
    return describe_sources(sources)
