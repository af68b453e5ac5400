"""The models of each route, from five layers. A route's files are read only when it is asked about."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from seamline._kernel.profile import sources
from seamline._util import Json, logger
from seamline._util.home import seamline_home
from seamline._util.storage import write_privately
from seamline.llm.models import Model
from seamline.text import from_json, to_json

if TYPE_CHECKING:
    from seamline.auth import Credentials

FORMAT = 1
SHIPPED = sources.SHIPPED / "catalog"
Layer = Mapping[str, Model | Json]  # By id. An id with a * lists no model, and describes all that it matches.
Added = Mapping[str, Model]  # From a plugin, by ROUTE/ID.


@dataclass(frozen=True, kw_only=True, eq=False)
class RouteInfo:
    """What an adapter knows about a route without asking its server."""

    models: Mapping[str, Model] = field(default_factory=dict)
    catalog: str | None = None  # Another route, whose shipped entries describe this one's models too.
    credentials: Credentials | None = None
    base_url: str | None = None
    problem: str | None = None  # What to do first, if more than a credential is missing.


def find_obstacle(info: RouteInfo) -> str | None:
    return info.problem or (info.credentials.obstacle() if info.credentials else None)


class Catalog:
    def __init__(
        self, describe: Callable[[str], RouteInfo], added: Sequence[Added], overrides: Sequence[Added]
    ) -> None:
        self.describe = describe
        self._added = added
        self._overrides = overrides
        self._listings: dict[str, Layer] = {}
        self._models: dict[tuple[str, str], Model] = {}

    def ids(self, route: str) -> list[str]:
        layers = (_shipped(route)["models"], *self._layers_over_shipped(route))
        return list(dict.fromkeys(id for layer in layers for id in layer if "*" not in id))

    def model(self, route: str, id: str) -> Model:
        if (route, id) not in self._models:
            files = map(_shipped, filter(None, [self.describe(route).catalog, route]))
            shipped = [file[part] for file in files for part in ("retired", "models")]
            layers = (*shipped, *self._layers_over_shipped(route), *(_of_route(o, route) for o in self._overrides))
            entries = (Model.model_validate(entry) for layer in layers for entry in _matching(layer, id))
            self._models[route, id] = reduce(Model.under, entries, Model.model_construct())
        return self._models[route, id]

    def store_listing(self, route: str, models: Mapping[str, Model]) -> None:
        entries = {id: model.model_dump(exclude_none=True, exclude_defaults=True) for id, model in models.items()}
        write_privately(_listing_file(route), to_json({"format": FORMAT, "time": int(time.time()), "models": entries}))
        self._listings.clear()
        self._models.clear()

    def _layers_over_shipped(self, route: str) -> list[Layer]:
        if route not in self._listings:
            self._listings[route] = _listing(route)
        return [self._listings[route], self.describe(route).models, *(_of_route(each, route) for each in self._added)]


def shipped_routes() -> list[str]:
    return sorted(file.stem for file in SHIPPED.glob("*.json"))


def _matching(layer: Layer, id: str) -> list[Model | Json]:
    """Patterns first, so that a model's own entry wins."""
    matches = [entry for pattern, entry in layer.items() if "*" in pattern and fnmatchcase(id, pattern)]
    return [*matches, layer[id]] if id in layer else matches


def _of_route(models: Added, route: str) -> Layer:
    names = ((name.partition("/"), model) for name, model in models.items())
    return {id: model for (pattern, _, id), model in names if fnmatchcase(route, pattern)}


@cache
def _shipped(route: str) -> dict[str, Layer]:
    """Its "retired" models are described, since a gateway may still serve them, but not listed."""
    file = SHIPPED / f"{quote(route, safe='')}.json"
    return from_json(file.read_bytes()) if file.exists() else {"models": {}, "retired": {}}


def _listing_file(route: str) -> Path:
    return seamline_home() / "models" / f"{quote(route, safe='')}.json"


def _listing(route: str) -> Layer:
    """Only a cache, so one that cannot be read stops nothing."""
    file = _listing_file(route)
    try:
        stored = from_json(file.read_bytes())
        if stored["format"] > FORMAT:
            raise ValueError("a later Seamline wrote it")
        return {id: Model.model_validate(entry) for id, entry in stored["models"].items()}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        logger.warning("%s cannot be read. Run: seamline models refresh %s", file, route)
        return {}
