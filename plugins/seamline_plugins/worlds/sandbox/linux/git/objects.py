"""Exports new objects from the sandbox's copy to the real git folder. Each is verified, and none is ever replaced."""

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
from seamline_plugins.worlds.sandbox.linux.git.runner import Git, GitError

ORIGINAL = "original"  # The folder of a copy in which the real objects are mounted.
_CHUNK = 1 << 20


def export(git: Git, copy: Path, also_to: Path | None = None) -> None:
    """Move new objects to the real folder, from which the copy then borrows them. Raise `OSError` on a full disk.

    If the copy borrows from another folder, pass that folder as `also_to`.
    """

    def remove_from_copy(*files: Path) -> None:
        for file in files:
            if also_to:
                nofollow.copy_if_possible(file, also_to / file.relative_to(copy))
            with suppress(PermissionError):  # A command may have made the copy read-only.
                nofollow.remove(file)

    for file in copy.glob("objects/[0-9a-f][0-9a-f]/*"):
        id, target = file.parent.name + file.name, git.folder / file.relative_to(copy)
        if OBJECT_ID.fullmatch(id) and _copy_verified(file, target, id, is_compressed=True):
            remove_from_copy(file)
    for file in copy.glob("lfs/objects/??/??/*"):
        if re.fullmatch("[0-9a-f]{64}", file.name):  # The file stays in the copy, since git-lfs might not borrow it.
            _copy_verified(file, git.folder / file.relative_to(copy), file.name, is_compressed=False)
    for index in copy.glob("objects/pack/pack-*.idx"):
        promised = ["--promisor"] if os.path.lexists(index.with_suffix(".promisor")) else []
        try:
            with nofollow.open_file(index.with_suffix(".pack")) as pack:
                git("index-pack", "--stdin", *promised, input=pack)
        except OSError as error:  # The pack stays in the copy, and the refs that need it are refused.
            _raise_if_disk_is_full(error)
            continue
        remove_from_copy(index.with_suffix(".pack"), index)
        for file in (*index.parent.glob(f"{index.stem}.*"), *index.parent.glob("multi-pack-index*")):
            nofollow.remove(file)


def object_types(git: Git, ids: Iterable[str]) -> dict[str, str]:
    """Return the type of each of these objects that exists."""
    lines = git.run_with_lines("cat-file", "--batch-check=%(objectname) %(objecttype)", lines=ids)
    return {id: kind for id, _, kind in (line.partition(" ") for line in lines) if kind != "missing"}


def find_complete(git: Git, ids: Collection[str], known: Collection[str]) -> set[str]:
    """Return the `ids` whose referenced objects all exist. Objects reachable from `known` are assumed to exist."""
    try:
        if ids:
            git.list_objects("--quiet", "--missing=allow-promisor", ids=ids, excluded=known)
        return set(ids)
    except GitError:
        each = list(ids)
        halves = (each[::2], each[1::2]) if len(each) > 1 else ()
        return {id for half in halves for id in find_complete(git, half, known)}


def find_unreachable(git: Git, ids: Collection[str], roots: Collection[str]) -> set[str]:
    """Return the `ids` that are not reachable from any of `roots`."""
    if not (ids := set(ids).difference(roots)):
        return set()
    lines = git.list_objects("--ignore-missing", "--missing=allow-any", ids=ids, excluded=roots)
    return ids.intersection(line.partition(" ")[0] for line in lines)


def find_shallow_ends(git: Git, ids: Iterable[str]) -> list[str]:
    """Return the commits in `ids` that lack a parent. Marking any other commit shallow would cut history off."""
    commits = [id for id, kind in object_types(git, filter(OBJECT_ID.fullmatch, ids)).items() if kind == "commit"]
    headers = {id: git("cat-file", "commit", id).partition(b"\n\n")[0].decode("latin-1") for id in commits}
    parents = {id: re.findall(r"(?m)^parent (\w+)$", header) for id, header in headers.items()}
    present = object_types(git, {parent for each in parents.values() for parent in each})
    return sorted(id for id in commits if not all(map(present.__contains__, parents[id])))


def hash_algorithm(id: str) -> str:
    return "sha1" if len(id) == 40 else "sha256"


def _copy_verified(file: Path, target: Path, id: str, *, is_compressed: bool) -> bool:
    """Return whether the source file can be removed. A file whose content does not match its id is dropped."""
    if not os.path.lexists(target):
        draft = target.with_name(f"tmp_obj_{os.urandom(6).hex()}")
        try:
            with nofollow.open_file(file) as source, nofollow.open_file(draft, "xb") as copy:
                shutil.copyfileobj(source, copy)
                os.fchmod(copy.fileno(), os.fstat(copy.fileno()).st_mode & 0o444)
            if _digest(draft, hash_algorithm(id), is_compressed) == id:
                nofollow.rename(draft, target)
        except OSError as error:  # The file stays in the copy.
            _raise_if_disk_is_full(error)
            return False
        finally:
            nofollow.remove(draft)
    return True


def _raise_if_disk_is_full(error: OSError) -> None:
    """Raise `error` if its text says that the disk is full. Git reports no errno."""
    if any(os.strerror(code) in str(error) for code in (errno.ENOSPC, errno.EDQUOT)):
        raise error


def _digest(path: Path, algorithm: str, is_compressed: bool) -> str | None:
    digest, inflater = hashlib.new(algorithm), zlib.decompressobj()
    with suppress(zlib.error), nofollow.open_file(path) as file:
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
