"""Checks for optional dependencies, and builds the commands that install packages."""

import json
import shlex
import sys
from collections.abc import Iterable
from importlib import metadata, util

from seamline._util.errors import SeamlineError


def require_extra(extra: str, *modules: str, package: str = "seamline") -> None:
    """Check that `modules` are installed, without importing them. If not, raise with the install command."""
    if missing := [module for module in modules if not _is_installed(module)]:
        command = install_command(requirement(metadata.distribution(package), f"[{extra}]"))
        message = f"this needs {' and '.join(missing)}, from {package}[{extra}]."
        raise SeamlineError("MISSING_EXTRA", f"{message} Run: {command}")


def requirement(package: metadata.Distribution, extra: str = "") -> list[str]:
    """Return the pip arguments that reinstall `package` from its original source."""
    if not (recorded := package.read_text("direct_url.json")):
        return [f"{package.name}{extra}=={package.version}"]
    source = json.loads(recorded)
    url = f"{vcs['vcs']}+{source['url']}@{vcs['commit_id']}" if (vcs := source.get("vcs_info")) else source["url"]
    url += f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return ["-e", url + extra] if source.get("dir_info", {}).get("editable") else [f"{package.name}{extra} @ {url}"]


def install_command(arguments: Iterable[str]) -> str:
    pip = [sys.executable, "-m", "pip", "install"]
    uv = ["uv", "pip", "install", "--python", sys.executable]
    return shlex.join([*(pip if util.find_spec("pip") else uv), *arguments])


def _is_installed(module: str) -> bool:
    package = module.rpartition(".")[0]
    return (not package or _is_installed(package)) and util.find_spec(module) is not None
