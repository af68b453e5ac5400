"""`seamline plugins new`: writes a new plugin package from the files in `templates`."""

import re
import shlex
import sys
from importlib import util
from pathlib import Path

from seamline._harness.flags import Flags
from seamline._kernel import packages
from seamline._kernel.profile.sources import known_profiles
from seamline._kernel.profile.yaml_nodes import entries_of
from seamline._util.errors import SeamlineError
from seamline._util.extras import install_command
from seamline._util.version import API_VERSION, __version__

TEMPLATES = Path(__file__).with_name("templates")
SEAMS = ("llm", "tools", "fs", "shell")
MAX_NAME_LENGTH = 40

_MORE_DEPENDENCIES = {"fs": ', "pathspec", "regex"'}
_TRIAL_ARGUMENTS = {
    "llm": '"Hello"',
    "llm-http": '--api-key KEY "Hello"  # Once the route in @name@.yaml leads to your server.',
    "tools": "--patch mock --set 'mock.replies=[{tool: @snake@_count, input: {text: a b c}}, Done.]' \"Count\"",
    "fs": "--patch mock --set 'mock.replies=[{tool: read, input: {path: notes.txt}}, Done.]' \"Read\"",
    "shell": "--patch mock --set 'mock.replies=[{tool: bash, input: {command: pwd}}, Done.]' --approve all \"Run\"",
}


def write(folder: Path, seam: str | None, is_http: bool) -> str:
    """Write the package, and return the steps that install, test and run it."""
    if not (seam := seam or ("llm" if is_http else None)):
        raise SeamlineError("USAGE", f"say what it provides, with --seam {'|'.join(SEAMS)}.")
    if is_http and seam != "llm":
        raise SeamlineError("USAGE", "--http is for a model behind HTTP, so it goes with --seam llm.")
    kind = "llm-http" if is_http else seam
    name = _check_name(folder.name)
    snake = name.replace("-", "_")
    module = f"seamline_{snake}"
    values = {"name": name, "snake": snake, "module": module, "seam": seam, "Class": snake.title().replace("_", "")}
    values |= {"SNAKE": snake.upper(), "api": str(API_VERSION), "version": __version__}
    values["needs"] = _MORE_DEPENDENCIES.get(seam, "")
    values["try"] = _fill(f"seamline --patch @name@ {_TRIAL_ARGUMENTS[kind]}", values)
    files = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        ".gitignore": "gitignore",
        f"{module}/__init__.py": f"{kind}/plugin.py",
        f"{module}/{name}.yaml": f"{kind}/profile.yaml",
        f"tests/test_{snake}.py": f"{kind}/test.py",
    }
    try:
        if folder.exists() and any(folder.iterdir()):
            raise SeamlineError("USAGE", f"{folder} is there already, and was left as it is. Choose another name.")
        for path, template in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(_fill((TEMPLATES / f"{template}.in").read_text("utf-8"), values), "utf-8")
    except OSError as error:
        message = f"cannot write {error.filename}: {error.strerror}. Choose another place."
        raise SeamlineError("STORAGE", message) from None
    steps = [
        shlex.join(["cd", str(folder)]),
        install_command(["-e", ".[test]"]),
        shlex.join([sys.executable, "-m", "pytest"]),
        values["try"],
    ]
    return "\n  ".join([f"Wrote {folder}. The plugin is {module}/__init__.py. To install, test and run it:", *steps])


def _check_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*", name) or len(name) > MAX_NAME_LENGTH:
        rule = f"up to {MAX_NAME_LENGTH} small letters, digits and hyphens, starting with a letter, such as acme-search"
        raise SeamlineError("USAGE", f'"{name}" cannot name a plugin. A name is {rule}.')
    module = f"seamline_{name.replace('-', '_')}"
    rows = Flags().read().rows
    routes = [route for row in rows.values() for route in entries_of(entries_of(row.config).get("routes"))]
    taken = {*packages.installed(packages.PLUGINS), *known_profiles(), *rows, *routes}
    if name in taken or util.find_spec(module):
        raise SeamlineError("USAGE", f'there is a plugin, profile, row or route called "{name}". Choose another name.')
    return name


def _fill(template: str, values: dict[str, str]) -> str:
    return re.sub(r"@(\w+)@", lambda found: values[found[1]], template)
