"""Checks a command line against the rules after looking up its files and scripts in the world where it would run."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from seamline import Context
from seamline.command_lines import Reading, Word, read_line
from seamline.fs import Fs, Place, is_private
from seamline.sessions import Permit, Session
from seamline.subprocess import Subprocess
from seamline.text import one_line
from seamline_plugins.user.approvals import commands
from seamline_plugins.user.approvals.arguments import Action, Named, folders_entered, joined, names_in
from seamline_plugins.user.approvals.rules import Rules

MAX_SCRIPTS = 200
MAX_NAMES = 20_000
MAX_WRITTEN = 200  # Each is compared with git's config.
MAX_LISTING_BYTES = 16 << 20
MAX_SCRIPT_BYTES = 1 << 20

_LEAVE_A_SCRIPT_ALONE = ("cat", "head", "ls", "chmod", "bash", "sh", "dash", "zsh", "source", ".")
_SHELL_SCRIPT = rb"#![^\n]*sh\b|(?!#!)[^\0]*\Z"  # With no first line to name a program, the shell runs it.
_TOO_MANY = "it names too many files to check"
_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")
# With no IFS, an unquoted variable is matched against files and is not split.
_LIST = r"""IFS=; how=$1; shift; for glob; do for path in $glob; do [ -e "$path" ] || [ -L "$path" ] || continue
if [ "$how" = deep ]; then find -H "$path" -name .git -prune -o -print0; else printf '%s\0' "$path"; fi; done; done"""
# The root of the repository, and then the files. If git does not take the arguments, all that it tracks.
_CHANGED = r"""cd "$1" && top=$(git rev-parse --show-toplevel) || exit; how=$2; shift 2; printf '%s\0' "$top"
git "$how" --name-only --no-renames --no-relative -z --format= "$@" 2>/dev/null || git -C "$top" ls-files -z"""


class Unknown(Exception):
    """The files cannot be told. Its message says why."""


class Review:
    def __init__(
        self, ctx: Context, permit: Permit, allow: Sequence[Rules], deny: Sequence[Rules], is_enforced: bool
    ) -> None:
        """`is_enforced` says that the world itself holds the command to the rules for paths."""
        assert permit.session
        self.permit, self.allow, self.deny = permit, allow, deny
        self.has_unenforced_paths = not is_enforced and any(rules.has_paths for rules in deny)
        self.entered: set[str] = permit.session.memo((Review, permit.world), lambda: {""})  # By shells that stay open.
        line = permit.target.replace("\\", "/") if permit.syntax == "powershell" else permit.target
        self.reading = read_line(line)
        self.folders = folders_entered(self.reading, self.entered if permit.is_on_terminal else [""])
        self.files = Files(ctx, permit, self.folders)

    async def doubt(self) -> str | None:
        """Why a deny rule may apply, though none surely does."""
        rules = [rule for each in self.deny for rule in each.command]
        try:
            if rules and (
                reason := commands.doubt(self.permit, rules) or await self._in_scripts(self.reading, rules, set())
            ):
                return f"a deny rule may apply, since {reason}"
            if self.has_unenforced_paths:
                named = (
                    each if each.is_written else each._replace(actions=("read",)) for each in names_in(self.reading)
                )
                for permit in await self.files.permits(named, has_rules=True):
                    if reason := self._denied(permit):
                        return reason
        except Unknown as unknown:
            return f"a deny rule may apply, since {unknown}"
        return None

    async def concern(self) -> str | None:
        """Why an allow rule is not enough: the line names a file that a file tool could not use unasked."""
        if any(word.is_computed for words in self.reading.runs for word in words):
            return "its arguments are only known once it runs"
        trusted = (word for each in self.allow for rule in each.command for word in commands.words_of(rule)[1:])
        named = names_in(self.reading, [word for word in trusted if word.startswith(("/", "~"))])
        try:
            permits = await self.files.permits(named, self.has_unenforced_paths)
        except Unknown as unknown:
            return str(unknown)
        for permit in permits:
            if reason := self._denied(permit):
                return reason
            if permit.concern and not any(rules.allows(permit) for rules in self.allow):
                return f"it names {one_line(permit.target)}, and {permit.concern}"
        return None

    def note_folders(self) -> None:
        if self.permit.is_on_terminal:
            self.entered |= self.folders

    def _denied(self, permit: Permit) -> str | None:
        rule = next(filter(None, (rules.denying(permit) for rules in self.deny)), None)
        return rule and f'it names {one_line(permit.target)}, which the rule "{rule}" keeps it from'

    async def _in_scripts(self, reading: Reading, rules: Sequence[str], seen: set[str]) -> str | None:
        """Shell scripts are searched for a denied command. Most have a variable as a program, which does not count."""
        by_path = (run[0] for run in reading.runs if "/" in run[0].text)
        for file in dict.fromkeys([*reading.files, *by_path]):
            if file.text in seen:
                continue
            seen.add(file.text)
            contents = await self.files.contents(file)
            is_known = bool(contents) and "/" not in self.folders and max(map(len, contents)) < MAX_SCRIPT_BYTES
            if reading is self.reading and file in reading.files and not self._is_as_read(file, is_known):
                return f"the script {file.text} cannot be read beforehand"
            if len(seen) > MAX_SCRIPTS:
                return "it runs too many scripts to read"
            for content in (each for each in contents if file in reading.files or re.match(_SHELL_SCRIPT, each)):
                script = replace(self.permit, target=content.decode(errors="replace"), syntax="sh")
                if rule := commands.denying(script, rules):
                    return f"the script {file.text} has `{rule}` in it"
                if reason := await self._in_scripts(commands.readings(script)[0], rules, seen):
                    return reason
        return None

    def _is_as_read(self, script: Word, is_known: bool) -> bool:
        """Whether the line leaves the script alone, or writes it from its own text, which has been judged."""
        name = commands.name_of(script)
        for command, words in self.reading.programs:
            if name in map(commands.name_of, command.writes):
                is_printed = commands.name_of(words[0]) in ("echo", "printf") or (command.input and not words[1:])
                if not is_printed or any(word.is_computed for word in words):
                    return False
                is_known = True
            elif commands.name_of(words[0]) not in _LEAVE_A_SCRIPT_ALONE and any(name in it.text for it in words[1:]):
                return False
        return is_known


class Files:
    """Those of the world that a permit is for."""

    def __init__(self, ctx: Context, permit: Permit, folders: Iterable[str]) -> None:
        assert permit.session
        self.session: Session = permit.session
        self.folders = sorted(folders)
        self.fs: Fs | None = ctx.service("fs", permit.world)
        self.subprocess: Subprocess | None = ctx.service("subprocess", permit.world)

    async def permits(self, names: Iterable[Named], has_rules: bool) -> list[Permit]:
        """What a file tool would have to ask, to use those files."""
        wanted: dict[tuple[str, Action], bool] = {}  # To whether the line names the file itself.
        shown: list[str] = []
        for named in dict.fromkeys(names):
            if named.changes:  # A private file among those is left to masking, or `git diff` would always ask.
                for folder in self.folders if has_rules else ():
                    top, *files = await self._output(_CHANGED, folder or ".", *named.changes) or [""]
                    shown += (f"{top}/{file.strip()}" for file in files if file.strip())
                continue
            paths = [joined(folder, named.path) for folder in self.folders]
            matched = await self._listed("flat", paths) if named.is_glob else []
            wanted |= {(path, action): True for path in (*paths, *matched) for action in named.actions}
            if named.is_deep:
                inner = await self._listed("deep", [re.sub(r"[*?\[\\]", r"\\\g<0>", each) for each in paths + matched])
                inner = [path for path in inner if named.searches(path)]
                inner = inner if has_rules else [path for path in inner if is_private(f"/{path}")]
                wanted = {(path, action): False for path in inner for action in named.actions} | wanted
            if len(wanted) > MAX_NAMES:
                raise Unknown(_TOO_MANY)
        if sum(is_named and action == "write" for (_, action), is_named in wanted.items()) > MAX_WRITTEN:
            raise Unknown(_TOO_MANY)
        permits, items = list[Permit | None](), list(wanted.items())
        for start in range(0, len(items), 128):  # Side by side, since on another machine each is a round trip.
            permits += await asyncio.gather(
                *(self._permit(*key, is_named) for key, is_named in items[start : start + 128])
            )
        if len(shown := list(dict.fromkeys(shown))) > MAX_NAMES:
            raise Unknown(_TOO_MANY)
        permits += [replace((await self._resolve(path)).permit("read"), concern=None) for path in shown]
        return [permit for permit in permits if permit]

    async def contents(self, file: Word) -> list[bytes]:
        """The start of each file that this word may name."""
        found = []
        for folder in self.folders if self.fs and not file.pattern else ():
            with suppress(OSError, Unknown):
                place = await self._resolve(joined(folder, file.text))
                assert self.fs
                found.append(await self.fs.read(self.session, place.path, 0, MAX_SCRIPT_BYTES))
        return found

    async def _permit(self, path: str, action: Action, is_named: bool) -> Permit | None:
        place = await self._resolve(path)
        assert self.fs
        if place.requested in _DEVICES or (action == "read" and is_named and not await self._exists(place.path)):
            return None
        return await self.fs.permit_for(self.session, action, place) if is_named else place.permit(action)

    async def _exists(self, path: str) -> bool:
        assert self.fs
        with suppress(OSError):
            return await self.fs.stat(self.session, path) is not None
        return False

    async def _resolve(self, path: str) -> Place:
        if not self.fs or re.match(r"~[-+\d]", path):
            raise Unknown(f"there is no telling where {path} leads")
        try:
            return await self.fs.resolve(self.session, path)
        except OSError as error:
            raise Unknown(f"there is no telling where {path} leads ({error.strerror})") from None

    async def _listed(self, how: Literal["flat", "deep"], globs: list[str]) -> list[str]:
        """By a shell there, since `fs.walk` leaves out what git ignores, as it often does `.env`."""
        home = (await self._resolve("~")).path
        globs = [re.sub(r"^~(?=/|$)", lambda _: home, each).replace("[^", "[!") for each in globs]
        globs = [each if each.startswith("/") else f"./{each}" for each in globs]
        return await self._output(_LIST, how, *globs)

    async def _output(self, script: str, *arguments: str) -> list[str]:
        if not self.subprocess:
            raise Unknown("its files cannot be listed")
        process = await self.subprocess.spawn(self.session, ["sh", "-c", script, "sh", *arguments])
        listing = bytearray()
        try:
            while len(listing) <= MAX_LISTING_BYTES and (data := await process.stdout.read(1 << 16)):
                listing += data
        finally:
            await process.kill()
        if len(listing) > MAX_LISTING_BYTES:
            raise Unknown(_TOO_MANY)
        return listing.decode(errors="surrogateescape").split("\0")[:-1]
