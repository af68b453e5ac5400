"""Matches command lines against rules. An allow rule needs a certain match, and a deny rule only a possible match."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import pairwise

from seamline._util.shell_lines import Reading, read_line
from seamline._util.shell_lines.parser import Word
from seamline.command_lines import plain_commands
from seamline.sessions import Permit

_SAME_IN_POWERSHELL = re.compile(r"""(?:[\w ./:=,*+~;|-]|&&|'[\w ./:=,*+~-]*'|"[\w ./:=,*+~-]*")*+""", re.ASCII)
_POWERSHELL_RUNS_TEXT = (
    r"(?i)(?<!&)[&.]\s*[$(\"]|\b(iex|invoke-(expression|command)|scriptblock|(set|new)-alias)\b|\.invoke\(|\s-enc"
)
_POWERSHELL_ALIASES = (
    ("remove-item", "rm", "ri", "del", "erase", "rd", "rmdir"),
    ("move-item", "mv", "mi", "move"),
    ("copy-item", "cp", "cpi", "copy"),
    ("rename-item", "ren", "rni"),
    ("get-content", "cat", "gc", "type"),
    ("stop-process", "kill", "spps"),
    ("start-process", "saps", "start"),
    ("invoke-webrequest", "iwr", "curl", "wget"),
    ("invoke-restmethod", "irm"),
)
# These programs never run their arguments, so a denied program's name is only text to them.
_TEXT_ONLY_PROGRAMS = r"""(?x) echo|printf|cat|head|tail|tee|wc|ls|[ef]?grep|rg|sort|jq|diff|cut|tr|uniq|man|which|type
    | test|\[\[?|cd|mkdir|touch|stat|file|du|basename|dirname|true|false|:|chmod|write-(output|host)|select-string"""
_GIT_RUNS_ARGUMENTS = r"-c|--config-env.*|rebase|bisect|submodule|filter-branch|difftool|mergetool|config|-O.*|ext::.*"
_GIT_OPTION_WITH_A_VALUE = r"-[cC]|--(git-dir|work-tree|namespace|config-env|attr-source)"
_GIT_COMMANDS = r"""(?x) add|am|apply|archive|bisect|blame|branch|bundle|cat-file|check-[\w-]+|checkout|cherry(-pick)?
    | clean|clone|commit|config|count-objects|describe|diff(-\w+)?|fetch|for-each-ref|format-patch|fsck|gc|grep
    | hash-object|help|init|log|ls-\w+|merge(-base)?|mv|name-rev|notes|pull|push|range-diff|rebase|reflog|remote
    | reset|restore|rev-\w+|revert|rm|shortlog|show(-\w+)?|sparse-checkout|stash|status|submodule|switch
    | symbolic-ref|tag|update-\w+|version|worktree"""
_HAS_SUBCOMMANDS = r"docker|podman|npm|pnpm|yarn|cargo|conda|brew|gsutil|svn|hg|dvc"
_OPTION_WITH_A_VALUE = r"-\w|--[\w-]+"

read_line_cached = lru_cache(4)(read_line)  # One permit goes through several checks.


def is_allowed(permit: Permit, rules: Sequence[str]) -> bool:
    # PowerShell's escapes, quotes and brackets differ from sh's, so only a line without them can be read as sh.
    is_sh = permit.syntax == "sh" or (permit.syntax == "powershell" and _SAME_IN_POWERSHELL.fullmatch(permit.target))
    commands = plain_commands(permit.target) if rules and is_sh else None
    return commands is not None and all(any(_starts_with(each, rule) for rule in rules) for each in commands)


def find_denying_rule(permit: Permit, rules: Sequence[str]) -> str | None:
    """Return the first rule that matches a command of the line."""
    runs = [words for reading in parse_permit(permit) for words in reading.runs] if rules else []
    matching = (rule for rule, wanted in _rule_variants(permit, rules) for run in runs if _matches_rule(run, wanted))
    return next(matching, None)


def find_doubt(permit: Permit, rules: Sequence[str]) -> str | None:
    """Return why a line that matches no deny rule could still run a denied command, or None."""
    if not rules:
        return None
    if permit.syntax == "keys" and re.search(r"[^\n]\Z|\\\n\Z|[\x00-\x09\x0b-\x1f\x7f]|![^\s=]|^\^", permit.target):
        return "it is not a whole line as typed"
    if permit.syntax == "powershell" and re.search(_POWERSHELL_RUNS_TEXT, permit.target.replace("`", "")):
        return "it runs text that is only known once the line runs"
    for reading in parse_permit(permit):
        if reading.doubt and permit.syntax != "powershell":
            return reading.doubt
        texts = [re.findall(r"""[^\s'"`;&|(){}\[\],=!<>]+""", text) for text in _runnable_texts(reading)]
        for rule, wanted in _rule_variants(permit, rules):
            if permit.syntax != "powershell" and any(_could_match(run, wanted) for run in reading.runs):
                return f"a variable, a glob, an alias or a substitution in it could stand for `{rule}`"
            if any(_contains_rule(words, wanted) for words in texts):
                return f"it passes `{rule}` to something that may run it"
    return None


def parse_permit(permit: Permit) -> list[Reading]:
    if permit.syntax != "powershell":
        return [read_line_cached(permit.target)]
    # PowerShell ignores case, a backtick is its escape, and a command may follow a bracket.
    line = re.sub(r"[{}=\r]|(?<!\S)\.(?!\S)", ";", permit.target.lower().replace("`", ""))
    return [read_line_cached(line), read_line_cached(line.replace("\\", "/"))]


@cache
def split_rule(rule: str) -> list[str]:
    """Return a rule's words. The rule `git diff *` means the same as `git diff`."""
    words = shlex.split(rule)
    return words[:-1] if words[1:] and words[-1] == "*" else words


def base_name(program: Word) -> str:
    return posixpath.basename(program.text)


def _rule_variants(permit: Permit, rules: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    for rule in rules:
        program, *wanted = split_rule(rule.lower() if permit.syntax == "powershell" else rule)
        names = [posixpath.basename(program)]
        if permit.syntax == "powershell":
            names += (alias for group in _POWERSHELL_ALIASES if names[0] in group for alias in group)
        yield from ((rule, [name, *wanted]) for name in names)
        if wanted:
            yield rule, [f"{names[0]}-{wanted[0]}", *wanted[1:]]  # `git-push` runs `git push`.


def _starts_with(command: list[str], rule: str) -> bool:
    return len(command) >= len(split_rule(rule)) and all(map(fnmatchcase, command, split_rule(rule)))


def _matches_rule(run: list[Word], wanted: list[str]) -> bool:
    """Match loosely, so that the rule `git push` also denies `/usr/bin/git -C repo push` and `git pus[h]`."""
    program = run[0]._replace(text=base_name(run[0]), pattern=run[0].pattern and posixpath.basename(run[0].pattern))
    if not _matches_word(program, wanted[0]):
        return False
    if wanted[0] == "git" and wanted[1:] and not wanted[1].startswith("-"):
        subcommand = _git_subcommand(run)
        if not (subcommand and _matches_word(subcommand, wanted[1], is_argument=True)):
            return False
    given = list(_split_flags(run[1:]))
    others = [word for word in wanted[1:] if not re.fullmatch(r"-[A-Za-z]+", word)]
    flags = {f"-{letter}" for word in wanted[1:] if word not in others for letter in word[1:]}
    has_flags = flags <= {word.text for word in given}
    rest = iter(given)  # The flags may come in any order, but the other words must come in the rule's order.
    return has_flags and all(any(_matches_word(each, word, is_argument=True) for each in rest) for word in others)


def _git_subcommand(run: list[Word]) -> Word | None:
    """Return git's first operand, so that the rule `git push` does not deny `git stash push`."""
    operands = (word for before, word in pairwise(run) if not re.fullmatch(_GIT_OPTION_WITH_A_VALUE, before.text))
    return next((word for word in operands if not word.text.startswith("-")), None)


def _matches_word(word: Word, wanted: str, is_argument: bool = False) -> bool:
    """Whether the word is `wanted`, or is a glob that could expand to it. `find_doubt` handles a lone `*` argument."""
    is_glob = word.pattern and not word.is_computed and not (is_argument and word.pattern == "*")
    return fnmatchcase(word.text, wanted) or bool(is_glob and fnmatchcase(wanted, word.pattern or ""))


def _split_flags(words: Sequence[Word]) -> Iterator[Word]:
    """Yield `-r` and `-f` after `-rf`, so that the rule `rm -rf` also denies `rm -fr` and `rm -r -f`."""
    for word in words:
        yield word
        if re.fullmatch(r"-[A-Za-z]{2,}", word.text):
            yield from (Word(f"-{letter}") for letter in word.text[1:])


def _could_match(run: list[Word], wanted: list[str]) -> bool:
    """Whether a variable, a glob or a git alias could turn this command into the denied command."""
    program, arguments = run[0], run[1:]
    has_a_plain_name = "/" in program.text and not re.search(r"[$`\\*?\[]", base_name(program))
    is_unknown = program.pattern and (program.may_split or not has_a_plain_name)
    if is_unknown or not fnmatchcase(base_name(program), wanted[0]):
        return bool(is_unknown)
    operands = [word for word in wanted[1:] if not word.startswith("-")]
    if wanted[0] == "git" and operands and (subcommand := _git_subcommand(run)):
        is_known = fnmatchcase(subcommand.text, operands[0]) or re.fullmatch(_GIT_COMMANDS, subcommand.text)
        if not is_known:  # It may be an alias.
            return True
    if not operands or any(fnmatchcase(word.text, operands[0]) for word in arguments):
        return any(word.is_computed and (word.may_split or word.text[0] in "$`-") for word in arguments)
    for before, word in zip([program, *arguments], arguments, strict=False):  # The loop stops at the subcommand.
        is_value = bool(re.fullmatch(_OPTION_WITH_A_VALUE, before.text))
        if word.pattern and before.text != "-C" and (word.may_split or fnmatchcase(operands[0], word.pattern)):
            return True
        if not (is_value or word.text.startswith("-")):
            break
    return False


def _runnable_texts(reading: Reading) -> Iterator[str]:
    """Yield the text that the line's programs might run. Any unknown program could be a wrapper or an interpreter."""
    active = [(command, words) for command, words in reading.programs if not _never_runs_arguments(words)]
    written = {base_name(file) for command in reading.commands for file in command.writes}
    has_input = any(each.is_piped or each.reads or written & set(map(base_name, words)) for each, words in active)
    for command, words in reading.programs if has_input else active:
        arguments = words[2:] if re.fullmatch(_HAS_SUBCOMMANDS, base_name(words[0])) else words[1:]
        yield " ".join(word.text for word in (*arguments, *command.input))
    yield from (" ".join(word.text for word in command.assignments) for command in reading.commands)


def _never_runs_arguments(words: list[Word]) -> bool:
    name, texts = base_name(words[0]), [word.text for word in words[1:]]
    if name == "git":
        return not any(re.fullmatch(_GIT_RUNS_ARGUMENTS, text) for text in texts)
    return bool(re.fullmatch(_TEXT_ONLY_PROGRAMS, name)) or [name, *texts[:1]] == ["command", "-v"]


def _contains_rule(words: list[str], wanted: list[str]) -> bool:
    """Whether the rule's words appear in order. The definition of a git alias need not contain the word `git`."""
    rest = map(posixpath.basename, words)
    if wanted[0] == "git" and wanted[1:] and any(word.startswith("alias.") for word in words):
        wanted = wanted[1:]
    return all(any(fnmatchcase(word, each) for word in rest) for each in wanted)
