"""Disables whatever would make git run a program in a repository that a command has created.

The repository stays usable, and nothing is deleted. Each disabled file is renamed to end in ".disabled".
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git import config
from seamline_plugins.worlds.sandbox.linux.git.folder import OPERATION_FOLDERS
from seamline_plugins.worlds.sandbox.linux.git.objects import ORIGINAL
from seamline_plugins.worlds.sandbox.linux.git.runner import Git
from seamline_plugins.worlds.sandbox.policy import real_path

_STEPS = ("rebase-merge/git-rebase-todo", "sequencer/todo")
_OPTIONS = ("rebase-merge/strategy", "sequencer/opts", "rebase-apply/apply-opt")
MountSource = Callable[[Path], Path | None]  # Returns what the sandbox has mounted at a path.


def sanitize(git: Git, folder: Path, mount_source: MountSource) -> Iterator[str]:
    """Yield the name of each thing disabled. `folder` is the git folder, or a copy that will be moved there."""
    is_linked_worktree = folder.parent.name == "worktrees" and _read_unless_link(folder / "commondir") == b"../..\n"
    if os.path.lexists(folder / "commondir") and not is_linked_worktree:
        yield disable(folder / "commondir")
    for name in ("config", "config.worktree"):
        yield from _sanitize_config(git, folder / name)
    for name in ("hooks", "remotes", "branches", "modules", "worktrees", *OPERATION_FOLDERS):
        if os.path.islink(folder / name):
            yield disable(folder / name)
    for hook in sorted(folder.glob("hooks/*")):
        if re.fullmatch(r"(?i)[a-z4]+(-[a-z]+)+|update", hook.name) and (hook.is_symlink() or not hook.is_dir()):
            yield f"the hook {disable(hook)}"
    for name in (*_STEPS, *_OPTIONS):
        if os.path.lexists(path := folder / name):
            content = _read_unless_link(path)
            if content is None or (safe := remove_programs(name, content, b"")) != content:
                yield _replace(path, b"" if content is None else safe)
    _stop_borrowing(folder / "objects", mount_source)


def remove_programs(name: str, content: bytes, old: bytes) -> bytes:
    """Remove programs from the state of a rebase, which the user may continue. Keep the user's own, from `old`."""
    if name.endswith(_STEPS):
        users_steps, steps = old.split(b"\n"), content.split(b"\n")
        return b"\n".join(b"# " * bool(re.match(rb"\s*(x|exec)\b", s) and s not in users_steps) + s for s in steps)
    return old if name.endswith(_OPTIONS) and re.search(rb"/|--[ub]", content) else content


def resolve_gitfile(gitfile: Path) -> Path | None:
    """Return the git folder that a `.git` file or link points to."""
    with suppress(OSError, ValueError):
        if not os.path.isdir(gitfile):
            with nofollow.open_file(real_path(gitfile)) as file:
                if not (text := os.fsdecode(file.read(1 << 20))).startswith("gitdir: "):
                    return None
            gitfile = gitfile.parent / text.removeprefix("gitdir: ").rstrip("\r\n")
        return real_path(gitfile)
    return None


def disable(path: Path) -> str:
    aside = path.with_name(f"{path.name}.disabled")
    if os.path.lexists(aside):
        aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}.disabled")
    nofollow.rename(path, aside)
    return path.name


def _sanitize_config(git: Git, path: Path) -> Iterator[str]:
    if not os.path.lexists(path) or (path.is_dir() and not path.is_symlink()):
        return
    try:
        settings = config.parse(git, content) if (content := _read_unless_link(path)) is not None else None
    except OSError:
        settings = None
    if settings is None:
        yield _replace(path, b"")
        return
    safe = {key: each for key, each in settings.items() if config.is_harmless(key, each, is_new_repository=True)}
    if (tree := settings.get("core.worktree")) and resolve_gitfile(git.folder / tree[-1] / ".git") == git.folder:
        safe["core.worktree"] = tree  # A submodule has this.
    if safe != settings:
        _replace(path, config.serialize(safe))
        yield from (key for key in settings if key not in safe)


def _read_unless_link(path: Path) -> bytes | None:
    """Read a file. Return None for a symbolic or hard link, whose content can be changed through another name."""
    with suppress(OSError):
        if os.lstat(path).st_nlink == 1:
            return nofollow.read(path)
    return None


def _replace(path: Path, content: bytes) -> str:
    disable(path)
    nofollow.create(path, content)
    return path.name


def _stop_borrowing(objects: Path, mount_source: MountSource) -> None:
    """Copy the objects that a clone borrows from a mount, since that mount does not exist outside the sandbox."""
    lines = os.fsdecode(_read_unless_link(alternates := objects / "info/alternates") or b"").splitlines()
    mounts = [line for line in lines if line.startswith("/") and line.endswith(f"/{ORIGINAL}/objects")]
    lines = [line for line in lines if line not in mounts]
    for source in filter(None, (mount_source(Path(line)) for line in mounts)):
        for folder in (*source.glob("[0-9a-f][0-9a-f]"), source / "pack"):
            nofollow.copy_tree(folder, objects / folder.name)
        further = os.fsdecode(nofollow.read(source / "info/alternates")).splitlines()
        lines += [os.path.normpath(source / line) for line in further]
    if mounts:
        nofollow.remove(alternates)
        if others := "".join(f"{line}\n" for line in lines):
            nofollow.create(alternates, os.fsencode(others))
