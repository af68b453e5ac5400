"""The model catalog, merged from five layers. A route's files are read only when a caller asks about the route."""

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
Layer = Mapping[str, Model | Json]  # By id. An id with a * is a pattern: it describes models, but lists none.
PluginModels = Mapping[str, Model]  # By ROUTE/ID.


@dataclass(frozen=True, kw_only=True, eq=False)
class RouteInfo:
    """What an adapter knows about a route without asking its server."""

    models: Mapping[str, Model] = field(default_factory=dict)
    catalog: str | None = None  # A shipped route whose catalog entries also apply to this route.
    credentials: Credentials | None = None
    base_url: str | None = None
    problem: str | None = None  # What the user must set up, apart from a credential.


def find_obstacle(info: RouteInfo) -> str | None:
    """Return what the user must do before the route can be used, or None."""
    return info.problem or (info.credentials.obstacle() if info.credentials else None)


class Catalog:
    def __init__(
        self, describe: Callable[[str], RouteInfo], added: Sequence[PluginModels], overrides: Sequence[PluginModels]
    ) -> None:
        self.describe = describe
        self._added = added
        self._overrides = overrides
        self._listings: dict[str, Layer] = {}
        self._models: dict[tuple[str, str], Model] = {}

    def ids(self, route: str) -> list[str]:
        layers = (_read_shipped(route)["models"], *self._layers_over_shipped(route))
        return list(dict.fromkeys(id for layer in layers for id in layer if "*" not in id))

    def model(self, route: str, id: str) -> Model:
        if (route, id) not in self._models:
            files = map(_read_shipped, filter(None, [self.describe(route).catalog, route]))
            shipped = [file[part] for file in files for part in ("retired", "models")]
            layers = (*shipped, *self._layers_over_shipped(route), *(_layer_for(o, route) for o in self._overrides))
            entries = (Model.model_validate(entry) for layer in layers for entry in _matching_entries(layer, id))
            self._models[route, id] = reduce(Model.under, entries, Model.model_construct())
        return self._models[route, id]

    def store_listing(self, route: str, models: Mapping[str, Model]) -> None:
        entries = {id: model.model_dump(exclude_none=True, exclude_defaults=True) for id, model in models.items()}
        write_privately(_listing_file(route), to_json({"format": FORMAT, "time": int(time.time()), "models": entries}))
        self._listings.clear()
        self._models.clear()

    def _layers_over_shipped(self, route: str) -> list[Layer]:
        if route not in self._listings:
            self._listings[route] = _read_listing(route)
        return [self._listings[route], self.describe(route).models, *(_layer_for(each, route) for each in self._added)]


def shipped_routes() -> list[str]:
    return sorted(file.stem for file in SHIPPED.glob("*.json"))


def _matching_entries(layer: Layer, id: str) -> list[Model | Json]:
    """Return the entries for `id`. Patterns come first, so that the model's exact entry wins."""
    matches = [entry for pattern, entry in layer.items() if "*" in pattern and fnmatchcase(id, pattern)]
    return [*matches, layer[id]] if id in layer else matches


def _layer_for(models: PluginModels, route: str) -> Layer:
    names = ((name.partition("/"), model) for name, model in models.items())
    return {id: model for (pattern, _, id), model in names if fnmatchcase(route, pattern)}


@cache
def _read_shipped(route: str) -> dict[str, Layer]:
    """Read a route's shipped file. "retired" models are described but not listed: a gateway may still serve them."""
    file = SHIPPED / f"{quote(route, safe='')}.json"
    return from_json(file.read_bytes()) if file.exists() else {"models": {}, "retired": {}}


def _listing_file(route: str) -> Path:
    return seamline_home() / "models" / f"{quote(route, safe='')}.json"


def _read_listing(route: str) -> Layer:
    """Read a route's refreshed listing. The file is only a cache, so a broken file causes only a warning."""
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
