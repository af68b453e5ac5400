"""Finds the model that a name means. It never asks a server, and never guesses between two that could be used."""

from __future__ import annotations

import re
from collections.abc import Collection

from seamline._kernel.profile.sources import known_profiles
from seamline._util.errors import LlmError, SeamlineError, suggest
from seamline.llm.catalog import Catalog, find_obstacle

SHOWN = 12
Match = tuple[str, str]


def find_model(name: str, catalog: Catalog, routes: Collection[str], by_credential: bool) -> Match:
    listed = [(route, id) for route in routes for id in catalog.ids(route)]
    matches = _whole(name.lower(), listed) or (_partial(name.lower(), listed) if name not in routes else [])
    if not matches:
        raise LlmError("MODEL_NOT_FOUND", f'there is no model "{name}". {_advice(routes, name, listed)}')
    if len(matches) == 1:
        return matches[0]
    obstacles = {route: find_obstacle(catalog.describe(route)) if by_credential else None for route in dict(matches)}
    usable = [(route, id) for route, id in matches if not obstacles[route]]
    usable = [(route, id) for route, id in usable if (_twin(catalog, routes, route), id) not in usable]
    if len(usable) == 1:
        return usable[0]
    if usable:
        raise SeamlineError("AMBIGUOUS_MODEL", f'"{name}" fits several models. Name one:{_lines(usable, obstacles)}')
    raise LlmError("AUTH", f'"{name}" fits these models, and none has a credential:{_lines(matches, obstacles)}')


def _twin(catalog: Catalog, routes: Collection[str], route: str) -> str | None:
    """The route to which this is only a second way: it has that one's catalog, and its key."""
    info = catalog.describe(route)
    other = catalog.describe(info.catalog).credentials if info.catalog and info.catalog in {*routes} - {route} else None
    has_its_key = other and info.credentials and other.api_key_env and other.api_key_env == info.credentials.api_key_env
    return info.catalog if has_its_key else None


def _whole(name: str, listed: list[Match]) -> list[Match]:
    """A gateway's "maker/model" is the model too."""
    return [(route, id) for route, id in listed if id.lower() == name or id.lower().endswith(f"/{name}")]


def _partial(name: str, listed: list[Match]) -> list[Match]:
    """Without dated snapshots of a model that fits as well."""
    found = dict.fromkeys((route, id) for route, id in listed if name in id.lower())
    undated = {(route, id): re.sub(r"[-@]20\d\d-?\d\d-?\d\d$", "", id) for route, id in found}
    return [(route, id) for (route, id), alias in undated.items() if alias == id or (route, alias) not in found]


def _advice(routes: Collection[str], name: str, listed: list[Match]) -> str:
    import difflib

    route, slash, _ = name.partition("/")
    if route in routes:
        return f'"{route}" is a route. Write {route}/MODEL; "seamline models {route}/" lists them.'
    if route in known_profiles():
        return f'If that route is in the profile "{route}", add --patch {route}.'
    if slash:
        return f'There is no route "{route}" either. {suggest(route, routes)}'
    nearest = difflib.get_close_matches(name[:100].lower(), [id for _, id in listed], n=1, cutoff=0.75)
    guess = f'Did you mean "{nearest[0]}"? ' if nearest else ""
    return f'{guess}"seamline models" lists those that are known, and any other works as ROUTE/MODEL.'


def _lines(matches: list[Match], obstacles: dict[str, str | None]) -> str:
    lines = [f"{route}/{id}  ({obstacles[route]})" if obstacles[route] else f"{route}/{id}" for route, id in matches]
    more = [f'and {len(lines) - SHOWN} more, which "seamline models" lists'] if lines[SHOWN:] else []
    return "".join(f"\n  {line}" for line in [*lines[:SHOWN], *more])
