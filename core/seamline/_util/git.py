"""Runs git to read a repository, and finds the files that decide which programs git runs."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from seamline._util.shell_lines import script_files

Setting = tuple[str, str, str]  # The origin, such as "file:.git/config", the key and the value.

_RUNS_A_PROGRAM = re.compile(
    r"core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy)|sequence\.editor|diff\.external|(alias|pager)\..*"
    r"|.*\.(clean|smudge|process|textconv|command|driver|cmd|helper|program|difffilter|uploadpack|receivepack)"
)


def find_trusted_git(is_writable: Callable[[Path], bool]) -> str | None:
    """Return a git that is safe to run outside a sandbox. Skip any that the agent could write, as in `.venv/bin`."""
    programs = (shutil.which("git", path=folder) for folder in os.get_exec_path())
    paths = ((Path(each), Path(each).resolve()) for each in programs if each and os.path.isabs(each))
    return next((str(real) for named, real in paths if not (is_writable(named) or is_writable(real))), None)


def run_git(
    git: str, cwd: Path | str, *args: str, input: bytes = b"", env: Mapping[str, str] | None = None, timeout: float = 10
) -> bytes:
    """Return what git prints before the timeout. A failure is not an error, since there may be no repository."""
    command = [git, "-c", "safe.directory=*", *args]
    try:
        return subprocess.run(command, cwd=cwd, env=env, input=input, capture_output=True, timeout=timeout).stdout
    except subprocess.TimeoutExpired as error:
        return error.stdout or b""
    except OSError:
        return b""


def read_config(git: str, folder: Path) -> tuple[Setting, ...]:
    """Return every setting that applies in `folder`, in the order in which git reads them."""
    fields = os.fsdecode(run_git(git, folder, "config", "--list", "--null", "--show-origin")).split("\0")
    return tuple(
        (origin, *entry.partition("\n")[::2]) for origin, entry in zip(fields[::2], fields[1::2], strict=False)
    )


def paths_run_by_git(folder: Path, git: str) -> list[Path]:
    """Return the config files, hook folders and scripts that git uses in `folder`. Some may not exist yet.

    Links are not resolved, but the target of a linked hook is listed too.
    """
    settings = read_config(git, folder)
    top, found = folder, list[Path]()
    repositories = tuple(each for each in (folder, *folder.parents) if os.path.exists(each / ".git/config"))
    with suppress(ValueError):
        top, hooks = _locate_top_and_hooks(git, folder, (settings, repositories))
        found += hooks
    for origin, key, value in settings if top == folder else read_config(git, top):
        if origin.startswith("file:"):
            found += _paths_in_setting(key.lower(), value, top / origin.removeprefix("file:"), top)
    scripts = [hook for each in found if os.path.isdir(each) for hook in each.glob("*") if hook.suffix != ".sample"]
    found += [path for hook in scripts for path in _paths_run_by_hook(hook, top)]
    return list(dict.fromkeys(Path(os.path.abspath(path)) for path in found))


@lru_cache(256)
def _locate_top_and_hooks(git: str, folder: Path, cache_key: object) -> tuple[Path, list[Path]]:
    """Return the work tree's root and the hooks folder, or raise `ValueError` if there is no work tree.

    The cache saves each later write a second start of git. `cache_key` holds everything that the answer depends on.
    """
    top, *hooks = os.fsdecode(run_git(git, folder, "rev-parse", "--show-toplevel", "--git-path", "hooks")).splitlines()
    return Path(top), [folder / each for each in hooks]


def _paths_run_by_hook(hook: Path, top: Path) -> Iterator[Path]:
    """Yield the file that a hook links to, and the project's scripts that a shell hook calls."""
    if hook.is_symlink():
        yield Path(os.path.realpath(hook))
    with suppress(OSError):
        if hook.is_file() and hook.stat().st_size < 1 << 16:
            scripts = script_files(os.fsdecode(hook.read_bytes()))
            names = (re.sub(r"^(\$\(.*\)|\$\{?\w+\}?)/", "", name) for name in scripts)
            yield from filter(os.path.isfile, (top / name for name in names if not name.startswith("/")))


def _paths_in_setting(key: str, value: str, config: Path, top: Path) -> Iterator[Path]:
    yield config
    if value and re.fullmatch(r"include(if\..*)?\.path", key):
        yield config.parent / os.path.expanduser(value)
    elif value and key == "core.hookspath":
        yield (hooks := top / os.path.expanduser(value))
        if hooks.name == "_":  # Husky's hooks in this folder only call the hooks in the folder above.
            yield hooks.parent
    elif _RUNS_A_PROGRAM.fullmatch(key):
        yield from filter(os.path.isfile, (top / os.path.expanduser(name) for name in script_files(value.lstrip("!"))))
