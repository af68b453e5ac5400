"""Moves new objects from the sandbox's copy to the real git folder. Each is checked, and none is ever replaced."""

import errno
import hashlib
import os
import re
import shutil
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from seamline_plugins.worlds.sandbox.linux import nofollow
from seamline_plugins.worlds.sandbox.linux.git.folder import OBJECT_ID
from seamline_plugins.worlds.sandbox.linux.git.runner import Git, GitFailed

ORIGINAL = "original"  # The folder of a copy in which the real objects are mounted.
_CHUNK = 1 << 20


def carry(git: Git, copy: Path, also_to: Path | None = None) -> None:
    """What has been carried is removed from the copy, where git then finds it among the borrowed objects.

    `also_to` is the folder that the copy borrows from, if that is not the real one.
    Raises `OSError` if the disk is full.
    """

    def retire(*files: Path) -> None:
        for file in files:
            if also_to and not os.path.lexists(kept := also_to / file.relative_to(copy)):
                with suppress(OSError), nofollow.opened(file) as source, nofollow.opened(kept, "xb") as target:
                    shutil.copyfileobj(source, target)
            with suppress(PermissionError):  # A command may have made the copy read-only.
                nofollow.remove(file)

    for file in copy.glob("objects/[0-9a-f][0-9a-f]/*"):
        id, target = file.parent.name + file.name, git.folder / file.relative_to(copy)
        if OBJECT_ID.fullmatch(id) and _copy_checked(file, target, id, is_compressed=True):
            retire(file)
    for file in copy.glob("lfs/objects/??/??/*"):
        if re.fullmatch("[0-9a-f]{64}", file.name):  # It stays, since git-lfs may have nothing to borrow from.
            _copy_checked(file, git.folder / file.relative_to(copy), file.name, is_compressed=False)
    for index in copy.glob("objects/pack/pack-*.idx"):
        promised = ["--promisor"] if os.path.lexists(index.with_suffix(".promisor")) else []
        try:
            with nofollow.opened(index.with_suffix(".pack")) as pack:
                git("index-pack", "--stdin", *promised, input=pack)
        except OSError as error:  # It stays, and the refs that need it are refused.
            _raise_if_disk_is_full(error)
            continue
        retire(index.with_suffix(".pack"), index)
        for file in (*index.parent.glob(f"{index.stem}.*"), *index.parent.glob("multi-pack-index*")):
            nofollow.remove(file)


def kinds(git: Git, ids: Iterable[str]) -> dict[str, str]:
    """The type of each of these objects that exists."""
    lines = git.on_lines("cat-file", "--batch-check=%(objectname) %(objecttype)", lines=ids)
    return {id: kind for id, _, kind in (line.partition(" ") for line in lines) if kind != "missing"}


def complete(git: Git, ids: Collection[str], known: Collection[str]) -> set[str]:
    """Those of `ids` that lack nothing that they refer to. What `known` leads to is taken to be there."""
    try:
        if ids:
            arguments = "--objects", "--quiet", "--missing=allow-promisor", "--stdin"
            git.on_lines("rev-list", *arguments, lines=[*ids, *(f"^{id}" for id in known)])
        return set(ids)
    except GitFailed:
        each = list(ids)
        halves = (each[::2], each[1::2]) if len(each) > 1 else ()
        return {id for half in halves for id in complete(git, half, known)}


def unreachable(git: Git, ids: Collection[str], tips: Collection[str]) -> set[str]:
    """Those of `ids` that none of `tips` leads to."""
    if not (ids := set(ids).difference(tips)):
        return set()
    arguments = "--objects", "--ignore-missing", "--missing=allow-any", "--stdin"
    lines = git.on_lines("rev-list", *arguments, lines=[*ids, *(f"^{id}" for id in tips)])
    return ids.intersection(line.partition(" ")[0] for line in lines)


def without_parents(git: Git, ids: Iterable[str]) -> list[str]:
    """The commits among `ids` at which history really ends. Calling any other shallow would cut history off."""
    commits = [id for id, kind in kinds(git, filter(OBJECT_ID.fullmatch, ids)).items() if kind == "commit"]
    headers = {id: git("cat-file", "commit", id).partition(b"\n\n")[0].decode("latin-1") for id in commits}
    parents = {id: re.findall(r"(?m)^parent (\w+)$", header) for id, header in headers.items()}
    present = kinds(git, {parent for each in parents.values() for parent in each})
    return sorted(id for id in commits if not all(map(present.__contains__, parents[id])))


def _copy_checked(file: Path, target: Path, id: str, *, is_compressed: bool) -> bool:
    """Gives whether the file is dealt with. One whose content does not match its name is dropped."""
    if not os.path.lexists(target):
        draft = target.with_name(f"tmp_obj_{os.urandom(6).hex()}")
        try:
            with nofollow.opened(file) as source, nofollow.opened(draft, "xb") as copy:
                shutil.copyfileobj(source, copy)
                os.fchmod(copy.fileno(), os.fstat(copy.fileno()).st_mode & 0o444)
            if _digest(draft, "sha1" if len(id) == 40 else "sha256", is_compressed) == id:
                nofollow.rename(draft, target)
        except OSError as error:  # It stays, as a pack would.
            _raise_if_disk_is_full(error)
            return False
        finally:
            nofollow.remove(draft)
    return True


def _raise_if_disk_is_full(error: OSError) -> None:
    """By its text, since git gives no more than that."""
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        raise error


def _digest(path: Path, algorithm: str, is_compressed: bool) -> str | None:
    digest, inflater = hashlib.new(algorithm), zlib.decompressobj()
    with suppress(zlib.error), nofollow.opened(path) as file:
        if not is_compressed:
            while data := file.read(_CHUNK):
                digest.update(data)
            return digest.hexdigest()
        while not inflater.eof and (data := inflater.unconsumed_tail or file.read(_CHUNK)):
            digest.update(inflater.decompress(data, _CHUNK))
        digest.update(inflater.flush())
        if inflater.eof and not (inflater.unused_data or file.read(1)):
            return digest.hexdigest()
    return None
