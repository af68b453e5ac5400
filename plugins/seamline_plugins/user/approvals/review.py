"""Checks a command line against the rules after looking up its files and scripts in the world where it would run."""

import asyncio
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from seamline import Context
from seamline._util.shell_lines import Reading
from seamline._util.shell_lines.parser import Word
from seamline.fs import Fs, Place, is_private
from seamline.sessions import Permit, Session
from seamline.subprocess import Subprocess
from seamline.text import one_line
from seamline_plugins.user.approvals import commands
from seamline_plugins.user.approvals.arguments import Action, PathUse, find_paths, join_path, possible_folders
from seamline_plugins.user.approvals.rules import Rules

MAX_SCRIPTS = 200
MAX_PATHS = 20_000
MAX_WRITTEN = 200  # This limit is lower, since each written path is compared with git's config.
MAX_LISTING_BYTES = 16 << 20
MAX_SCRIPT_BYTES = 1 << 20

_SAFE_FOR_SCRIPTS = ("cat", "head", "ls", "chmod", "bash", "sh", "dash", "zsh", "source", ".")
_SHELL_SCRIPT = rb"#![^\n]*sh\b|(?!#!)[^\0]*\Z"  # The shell also runs a text file that has no #! line.
_TOO_MANY = "it names too many files to check"
_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")
# With IFS empty, the shell expands the globs in an unquoted variable, but does not split the variable.
_LIST_SCRIPT = r"""IFS=; how=$1; shift; for glob; do for path in $glob; do [ -e "$path" ] || [ -L "$path" ] || continue
if [ "$how" = deep ]; then find -H "$path" -name .git -prune -o -print0; else printf '%s\0' "$path"; fi; done; done"""
# Prints the repository's root, and then the changed files. If git rejects the arguments, prints all tracked files.
_CHANGES_SCRIPT = r"""cd "$1" && top=$(git rev-parse --show-toplevel) || exit; how=$2; shift 2; printf '%s\0' "$top"
git "$how" --name-only --no-renames --no-relative -z --format= "$@" 2>/dev/null || git -C "$top" ls-files -z"""


class LookupFailed(Exception):
    """The files that a line uses cannot be determined. The message says why."""


class CommandReview:
    """The checks of one command's permit that have to look at files."""

    def __init__(
        self, ctx: Context, permit: Permit, allow: Sequence[Rules], deny: Sequence[Rules], is_enforced: bool
    ) -> None:
        """`is_enforced` is true if the world itself, such as the sandbox, enforces the deny rules for paths."""
        assert permit.session
        self.permit, self.allow, self.deny = permit, allow, deny
        self.has_unenforced_paths = not is_enforced and any(rules.has_paths for rules in deny)
        self.terminal_folders: set[str] = permit.session.memo((CommandReview, permit.world), lambda: {""})
        line = permit.target.replace("\\", "/") if permit.syntax == "powershell" else permit.target
        self.reading = commands.read_line_cached(line)
        self.folders = possible_folders(self.reading, self.terminal_folders if permit.is_on_terminal else [""])
        self.files = FileLookup(ctx, permit, self.folders)
        self.seen_scripts: set[str] = set()

    async def find_doubt(self) -> str | None:
        """Return why a deny rule may apply to a line that no rule matches for certain, or None."""
        rules = [rule for each in self.deny for rule in each.command]
        try:
            if reason := commands.find_doubt(self.permit, rules) or await self._search_scripts(self.reading, rules):
                return f"a deny rule may apply, since {reason}"
            if self.has_unenforced_paths:
                uses = (use if use.is_written else use._replace(actions=("read",)) for use in find_paths(self.reading))
                for permit in await self.files.make_permits(uses, has_rules=True):
                    if reason := self._explain_denial(permit):
                        return reason
        except LookupFailed as error:
            return f"a deny rule may apply, since {error}"
        return None

    async def find_concern(self) -> str | None:
        """Return why an allowed line still needs approval, such as a file that a file tool would have to ask for."""
        if any(word.is_computed for words in self.reading.runs for word in words):
            return "its arguments are only known once it runs"
        trusted = (word for each in self.allow for rule in each.command for word in commands.split_rule(rule)[1:])
        uses = find_paths(self.reading, [word for word in trusted if word.startswith(("/", "~"))])
        try:
            permits = await self.files.make_permits(uses, self.has_unenforced_paths)
        except LookupFailed as error:
            return str(error)
        for permit in permits:
            if reason := self._explain_denial(permit):
                return reason
            if permit.concern and not any(rules.allows(permit) for rules in self.allow):
                return f"it names {one_line(permit.target)}, and {permit.concern}"
        return None

    def remember_folders(self) -> None:
        if self.permit.is_on_terminal:
            self.terminal_folders |= self.folders

    def _explain_denial(self, permit: Permit) -> str | None:
        rule = next(filter(None, (rules.find_denying_rule(permit) for rules in self.deny)), None)
        return rule and f'it names {one_line(permit.target)}, which the rule "{rule}" keeps it from'

    async def _search_scripts(self, reading: Reading, rules: Sequence[str], is_top: bool = True) -> str | None:
        """Search shell scripts for a denied command. Ignore a variable in place of a program: most scripts have one."""
        by_path = (run[0] for run in reading.runs if "/" in run[0].text)
        for file in dict.fromkeys([*reading.files, *by_path]) if rules else ():
            if file.text in self.seen_scripts and not is_top:  # The line may replace a script that was read earlier.
                continue
            self.seen_scripts.add(file.text)
            contents = await self.files.read_files(file)
            is_known = bool(contents) and "/" not in self.folders and max(map(len, contents)) < MAX_SCRIPT_BYTES
            if is_top and file in reading.files and not self._is_script_known(file, is_known):
                return f"the script {file.text} cannot be read beforehand"
            if len(self.seen_scripts) > MAX_SCRIPTS:
                return "it runs too many scripts to read"
            for content in (each for each in contents if file in reading.files or re.match(_SHELL_SCRIPT, each)):
                script = replace(self.permit, target=content.decode(errors="replace"), syntax="sh")
                if rule := commands.find_denying_rule(script, rules):
                    return f"the script {file.text} has `{rule}` in it"
                if reason := await self._search_scripts(commands.parse_permit(script)[0], rules, is_top=False):
                    return reason
        return None

    def _is_script_known(self, script: Word, is_known: bool) -> bool:
        """Whether the line leaves the script unchanged, or writes the script from text that has been checked."""
        name = commands.base_name(script)
        for command, words in self.reading.programs:
            if name in map(commands.base_name, command.writes):
                is_printed = commands.base_name(words[0]) in ("echo", "printf") or (command.input and not words[1:])
                if not is_printed or any(word.is_computed for word in words):
                    return False
                is_known = True
            elif commands.base_name(words[0]) not in _SAFE_FOR_SCRIPTS and any(name in arg.text for arg in words[1:]):
                return False
        return is_known


class FileLookup:
    """Looks up files in the world where a permit's command would run."""

    def __init__(self, ctx: Context, permit: Permit, folders: Iterable[str]) -> None:
        assert permit.session
        self.session: Session = permit.session
        self.folders = sorted(folders)
        self.fs: Fs | None = ctx.service("fs", permit.world)
        self.subprocess: Subprocess | None = ctx.service("subprocess", permit.world)

    async def make_permits(self, uses: Iterable[PathUse], has_rules: bool) -> list[Permit]:
        """Return the permits that a file tool would need to use these paths."""
        wanted: dict[tuple[str, Action], bool] = {}  # True if the line names the file, and not just its folder.
        shown: list[str] = []
        for use in dict.fromkeys(uses):
            if use.changes:  # A changed private file is left to masking. Otherwise `git diff` would always ask.
                for folder in self.folders if has_rules else ():
                    top, *files = await self._run_script(_CHANGES_SCRIPT, folder or ".", *use.changes) or [""]
                    shown += (f"{top}/{file.strip()}" for file in files if file.strip())
                continue
            paths = [join_path(folder, use.path) for folder in self.folders]
            matched = await self._list_files("flat", paths) if use.is_glob else []
            wanted |= {(path, action): True for path in (*paths, *matched) for action in use.actions}
            if use.is_recursive:
                escaped = [re.sub(r"[*?\[\\]", r"\\\g<0>", path) for path in paths + matched]
                inner = [path for path in await self._list_files("deep", escaped) if use.includes_file(path)]
                inner = inner if has_rules else [path for path in inner if is_private(f"/{path}")]
                wanted = {(path, action): False for path in inner for action in use.actions} | wanted
            if len(wanted) > MAX_PATHS:
                raise LookupFailed(_TOO_MANY)
        if sum(is_named and action == "write" for (_, action), is_named in wanted.items()) > MAX_WRITTEN:
            raise LookupFailed(_TOO_MANY)
        permits, items = list[Permit | None](), list(wanted.items())
        for start in range(0, len(items), 128):  # In batches, since each look-up on another machine is a round trip.
            batch = items[start : start + 128]
            permits += await asyncio.gather(*(self._make_permit(*key, is_named) for key, is_named in batch))
        if len(shown := list(dict.fromkeys(shown))) > MAX_PATHS:
            raise LookupFailed(_TOO_MANY)
        permits += [replace((await self._resolve(path)).permit("read"), concern=None) for path in shown]
        return [permit for permit in permits if permit]

    async def read_files(self, file: Word) -> list[bytes]:
        """Return the first MAX_SCRIPT_BYTES of each file that this word may name."""
        found = []
        for folder in () if file.pattern else self.folders:
            with suppress(OSError, LookupFailed):
                place = await self._resolve(join_path(folder, file.text))
                assert self.fs
                found.append(await self.fs.read(self.session, place.path, 0, MAX_SCRIPT_BYTES))
        return found

    async def _make_permit(self, path: str, action: Action, is_named: bool) -> Permit | None:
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
            raise LookupFailed(f"there is no telling where {path} leads")
        try:
            return await self.fs.resolve(self.session, path)
        except OSError as error:
            raise LookupFailed(f"there is no telling where {path} leads ({error.strerror})") from None

    async def _list_files(self, how: Literal["flat", "deep"], globs: list[str]) -> list[str]:
        """List files with a shell, since `fs.walk` skips the files that git ignores, which often include `.env`."""
        home = (await self._resolve("~")).path
        globs = [re.sub(r"^~(?=/|$)", lambda _: home, each).replace("[^", "[!") for each in globs]
        globs = [each if each.startswith("/") else f"./{each}" for each in globs]
        return await self._run_script(_LIST_SCRIPT, how, *globs)

    async def _run_script(self, script: str, *arguments: str) -> list[str]:
        if not self.subprocess:
            raise LookupFailed("its files cannot be listed")
        process = await self.subprocess.spawn(self.session, ["sh", "-c", script, "sh", *arguments])
        listing = bytearray()
        try:
            while len(listing) <= MAX_LISTING_BYTES and (data := await process.stdout.read(1 << 16)):
                listing += data
        finally:
            await process.kill()
        if len(listing) > MAX_LISTING_BYTES:
            raise LookupFailed(_TOO_MANY)
        return listing.decode(errors="surrogateescape").split("\0")[:-1]
