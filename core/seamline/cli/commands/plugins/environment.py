"""A reading of the installed packages, which shows what an install or a removal has changed or broken."""

from collections.abc import Iterator
from importlib import metadata

from seamline._kernel.package_specs import SEAMLINE, Spec, dependencies, extras_of
from seamline._kernel.packages import PLUGINS, PROFILES, installed, normalize

GROUPS = {PLUGINS: "plugin", PROFILES: "profile", "seamline.commands": "command"}


class Environment:
    """The packages at one moment. Everything is read at once, because the files are about to change."""

    def __init__(self, extras: frozenset[str] | None = None) -> None:
        packages = {normalize(each.name): each for each in reversed([*metadata.distributions()]) if each.name}
        self.versions = {name: package.version for name, package in packages.items()}
        self.records = {name: package.read_text("RECORD") for name, package in packages.items()}
        # No installer records which extras were chosen. An extra of Seamline's counts as chosen if it is complete.
        complete = (each for each in extras_of(packages[SEAMLINE]) if not Spec(SEAMLINE, frozenset([each])).why_unmet())
        self.extras = frozenset(complete) if extras is None else extras
        self.needs = {name: [*dependencies(package)] for name, package in packages.items()}
        self.needs[SEAMLINE] = [*dependencies(packages[SEAMLINE], self.extras)]
        self.faults = {*self._unmet_needs(), *_repeated_names()}

    def changed_since(self, before: "Environment") -> list[str]:
        return sorted(name for name in self.versions if self.records[name] != before.records.get(name, ""))

    def users_of(self, name: str) -> list[str]:
        """Return the packages that need this package. Seamline counts even if it needs the package indirectly."""
        reached = [SEAMLINE]
        for user in reached:
            reached += {spec.name for spec in self.needs.get(user, [])} - {*reached}
        if name in reached:
            return [SEAMLINE]
        return sorted(user for user, needs in self.needs.items() if any(spec.name == name for spec in needs))

    def _unmet_needs(self) -> Iterator[str]:
        for name, needs in self.needs.items():
            yield from (f"{name} needs {spec}, but {reason}" for spec in needs if (reason := spec.why_unmet()))


def _repeated_names() -> Iterator[str]:
    for group, kind in GROUPS.items():
        for name, entries in installed(group).items():
            if len(entries) > 1:
                owners = " and ".join(sorted(entry.dist.name for entry in entries if entry.dist))
                yield f'{owners} each have a {kind} named "{name}"'
