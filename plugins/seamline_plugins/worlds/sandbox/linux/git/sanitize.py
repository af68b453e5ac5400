"""Takes out of a repository that a command has made whatever would make git run a program. It stays usable.

Nothing is deleted: what is taken out stays beside its old place, under a name that ends in ".disabled".
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git import config
from seamline_plugins.worlds.sandbox.linux.git.objects import ORIGINAL
from seamline_plugins.worlds.sandbox.linux.git.runner import Git

OPERATION = r"(rebase-merge|rebase-apply|sequencer)/(?!commondir$)[^/]+"  # The state of a rebase or a cherry-pick.
_STEPS = ("rebase-merge/git-rebase-todo", "sequencer/todo")
_OPTIONS = ("rebase-merge/strategy", "sequencer/opts", "rebase-apply/apply-opt")
Borrowed = Callable[[Path], Path | None]  # What the sandbox has mounted at a path.


def disarm(git: Git, folder: Path, borrowed: Borrowed) -> Iterator[str]:
    """Gives what it has disabled. `folder` is the git folder, or a copy that is about to be moved there."""
    is_linked_worktree = folder.parent.name == "worktrees" and _plain(folder / "commondir") == b"../..\n"
    if os.path.lexists(folder / "commondir") and not is_linked_worktree:
        yield set_aside(folder / "commondir")
    for name in ("config", "config.worktree"):
        yield from _disarm_config(git, folder / name)
    for name in ("hooks", "remotes", "branches", "modules", "worktrees", "rebase-merge", "rebase-apply", "sequencer"):
        if os.path.islink(folder / name):
            yield set_aside(folder / name)
    for hook in sorted(folder.glob("hooks/*")):
        if re.fullmatch(r"(?i)[a-z4]+(-[a-z]+)+|update", hook.name) and (hook.is_symlink() or not hook.is_dir()):
            yield f"the hook {set_aside(hook)}"
    for name in (*_STEPS, *_OPTIONS):
        if os.path.lexists(path := folder / name):
            content = _plain(path)
            if content is None or (safe := without_programs(name, content, b"")) != content:
                yield _replace(path, b"" if content is None else safe)
    _stop_borrowing(folder / "objects", borrowed)


def without_programs(name: str, content: bytes, old: bytes) -> bytes:
    """For the state of a rebase, which the user may continue. What `old` has is the user's own."""
    if name.endswith(_STEPS):
        theirs, steps = old.split(b"\n"), content.split(b"\n")
        return b"\n".join(b"# " * bool(re.match(rb"\s*(x|exec)\b", s) and s not in theirs) + s for s in steps)
    return old if name.endswith(_OPTIONS) and re.search(rb"/|--[ub]", content) else content


def target_of(gitfile: Path) -> Path | None:
    """The git folder that a `.git` file or link leads to."""
    with suppress(OSError, ValueError):
        if not os.path.isdir(gitfile):
            with nofollow.opened(Path(os.path.realpath(gitfile))) as file:
                if not (text := os.fsdecode(file.read(1 << 20))).startswith("gitdir: "):
                    return None
            gitfile = gitfile.parent / text.removeprefix("gitdir: ").rstrip("\r\n")
        return Path(os.path.realpath(gitfile))
    return None


def set_aside(path: Path) -> str:
    aside = path.with_name(f"{path.name}.disabled")
    if os.path.lexists(aside):
        aside = path.with_name(f"{path.name}.{os.urandom(4).hex()}.disabled")
    nofollow.rename(path, aside)
    return path.name


def _disarm_config(git: Git, path: Path) -> Iterator[str]:
    if not os.path.lexists(path) or (path.is_dir() and not path.is_symlink()):
        return
    try:
        settings = config.parse(git, content) if (content := _plain(path)) is not None else None
    except OSError:
        settings = None
    if settings is None:
        yield _replace(path, b"")
        return
    safe = {key: each for key, each in settings.items() if config.is_harmless(key, each, is_new_repository=True)}
    if (tree := settings.get("core.worktree")) and target_of(git.folder / tree[-1] / ".git") == git.folder:
        safe["core.worktree"] = tree  # A submodule has this.
    if safe != settings:
        _replace(path, config.written(safe))
        yield from (key for key in settings if key not in safe)


def _plain(path: Path) -> bytes | None:
    """None for a link of either kind, since its content could be changed under its other name."""
    with suppress(OSError):
        if os.lstat(path).st_nlink == 1:
            return nofollow.read(path)
    return None


def _replace(path: Path, content: bytes) -> str:
    set_aside(path)
    with nofollow.opened(path, "xb") as file:
        file.write(content)
    return path.name


def _stop_borrowing(objects: Path, borrowed: Borrowed) -> None:
    """A clone of a repository in the sandbox borrows objects from a mount that does not exist outside."""
    lines = os.fsdecode(_plain(alternates := objects / "info/alternates") or b"").splitlines()
    mounts = [line for line in lines if line.startswith("/") and line.endswith(f"/{ORIGINAL}/objects")]
    lines = [line for line in lines if line not in mounts]
    for source in filter(None, (borrowed(Path(line)) for line in mounts)):
        for folder in (*source.glob("[0-9a-f][0-9a-f]"), source / "pack"):
            nofollow.copy_tree(folder, objects / folder.name)
        further = os.fsdecode(nofollow.read(source / "info/alternates")).splitlines()
        lines += [os.path.normpath(source / line) for line in further]
    if mounts:
        nofollow.remove(alternates)
        if others := "".join(f"{line}\n" for line in lines):
            with nofollow.opened(alternates, "xb") as file:
                file.write(os.fsencode(others))
