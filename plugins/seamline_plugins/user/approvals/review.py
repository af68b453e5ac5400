"""What the rules make of a command line once its files are looked at."""

import re
from collections.abc import Sequence
from dataclasses import replace

from seamline import Context
from seamline.command_lines import Reading, read_line
from seamline.sessions import Permit
from seamline.text import one_line
from seamline_plugins.user.approvals import commands
from seamline_plugins.user.approvals.arguments import MAX_SCRIPT_BYTES, Files, Unknown, folders_entered, names_in
from seamline_plugins.user.approvals.rules import Rules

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
            if rules and (reason := commands.doubt(self.permit, rules) or await self._in_scripts(self.reading, rules)):
                return f"a deny rule may apply, since {reason}"
            if self.has_unenforced_paths:
                # Whether a program writes its argument cannot be told, but a redirection is sure to.
                named = (each._replace(actions=each.actions[:1], is_deep=False) for each in names_in(self.reading))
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

    async def _in_scripts(self, reading: Reading, rules: Sequence[str], depth: int = 0) -> str | None:
        """A shell script is read like the line itself, if the line gives it to a shell or runs it by its path."""
        for file in reading.files:
            words = (word for each in reading.commands for word in (*each.words, *each.writes, *each.assignments))
            if depth > 2 or sum(commands.name_of(file) in word.text for word in words) > reading.files.count(file):
                return f"the script {file.text} may change before it is run"
            contents = await self.files.contents(file)
            if not contents or "/" in self.folders or max(map(len, contents)) == MAX_SCRIPT_BYTES:
                return f"the script {file.text} cannot be read beforehand"
            for script in map(self._as_permit, contents):
                if rule := commands.denying(script, rules):
                    return f"the script {file.text} has `{rule}` in it"
                inner = read_line(script.target)
                if reason := commands.doubt(script, rules) or await self._in_scripts(inner, rules, depth + 1):
                    return f"it runs the script {file.text}, and {reason}"
        # Launchers such as ./gradlew end in a variable, so in these only a denied command itself counts.
        for file in dict.fromkeys(run[0] for run in reading.runs if "/" in run[0].text):
            for content in await self.files.contents(file):
                if re.match(_SHELL_SCRIPT, content) and (rule := commands.denying(self._as_permit(content), rules)):
                    return f"the script {file.text} has `{rule}` in it"
        return None

    def _as_permit(self, script: bytes) -> Permit:
        return replace(self.permit, target=script.decode(errors="replace"), syntax="sh")
