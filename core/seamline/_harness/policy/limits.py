"""Checks a composed tree against a policy's `confined`, `network`, `routes` and `agents`."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from seamline._harness.policy.files import Config, Policy
from seamline._harness.reach import reach
from seamline._harness.reach.declared import setting_keys
from seamline._harness.reach.words import describe
from seamline._kernel.profile.layers import merge_layers
from seamline._kernel.profile.yaml_nodes import Origin, entries_of
from seamline._kernel.tree import Tree
from seamline._util.hosts import BEHIND_PROXY
from seamline._util.powers import Power, Region
from seamline._util.powers.matching import covers
from seamline.powers import host_of


def enforce(policies: list[Policy], tree: Tree) -> None:
    """Close the routes and agents that the policies do not list, and report each power that breaks a policy."""
    _limit_agents(policies, tree, checked=None)
    every = reach(tree)
    powers = [power for power in every if power.gate != "denied"]
    local_files = {power.row for power in every if power.target is Region.OUTSIDE and not power.where}
    _limit_agents(policies, tree, checked={power.target for power in powers if power.kind == "tool"})
    closed: dict[str, str] = {}  # By a route's name, or by the pattern of the routes that a row adds later.
    reported = set[tuple[str, Origin]]()
    for policy in policies:
        for key, power, advice in _breaches(policy.config, powers, local_files, tree):
            where = f"the policy at {policy.origin(key)}"
            if key == "routes":
                closed.setdefault(power.target, f'{where} does not allow the route "{power.target}" {power.where}')
            origin = Origin(power.gate_origin if key == "routes" else power.origin)
            is_breach = key != "routes" or (power.gate == "unasked" and not _is_replaceable(power, tree))
            if is_breach and (where, origin) not in reported:
                reported.add((where, origin))
                tree.profile.problems.add(origin, f"{describe(power)}, which {where} does not allow. {advice}")
    claims = {name[:-1]: refusal for name, refusal in closed.items() if name.endswith("*")}

    def route_refusal(route: str) -> str | None:
        return closed.get(route) or next((claims[start] for start in claims if route.startswith(start)), None)

    for registry in tree.registries.values():
        if registry.key == "llm":
            registry.refusal = route_refusal


def _is_replaceable(route: Power, tree: Tree) -> bool:
    """Whether the route is only the shipped default's, in a face where the user can still choose a model."""
    return bool(tree.ask_trust) and tree.profile.sources.is_base(Origin(route.gate_origin.rpartition(":")[0]))


def _breaches(
    config: Config, powers: list[Power], local_files: set[str], tree: Tree
) -> Iterator[tuple[str, Power, str]]:
    """Yield each broken key of the policy, with the power and advice. `local_files` has the unconfined `fs` rows."""
    hosts = [] if isinstance(config.network, bool) else [Power("network", host) for host in config.network]
    for power in powers:
        is_route = power.kind == "model" and power.through == "llm" and power.gate != "unknown"
        if is_route and config.routes is not None and (advice := _route_breach(power, config.routes, tree)):
            yield "routes", power, advice
        if config.confined and power.kind in ("command", "code") and power.confined is False:
            yield "confined", power, "Use a confined world, as with --patch sandbox."
        leaves_workspace = power.through == "fs" and power.row in local_files and power.target is not Region.WORKSPACE
        if config.confined and leaves_workspace and power.gate != "asks":  # A file such as ~/.bashrc runs later.
            yield "confined", power, "Outside a confined world, the file tools must ask."
        # The model directs programs and tools. It does not direct a row's own traffic, such as tracing.
        is_directed = power.kind == "network" and (power.confined is not None or power.tools)
        if not is_directed or config.network is True:
            continue
        setting = ".".join([power.row, *map(str, setting_keys(power.setting)[:1])])
        if not any(covers(host, power) for host in hosts):
            advice = f"Change {setting}." if power.setting else f'Disable the row "{power.row}".'
            yield "network", power, "Use --patch sandbox." if power.confined is False else advice
        elif BEHIND_PROXY in power.where and not config.proxy_resolves:  # A name could lead to a private address.
            yield "network", power, f'Change {setting}, or add "proxy_resolves: true" to the policy.'


def _route_breach(power: Power, routes: list[str], tree: Tree) -> str | None:
    """Return advice if the route is not allowed."""
    entries = [entry.partition("@") for entry in routes]
    if not (hosts := [host for name, _, host in entries if fnmatchcase(power.target, name)]):
        return f"Choose a model with --model. The policy's routes are: {', '.join(routes) or 'none'}."
    address = power.where.removeprefix("at ")
    if any(host and fnmatchcase(address, host_of(host if "//" in host else f"https://{host}")) for host in hosts):
        return None
    if "" not in hosts:
        return f"The policy has that route only at {' or '.join(hosts)}."
    if len(given := _addresses_given(power, tree)) > len(dict(given)):
        return f"A layer has changed the route's address. To allow that, the policy must say {power.target}@{address}."
    return None


def _addresses_given(power: Power, tree: Tree) -> set[tuple[str, str]]:
    """Return each address that a layer gave a route of this name, in any row. A shipped route always counts."""
    vendors = tree.profile.overrides._replace(profile="vendors", overlays=(), patches=(), projects=(), reads_home=False)
    rows = *tree.profile.rows.values(), *merge_layers(vendors._replace(changes=lambda _: ())).rows.values()
    found = set[tuple[str, str]]()
    for row, edit in [(each, edit) for each in rows for edit in each.edits]:
        route = entries_of(entries_of(entries_of(edit).get("routes")).get(power.target))
        found |= {(key, str(route[key].value)) for key in ("base_url", "host_env") if key in route}
        found |= {("plugin", str(row.name))} if route else set()  # Another protocol has other default addresses.
    return found


def _limit_agents(policies: list[Policy], tree: Tree, checked: set[str] | None) -> None:
    """`checked` has the tools whose powers were checked. `seamline delegate` can also start an agent with no tool."""

    def refusal(subagents: Any, agent: str) -> str | None:
        if agent not in subagents.routes or not (info := subagents.describe(agent)).concern:
            return None
        for policy in policies:
            config = policy.config
            is_limited = config.agents is not None or config.routes is not None or any(config.deny.values())
            if is_limited and not (info.keeps_policy or any(fnmatchcase(agent, each) for each in config.agents or ())):
                origin = policy.origin("agents", "routes", "deny")
                return f'{agent} has its own model and tools, so the policy at {origin} must list it under "agents"'
            is_unchecked = checked is not None and f"subagent__{agent}" not in checked
            if is_unchecked and (config.confined or config.network is not True):
                needs = "the tool subagent, and a world with a network"
                return f"under the policy at {policy.origin('confined', 'network')}, {agent} needs {needs}"
        return None

    for registry in tree.registries.values():
        if registry.key == "subagents":
            registry.refusal = partial(refusal, tree.seams["subagents"](registry, registry.scope))
