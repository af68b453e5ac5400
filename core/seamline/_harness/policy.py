"""Policies: limits that no layer or flag can loosen, because they are applied outside the layers."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field, ValidatorFunctionWrapHandler, WrapValidator

from seamline._harness.reach import reach
from seamline._harness.reach.declared import plain, setting_keys
from seamline._harness.reach.words import describe
from seamline._kernel import packages
from seamline._kernel.plugins import Loader, PluginConfig
from seamline._kernel.powers import Power
from seamline._kernel.profile import settings
from seamline._kernel.profile.rows import Profile, Row, is_file
from seamline._kernel.profile.yaml_nodes import MAX_BYTES, Node, Origin, entries_of, parse
from seamline._kernel.tree import Tree
from seamline._util.errors import SeamlineError, suggest
from seamline._util.secrets import Secrets
from seamline.powers import covers, host_of

_DENY_PLUGIN = "deny-rules"
_GUARDED_SEAMS = {"sessions", "tools", "agent"}  # A branch that isolates one of these needs its own copy of the rules.
_HOST = r"(\*\.)?[\w-]+(\.[\w-]+)*(:\d+)?"


def _validate_network(value: Any, _: ValidatorFunctionWrapHandler) -> Any:
    hosts = [] if isinstance(value, bool) else value
    if not (isinstance(hosts, list) and all(re.fullmatch(_HOST, str(host)) for host in hosts)):
        raise ValueError('this is false, or a list of hosts such as [pypi.org, "*.example.com", "localhost:3000"]')
    return value if isinstance(value, bool) else [host.lower() for host in hosts]


def _validate_route(text: str) -> str:
    if not re.fullmatch(rf"[^/@\s]+(@(http://)?{_HOST})?", text):
        raise ValueError("this is the name of a route, with no model. To fix its host too, write corp@llm.example.com")
    return text


class Config(PluginConfig):
    confined: bool = False
    network: Annotated[bool | list[str], WrapValidator(_validate_network)] = True
    routes: list[Annotated[str, AfterValidator(_validate_route)]] | None = None
    agents: list[str] | None = None
    packages: list[str] | None = None
    deny: dict[str, Any] = Field({}, description="The plugin deny-rules validates this.")


class Policy(NamedTuple):
    config: Config
    node: Node

    def origin(self, *keys: str) -> Origin:
        """Return the line of the first of `keys` that the policy has."""
        return next(entries_of(self.node)[key].origin for key in keys if key in entries_of(self.node))


def read_policies(files: Sequence[tuple[str, str]], profile: Profile, secrets: Secrets) -> list[Policy] | None:
    """Read each file, which is paired with what named it. If one is bad, add to the problems and return None."""
    before, policies, sources = len(profile.problems), [], profile.sources
    for file, named_by in {sources.folder / os.path.expanduser(file): named_by for file, named_by in files}.items():
        sources.named.append(file)
        label = sources.label(Path(os.path.normpath(file)))
        try:
            with file.open("rb") as stream:
                node = parse(stream.read(MAX_BYTES + 1), label, profile.problems) or Node({}, Origin(label))
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            profile.problems.add(Origin(named_by), f"cannot read the policy {label}: {cause}. Check the path.")
            continue
        if not isinstance(node.value, dict):
            profile.problems.add(node.origin, 'a policy is a mapping, with lines such as "confined: true".')
        elif not (flaws := list(_find_flaws(node))):
            config = settings.validate(Row("policy", node.origin), node, Config, profile, secrets)
            if isinstance(config, Config):
                config.packages = config.packages and [_package_pattern(each, file) for each in config.packages]
                policies.append(Policy(config, node))
        else:
            profile.problems.update(dict.fromkeys(flaws))
    return policies if len(profile.problems) == before else None


def limit_imports(loader: Loader, policies: list[Policy] | None) -> None:
    """Make the loader refuse each plugin that a policy does not list. None stands for a policy that cannot be read."""

    def check(name: str, module: object) -> None:
        if refusal := import_refusal(source_of(name, module, loader), policies):
            raise SeamlineError("BAD_PLUGIN", refusal)

    loader.before_import = check


def source_of(name: str, module: object, loader: Loader) -> str:
    """Return the name of a plugin's package, or the path of its file."""
    if isinstance(module, metadata.EntryPoint):  # A command.
        return module.dist.name if module.dist else name
    if module is None:
        entries = loader.installed.get(name)
        dist = packages.only(entries, "plugin").dist if entries else None
        return dist.name if dist else name if name.startswith("/") else "seamline"  # The loader reports a missing name.
    module_name = getattr(module, "__module__", None) or getattr(module, "__name__", None) or type(module).__module__
    if (top := module_name.partition(".")[0]) in ("seamline", "seamline_plugins"):
        return "seamline"
    file = getattr(module, "__file__", None) or getattr(sys.modules.get(module_name), "__file__", None)
    return next(iter(metadata.packages_distributions().get(top, ())), os.path.abspath(file) if file else name)


def import_refusal(source: str, policies: list[Policy] | None) -> str | None:
    """Return why code from a package or a file may not be imported, or None."""
    if source == "seamline":
        return None
    if policies is None:
        return "its plugin was not imported, since a policy has a mistake."
    name = os.path.realpath(source) if source.startswith("/") else _normalise_package(source)
    for policy in policies:
        patterns = policy.config.packages
        same_form = (each for each in patterns or () if each.startswith("/") == name.startswith("/") or each == "*")
        if patterns is not None and not any(fnmatchcase(name, each) for each in same_form):
            return f"{source} was not imported, since the policy at {policy.origin('packages')} does not list it."
    return None


def skip_unreviewed(files: Sequence[tuple[str, str]], may_import: Callable[[str], bool], tree: Tree) -> None:
    """For a review: skip each plugin that may not be imported, or whose required package is not installed yet."""
    policies, loader = read_policies(files, tree.profile, tree.secrets), tree.loader
    limit_imports(loader, policies)
    for row in tree.profile.rows.values():
        if row.name and row.enabled and not loader.is_shipped(row.name):
            is_missing = not (is_file(row.name) or row.name in loader.installed)
            is_awaited = is_missing and bool(tree.profile.sources.requires)
            is_refused = not is_missing and (
                import_refusal(source_of(row.name, None, loader), policies) or not may_import(row.name)
            )
            if is_awaited or is_refused:
                tree.skipped.add(row)


def add_policies(files: Sequence[tuple[str, str]], tree: Tree) -> None:
    """Call this before any plugin is imported. The deny rules get rows that come first, and that no layer can reach."""
    policies = read_policies(files, tree.profile, tree.secrets)
    limit_imports(tree.loader, policies)
    rows = [row for row in tree.profile.root.descendants() if row.enabled]
    scopes = [tree.profile.root, *(row for row in rows if _GUARDED_SEAMS.intersection(row.isolate))]
    for policy in policies or ():
        tree.policies.append(policy.config.model_dump(exclude_unset=True))
        # A worker must have a row of the same id, and so a policy that says the same.
        id = f"policy-{hashlib.sha256(repr(plain(policy.node)).encode()).hexdigest()[:8]}"
        deny = _with_prefixes(entries_of(policy.node).get("deny"), {row.full_prefix for row in rows})
        for scope in scopes:
            config = Node({"deny": deny} if deny else {}, policy.node.origin)
            row = Row(id, policy.node.origin, scope, _DENY_PLUGIN, config)
            tree.plugins[row] = tree.loader.load(_DENY_PLUGIN)
    if policies:
        tree.final_check = partial(_enforce, policies, tree)


def _enforce(policies: list[Policy], tree: Tree) -> None:
    """Close the routes and agents that the policies do not list, and report each power that breaks a policy."""
    for registry in tree.registries.values():
        if registry.key == "subagents":
            registry.refusal = partial(_agent_refusal, policies, tree.seams["subagents"](registry, registry.scope))
    powers = [power for power in reach(tree) if power.gate != "denied"]
    closed: dict[str, str] = {}  # By a route's name, or by the pattern of the routes that a row adds later.
    reported = set[tuple[str, Origin]]()
    for policy in policies:
        for key, power, advice in _breaches(policy.config, powers, tree):
            where = f"the policy at {policy.origin(key)}"
            if key == "routes":
                closed.setdefault(power.target, f'{where} does not allow the route "{power.target}" {power.where}')
            origin = Origin(power.gate_origin if key == "routes" else power.origin)
            if (key != "routes" or power.gate == "unasked") and (where, origin) not in reported:
                reported.add((where, origin))
                tree.profile.problems.add(origin, f"{describe(power)}, which {where} does not allow. {advice}")
    claims = [name for name in closed if name.endswith("*")]
    for registry in tree.registries.values():
        if registry.key == "llm":
            registry.refusal = lambda route: closed.get(
                next((each for each in claims if route.startswith(each[:-1])), route)
            )


def _breaches(config: Config, powers: list[Power], tree: Tree) -> Iterator[tuple[str, Power, str]]:
    """Yield the key of the policy that a power breaks, the power, and advice."""
    hosts = [] if isinstance(config.network, bool) else [Power("network", host) for host in config.network]
    for power in powers:
        is_route = power.kind == "model" and power.through == "llm" and power.gate != "unknown"
        if is_route and config.routes is not None and (advice := _route_breach(power, config.routes, tree)):
            yield "routes", power, advice
        if config.confined and power.kind in ("command", "code") and power.confined is False:
            yield "confined", power, "Use a confined world, as with --patch sandbox."
        # The model directs programs and tools. It does not direct a row's own traffic, such as tracing.
        is_directed = power.kind == "network" and (power.confined is not None or power.tools)
        if is_directed and config.network is not True and not any(covers(host, power) for host in hosts):
            yield "network", power, "Use --patch sandbox." if power.confined is False else "Remove that line."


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
    if len({repr(plain(node)) for node in _values_given(tree.profile.rows[power.row], power)}) > 1:
        return f"A layer has changed the route's address. To allow that, the policy must say {power.target}@{address}."
    return None


def _values_given(row: Row, power: Power) -> Iterator[Node]:
    """Yield each value that a layer gave the power's setting."""
    for edit in row.edits if power.setting else ():
        node: Node | None = edit
        for key in setting_keys(power.setting):
            node = entries_of(node).get(str(key))
        if node and node.value is not None:
            yield node


def _agent_refusal(policies: list[Policy], subagents: Any, agent: str) -> str | None:
    """Refuse an agent that has a model and tools of its own, since routes and deny rules cannot hold inside it."""
    if agent not in subagents.routes or not (info := subagents.describe(agent)).concern or info.keeps_policy:
        return None
    for policy in policies:
        config = policy.config
        is_limited = config.agents is not None or config.routes is not None or any(config.deny.values())
        if is_limited and not any(fnmatchcase(agent, each) for each in config.agents or ()):
            origin = policy.origin("agents", "routes", "deny")
            return f'{agent} has a model and tools of its own, so the policy at {origin} must list it under "agents"'
    return None


def _find_flaws(node: Node, path: str = "policy") -> Iterator[tuple[Origin, str]]:
    """Find what would otherwise be read as no limit: a key with no value. Also name a policy's own keys."""
    for key, child in entries_of(node).items():
        if path == "policy" and key not in Config.model_fields:
            yield child.origin, f"a policy has no key {key!r}. {suggest(key, Config.model_fields)}"
        elif child.value is None:
            yield child.origin, f'"{path}.{key}" has no value. Give one, or remove the key. An empty list is [].'
        yield from _find_flaws(child, f"{path}.{key}")


def _with_prefixes(deny: Node | None, prefixes: set[str]) -> Node | None:
    """Repeat each rule for a tool under each prefix, since a layer could otherwise rename the tool."""
    tools = entries_of(deny).get("tool")
    if not (deny and tools and isinstance(tools.value, list)):
        return deny
    names = [rule for rule in tools.value if isinstance(rule.value, str)]
    more = [rule._replace(value=f"{prefix}{rule.value}") for prefix in sorted(prefixes - {""}) for rule in names]
    return deny._replace(value=entries_of(deny) | {"tool": tools._replace(value=[*tools.value, *more])})


def _package_pattern(entry: str, policy: Path) -> str:
    if "/" not in entry and not entry.endswith(".py"):
        return _normalise_package(entry)
    return os.path.realpath(policy.parent / os.path.expanduser(entry))


def _normalise_package(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()
