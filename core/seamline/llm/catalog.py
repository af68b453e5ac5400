"""The model catalog, merged from five layers. A route's files are read only when a caller asks about the route."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from functools import cache, reduce
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args
from urllib.parse import quote

from pydantic import AfterValidator, Field, PrivateAttr

from seamline._kernel.plugins import OnDemand, PluginConfig
from seamline._kernel.profile import sources
from seamline._util import Json, logger
from seamline._util.home import seamline_home
from seamline._util.storage import write_privately
from seamline.llm.messages import Usage
from seamline.llm.request import Thinking
from seamline.text import from_json, to_json

if TYPE_CHECKING:
    from seamline.auth import Credentials

FORMAT = 1
SHIPPED = sources.SHIPPED / "catalog"
ThinkingSetting = bool | int | str  # On or off, a budget of tokens, or the vendor's word for an effort.
_LIMITS = ("context_window", "max_tokens")  # These hold through any gateway.
_DIALECT = ("thinking", "compat")  # These hold only on the route that they were written for.
_BEDROCK_ARN = r"^arn:[\w-]+:bedrock:[\w-]*:\d*:(?:inference-profile|foundation-model)/"


def _validate_header(text: str) -> str:
    if not (text.isascii() and text.strip().isprintable()):
        raise ValueError("a header holds only printable ASCII characters")
    return text.strip()


Headers = dict[Annotated[str, AfterValidator(_validate_header)], Annotated[str, AfterValidator(_validate_header)]]


class Rates(PluginConfig):
    """US dollars for a million tokens. Cached tokens cost the same as other input, unless they have a price."""

    input: float = Field(ge=0, description="US dollars for a million tokens of the prompt.")
    output: float = Field(ge=0, description="US dollars for a million tokens of the reply.")
    cache_read: float | None = Field(None, ge=0, description="For a million tokens read from the cache.")
    cache_write: float | None = Field(None, ge=0, description="For a million tokens written to the cache.")
    cache_write_long: float | None = Field(None, ge=0, description="Replaces cache_write with cache: long.")


class Tier(Rates):
    above: int = Field(ge=0, description="With more prompt tokens than this, these rates apply to the entire request.")


class Prices(Rates):
    tiers: list[Tier] = Field([], description="Other rates, for long prompts.")
    search: float | None = Field(None, ge=0, description="US dollars for one web search that the vendor runs.")


class PriceChange(Prices):
    since: date = Field(description="The first day of these prices, in UTC, such as 2027-03-01.")


def _validate_changes(changes: list[PriceChange]) -> list[PriceChange]:
    if len({change.since for change in changes}) < len(changes):
        raise ValueError("two changes have the same day. Keep one of them")
    return changes


class Cost(Prices):
    """A model's prices, in US dollars for a million tokens. `llm.model` gives the prices that are in force today."""

    changes: Annotated[list[Annotated[PriceChange, OnDemand]], AfterValidator(_validate_changes)] = Field(
        [], description="Prices that replace all of these, each from its own day."
    )

    def _on(self, day: date) -> Cost:
        """Return the prices that are in force on `day`, with the changes that are still to come."""
        if not (past := [change for change in self.changes if change.since <= day]):
            return self
        latest = max(past, key=lambda change: change.since)
        prices = {name: getattr(latest, name) for name in Prices.model_fields}
        return self.model_copy(update=prices | {"changes": [each for each in self.changes if each.since > day]})

    def of(self, usage: Usage, long_cache: bool = False) -> float:
        """Return the price of `usage` in US dollars. `long_cache` says that the request had `cache: long`."""
        tiers = [tier for tier in self.tiers if usage.total - usage.output > tier.above]
        rates: Rates = max(tiers, key=lambda tier: tier.above) if tiers else self
        read = rates.input if rates.cache_read is None else rates.cache_read
        write = rates.input if rates.cache_write is None else rates.cache_write
        if long_cache and rates.cache_write_long is not None:
            write = rates.cache_write_long
        fresh = usage.input * rates.input + usage.output * rates.output
        return (fresh + usage.cache_read * read + usage.cache_write * write) / 1e6


ImageFormat = Literal["png", "jpeg", "gif", "webp"]


class ImageLimits(PluginConfig):
    """The images that a model accepts. The defaults suit Claude, since any gateway may lead to Claude."""

    formats: list[ImageFormat] = Field(list(get_args(ImageFormat)), min_length=1, description="The file formats.")
    side: int = Field(8000, ge=64, description="The most pixels in the width or the height of an image.")
    bytes: int = Field(3_750_000, ge=10_000, description="The most bytes in the file of an image.")
    total_bytes: int = Field(14_000_000, ge=10_000, description="The most bytes in all the images of a request.")
    count: int | None = Field(None, ge=1, description="The most images in a request.")
    many: int | None = Field(20, ge=1, description="With more images than this, many_side replaces side.")
    many_side: int = Field(2000, ge=64, description="The most pixels a side, in a request with many images.")


class Model(PluginConfig):
    """What the catalog knows about a model. Any field may be unknown, since a model needs no entry to be used."""

    name: str | None = Field(None, description="The name to show to people.")
    inputs: list[Literal["text", "image", "audio"]] | None = Field(None, description="The input that it accepts.")
    image_limits: ImageLimits | None = Field(None, description="The images that it accepts, if not the defaults.")
    context_window: int | None = Field(None, ge=1, description="The most tokens that it can read.")
    max_tokens: int | None = Field(None, ge=1, description="The most tokens that it can write in one reply.")
    thinking: dict[Thinking, ThinkingSetting] | list[Thinking] | None = Field(
        None, description="Its levels, each with a budget, an effort or a switch. In a list, each is an effort."
    )
    cost: Cost | None = Field(None, description="Its prices.")
    headers: Headers = Field({}, description="Headers that override those of its route.")
    compat: dict[str, Any] = Field({}, description="Flags that override the compat of its route.")
    _inherited: dict[str, str] = PrivateAttr({})

    @property
    def inherited(self) -> Mapping[str, str]:
        """The fields that are only guesses, each with the `ROUTE/ID` of the older model that it was taken from."""
        return self._inherited

    @property
    def levels(self) -> list[Thinking] | None:
        """The model's thinking levels, from least to most, or None if they are unknown."""
        return None if self.thinking is None else [level for level in get_args(Thinking) if level in self.thinking]

    def setting_for(self, level: Thinking) -> ThinkingSetting:
        """Return what to send for one of its levels. In a list of levels, "off" is False and the rest are efforts."""
        return self.thinking[level] if isinstance(self.thinking, dict) else level != "off" and level

    def under(self, later: Model) -> Model:
        """Return this entry, overridden by `later` field by field, and in `headers` and `compat` key by key."""
        fields = {name: getattr(later, name) for name in later.model_fields_set}
        merged = {"headers": self.headers | later.headers, "compat": self.compat | later.compat}
        return self.model_copy(update=fields | merged)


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
    """Merges a model's entry from the shipped file, the refreshed listing, the route, plugins and overrides."""

    def __init__(
        self, describe: Callable[[str], RouteInfo], added: Sequence[PluginModels], overrides: Sequence[PluginModels]
    ) -> None:
        self.describe = describe
        self._added = added
        self._overrides = overrides
        self._read_listing = cache(_read_listing)
        self._models: dict[tuple[str, str], Model] = {}
        self._day = _today()

    def ids(self, route: str) -> list[str]:
        layers = (_read_shipped(route)["models"], *self._layers_over_shipped(route))
        return list(dict.fromkeys(id for layer in layers for id in layer if "*" not in id))

    def is_unlisted(self, route: str, id: str) -> bool:
        """Whether the route's shipped file says that the model is retired, or cannot be called by this id."""
        return id in _read_shipped(route)["unlisted"]

    def model(self, route: str, id: str) -> Model:
        if (day := _today()) != self._day:  # A server may run for longer than a price lasts.
            self._day, self._models = day, {}
        if (route, id) not in self._models:
            model = self._merge(route, id)
            self._models[route, id] = model.model_copy(update={"cost": model.cost._on(day)}) if model.cost else model
        return self._models[route, id]

    def store_listing(self, route: str, models: Mapping[str, Model]) -> None:
        omitted = set() if _read_shipped(route).get("lists_dollars", True) else {"cost"}
        entries = {
            id: model.model_dump(mode="json", exclude=omitted, exclude_none=True, exclude_defaults=True)
            for id, model in models.items()
        }
        write_privately(_listing_file(route), to_json({"format": FORMAT, "time": int(time.time()), "models": entries}))
        self._read_listing.cache_clear()
        self._models.clear()

    def _merge(self, route: str, id: str) -> Model:
        info, plain = self.describe(route), re.sub(_BEDROCK_ARN, "", id)
        catalogs = [info.catalog, route] if info.catalog else [route]
        layers = (*self._layers_over_shipped(route), *(_layer_for(each, route) for each in self._overrides))
        known = _merged([*_shipped_entries(catalogs, plain), *(e for each in layers for e in _entries_for(each, id))])
        if any(plain in layer for layer in _shipped_layers(catalogs)) or not (found := _inherit(catalogs, plain)):
            return known
        relative, facts = found
        if (info.base_url or "").startswith("http://"):  # A local server sets its own window, and can be asked for it.
            facts.context_window = None
        model = facts.under(known)
        model._inherited = {name: relative for name in _LIMITS + _DIALECT if vars(model)[name] != vars(known)[name]}
        return model

    def _layers_over_shipped(self, route: str) -> list[Layer]:
        added = (_layer_for(each, route) for each in self._added)
        return [self._read_listing(route), self.describe(route).models, *added]


def shipped_routes() -> list[str]:
    return sorted(file.stem for file in SHIPPED.glob("*.json"))


def _today() -> date:
    return datetime.now(UTC).date()


def _inherit(catalogs: Sequence[str], id: str) -> tuple[str, Model] | None:
    """Return the name of the model's nearest relative, and the facts that pass on.

    A price never does. Nor do inputs, or a lack of thinking, since a newer model often gains them.
    Only the route's own catalogs are searched, since a local server may give any name to any model.
    """
    makers = {maker: file for name in catalogs for maker, file in _read_shipped(name).get("makers", {}).items()}
    fields: tuple[str, ...] = _LIMITS + _DIALECT
    if (maker := id.partition("/")[0]) in makers:
        catalogs, fields = [makers[maker]], _LIMITS
    if not (ids := {each: name for name in catalogs for layer in _shipped_layers([name]) for each in layer}):
        return None
    from seamline.llm.families import nearest_relative

    if not (relative := nearest_relative(id, ids)):
        return None
    entry = _merged(_shipped_entries(catalogs, relative))
    facts = {name: value for name in fields if (value := getattr(entry, name))}
    return f"{ids[relative]}/{relative}", Model.model_construct(**facts)


def _merged(entries: Sequence[Model | Json]) -> Model:
    return reduce(Model.under, map(Model.model_validate, entries), Model.model_construct())


def _shipped_layers(catalogs: Sequence[str]) -> list[Layer]:
    return [_read_shipped(name)[part] for name in catalogs for part in ("models", "unlisted")]


def _shipped_entries(catalogs: Sequence[str], id: str) -> list[Model | Json]:
    return [entry for layer in _shipped_layers(catalogs) for entry in _entries_for(layer, id)]


def _entries_for(layer: Layer, id: str) -> list[Model | Json]:
    """Return the entries for `id`. Patterns come first, so that the model's exact entry wins."""
    matches = [entry for pattern, entry in layer.items() if "*" in pattern and fnmatchcase(id, pattern)]
    return [*matches, layer[id]] if id in layer else matches


def _layer_for(models: PluginModels, route: str) -> Layer:
    names = ((name.partition("/"), model) for name, model in models.items())
    return {id: model for (pattern, _, id), model in names if fnmatchcase(route, pattern)}


@cache
def _read_shipped(route: str) -> Json:
    """Read a route's shipped file. Its "unlisted" models are described too, since a gateway may still serve them.

    A gateway's file has "makers", which gives the catalog for each prefix of an id. If the route's server lists its
    prices in another currency, "lists_dollars" is false.
    """
    file = SHIPPED / f"{quote(route, safe='')}.json"
    return from_json(file.read_bytes()) if file.exists() else {"models": {}, "unlisted": {}}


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
