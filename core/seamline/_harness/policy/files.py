"""Reads and validates policy files."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from seamline._kernel import packages
from seamline._kernel.plugins import PluginConfig
from seamline._kernel.profile import settings
from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.yaml_nodes import MAX_BYTES, Node, Origin, entries_of, parse
from seamline._util.errors import suggest
from seamline._util.hosts import NetworkSetting
from seamline._util.secrets import Secrets

HOST = r"(\*\.)?[\w-]+(\.[\w-]+)*(:\d+)?"


def _validate_route(text: str) -> str:
    if not re.fullmatch(rf"[^/@\s]+(@(http://)?{HOST})?", text):
        raise ValueError("this is the name of a route, with no model. To fix its host too, write corp@llm.example.com")
    return text


class Config(PluginConfig):
    confined: bool = False
    network: NetworkSetting = True
    proxy_resolves: bool = False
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


def read_policies(
    files: Sequence[tuple[str, str]], profile: Profile, secrets: Secrets, locate: Callable[[Path], Path] = Path
) -> list[Policy] | None:
    """Read each file, which is paired with what named it. If one is bad, add to the problems and return None."""
    before, policies, sources = len(profile.problems), [], profile.sources
    for file, named_by in {sources.folder / os.path.expanduser(file): named_by for file, named_by in files}.items():
        sources.named.append(file)
        label = sources.label(Path(os.path.normpath(file)))
        sources.policies[label] = f"--policy {label}" if named_by == "--policy" else label, os.path.realpath(file)
        known = len(profile.problems)
        try:
            with locate(file).open("rb") as stream:
                node = parse(stream.read(MAX_BYTES + 1), label, profile.problems)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            profile.problems.add(Origin(named_by), f"cannot read the policy {label}: {cause}. Check the path.")
            continue
        if node is None:  # A failed copy leaves an empty file, which must not lift every limit.
            if len(profile.problems) == known:
                profile.problems.add(Origin(label), "this policy is empty. For a policy with no limits, write {}.")
        elif not isinstance(node.value, dict):
            profile.problems.add(node.origin, 'a policy is a mapping, with lines such as "confined: true".')
        elif not (flaws := list(_find_flaws(node))):
            config = settings.validate(Row("policy", node.origin), node, Config, profile, secrets)
            if isinstance(config, Config):
                config.packages = config.packages and [_package_pattern(each, file) for each in config.packages]
                policies.append(Policy(config, node))
        else:
            profile.problems.update(dict.fromkeys(flaws))
    return policies if len(profile.problems) == before else None


def _find_flaws(node: Node, path: str = "policy") -> Iterator[tuple[Origin, str]]:
    """Find what would otherwise be read as no limit: a key with no value. Also name a policy's own keys."""
    for key, child in entries_of(node).items():
        if path == "policy" and key not in Config.model_fields:
            yield child.origin, f"a policy has no key {key!r}. {suggest(key, Config.model_fields)}"
        elif child.value is None:
            yield child.origin, f'"{path}.{key}" has no value. Give one, or remove the key. An empty list is [].'
        yield from _find_flaws(child, f"{path}.{key}")


def _package_pattern(entry: str, policy: Path) -> str:
    if "/" not in entry and not entry.endswith(".py"):
        return packages.normalize(entry)
    return os.path.realpath(policy.parent / os.path.expanduser(entry))
