"""`seamline models [PATTERN]` and `seamline models refresh [ROUTE]...`."""

import asyncio
import json
import sys
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple, TextIO

from seamline._kernel.profile.sources import known_profiles
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError, suggest
from seamline._util.terminal import Colours, Line, table
from seamline.cli import process
from seamline.cli.commands.partial_tree import compose_for
from seamline.cli.options import Parser, read_flags
from seamline.llm import Llm, Model
from seamline.text import one_line

REFRESH_SECONDS = 60


class _Entry(NamedTuple):
    route: str
    id: str  # "*" for a route that lists no models.
    model: Model
    obstacle: str | None


def main(argv: list[str]) -> int:
    about = 'List the known models, and say which can be used. "seamline models refresh" asks the routes for theirs.'
    parser = Parser("seamline models", about)
    parser.add_argument("words", metavar="PATTERN | refresh [ROUTE]...", nargs="*", help="part of ROUTE/ID, or a glob")
    parser.add_argument("--json", action="store_true", help="one JSON object a line")
    parser.add_profile_flags()
    args = parser.parse_intermixed_args(argv)
    is_refresh = args.words[:1] == ["refresh"]
    if args.words[1:] and not is_refresh:
        parser.error("give one pattern, in quotes")
    with process.take_stdout() as out:
        tree = compose_for(read_flags(args), "llm")
        if is_refresh:
            return process.run(lambda: _refresh(tree, args.words[1:], out))
        llm, pattern = tree.service("llm"), "".join(args.words)
        _show(list(_find_models(llm, pattern)) or _find_newer_model(llm, pattern), args.json, out)
    return 0


def require_route(llm: Llm, name: str) -> str:
    """Return `name` if it is a route. Otherwise raise an error that says where the route might be."""
    if name not in llm.routes:
        advice = f"{suggest(name, llm.routes)} A route of an overlay or a profile needs its --patch or --profile."
        if name in known_profiles():
            advice = f'If it is in the profile "{name}", add --patch {name}.'
        raise SeamlineError("USAGE", f'there is no route "{name}". {advice}')
    return name


def _find_models(llm: Llm, pattern: str) -> Iterator[_Entry]:
    glob = pattern.lower() if "*" in pattern else f"*{pattern.lower().replace('[', '[[]')}*"
    obstacles = {route: llm.obstacle(route) for route in llm.routes}
    # Usable routes come last, so that they stay on the screen.
    for route in sorted(obstacles, key=lambda route: (not obstacles[route], route)):
        for id in sorted(llm.models(route)) or ["*"]:
            if fnmatchcase(f"{route}/{id}".lower(), glob) or fnmatchcase(id.lower(), glob):
                yield _Entry(route, id, llm.model(route, id), obstacles[route])


def _find_newer_model(llm: Llm, name: str) -> list[_Entry]:
    """Return the entry of a ROUTE/ID that the catalog does not list, if it has a relative there."""
    route, _, id = name.partition("/")
    is_newer = route in llm.routes and "*" not in id and llm.model(route, id).inherited
    return [_Entry(route, id, llm.model(route, id), llm.obstacle(route))] if is_newer else []


def _show(entries: list[_Entry], as_json: bool, out: TextIO) -> None:
    if not entries:
        advice = 'Any model works as ROUTE/MODEL, and "seamline models refresh" asks the routes for theirs.'
        raise SeamlineError("MODEL_NOT_FOUND", f"no known model matches the pattern. {advice}")
    if not as_json:
        heading = ("MODEL", "WINDOW", "OUTPUT", "$/M IN, OUT", "INPUTS", "THINKING", "USABLE")
        print(*table(heading, list(map(_table_line, entries)), Colours(out)), sep="\n", file=out)
        if relatives := sorted({name for entry in entries for name in entry.model.inherited.values()}):
            source = relatives[0] if len(relatives) == 1 else 'the nearest older model, which "--json" names'
            print(f"~ is a guess, inherited from {source}.", file=out)
        return
    for route, id, model, obstacle in entries:
        fields = model.model_dump(mode="json", exclude={"headers"})  # Headers may hold secrets.
        fields["inherited"] = model.inherited
        print(json.dumps({"route": route, "id": id, "usable": not obstacle, "obstacle": obstacle} | fields), file=out)


def _table_line(entry: _Entry) -> Line:
    model, cost = entry.model, entry.model.cost
    mark = {name: "~" if name in model.inherited else "" for name in Model.model_fields}
    return "quiet" if entry.obstacle else None, (
        f"{entry.route}/{entry.id}",
        mark["context_window"] + _format_tokens(model.context_window),
        mark["max_tokens"] + _format_tokens(model.max_tokens),
        f"{cost.input:g}, {cost.output:g}{'+' if cost.tiers else ''}" if cost else "?",
        "?" if model.inputs is None else ",".join(model.inputs),
        mark["thinking"] + ("?" if model.levels is None else ",".join(model.levels) or "-"),
        f"no: {entry.obstacle.partition(', or ')[0]}" if entry.obstacle else "yes",
    )


def _format_tokens(count: int | None) -> str:
    return "?" if count is None else f"{count // 1000}k" if count >= 10_000 else str(count)


async def _refresh(tree: Tree, named: list[str], out: TextIO) -> int:
    llm: Llm = tree.service("llm")
    routes = [require_route(llm, name) for name in named] or [route for route in llm.routes if not llm.obstacle(route)]

    async def refresh(route: str) -> bool:
        try:
            if (listing := await asyncio.wait_for(llm.refresh_models(route), REFRESH_SECONDS)) is not None:
                print(one_line(f"{route}: {len(listing)} listed"), file=out, flush=True)
                return True
            failure = "its provider has no listing"
        except TimeoutError:
            failure = f"no answer in {REFRESH_SECONDS} s"
        except SeamlineError as error:
            failure = llm.obstacle(route) or str(error)
        print(one_line(f"{route}: not refreshed. {failure}", 400), file=sys.stderr)
        return False

    async with tree.started(only="llm"):
        results = await asyncio.gather(*map(refresh, routes))
    # Unless routes are named, a local server that is down is not a failure.
    return int(not (all(results) if named else any(results)))
