"""Which shipped routes a dump may leave out. It then extends the profile that holds them, and so loses nothing."""

from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.sources import SHIPPED, find
from seamline._kernel.profile.yaml_nodes import Node, entries_of, merge

VENDORS = "vendors"


def unchanged_vendor_routes(profile: Profile) -> dict[Row, list[str]]:
    """The routes of each row that are exactly as shipped. Empty if extending `vendors` would give another tree."""
    layers, shipped = profile.sources.layers, SHIPPED / f"{VENDORS}.yaml"
    if not layers or layers[0].file != shipped or find(VENDORS) != shipped:
        return {}
    folded = {}
    for node in layers[0].rows:
        entries = entries_of(node)
        row = profile.rows[str(entries["name"].value)]
        original = merge(None, entries["config"])
        if row.name != row.id or _lost_a_key(original, row.config):
            return {}
        routes = entries_of(entries_of(row.config)["routes"])
        folded[row] = [
            name for name, route in entries_of(entries_of(original)["routes"]).items() if routes[name] == route
        ]
    return folded


def _lost_a_key(original: Node, now: Node | None) -> bool:
    return now is None or any(_lost_a_key(old, entries_of(now).get(key)) for key, old in entries_of(original).items())
