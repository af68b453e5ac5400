"""Checks for optional dependencies, and builds the command that installs packages."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable
from importlib import util

from seamline._util.errors import SeamlineError


def require_extra(extra: str, *modules: str, package: str = "seamline") -> None:
    """Check that `modules` are installed, without importing them. If not, raise with the install command."""
    if missing := [module for module in modules if not _is_installed(module)]:
        message = f"this needs {' and '.join(missing)}, from {package}[{extra}]."
        raise SeamlineError("MISSING_EXTRA", f"{message} Run: {install_command([f'{package}[{extra}]'])}")


def install_command(arguments: Iterable[str]) -> str:
    """Return `seamline plugins install`, with a full path if the `seamline` on PATH is another environment's."""
    own = os.path.join(os.path.dirname(sys.executable), "seamline")
    on_path = shutil.which("seamline")
    is_plain = not os.path.exists(own) or (on_path and os.path.samefile(on_path, own))
    return shlex.join(["seamline" if is_plain else own, "plugins", "install", *arguments])


def _is_installed(module: str) -> bool:
    package = module.rpartition(".")[0]
    return (not package or _is_installed(package)) and util.find_spec(module) is not None
