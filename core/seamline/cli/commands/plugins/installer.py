"""Runs pip or uv on the environment that Seamline is installed in."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from contextlib import suppress
from importlib import invalidate_caches, metadata, util
from pathlib import Path
from urllib.parse import unquote, urlsplit

from seamline._kernel.package_specs import SEAMLINE, Spec
from seamline._kernel.packages import normalize, without_login
from seamline._util.errors import SeamlineError
from seamline._util.secrets import Secrets
from seamline.cli.commands.plugins import uv_receipt
from seamline.text import inert

_OWN_ENVIRONMENT = "Install Seamline in an environment of your own, with uv tool install, pipx or python -m venv."
# These outrank a setting of the user's that would make pip fetch a package named seamline, or install elsewhere.
_FIXED = {"PIP_UPGRADE": "0", "PIP_FORCE_REINSTALL": "0", "PIP_IGNORE_INSTALLED": "0", "PIP_USER": "0"}


class Installer:
    """pip or uv. Creating it raises if Seamline may not change this environment."""

    def __init__(self) -> None:
        self.sites = list(dict.fromkeys(Path(sysconfig.get_path(kind)).resolve() for kind in ("purelib", "platlib")))
        self._check_environment()
        uv, has_pip = shutil.which("uv"), util.find_spec("pip") is not None
        # The program that installed Seamline is the one that has the user's index settings.
        prefers_uv = (metadata.distribution(SEAMLINE).read_text("INSTALLER") or "").strip() == "uv"
        self._is_uv = bool(uv and (prefers_uv or not has_pip))
        if uv and self._is_uv:
            # Without --project, a uv.toml in the working directory could choose the index.
            self._command = [uv, "--project", sys.prefix, "pip"]
        elif has_pip:
            self._command = [sys.executable, "-P", "-m", "pip"]  # Without -P, a pip.py in the folder would run.
        elif pip := shutil.which("pip3") or shutil.which("pip"):
            self._command = [pip, "--python", sys.executable]
        else:
            message = f"{sys.prefix} has no pip, and neither uv nor pip is on PATH. Install uv, or put it on PATH."
            raise SeamlineError("INSTALL", message)

    def install(self, specs: Sequence[Spec]) -> None:
        """Install the packages, and keep the running Seamline."""
        # With this pin the installer takes the installed Seamline, and fails if a package needs another version.
        running = f"{SEAMLINE}=={metadata.version(SEAMLINE)}"
        if self._is_uv:
            no_index = ["--no-index"] if uv_receipt.has_no_index() else []
            flags = ["--python", sys.executable, "--no-upgrade", "--no-reinstall", "--no-exact", *no_index]
            self._run(["install", *flags, running, *_arguments(specs)], specs)
            return
        before = {spec: _record(spec) for spec in specs if spec.url}
        install = ["install", "--target="]  # With a target in its settings, pip would ignore the installed Seamline.
        self._run([*install, running, *_arguments(specs)], specs)
        # pip keeps an installed package of the same version, even if the wheel or the commit is another.
        if kept := [spec for spec, record in before.items() if _record(spec) == record]:
            self._run([*install, "--force-reinstall", "--no-deps", *_arguments(kept)], kept)

    def remove(self, names: Sequence[str]) -> None:
        self._run(["uninstall", *(["--python", sys.executable] if self._is_uv else ["--yes"]), *names], [])

    def manages(self, name: str) -> bool:
        """Tell whether the package is in this environment's own folders, and not only on Python's path."""
        return any(metadata.distributions(name=name, path=list(map(str, self.sites))))

    def _check_environment(self) -> None:
        if sys.prefix == sys.base_prefix and Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists():
            cause = f"another package manager controls {sys.executable} (it is externally managed)"
        elif not self.manages(SEAMLINE):
            cause = f"Seamline is not installed in {self.sites[0]}, where this Python's packages go"
        elif Path(sys.prefix).resolve().parent.name.startswith("archive-v"):
            cause = "this is a temporary environment in uv's cache"
        elif not os.access(self.sites[0], os.W_OK):
            cause = f"{self.sites[0]} is read-only for this user"
        else:
            return
        raise SeamlineError("INSTALL", f"cannot change the packages, because {cause}. {_OWN_ENVIRONMENT}")

    def _run(self, arguments: list[str], specs: Sequence[Spec]) -> None:
        """Run the installer, and pass its output on to stderr without the credentials of any URL."""
        secrets = _credentials(specs)
        # A wrapped line could split a credential, and a prompt would not get through the pipe.
        env = uv_receipt.index_variables() | dict(os.environ) | _FIXED | {"UV_NO_WRAP": "1", "PIP_NO_INPUT": "1"}
        with subprocess.Popen(
            [*self._command, *arguments],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                for line in process.stdout or ():
                    if not line.startswith("Requirement already satisfied"):
                        print(inert(secrets.masked(without_login(line.rstrip()))), file=sys.stderr)
            except BaseException:
                process.kill()  # It must write nothing more during the rollback.
                process.wait()
                raise
        invalidate_caches()
        if process.returncode:
            program = "uv" if self._is_uv else "pip"
            raise SeamlineError("INSTALL", f"{program} could not {arguments[0]} the packages. Its reason is above.")


def pipx_injected() -> set[str]:
    """Return the packages that `pipx inject` added. pipx would bring them back unless it removes them itself."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads(Path(sys.prefix, "pipx_metadata.json").read_bytes())
        return set(map(normalize, record["injected_packages"]))
    return set()


def _arguments(specs: Sequence[Spec]) -> list[str]:
    return [word for spec in specs for word in (["-e", spec.argument()] if spec.is_editable else [spec.argument()])]


def _record(spec: Spec) -> str | None:
    return package.read_text("RECORD") if (package := spec.find()) else None


def _credentials(specs: Sequence[Spec]) -> Secrets:
    """Collect the URLs' passwords and tokens, because git or a server may repeat one outside its URL."""
    urls = [urlsplit(spec.url) for spec in specs if "ssh" not in spec.url.partition(":")[0]]
    values = filter(None, (url.password or url.username for url in urls))
    return Secrets({f"CREDENTIAL_{number}": unquote(value) for number, value in enumerate(values, 1)})
