"""A model's entry in the catalog: its limits, thinking levels and prices."""

from __future__ import annotations

from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field

from seamline._kernel.plugins import PluginConfig
from seamline.llm.request import Thinking
from seamline.llm.usage import Usage

ThinkingSetting = bool | int | str  # On or off, a budget of tokens, or the vendor's word for an effort.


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
    above: int = Field(ge=0, description="These rates apply to all of a request with more prompt tokens than this.")


class Cost(Rates):
    """A model's prices, in US dollars for a million tokens."""

    tiers: list[Tier] = Field([], description="Other rates, for long prompts.")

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


class Model(PluginConfig):
    """What the catalog knows about a model. Any field may be unknown, since a model needs no entry to be used."""

    name: str | None = Field(None, description="The name to show to people.")
    inputs: list[Literal["text", "image", "audio"]] | None = Field(None, description="The input that it accepts.")
    context_window: int | None = Field(None, ge=1, description="The most tokens that it can read.")
    max_tokens: int | None = Field(None, ge=1, description="The most tokens that it can write in one reply.")
    thinking: dict[Thinking, ThinkingSetting] | list[Thinking] | None = Field(
        None, description="Its levels, each with a budget, an effort or a switch. In a list, each is an effort."
    )
    cost: Cost | None = Field(None, description="Its prices.")
    headers: Headers = Field({}, description="Headers that override those of its route.")
    compat: dict[str, Any] = Field({}, description="Flags that override the compat of its route.")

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
        return self.model_copy(
            update=fields | {"headers": self.headers | later.headers, "compat": self.compat | later.compat}
        )
