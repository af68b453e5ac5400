"""Turns the prices of genai-prices, or of an entry in LiteLLM's table, into the `cost` of a catalog entry."""

import re
from datetime import UTC, date, datetime, time, timedelta

RATES = {
    "input": ("input_mtok", "input_cost_per_token"),
    "output": ("output_mtok", "output_cost_per_token"),
    "cache_read": ("cache_read_mtok", "cache_read_input_token_cost"),
    "cache_write": ("cache_write_mtok", "cache_creation_input_token_cost"),
    "cache_write_long": ("cache_write_1h_mtok", "cache_creation_input_token_cost_above_1hr"),
}
HISTORY = timedelta(days=30)  # Recent changes stay, for a machine whose day is behind that of the catalog.


def find_cost(priced, entry, today):
    """Return the cost with its changes, or None. `priced` is the model in genai-prices, which wins if it has one."""
    start = today - HISTORY
    if priced and genai_prices_on(priced, entry, start):
        conditions = priced.prices if isinstance(priced.prices, list) else []
        days = {getattr(each.constraint, "start_date", start) for each in conditions}
        return with_changes(lambda day: genai_prices_on(priced, entry, day), start, days)
    return with_changes(lambda day: litellm_prices_on(entry, day), start, schedule_of(entry))


def with_changes(prices_on, start, days):
    first = last = prices_on(start)
    changes = []
    for day in sorted(day for day in days if day > start):
        if (prices := prices_on(day)) and prices != last:
            changes.append({"since": day} | prices)
            last = prices
    return first and first | {"changes": changes}


def genai_prices_on(model, entry, day):
    """Return the model's prices on a day. If they depend on the hour, use the highest."""
    found = []
    for prices in (model.get_prices(datetime.combine(day, time(hour), UTC)) for hour in range(24)):
        rates = {ours: getattr(prices, theirs, None) for ours, (theirs, _) in RATES.items()}
        steps = {
            ours: {0: getattr(rate, "base", rate)} | {tier.start: tier.price for tier in getattr(rate, "tiers", ())}
            for ours, rate in rates.items()
            if rate is not None
        }
        thousand = getattr(prices, "web_searches_kcount", None)
        found.append(with_tiers(steps, float(thousand / 1000) if thousand else search_price(entry)))
    return max(filter(None, found), key=lambda prices: prices["input"], default=None)


def schedule_of(entry):
    return {date.fromisoformat(each["effective_at"][:10]): each for each in entry.get("scheduled_pricing", ())}


def litellm_prices_on(entry, day):
    for since, changed in sorted(schedule_of(entry).items()):
        entry = entry | changed if since <= day else entry
    steps = {}
    for ours, (_, theirs) in RATES.items():
        for tier in entry.get("tiered_pricing") or [entry]:
            if theirs in tier:
                steps.setdefault(ours, {})[int(tier.get("range", [0])[0])] = tier[theirs] * 1e6
        for key, price in entry.items():
            if above := re.fullmatch(rf"{theirs}_above_(\d+)k_tokens", key):
                steps.setdefault(ours, {})[int(above[1]) * 1000] = price * 1e6
    return with_tiers(steps, search_price(entry))


def search_price(entry):
    return entry.get("search_context_cost_per_query", {}).get("search_context_size_medium")


def with_tiers(steps, search):
    """Build prices with tiers. `steps` maps each rate to its prices, by the prompt size above which each applies."""

    def rates(above):
        reached = {name: [start for start in prices if start <= above] for name, prices in steps.items()}
        return {name: round(float(steps[name][max(starts)]), 6) for name, starts in reached.items() if starts}

    if not {"input", "output"} <= rates(0).keys():
        return None
    starts = sorted({start for prices in steps.values() for start in prices} - {0})
    return rates(0) | {"tiers": [{"above": start} | rates(start) for start in starts], "search": search}
