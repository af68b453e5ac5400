"""Reads the files of a repository as they were at a commit. Only the files that a profile names are copied.

Every path is followed through the commit's own folders and links. Today's files are a change that nobody has reviewed,
so none of them may pass for its past.
"""

import os
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from seamline._kernel.profile.sources import SHIPPED, Files
from seamline._util.errors import SeamlineError
from seamline.text import one_line

MAX_LINKS = 40
MAX_NEIGHBOURS = 1000  # Of a plugin file. Past this, only the files in its own folder are copied.
_LINK, _SUBMODULE = "120000", "160000"


class _Entry(NamedTuple):
    mode: str
    id: str
    repository: Path


class GitFiles(Files):
    def __init__(self, ref: str, inside: Path, copies: Path) -> None:
        """`inside` is a folder of the repository. `copies` is an empty folder for the copies."""
        self._env = dict(os.environ)  # A partial clone fetches, even while the variables are hidden from profiles.
        try:
            found = self._git(
                inside, "rev-parse", "--show-toplevel", "--verify", "--end-of-options", f"{ref}^{{commit}}"
            )
        except (OSError, subprocess.CalledProcessError) as error:
            cause = one_line(os.fsdecode(getattr(error, "stderr", None) or b"git cannot be started"))
            advice = "--from needs git, a repository, and a commit that has been fetched, such as origin/main."
            raise SeamlineError("USAGE", f'cannot read "{ref}" from git: {cause.rstrip(".")}. {advice}') from None
        top, _, commit = os.fsdecode(found).removesuffix("\n").rpartition("\n")
        self.top, self._commit, self._copies = Path(top), commit, copies
        self._entries: dict[str, _Entry] = {}  # By absolute path. Folders have no entry.
        self._folders: set[str] = set()
        self._add_tree(self.top, commit)

    def names(self) -> set[str]:
        """Return the path of each file that the repository had then, or has now."""
        now = self._git(self.top, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        return {*self._entries, *(f"{self.top}/{name}" for name in os.fsdecode(now).split("\0") if name)}

    def changed_in(self, path: Path) -> list[Path]:
        """Return the changed files at or under a real path. A submodule that has changed counts as one file."""
        return [each for each in self._changed if each.is_relative_to(path) or path.is_relative_to(each)]

    def changed_links(self) -> list[Path]:
        """Return the commit's links that now lead elsewhere, or are gone."""
        links = {Path(name) for name, entry in self._entries.items() if entry.mode == _LINK}
        return sorted(links.intersection(self._changed)) if links else []

    def resolve(self, path: Path) -> Path:
        done, rest, links = Path("/"), list(reversed(path.absolute().parts[1:])), 0
        while rest:
            here = done.parent if (name := rest.pop()) == ".." else done / name
            if (target := self._link_target(here)) is None:
                done = here
            elif (links := links + 1) > MAX_LINKS:
                raise SeamlineError("USAGE", f"the links to {path} form a circle. Mend them.")
            else:
                done, rest = Path("/"), [*rest, *reversed((done / target).parts[1:])]
        return done

    def locate(self, path: Path) -> Path:
        """Return a copy of the file as it was, which does not exist if the file did not."""
        real = self.resolve(path)
        if not self._has_past(real) or str(real) in self._folders:
            return real
        if str(real) in self._entries:
            self._copy([str(real)])
        elif os.path.realpath(real) == str(real) and (real.is_dir() or self._is_ignored(real)):
            return real  # No change can bring an ignored file, and a folder is never read.
        return Path(f"{self._copies}{real}")

    def locate_plugin(self, path: Path) -> Path:
        """Like `locate`, and also copy the files around the plugin, which the plugin may read."""
        folder = self.resolve(path).parent
        below = [name for name in self._entries if name.startswith(f"{folder}/")]
        self._copy(below if len(below) <= MAX_NEIGHBOURS else (each for each in below if Path(each).parent == folder))
        return self.locate(path)

    def real_paths(self, text: str) -> str:
        """Replace the path of each copy with the path of its file."""
        return text.replace(str(self._copies), "")

    @cached_property
    def _changed(self) -> list[Path]:
        plainly = "--name-only", "-z", "--no-renames", "--ignore-submodules=none"
        names = self._git(self.top, "--no-optional-locks", "diff", *plainly, self._commit, "--")
        names += self._git(self.top, "ls-files", "-z", "--others", "--exclude-standard")
        return [self.top / name for name in os.fsdecode(names).split("\0") if name and "__pycache__/" not in name]

    def _has_past(self, path: Path) -> bool:
        return path.is_relative_to(self.top) and not path.is_relative_to(SHIPPED)

    def _link_target(self, path: Path) -> str | None:
        if not self._has_past(path):
            return os.readlink(path) if os.path.islink(path) else None
        entry = self._entries.get(str(path))
        if entry and entry.mode == _SUBMODULE:
            del self._entries[str(path)]
            with suppress(OSError, subprocess.CalledProcessError):  # It is not checked out, so its files are missing.
                self._add_tree(path, entry.id)
        is_link = entry and entry.mode == _LINK
        return os.fsdecode(self._git(entry.repository, "cat-file", "blob", entry.id)) if entry and is_link else None

    def _add_tree(self, repository: Path, commit: str) -> None:
        self._folders.add(str(repository))
        listing = os.fsdecode(self._git(repository, "ls-tree", "-r", "-t", "-z", "--full-tree", commit))
        for line in filter(None, listing.split("\0")):
            header, _, name = line.partition("\t")
            (mode, kind, id), path = header.split(), f"{repository}/{name}"
            if kind == "tree":
                self._folders.add(path)
            elif "/../" not in f"{path}/":
                self._entries[path] = _Entry(mode, id, repository)

    def _copy(self, names: Iterable[str]) -> None:
        wanted = defaultdict[Path, list[tuple[str, Path]]](list)
        for name in names:
            entry, copy = self._entries[name], Path(f"{self._copies}{name}")
            if entry.mode not in (_LINK, _SUBMODULE) and not copy.exists():
                wanted[entry.repository].append((entry.id, copy))
        for repository, files in wanted.items():
            output, at = self._git(repository, "cat-file", "--batch", input="".join(f"{id}\n" for id, _ in files)), 0
            for _, copy in files:
                start = output.index(b"\n", at) + 1
                end = start + int(output[at:start].split()[-1])  # The header ends with the size.
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(output[start:end])
                at = end + 1

    def _is_ignored(self, path: Path) -> bool:
        with suppress(subprocess.CalledProcessError):
            return bool(self._git(self.top, "check-ignore", "--", str(path)))
        return False

    def _git(self, folder: Path, *arguments: str, input: str = "") -> bytes:
        pipes: dict[str, Any] = {"input": input.encode(), "capture_output": True}
        output: bytes = subprocess.run(["git", *arguments], cwd=folder, env=self._env, check=True, **pipes).stdout
        return output
