"""The files that decide which programs git runs, so that they can be kept from a model."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from seamline.command_lines import script_files

_RUNS_A_PROGRAM = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy)|sequence\.editor|diff\.external|(alias|pager)\..*"
    r"|.*\.(clean|smudge|process|textconv|command|driver|cmd|helper|program|difffilter|uploadpack|receivepack)"
)


def trusted_git(is_writable: Callable[[Path], bool]) -> str | None:
    """A git to run outside any sandbox. It is none that the agent could have put on the PATH, as in `.venv/bin`."""
    programs = (shutil.which("git", path=folder) for folder in os.get_exec_path())
    paths = ((Path(each), Path(each).resolve()) for each in programs if each and os.path.isabs(each))
    return next((str(real) for named, real in paths if not (is_writable(named) or is_writable(real))), None)


def git_runs_from(folder: str | os.PathLike[str], git: str) -> list[Path]:
    """The config files, folders of hooks and scripts that git uses in `folder`. Some may not exist yet.

    This starts git twice, and only to read its config. Links are not followed, but what a hook runs is listed.
    """
    places = _output(git, folder, "rev-parse", "--show-toplevel", "--git-path", "hooks").splitlines()
    top, found = Path(places[0] if places else folder), [Path(folder, hooks) for hooks in places[1:]]
    fields = _output(git, top, "config", "--list", "--null", "--show-origin").split("\0")
    for origin, entry in zip(fields[::2], fields[1::2], strict=False):
        if origin.startswith("file:"):
            key, _, value = entry.partition("\n")
            found += _named_by(key.lower(), value, top / origin.removeprefix("file:"), top)
    hooks = [hook for each in found if os.path.isdir(each) for hook in each.glob("*") if hook.suffix != ".sample"]
    found += [path for hook in hooks for path in _run_by(hook, top)]
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in found))


def _run_by(hook: Path, top: Path) -> Iterator[Path]:
    """The file that a hook links to, and the scripts of the project that a shell hook calls."""
    if hook.is_symlink():
        yield Path(os.path.realpath(hook))
    with suppress(OSError):
        if hook.is_file() and hook.stat().st_size < 1 << 16:
            names = (
                re.sub(r"^(\$\(.*\)|\$\{?\w+\}?)/", "", name) for name in script_files(os.fsdecode(hook.read_bytes()))
            )
            yield from filter(os.path.isfile, (top / name for name in names if not name.startswith("/")))


def _named_by(key: str, value: str, config: Path, top: Path) -> Iterator[Path]:
    yield config
    if value and re.fullmatch(r"include(if\..*)?\.path", key):
        yield config.parent / os.path.expanduser(value)
    elif value and key == "core.hookspath":
        yield (hooks := top / os.path.expanduser(value))
        if hooks.name == "_":  # Husky's hooks there only call those of the folder above.
            yield hooks.parent
    elif _RUNS_A_PROGRAM.fullmatch(key):
        yield from filter(os.path.isfile, (top / os.path.expanduser(name) for name in script_files(value.lstrip("!"))))


def _output(git: str, folder: str | os.PathLike[str], *arguments: str) -> str:
    try:
        done = subprocess.run(
            [git, "-c", "safe.directory=*", *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):  # There is no git or no repository, or git cannot run there either.
        return ""
    return os.fsdecode(done.stdout)
