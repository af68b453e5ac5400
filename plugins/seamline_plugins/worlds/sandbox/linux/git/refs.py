"""Decides which of the sandbox's changes to refs and reflogs reach the real git folder, and keeps what they drop."""

import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping

from seamline_plugins.worlds.sandbox.linux.git import objects
from seamline_plugins.worlds.sandbox.linux.git.folder import OBJECT_ID, WORKTREE, GitFolder, Sides, State, is_ref
from seamline_plugins.worlds.sandbox.linux.git.runner import Git

KEPT = "refs/seamline/kept/"
STASH = "refs/stash"
_PART = r"(?!\.)[^\x00-\x20\x7f~^:?*\[\\/]+(?<!\.lock)"
# A ref under refs/replace would hide commits as well as deleting them does.
_NAME = re.compile(rf"(?!.*(\.\.|@\{{|\.$)){WORKTREE}(HEAD|refs(?!/(replace|seamline)(/|$))(/{_PART})+)")
_LOG_LINE = re.compile(rb"(?m)^[0-9a-f]{40,64} [0-9a-f]{40,64} [^\n\0<>]*<[^\n\0<>]*> \d+ [-+]\d{4}(?:\t[^\n\0]*)?\n")

Changes = dict[str, str | None]


class SharedRefs:
    def __init__(self, sides: Sides) -> None:
        self.sides, self.git, self.real, self.copy = sides, sides.git, sides.real, sides.copy
        self._stash: list[bytes] = []  # As the sandbox was last given it.

    def copied_in(self, name: str) -> None:
        if name == log_of(STASH):
            self._stash = log_lines(self.copy, STASH)

    def carry(self, names: set[str], real: dict[str, str]) -> None:
        """For the refs and reflogs that have changed inside."""
        ours = refs_in(self.sides.inside)
        changes: Changes = {name: ours.get(name) for name in names if is_ref(name)}
        added = {ref: self._new_lines(ref) for ref in map(ref_of, names) if ref}
        known, logged = tips(real), ids_in(line for lines in added.values() for line in lines)
        sound = known | objects.complete(self.git, (tips(changes) | logged) - known, known)

        stash = log_lines(self.real, STASH)
        dropped = dict.fromkeys(map(value_after, stash), STASH)
        if added.pop(STASH, None) is not None or STASH in changes:
            stash = self._merge_stash(changes, stash, sound)
        for name, reason in self._objections(changes, real, sound).items():
            if (value := changes.pop(name)) and value in sound:
                dropped[value] = name
            added.pop(name, None)
            if reason:
                self.sides.undo(name, reason)
                self.sides.undo(log_of(name))
        dropped |= {real[name]: name for name in changes if real.get(name) in known}
        if deleted := [name for name, value in changes.items() if not value and name != STASH]:
            elsewhere = ids_in(log_lines(self.real, "HEAD"))
            dropped = {id: name for name in deleted for id in ids_in(log_lines(self.real, name)) - elsewhere} | dropped
        keep(self.git, self.real, dropped, tips({**real, **changes}).union(map(value_after, stash)), self.sides.tell)
        self._apply(changes, real, stash)
        # The session may end before the lock that holds a change back is gone.
        waiting = {id: name for name, id in changes.items() if id and self.sides.seen_real.get(name) != id}
        keep(self.git, self.real, {id: waiting[id] for id in sound & waiting.keys()}, known, self.sides.tell)

        for ref, lines in added.items():  # A real reflog only grows.
            if (lines := [line for line in lines if ids_in([line]) <= sound]) and self.real.version(ref):
                self.real.append(log_of(ref), b"".join(lines))
            self.sides.undo(log_of(ref))

    def _new_lines(self, ref: str) -> list[bytes]:
        present = set(log_lines(self.real, ref))
        return [line for line in log_lines(self.copy, ref) if line not in present]

    def _apply(self, changes: Changes, real: dict[str, str], stash: list[bytes]) -> None:
        """Deletions go first, since a new ref may need a name that they free."""
        for name, value in sorted(changes.items(), key=lambda change: (bool(change[1]), change[0].endswith("HEAD"))):
            with self.sides.retrying(name):
                self.real.set_ref(name, value, real.get(name))
                if name == STASH or not value:
                    self.real.write(log_of(name), b"".join(stash) if value else None, self.real.version(log_of(name)))
                    self.sides.undo(log_of(name))
                self.sides.agree(name, value, self.sides.inside.get(name))
                self.sides.stale.add(name)

    def _merge_stash(self, changes: Changes, real: list[bytes], sound: set[str]) -> list[bytes]:
        """Gives the new reflog of the stash, and puts its top in `changes`."""
        ours = log_lines(self.copy, STASH)
        merged = merged_stash(self._stash, ours, real)
        is_sound = {*map(value_after, merged)} <= sound | ids_in(real)
        if is_sound and (value_after(ours[-1]) if ours else None) == self.sides.inside.get(STASH):
            changes[STASH] = value_after(merged[-1]) if merged else None
            sound.update(map(value_after, merged))
            return merged
        changes.pop(STASH, None)
        self.sides.undo(STASH, "its list of entries was emptied or damaged")
        self.sides.undo(log_of(STASH))
        return real

    def _objections(self, changes: Changes, real: dict[str, str], sound: set[str]) -> dict[str, str]:
        """An empty reason means that the change waits."""
        found = _would_break(self.git, changes, real, sound)
        for name, value in changes.items():
            if name == STASH or name in found:
                continue
            if real.get(name) not in (self.sides.seen_real.get(name), value):
                found[name] = "it was changed outside the sandbox at the same time"
            elif value and self._drops_commits_without_git(name, real.get(name), value):
                found[name] = "it was moved back without git"
        deleted = [name for name, value in changes.items() if value is None]
        if any(log_of(name) in self.sides.inside for name in deleted):  # Git would have deleted the reflog too.
            found |= dict.fromkeys(deleted, "refs were removed without git")
        while heads := _emptied_heads({name: each for name, each in changes.items() if name not in found}, real):
            if heads[0] in changes and heads[0] not in found:
                found[heads[0]] = ""  # As after `git checkout --orphan`, until the first commit.
            elif not found.keys() >= {*deleted}:
                found |= dict.fromkeys(deleted, f"{real[heads[0]][5:]} is checked out, and would be gone")
            else:
                return dict.fromkeys(changes.keys() - {STASH}, "HEAD would lead nowhere") | found
        after = real | {name: each for name, each in changes.items() if name not in found} | {STASH: None}
        if objects.unreachable(self.git, self._erased_from_reflog(real), tips(after)):
            reason = "the checked-out commit was dropped and also erased from the reflog, which only the user may do"
            return dict.fromkeys(changes.keys() - {STASH}, reason) | found
        return found

    def _erased_from_reflog(self, real: dict[str, str]) -> set[str]:
        """An amend, a reset or a rebase leaves the commit that was checked out in the reflog. A purge does not."""
        return {
            id
            for head, id in _checked_out(real).items()
            if id not in ids_in(log_lines(self.copy, head)) and id in ids_in(log_lines(self.real, head))
        }

    def _drops_commits_without_git(self, ref: str, old: str | None, new: str) -> bool:
        seen = self.sides.seen_inside.get(log_of(ref))
        if not seen or ref.endswith("HEAD") or self.copy.version(log_of(ref)) not in (None, seen):
            return False
        is_logged = new in map(value_after, log_lines(self.copy, ref)[-1:])
        return not is_logged and bool(objects.unreachable(self.git, tips({ref: old}), tips({ref: new})))


def refs_in(state: State) -> dict[str, str]:
    return {name: value for name, value in state.items() if isinstance(value, str)}


def worktree_of(name: str) -> str:
    """The start of the name, if it belongs to the records of a linked work tree."""
    return found[0] if (found := re.match("worktrees/[^/]+/", name)) else ""


def log_of(ref: str) -> str:
    return re.sub(f"^{WORKTREE}", r"\g<0>logs/", ref, count=1)


def ref_of(log: str) -> str | None:
    found = re.fullmatch(f"({WORKTREE})logs/(.+)", log)
    return found[1] + found[2] if found and is_ref(found[1] + found[2]) else None


def log_lines(folder: GitFolder, ref: str) -> list[bytes]:
    return _LOG_LINE.findall(folder.read(log_of(ref)))


def ids_in(lines: Iterable[bytes]) -> set[str]:
    return {id.decode() for line in lines for id in line.split(b" ", 2)[:2] if id.strip(b"0")}


def value_after(line: bytes) -> str:
    return line.split(b" ", 2)[1].decode()


def tips(refs: Mapping[str, str | None]) -> set[str]:
    return {value for value in refs.values() if value and OBJECT_ID.fullmatch(value)}


def merged_stash(base: list[bytes], inside: list[bytes], real: list[bytes]) -> list[bytes]:
    """The stash is a reflog whose entries both sides may add and drop. Dropping one rewrites its neighbour's start."""
    before, now, there = ({line.partition(b" ")[2] for line in lines} for lines in (base, inside, real))
    kept = [line for line in real if (entry := line.partition(b" ")[2]) in now or entry not in before]
    return kept + [line for line in inside if (entry := line.partition(b" ")[2]) not in before and entry not in there]


def _would_break(git: Git, changes: Changes, real: Mapping[str, str], sound: Collection[str]) -> dict[str, str]:
    """Why each change that would break the real repository must not be made. `sound` has the complete objects."""
    kinds, after = objects.kinds(git, tips(changes)), {**real, **changes}
    names = {name for name, value in after.items() if value}
    folders = {folder for parent in {name.rpartition("/")[0] for name in names} for folder in _above(f"{parent}/")}

    def objection(name: str, value: str | None) -> str | None:
        if not _NAME.fullmatch(name):
            return "commands may not change a ref of that name"
        if value is None:
            return None
        if name in folders or not names.isdisjoint(_above(name)):
            return "its name collides with that of another ref"
        if value.startswith("ref: refs/") and re.search("(^|/)HEAD$", name) and _NAME.fullmatch(value[5:]):
            return None if not value.endswith("/HEAD") else "it would point at another HEAD"
        if value not in sound:
            return "what it would point at is missing or damaged"
        needs_commit = name.startswith("refs/heads/") or name.endswith("HEAD")
        return "it would not point at a commit" if needs_commit and kinds.get(value) != "commit" else None

    return {name: reason for name, value in changes.items() if (reason := objection(name, value))}


def _above(name: str) -> list[str]:
    return [name[: slash.start()] for slash in re.finditer("/", name)]


def _checked_out(refs: Mapping[str, str | None]) -> dict[str, str]:
    """The commit of each HEAD that has one."""
    heads = {name: value or "" for name, value in refs.items() if re.fullmatch(f"{WORKTREE}HEAD", name)}
    commits = {head: refs.get(value[5:]) if value.startswith("ref: ") else value for head, value in heads.items()}
    return {head: id for head, id in commits.items() if id}


def _emptied_heads(changes: Changes, real: Mapping[str, str]) -> list[str]:
    """The HEADs that have a commit, and would be left on a branch that does not exist."""
    after = {**real, **changes}
    return sorted(head for head in _checked_out(real).keys() - _checked_out(after).keys() if after[head])


def keep(
    git: Git, real: GitFolder, dropped: Mapping[str, str], left: Collection[str], tell: Callable[[str], None]
) -> None:
    """Gives a ref of ours to each object of `dropped` that `left` does not lead to. Its value is the ref it was in."""
    for id in sorted(objects.unreachable(git, dropped, left)):
        label = re.sub(r"[^\w-]+", "-", re.sub("^refs/(heads/)?", "", dropped[id]), flags=re.ASCII)[:80]
        name = f"{KEPT}{time.strftime('%Y%m%d-%H%M%S')}-{label}-{id[:8]}"
        if real.version(name) != id:
            real.write(name, os.fsencode(f"{id}\n"), None)
        tell(f"{id[:12]} is not in {dropped[id]}, so it is kept outside the sandbox as {name}.")
