"""Enforces a policy's `packages`, before a plugin is imported."""

import os
import sys
from fnmatch import fnmatchcase
from importlib import metadata

from seamline._harness.policy.files import Policy
from seamline._kernel import packages
from seamline._kernel.plugins import Loader
from seamline._util.errors import SeamlineError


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
    if packages.is_own_module(module_name):
        return "seamline"
    top = module_name.partition(".")[0]
    file = getattr(module, "__file__", None) or getattr(sys.modules.get(module_name), "__file__", None)
    return next(iter(metadata.packages_distributions().get(top, ())), os.path.abspath(file) if file else name)


def import_refusal(source: str, policies: list[Policy] | None) -> str | None:
    """Return why code from a package or a file may not be imported, or None."""
    if source == "seamline":
        return None
    if policies is None:
        return "its plugin was not imported, since a policy has a mistake."
    name = os.path.realpath(source) if source.startswith("/") else packages.normalize(source)
    for policy in policies:
        patterns = policy.config.packages
        same_form = (each for each in patterns or () if each.startswith("/") == name.startswith("/") or each == "*")
        if patterns is not None and not any(fnmatchcase(name, each) for each in same_form):
            return f"{source} was not imported, since the policy at {policy.origin('packages')} does not list it."
    return None
