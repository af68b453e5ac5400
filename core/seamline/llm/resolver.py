"""Searches the catalog for a model that was named by its id, or by part of its id.

The search never asks a server, and never guesses between two usable models.
"""

import re
from collections.abc import Collection

from seamline._kernel.profile.sources import known_profiles
from seamline._util.errors import LlmError, SeamlineError, suggest
from seamline.llm.catalog import Catalog, find_obstacle

MAX_SHOWN = 12
Match = tuple[str, str]  # A route and an id.


def find_model(name: str, catalog: Catalog, routes: Collection[str], by_credential: bool) -> Match:
    listed = [(route, id) for route in routes for id in catalog.ids(route)]
    matches = _exact_matches(name.lower(), listed)
    if not matches and name not in routes:
        _refuse_unlisted(name, catalog, routes)
        matches = _partial_matches(name.lower(), listed)
    if not matches:
        raise LlmError("MODEL_NOT_FOUND", f'there is no model "{name}". {_advice(routes, name, listed)}')
    if len(matches) == 1:
        return matches[0]
    obstacles = {route: find_obstacle(catalog.describe(route)) if by_credential else None for route in dict(matches)}
    usable = [(route, id) for route, id in matches if not obstacles[route]]
    usable = [(route, id) for route, id in usable if (_primary_route(catalog, routes, route), id) not in usable]
    if len(usable) == 1:
        return usable[0]
    choices = _format_matches(usable or matches, obstacles)
    if usable:
        raise SeamlineError("AMBIGUOUS_MODEL", f'"{name}" fits several models. Name one:{choices}')
    raise LlmError("AUTH", f'"{name}" fits these models, and none has a credential:{choices}')


def _refuse_unlisted(name: str, catalog: Catalog, routes: Collection[str]) -> None:
    """Otherwise a retired id, such as `gemini-2.5-flash`, would pass for a part of another model's id."""
    if route := next((route for route in routes if catalog.is_unlisted(route, name.lower())), None):
        cause = f'"{name}" is retired on {route}, or cannot be called there by that id.'
        advice = f'"seamline models {route}/" lists the others. To try it anyway, write {route}/{name}.'
        raise LlmError("MODEL_NOT_FOUND", f"{cause} {advice}")


def _primary_route(catalog: Catalog, routes: Collection[str], route: str) -> str | None:
    """Return the route whose catalog and key `route` shares, if any. For `openai-chat`, that is `openai`."""
    info = catalog.describe(route)
    other = catalog.describe(info.catalog).credentials if info.catalog and info.catalog in {*routes} - {route} else None
    shares_key = other and info.credentials and other.api_key_env and other.api_key_env == info.credentials.api_key_env
    return info.catalog if shares_key else None


def _exact_matches(name: str, listed: list[Match]) -> list[Match]:
    """Return the models whose id is `name`, or a gateway's "maker/name"."""
    return [(route, id) for route, id in listed if id.lower() == name or id.lower().endswith(f"/{name}")]


def _partial_matches(name: str, listed: list[Match]) -> list[Match]:
    """Return the models whose id contains `name`. Skip a dated snapshot if its undated alias matches too."""
    found = dict.fromkeys((route, id) for route, id in listed if name in id.lower())
    undated = {(route, id): re.sub(r"[-@]20\d\d-?\d\d-?\d\d$", "", id) for route, id in found}
    return [(route, id) for (route, id), alias in undated.items() if alias == id or (route, alias) not in found]


def _advice(routes: Collection[str], name: str, listed: list[Match]) -> str:
    import difflib

    route, slash, rest = name.partition("/")
    if route in routes:
        return f'"{route}" is a route. Write {route}/MODEL; "seamline models {route}/" lists them.'
    # A profile with many routes starts their names like its own, as litellm-sdk has litellm-cohere.
    stem = route.partition("-")[0] + "-"
    alike, profiles = [each for each in routes if each.startswith(stem)], known_profiles()
    owners = [route] if route in profiles else [each for each in profiles if "-" in route and each.startswith(stem)]
    if owners and not alike:
        return f'If that route is in the profile "{owners[0]}", add --patch {owners[0]}.'
    if route in profiles:
        return f'"{route}" is a profile, and no route. {suggest(stem + rest.partition("/")[0], alike)}'
    if slash:
        return f'There is no route "{route}" either. {suggest(route, routes)}'
    nearest = difflib.get_close_matches(name[:100].lower(), [id for _, id in listed], n=1, cutoff=0.75)
    guess = f'Did you mean "{nearest[0]}"? ' if nearest else ""
    return f'{guess}"seamline models" lists those that are known, and any other works as ROUTE/MODEL.'


def _format_matches(matches: list[Match], obstacles: dict[str, str | None]) -> str:
    lines = [f"{route}/{id}  ({obstacles[route]})" if obstacles[route] else f"{route}/{id}" for route, id in matches]
    more = [f'and {len(lines) - MAX_SHOWN} more, which "seamline models" lists'] if lines[MAX_SHOWN:] else []
    return "".join(f"\n  {line}" for line in [*lines[:MAX_SHOWN], *more])
