"""`seamline auth login | logout | status`. No secret is ever printed."""

import argparse
import asyncio
import getpass
import json
import sys
from typing import Any, NamedTuple, TextIO

from seamline._kernel.profile.sources import known_profiles
from seamline._util import logger
from seamline._util.errors import SeamlineError, suggest
from seamline._util.stdin import read_stdin
from seamline._util.terminal import Colours, Line, table
from seamline.auth import Login, OAuth, login, store, store_key
from seamline.auth.browser import open_in_browser
from seamline.auth.credentials import MAX_KEY_LENGTH, describe_sources
from seamline.auth.row_login import name_in_key
from seamline.cli import process
from seamline.cli.commands.models import require_route
from seamline.cli.commands.partial_tree import compose_for
from seamline.cli.options import Parser, read_flags
from seamline.llm import Llm
from seamline.text import inert


class _Status(NamedTuple):
    name: str
    sources: list[str]
    obstacle: str | None
    if_no_source: str
    condition: str = ""  # Set if only the server knows whether it needs a credential.


def main(argv: list[str]) -> int:
    parser = Parser("seamline auth", "Store, remove or inspect the credentials of model routes and servers.")
    actions = parser.add_subparsers(required=True, metavar="login|logout|status", parser_class=Parser)
    name_help = "a route, or a server of the profile, such as an MCP server"
    log_in = actions.add_parser("login", help="store a key, typed or piped in, or log in with OAuth")
    log_in.add_argument("name", metavar="NAME", help=name_help)
    method = log_in.add_mutually_exclusive_group()
    method.add_argument("--device", action="store_true", help="log in with a device code, and not in a browser here")
    method.add_argument("--key", action="store_true", help="ask for a key, even if the route has OAuth")
    log_in.add_argument("--scope", action="append", default=[], help="one more OAuth scope; may be repeated")
    log_out = actions.add_parser("logout", help="forget what is stored for a route or a server")
    log_out.add_argument("name", metavar="NAME", help=name_help)
    status = actions.add_parser("status", help="where each credential comes from")
    status.add_argument("name", metavar="NAME", help=name_help, nargs="?")
    status.add_argument("--json", action="store_true", help="one JSON object a line")
    for each, action in ((log_in, _login), (log_out, _logout), (status, _status)):
        each.add_profile_flags()
        each.set_defaults(action=action)
    args = parser.parse_args(argv)
    with process.take_stdout() as out:
        tree = compose_for(read_flags(args), "llm")
        args.action(tree.service("llm", may_be_empty=bool(tree.logins)), tree.logins, args, out)
    return 0


def _find_server(llm: Llm, servers: list[Login], name: str) -> Login | None:
    """Return the server of that name, or None. A route wins over a server, which ROW:NAME still names."""
    found = [each for each in servers if name in (each.name, each._full_name)]
    if name in llm.routes:
        for each in found:
            logger.info('This is for the route "%s". The server of that name is %s.', name, each._full_name)
        return None
    if len(found) > 1:
        choices = " or ".join(each._full_name for each in found)
        raise SeamlineError("USAGE", f'several rows have a server "{name}". Write {choices}.')
    return found[0] if found else None


def _require_route(llm: Llm, servers: list[Login], name: str) -> str:
    if name in llm.routes or name in known_profiles():
        return require_route(llm, name)
    advice = suggest(name, [*llm.routes, *(each.name for each in servers)])
    advice += " A route or server of an overlay or a profile needs its --patch or --profile."
    raise SeamlineError("USAGE", f'there is no route "{name}", and no server of that name takes a login. {advice}')


def _login(llm: Llm, servers: list[Login], args: argparse.Namespace, out: TextIO) -> None:
    if server := _find_server(llm, servers, args.name):
        if args.device or args.key:
            flag = "--device" if args.device else "--key"
            raise SeamlineError("USAGE", f'{flag} is for routes, and "{args.name}" is a server. Leave {flag} out.')
        server.stored()  # If the file is unusable, fail before the login and not after it.
        server.log_in(args.scope)
    else:
        _log_in_to_route(llm, _require_route(llm, servers, args.name), args)
    print(inert(f"Stored for {args.name}, in {store.path()}."), file=out)


def _log_in_to_route(llm: Llm, route: str, args: argparse.Namespace) -> None:
    if not (credentials := llm.describe(route).credentials):
        raise SeamlineError("USAGE", f'the provider of "{route}" takes no credential from auth.json.')
    oauth = None if args.key else credentials.oauth
    if args.device and not (oauth and oauth.device_url):
        raise SeamlineError("USAGE", f'"{route}" has no oauth.device_url. Add one to the route, or leave --device out.')
    if args.scope and not oauth:
        raise SeamlineError("USAGE", f'a key for "{route}" has no scopes. Leave --scope out.')
    store.read()  # If the file is unusable, fail before the login and not after it.
    if oauth:
        tokens = _get_oauth_tokens(oauth.model_copy(update={"scopes": [*oauth.scopes, *args.scope]}), args.device)
        with store.editing() as entries:
            entries[route] = {"oauth": tokens}
    else:
        store_key(route, _read_key(route))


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
    def show_code(url: str, code: str) -> None:
        print(inert(f"To log in, open {url} and enter the code {code}"), file=sys.stderr, flush=True)

    if device or not oauth.authorize_url:
        return login.log_in_with_device_code(oauth, show_code)
    return login.log_in_with_browser(oauth, open_in_browser)


def _logout(llm: Llm, servers: list[Login], args: argparse.Namespace, out: TextIO) -> None:
    name, stored = args.name, store.read()
    if server := _find_server(llm, servers, name):
        keys = [server._key]
    elif name in (*llm.routes, *stored):  # The entry of a deleted route can still be removed.
        keys = [name]
    elif not (keys := [key for key in stored if name_in_key(key) == name]):  # So can those of a deleted server.
        advice = suggest(name, (*llm.routes, *stored, *(each.name for each in servers)))
        raise SeamlineError("USAGE", f'there is no route "{name}", and no server of that name has a login. {advice}')
    if was_stored := any(key in stored for key in keys):
        with store.editing() as entries:
            for key in keys:
                entries.pop(key, None)
    credentials = llm.describe(name).credentials if name in llm.routes else None
    rest = f" It has a key in {sources[0]}." if credentials and (sources := credentials.sources()) else ""
    print(inert(f"{'Forgot what' if was_stored else 'Nothing'} was stored for {name}.{rest}"), file=out)


def _status(llm: Llm, servers: list[Login], args: argparse.Namespace, out: TextIO) -> None:
    routes = sorted(llm.routes)
    if args.name and (server := _find_server(llm, servers, args.name)):
        routes, servers = [], [server]
    elif args.name:
        routes, servers = [_require_route(llm, servers, args.name)], []
    found = {"route": [_route_status(llm, route) for route in routes], "server": list(map(_server_status, servers))}
    if args.json:
        for kind, statuses in found.items():
            for name, sources, obstacle, _, condition in statuses:
                usable = None if condition else not obstacle
                fields = {kind: name, "sources": sources, "usable": usable, "obstacle": obstacle}
                print(json.dumps(fields), file=out)
        return
    for key in [] if args.name else sorted(store.read().keys() - {*routes, *(each._key for each in servers)}):
        kind = "server" if name_in_key(key) else "route"
        found[kind].append(_Status(key, ["auth.json"], f"this profile has no such {kind}", ""))
    tables = [
        "\n".join(table((kind.upper(), "CREDENTIAL", "USABLE"), list(map(_status_line, statuses)), Colours(out)))
        for kind, statuses in found.items()
        if statuses
    ]
    print(*tables, sep="\n\n", file=out)


def _route_status(llm: Llm, route: str) -> _Status:
    credentials = llm.describe(route).credentials
    if_no_source = "none" if credentials and credentials.required else "none needed"
    return _Status(route, credentials.sources() if credentials else [], llm.obstacle(route), if_no_source)


def _server_status(server: Login) -> _Status:
    try:
        sources = ["a login in auth.json"] if server.stored() else []
    except SeamlineError as error:
        return _Status(server.name, [], error.message, "unknown")
    if sources:
        return _Status(server.name, sources, server.obstacle(), "")
    return _Status(server.name, [], None, "none", f"if it needs no login. To log in, run: {server.command()}")


def _status_line(status: _Status) -> Line:
    name, sources, obstacle, if_no_source, condition = status
    cells = name, describe_sources(sources) or if_no_source, f"no: {obstacle}" if obstacle else condition or "yes"
    return "quiet" if obstacle else None, cells
