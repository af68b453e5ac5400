"""Decides which of the sandbox's changes to refs and reflogs are exported, and keeps the commits that they drop."""

import os
import re
import time
from collections.abc import Collection, Iterable, Mapping

from seamline_plugins.worlds.sandbox.linux.git import objects
from seamline_plugins.worlds.sandbox.linux.git.folder import OBJECT_ID, WORKTREE, GitFolder, Snapshot, SyncState, is_ref
from seamline_plugins.worlds.sandbox.linux.git.runner import Git

KEPT = "refs/seamline/kept/"
STASH = "refs/stash"
_PART = r"(?!\.)[^\x00-\x20\x7f~^:?*\[\\/]+(?<!\.lock)"
# A ref under refs/replace would hide commits as effectively as deleting them.
_NAME = re.compile(rf"(?!.*(\.\.|@\{{|\.$)){WORKTREE}(HEAD|refs(?!/(replace|seamline)(/|$))(/{_PART})+)")
_LOG_LINE = re.compile(rb"(?m)^[0-9a-f]{40,64} [0-9a-f]{40,64} [^\n\0<>]*<[^\n\0<>]*> \d+ [-+]\d{4}(?:\t[^\n\0]*)?\n")

Changes = dict[str, str | None]


class SharedRefs:
    """The refs and reflogs of a repository that has a copy."""

    def __init__(self, state: SyncState) -> None:
        self.state, self.git, self.real, self.copy = state, state.git, state.real, state.copy
        self._stash: list[bytes] = []  # The stash's reflog at the last import.

    def on_import(self, name: str) -> None:
        if name == reflog_name(STASH):
            self._stash = read_reflog(self.copy, STASH)

    def export(self, names: set[str], real: dict[str, str]) -> None:
        """Export the refs and reflogs in `names`, which have changed in the copy."""
        ours = extract_refs(self.state.inside)
        changes: Changes = {name: ours.get(name) for name in names if is_ref(name)}
        added = {ref: self._new_reflog_lines(ref) for ref in map(reflog_to_ref, names) if ref}
        known, logged = object_ids(real), reflog_ids(line for lines in added.values() for line in lines)
        valid = known | objects.find_complete(self.git, (object_ids(changes) | logged) - known, known)

        stash = read_reflog(self.real, STASH)
        dropped = dict.fromkeys(map(entry_id, stash), STASH)
        if added.pop(STASH, None) is not None or STASH in changes:
            stash = self._merge_stash(changes, stash, valid)
        for name, reason in self._find_refusals(changes, real, valid).items():
            if (value := changes.pop(name)) and value in valid:
                dropped[value] = name
            added.pop(name, None)
            if reason:
                self.state.undo(name, reason)
                self.state.undo(reflog_name(name))
        dropped |= {real[name]: name for name in changes if real.get(name) in known}
        if deleted := [name for name, value in changes.items() if not value and name != STASH]:
            elsewhere = reflog_ids(read_reflog(self.real, "HEAD"))
            logs = {name: reflog_ids(read_reflog(self.real, name)) for name in deleted}
            dropped = {id: name for name, ids in logs.items() for id in ids - elsewhere} | dropped
        self.keep_dropped(dropped, object_ids({**real, **changes}).union(map(entry_id, stash)))
        self._apply(changes, real, stash)
        # The session may end before a lock that defers a change is released.
        deferred = {id: name for name, id in changes.items() if id and self.state.seen_real.get(name) != id}
        self.keep_dropped({id: deferred[id] for id in valid & deferred.keys()}, known)

        for ref, lines in added.items():  # A real reflog only grows.
            if (lines := [line for line in lines if reflog_ids([line]) <= valid]) and self.real.version(ref):
                self.real.append(reflog_name(ref), b"".join(lines))
            self.state.undo(reflog_name(ref))

    def keep_dropped(self, dropped: Mapping[str, str], remaining: Collection[str]) -> None:
        """Create a ref for each commit that `remaining` does not reach. `dropped` maps ids to their former refs."""
        for id in sorted(objects.find_unreachable(self.git, dropped, remaining)):
            label = re.sub(r"[^\w-]+", "-", re.sub("^refs/(heads/)?", "", dropped[id]), flags=re.ASCII)[:80]
            name = f"{KEPT}{time.strftime('%Y%m%d-%H%M%S')}-{label}-{id[:8]}"
            if self.real.version(name) != id:
                self.real.write(name, os.fsencode(f"{id}\n"), None)
            self.state.notify(f"{id[:12]} is not in {dropped[id]}, so it is kept outside the sandbox as {name}.")

    def _new_reflog_lines(self, ref: str) -> list[bytes]:
        present = set(read_reflog(self.real, ref))
        return [line for line in read_reflog(self.copy, ref) if line not in present]

    def _apply(self, changes: Changes, real: dict[str, str], stash: list[bytes]) -> None:
        """Write the changes. Deletions go first, since a new ref may need a name that a deletion frees."""
        for name, value in sorted(changes.items(), key=lambda change: (bool(change[1]), change[0].endswith("HEAD"))):
            with self.state.defer_on_error(name):
                self.real.set_ref(name, value, real.get(name))
                if name == STASH or not value:
                    log = reflog_name(name)
                    self.real.write(log, b"".join(stash) if value else None, self.real.version(log))
                    self.state.undo(log)
                self.state.mark_synced(name, value, self.state.inside.get(name))
                self.state.stale.add(name)

    def _merge_stash(self, changes: Changes, real: list[bytes], valid: set[str]) -> list[bytes]:
        """Return the stash's new reflog, and put its newest entry in `changes`."""
        ours = read_reflog(self.copy, STASH)
        merged = merge_stashes(self._stash, ours, real)
        is_valid = {*map(entry_id, merged)} <= valid | reflog_ids(real)
        if is_valid and (entry_id(ours[-1]) if ours else None) == self.state.inside.get(STASH):
            changes[STASH] = entry_id(merged[-1]) if merged else None
            valid.update(map(entry_id, merged))
            return merged
        changes.pop(STASH, None)
        self.state.undo(STASH, "its list of entries was emptied or damaged")
        self.state.undo(reflog_name(STASH))
        return real

    def _find_refusals(self, changes: Changes, real: dict[str, str], valid: set[str]) -> dict[str, str]:
        """Return the reason for each change that is refused. An empty reason means that the change is deferred."""
        found = _find_breakages(self.git, changes, real, valid)
        for name, value in changes.items():
            if name == STASH or name in found:
                continue
            if real.get(name) not in (self.state.seen_real.get(name), value):
                found[name] = "it was changed outside the sandbox at the same time"
            elif value and self._drops_commits_without_git(name, real.get(name), value):
                found[name] = "it was moved back without git"
        deleted = [name for name, value in changes.items() if value is None]
        if any(reflog_name(name) in self.state.inside for name in deleted):  # Git would have deleted the reflog too.
            found |= dict.fromkeys(deleted, "refs were removed without git")
        while heads := _orphaned_heads({name: each for name, each in changes.items() if name not in found}, real):
            if heads[0] in changes and heads[0] not in found:
                found[heads[0]] = ""  # As after `git checkout --orphan`, until the first commit.
            elif not found.keys() >= {*deleted}:
                found |= dict.fromkeys(deleted, f"{real[heads[0]][5:]} is checked out, and would be gone")
            else:
                return dict.fromkeys(changes.keys() - {STASH}, "HEAD would lead nowhere") | found
        after = real | {name: each for name, each in changes.items() if name not in found} | {STASH: None}
        if objects.find_unreachable(self.git, self._find_erased_from_reflog(real), object_ids(after)):
            reason = "the checked-out commit was dropped and also erased from the reflog, which only the user may do"
            return dict.fromkeys(changes.keys() - {STASH}, reason) | found
        return found

    def _find_erased_from_reflog(self, real: dict[str, str]) -> set[str]:
        """Return the HEAD commits that are gone from the copy's reflog, which an amend or a rebase never causes."""
        return {
            id
            for head, id in _head_commits(real).items()
            if id not in reflog_ids(read_reflog(self.copy, head)) and id in reflog_ids(read_reflog(self.real, head))
        }

    def _drops_commits_without_git(self, ref: str, old: str | None, new: str) -> bool:
        seen = self.state.seen_inside.get(reflog_name(ref))
        if not seen or ref.endswith("HEAD") or self.copy.version(reflog_name(ref)) not in (None, seen):
            return False
        is_logged = new in map(entry_id, read_reflog(self.copy, ref)[-1:])
        before, after = object_ids({ref: old}), object_ids({ref: new})
        return not is_logged and bool(objects.find_unreachable(self.git, before, after))


def extract_refs(snapshot: Snapshot) -> dict[str, str]:
    return {name: value for name, value in snapshot.items() if isinstance(value, str)}


def worktree_prefix(name: str) -> str:
    """Return "worktrees/NAME/" if `name` belongs to a linked work tree, or else ""."""
    return found[0] if (found := re.match("worktrees/[^/]+/", name)) else ""


def reflog_name(ref: str) -> str:
    return re.sub(f"^{WORKTREE}", r"\g<0>logs/", ref, count=1)


def reflog_to_ref(log: str) -> str | None:
    found = re.fullmatch(f"({WORKTREE})logs/(.+)", log)
    return found[1] + found[2] if found and is_ref(found[1] + found[2]) else None


def read_reflog(folder: GitFolder, ref: str) -> list[bytes]:
    return _LOG_LINE.findall(folder.read(reflog_name(ref)))


def reflog_ids(lines: Iterable[bytes]) -> set[str]:
    return {id.decode() for line in lines for id in line.split(b" ", 2)[:2] if id.strip(b"0")}


def entry_id(line: bytes) -> str:
    return line.split(b" ", 2)[1].decode()


def object_ids(refs: Mapping[str, str | None]) -> set[str]:
    return {value for value in refs.values() if value and OBJECT_ID.fullmatch(value)}


def merge_stashes(base: list[bytes], inside: list[bytes], real: list[bytes]) -> list[bytes]:
    """Merge stash reflogs. Entries are compared without their old id, which changes when a neighbour is dropped."""
    before, now, outside = ({line.partition(b" ")[2] for line in lines} for lines in (base, inside, real))
    kept = [line for line in real if (entry := line.partition(b" ")[2]) in now or entry not in before]
    return kept + [line for line in inside if (entry := line.partition(b" ")[2]) not in before and entry not in outside]


def _find_breakages(git: Git, changes: Changes, real: Mapping[str, str], valid: Collection[str]) -> dict[str, str]:
    """Return the reason for each change that would break the real repository. `valid` has the complete objects."""
    types, after = objects.object_types(git, object_ids(changes)), {**real, **changes}
    names = {name for name, value in after.items() if value}
    folders = {folder for parent in {name.rpartition("/")[0] for name in names} for folder in _prefixes(f"{parent}/")}

    def refusal_reason(name: str, value: str | None) -> str | None:
        if not _NAME.fullmatch(name):
            return "commands may not change a ref of that name"
        if value is None:
            return None
        if name in folders or not names.isdisjoint(_prefixes(name)):
            return "its name collides with that of another ref"
        if value.startswith("ref: refs/") and re.search("(^|/)HEAD$", name) and _NAME.fullmatch(value[5:]):
            return None if not value.endswith("/HEAD") else "it would point at another HEAD"
        if value not in valid:
            return "what it would point at is missing or damaged"
        needs_commit = name.startswith("refs/heads/") or name.endswith("HEAD")
        return "it would not point at a commit" if needs_commit and types.get(value) != "commit" else None

    return {name: reason for name, value in changes.items() if (reason := refusal_reason(name, value))}


def _prefixes(name: str) -> list[str]:
    return [name[: slash.start()] for slash in re.finditer("/", name)]


def _head_commits(refs: Mapping[str, str | None]) -> dict[str, str]:
    heads = {name: value or "" for name, value in refs.items() if re.fullmatch(f"{WORKTREE}HEAD", name)}
    commits = {head: refs.get(value[5:]) if value.startswith("ref: ") else value for head, value in heads.items()}
    return {head: id for head, id in commits.items() if id}


def _orphaned_heads(changes: Changes, real: Mapping[str, str]) -> list[str]:
    """Return the HEADs that have a commit now, and would be left on a branch that does not exist."""
    after = {**real, **changes}
    return sorted(head for head in _head_commits(real).keys() - _head_commits(after).keys() if after[head])
