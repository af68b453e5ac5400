"""What the rules make of a command line once its files are looked at."""

import re
from collections.abc import Sequence
from dataclasses import replace

from seamline import Context
from seamline.command_lines import Reading, Word, read_line
from seamline.sessions import Permit
from seamline.text import one_line
from seamline_plugins.user.approvals import commands
from seamline_plugins.user.approvals.arguments import folders_entered, names_in
from seamline_plugins.user.approvals.lookup import MAX_SCRIPT_BYTES, Files, Unknown
from seamline_plugins.user.approvals.rules import Rules

MAX_SCRIPTS = 200
_LEAVE_A_SCRIPT_ALONE = ("cat", "head", "ls", "chmod", "bash", "sh", "dash", "zsh", "source", ".")
_SHELL_SCRIPT = rb"#![^\n]*sh\b|(?!#!)[^\0]*\Z"  # With no first line to name a program, the shell runs it.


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
