"""Checks the packages that a profile lists under `requires`. Nothing is installed or imported."""

from importlib import metadata

from seamline._kernel.profile.rows import Profile
from seamline._kernel.profile.sources import text_of


def check(profile: Profile) -> None:
    """Add a problem for each requirement that the installed packages do not meet."""
    for node in profile.sources.requires:
        from packaging.requirements import Requirement

        wanted = Requirement(text_of(node, "requires", profile.problems))
        if not any(wanted.specifier.contains(each.version) for each in metadata.distributions(name=wanted.name)):
            profile.problems.add(node.origin, f"{wanted} is not installed. Run: seamline plugins install")
