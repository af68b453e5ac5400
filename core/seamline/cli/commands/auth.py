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
from seamline.auth import OAuth, login, store, store_key
from seamline.auth.credentials import MAX_KEY_LENGTH, describe_sources
from seamline.cli import process
from seamline.cli.commands.models import require_route
from seamline.cli.commands.partial_tree import compose_for
from seamline.cli.options import Parser, read_flags
from seamline.llm import Llm
from seamline.text import inert


def main(argv: list[str]) -> int:
    parser = Parser("seamline auth", "Store, remove or inspect the credentials of model routes.")
    actions = parser.add_subparsers(required=True, metavar="login|logout|status", parser_class=Parser)
    log_in = actions.add_parser("login", help="store a key, typed or piped in, or log in with the route's OAuth")
    log_in.add_argument("route", metavar="ROUTE")
    method = log_in.add_mutually_exclusive_group()
    method.add_argument("--device", action="store_true", help="log in with a device code, and not in a browser here")
    method.add_argument("--key", action="store_true", help="ask for a key, even if the route has OAuth")
    log_out = actions.add_parser("logout", help="forget what is stored for a route")
    log_out.add_argument("route", metavar="ROUTE")
    status = actions.add_parser("status", help="where each route's credential comes from")
    status.add_argument("route", metavar="ROUTE", nargs="?")
    status.add_argument("--json", action="store_true", help="one JSON object a line")
    for each, action in ((log_in, _login), (log_out, _logout), (status, _status)):
        each.add_profile_flags()
        each.set_defaults(action=action)
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        tree = compose_for(read_flags(args), "llm")
        args.action(tree.service("llm"), args, out)
    return 0


def _login(llm: Llm, args: argparse.Namespace, out: TextIO) -> None:
    route = require_route(llm, args.route)
    if not (credentials := llm.describe(route).credentials):
        raise SeamlineError("USAGE", f'the provider of "{route}" takes no credential from auth.json.')
    oauth = None if args.key else credentials.oauth
    if args.device and not (oauth and oauth.device_url):
        raise SeamlineError("USAGE", f'"{route}" has no oauth.device_url. Add one to the route, or leave --device out.')
    store.read()  # If the file is unusable, fail before the login and not after it.
    if oauth:
        tokens = _get_oauth_tokens(oauth, args.device)
        with store.editing() as entries:
            entries[route] = {"oauth": tokens}
    else:
        store_key(route, _read_key(route))
    print(inert(f"Stored for {route}, in {store.path()}."), file=out)


def _read_key(route: str) -> str:
    """Read a key from the terminal or a pipe. A key is never an argument, which would stay in the shell's history."""
    if sys.stdin.isatty():
        try:
            return getpass.getpass(f"The key for {route} (it is not shown): ")
        except EOFError:
            return ""
    piped = asyncio.run(read_stdin(MAX_KEY_LENGTH, "Pipe the key in, or type it on a terminal."))
    return piped.decode("utf-8-sig", "replace")


def _get_oauth_tokens(oauth: OAuth, device: bool) -> dict[str, Any]:
    def open_browser(url: str) -> None:
        print(f"To log in, open:\n  {inert(url)}", file=sys.stderr, flush=True)
        if sys.stderr.isatty():
            webbrowser.open(url)

    def show_code(url: str, code: str) -> None:
        print(inert(f"To log in, open {url} and enter the code {code}"), file=sys.stderr, flush=True)

    if device or not oauth.authorize_url:
        return login.log_in_with_device_code(oauth, show_code)
    return login.log_in_with_browser(oauth, open_browser)


def _logout(llm: Llm, args: argparse.Namespace, out: TextIO) -> None:
    stored = store.read()
    if args.route not in (*llm.routes, *stored):  # The entry of a deleted route can still be removed.
        raise SeamlineError("USAGE", f'there is no route "{args.route}". {suggest(args.route, (*llm.routes, *stored))}')
    if args.route in stored:
        with store.editing() as entries:
            entries.pop(args.route, None)
    credentials = llm.describe(args.route).credentials if args.route in llm.routes else None
    rest = f" It has a key in {sources[0]}." if credentials and (sources := credentials.sources()) else ""
    print(inert(f"{'Forgot what' if args.route in stored else 'Nothing'} was stored for {args.route}.{rest}"), file=out)


def _status(llm: Llm, args: argparse.Namespace, out: TextIO) -> None:
    lines: list[Line] = []
    for route in [require_route(llm, args.route)] if args.route else sorted(llm.routes):
        credentials, obstacle = llm.describe(route).credentials, llm.obstacle(route)
        sources = credentials.sources() if credentials else []
        if args.json:
            status = {"route": route, "sources": sources, "usable": not obstacle, "obstacle": obstacle}
            print(json.dumps(status), file=out)
        no_source = "none" if credentials and credentials.required else "none needed"
        cells = route, describe_sources(sources) if sources else no_source, f"no: {obstacle}" if obstacle else "yes"
        lines.append(("quiet" if obstacle else None, cells))
    if not args.json:
        others = [] if args.route else sorted(store.read().keys() - {*llm.routes})
        lines += [("quiet", (route, "auth.json", "no: this profile has no such route")) for route in others]
        print(*table(("ROUTE", "CREDENTIAL", "USABLE"), lines, Colours(out)), sep="\n", file=out)
