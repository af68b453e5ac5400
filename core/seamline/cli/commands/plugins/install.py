"""`seamline plugins install` and `remove`. pip or uv does the work, and a change that fails a check is undone."""

import os
import re
import shlex
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import TextIO

from packaging.specifiers import SpecifierSet

from seamline._harness.flags import Flags
from seamline._kernel import packages, requirements
from seamline._kernel.package_specs import SEAMLINE, Spec, SpecError, parse
from seamline._util.errors import CompositionError, SeamlineError, suggest
from seamline.cli.commands.plugins import uv_receipt
from seamline.cli.commands.plugins.environment import GROUPS, Environment
from seamline.cli.commands.plugins.installer import Installer, pipx_injected
from seamline.cli.commands.plugins.rollback import undone_on_failure
from seamline.text import inert

Installed = list[tuple[Spec, metadata.Distribution]]
_KEEPS_SEAMLINE = "This command never replaces Seamline. To upgrade Seamline, use the program that installed it."


def install_specs(texts: Sequence[str], editables: Sequence[str], out: TextIO) -> None:
    """Install the packages that the user named. Each must have something for Seamline."""
    given = [*(_parse(text, False) for text in texts), *(_parse(text, True) for text in editables)]
    for spec in given:
        if not spec.applies:
            print(inert(f"Skipped {spec}, because its marker leaves this machine out."), file=out)
    if not (specs := [spec for spec in given if spec.applies]):
        return
    for spec in specs:
        if spec.path and not os.path.exists(spec.path):
            raise SeamlineError("USAGE", f"there is no file or folder {spec.path}. Check the path.")
    installer = Installer()
    with undone_on_failure(installer.sites):
        before = Environment()
        installed = _install(specs, installer, before)
        for _, package in installed:
            if not package.entry_points.groups & GROUPS.keys():
                advice = "Check the name. For a library that a plugin file imports, list it in a profile's requires."
                raise SeamlineError("INSTALL", f"{package.name} has no Seamline plugin, profile or command. {advice}")
        uv_receipt.add(installed)
    _finish(installed, before, out)


def install_required(flags: Flags, out: TextIO) -> None:
    """Install what a profile requires. A required package may bring a profile that requires more."""
    if not (specs := _left_to_install(flags)):
        print("Everything that the profile requires is installed.", file=out)
        return
    installer = Installer()
    with undone_on_failure(installer.sites):
        before = Environment()
        installed: Installed = []
        while specs:
            installed += _install(specs, installer, before)
            specs = _left_to_install(flags)
            tried = {spec for spec, _ in installed}
            if specs and tried.issuperset(specs):
                unmet = " and ".join(str(spec) for spec in specs if spec.why_unmet())
                raise SeamlineError("INSTALL", f"{unmet} cannot be installed with the rest. Change the requires.")
        installed = [(spec, package) for spec, _ in installed if (package := spec.find())]  # A round may replace one.
        uv_receipt.add(installed)
    _finish(installed, before, out)


def remove(texts: Sequence[str], out: TextIO) -> None:
    """Uninstall packages. One that is gone already is only taken out of the records."""
    if not all(re.fullmatch(r"\w[\w.-]*", text) for text in texts):
        raise SeamlineError("USAGE", 'give only the name of each package, as "seamline plugins list" shows it.')
    names = list(dict.fromkeys(map(packages.normalize, texts)))
    installer, before = Installer(), Environment()
    for name in names:
        _check_removable(name, names, before, installer)
    with undone_on_failure(installer.sites):
        if present := [name for name in names if name in before.versions]:
            installer.remove(present)
        uv_receipt.remove(names)
    packages.forget(names)
    for name in names:
        print(inert(f"Removed {name} {before.versions.get(name, 'from the record of packages')}."), file=out)


def _parse(text: str, is_editable: bool) -> Spec:
    try:
        spec = parse(os.path.join(".", text) if is_editable and ":" not in text else text, Path.cwd())
    except SpecError as error:
        raise SeamlineError("USAGE", str(error)) from None
    if is_editable and not os.path.isdir(spec.path):
        raise SeamlineError("USAGE", "--editable takes the folder of a package.")
    if spec.name == SEAMLINE and (spec.url or spec.mismatch()):
        raise SeamlineError("USAGE", f"Seamline {metadata.version(SEAMLINE)} is running. {_KEEPS_SEAMLINE}")
    if spec.name == text and os.path.exists(f"{text}/pyproject.toml"):  # An index may have a stranger's package.
        advice = f"For the folder, write ./{text}. For the package in the index, add a version, as in '{text}>=1'."
        raise SeamlineError("USAGE", f'"{text}" is both a name and a folder. {advice}')
    return spec._replace(is_editable=is_editable)


def _left_to_install(flags: Flags) -> list[Spec]:
    """Return the unmet requirements, with the met version ranges so that the installer keeps to those too."""
    profile = flags.read()
    specs = requirements.installable(requirements.parse_all(profile), profile)
    is_met = not any(spec.why_unmet() for spec in specs)
    # A profile that is not found may be in one of the packages. Any other problem stops the install.
    if len(profile.problems) > (0 if is_met else len(profile.sources.unknown)):
        raise CompositionError(profile.problems.lines())
    return [] if is_met else [spec for spec in specs if not spec.url or spec.why_unmet()]


def _install(specs: Sequence[Spec], installer: Installer, before: Environment) -> Installed:
    """Run the installer, and raise unless the packages arrived and nothing else broke."""
    installer.install([_keep_installed(spec) for spec in specs])
    after = Environment(before.extras)
    if SEAMLINE in after.changed_since(before):
        raise SeamlineError("INSTALL", f"this would replace the running Seamline. {_KEEPS_SEAMLINE}")
    if faults := sorted(after.faults - before.faults):
        advice = "Choose another version, or first remove the package that is in the way."
        raise SeamlineError("INSTALL", f"this would break the environment: {'; '.join(faults)}. {advice}")
    for spec in specs:
        if reason := spec.why_unmet():
            raise SeamlineError("INSTALL", f"{spec} is not met after the install: {reason}. Check how it is written.")
    return [(spec, package) for spec in specs if (package := spec.find())]


def _keep_installed(spec: Spec) -> Spec:
    """Pin a package that came from a path or a URL, so that adding an extra never fetches its name from an index."""
    package = spec.find() if spec.name and not spec.mismatch() else None
    if package and (spec.name == SEAMLINE or (not spec.url and packages.direct_url(package))):
        return spec._replace(versions=SpecifierSet(f"=={package.version}"), url="")
    return spec


def _finish(installed: Installed, before: Environment, out: TextIO) -> None:
    changed = Environment(before.extras).changed_since(before)
    for spec, package in {packages.normalize(package.name): (spec, package) for spec, package in installed}.values():
        entries = [entry for entry in package.entry_points if entry.group in GROUPS]
        name = packages.normalize(package.name)
        extras = f"[{','.join(sorted(spec.extras))}]" if spec.extras else ""
        if name in changed or (extras and changed):
            print(inert(f"Installed {package.name}{extras} {package.version}."), file=out)
        else:
            print(inert(f"{package.name}{extras} {package.version} is already installed."), file=out)
        if name != SEAMLINE:
            out.writelines(inert(f"  {GROUPS[entry.group]:8} {entry.name}") + "\n" for entry in entries)
            packages.remember(entries)


def _check_removable(name: str, names: Sequence[str], environment: Environment, installer: Installer) -> None:
    if name == SEAMLINE:
        raise SeamlineError("USAGE", "that is Seamline itself. To remove it, use the program that installed it.")
    if name not in environment.versions and name not in {*packages.recorded(), *uv_receipt.names()}:
        entries = (entry for group in GROUPS for found in packages.installed(group).values() for entry in found)
        owners = {entry.name: entry.dist.name for entry in entries if entry.dist and entry.dist.name != SEAMLINE}
        advice = f"That is part of the package {owners[name]}." if name in owners else suggest(name, owners.values())
        raise SeamlineError("USAGE", f'no package named "{name}" is installed. {advice}')
    if users := [user for user in environment.users_of(name) if user not in names]:
        advice = "It cannot be removed." if users == [SEAMLINE] else "Remove them together, or keep it."
        raise SeamlineError("USAGE", f"{name} is needed by {' and '.join(users)}. {advice}")
    if name in pipx_injected():
        command = shlex.join(["pipx", "uninject", Path(sys.prefix).name, name])
        raise SeamlineError("INSTALL", f"pipx added {name}, and keeps its own record of it. Run: {command}")
    if name in environment.versions and not installer.manages(name):
        raise SeamlineError("INSTALL", f"{name} is outside this environment. Remove it where it is, as on PYTHONPATH.")
