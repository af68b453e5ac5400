import json
import shlex
import sys
from importlib import metadata, util

from seamline.errors import SeamlineError


def require_extra(extra: str, *modules: str, package: str = "seamline") -> None:
    """Fail with the command that installs `package[extra]`, unless `modules` can be imported. Imports none of them."""
    if missing := [module for module in modules if not _is_installed(module)]:
        requirement = f"{package}[{extra}]"
        if recorded := metadata.distribution(package).read_text("direct_url.json"):
            source = json.loads(recorded)
            requirement += f" @ {'git+' * ('vcs_info' in source)}{source['url']}"
        pip = [sys.executable, "-m", "pip", "install"]
        uv = ["uv", "pip", "install", "--python", sys.executable]
        command = shlex.join([*(pip if util.find_spec("pip") else uv), requirement])
        raise SeamlineError("MISSING_EXTRA", f"{' and '.join(missing)} must be installed for this. Run: {command}")


def _is_installed(module: str) -> bool:
    package = module.rpartition(".")[0]
    return (not package or _is_installed(package)) and util.find_spec(module) is not None
