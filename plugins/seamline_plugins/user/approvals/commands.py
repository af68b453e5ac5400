"""Whether a command line runs what a rule names. An allow rule must surely apply. A deny rule need only seem to."""

import posixpath
import re
import shlex
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import pairwise

from seamline.command_lines import Reading, Word, plain_commands, read_line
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
# These never run their arguments, so the name of a denied program among those is only text.
_TAKES_TEXT = r"""(?x) echo|printf|cat|head|tail|tee|wc|ls|[ef]?grep|rg|sort|jq|diff|cut|tr|uniq|man|which|type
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


def is_allowed(permit: Permit, rules: Sequence[str]) -> bool:
    """PowerShell has other escapes, quotes and brackets, so only a line with none of them is sure to mean the same."""
    reads_as_sh = (
        _SAME_IN_POWERSHELL.fullmatch(permit.target) if permit.syntax == "powershell" else permit.syntax == "sh"
    )
    commands = plain_commands(permit.target) if rules and reads_as_sh else None
    return commands is not None and all(any(_begins(each, rule) for rule in rules) for each in commands)


def denying(permit: Permit, rules: Sequence[str]) -> str | None:
    """The first rule that names a command of the line."""
    runs = [words for reading in readings(permit) for words in reading.runs] if rules else []
    return next((rule for rule, wanted in _spellings(permit, rules) for run in runs if _is_named(run, wanted)), None)


def doubt(permit: Permit, rules: Sequence[str]) -> str | None:
    """Why a line that no rule denies may run a denied command all the same."""
    if not rules:
        return None
    if permit.syntax == "keys" and re.search(r"[^\n]\Z|\\\n\Z|[\x00-\x09\x0b-\x1f\x7f]|![^\s=]|^\^", permit.target):
        return "it is not a whole line as typed"
    if permit.syntax == "powershell" and re.search(_POWERSHELL_RUNS_TEXT, permit.target.replace("`", "")):
        return "it runs text that is only known once the line runs"
    for reading in readings(permit):
        if reading.doubt and permit.syntax != "powershell":
            return reading.doubt
        texts = [re.findall(r"""[^\s'"`;&|(){}\[\],=!<>]+""", text) for text in _texts_that_may_be_run(reading)]
        for rule, wanted in _spellings(permit, rules):
            if permit.syntax != "powershell" and any(_may_be(run, wanted) for run in reading.runs):
                return f"a variable, a glob, an alias or a substitution in it could stand for `{rule}`"
            if any(_mentions(words, wanted) for words in texts):
                return f"it passes `{rule}` to something that may run it"
    return None


def readings(permit: Permit) -> list[Reading]:
    if permit.syntax != "powershell":
        return [_read(permit.target)]
    # PowerShell ignores case, a backtick is its escape, and a command may follow a bracket.
    line = re.sub(r"[{}=\r]|(?<!\S)\.(?!\S)", ";", permit.target.lower().replace("`", ""))
    return [_read(line), _read(line.replace("\\", "/"))]


@cache
def words_of(rule: str) -> list[str]:
    """`git diff *` means the same as `git diff`."""
    words = shlex.split(rule)
    return words[:-1] if words[1:] and words[-1] == "*" else words


def name_of(program: Word) -> str:
    return posixpath.basename(program.text)


_read = lru_cache(4)(read_line)


def _spellings(permit: Permit, rules: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
    for rule in rules:
        program, *wanted = words_of(rule.lower() if permit.syntax == "powershell" else rule)
        names = [posixpath.basename(program)]
        if permit.syntax == "powershell":
            names += (alias for group in _POWERSHELL_ALIASES if names[0] in group for alias in group)
        yield from ((rule, [name, *wanted]) for name in names)
        if wanted:
            yield rule, [f"{names[0]}-{wanted[0]}", *wanted[1:]]  # As git-push is for git push.


def _begins(command: list[str], rule: str) -> bool:
    return len(command) >= len(words_of(rule)) and all(map(fnmatchcase, command, words_of(rule)))


def _is_named(run: list[Word], wanted: list[str]) -> bool:
    """So `git push` also denies `/usr/bin/git -C repo push` and `git pus[h]`."""
    program = run[0]._replace(text=name_of(run[0]), pattern=run[0].pattern and posixpath.basename(run[0].pattern))
    if not _fits(program, wanted[0]):
        return False
    if wanted[0] == "git" and wanted[1:] and not wanted[1].startswith("-"):
        subcommand = _git_subcommand(run)
        if not (subcommand and _fits(subcommand, wanted[1], is_argument=True)):
            return False
    given = list(_with_single_flags(run[1:]))
    arguments = iter(given)
    flags = [flag.text for flag in _with_single_flags([Word(word) for word in wanted[1:]]) if _is_letter(flag.text)]
    others = [word for word in wanted[1:] if not re.fullmatch(r"-[A-Za-z]+", word)]
    has_flags = {*flags} <= {word.text for word in given}
    return has_flags and all(any(_fits(argument, word, is_argument=True) for argument in arguments) for word in others)


def _git_subcommand(run: list[Word]) -> Word | None:
    """So `git push` does not deny `git stash push`."""
    operands = (word for before, word in pairwise(run) if not re.fullmatch(_GIT_OPTION_WITH_A_VALUE, before.text))
    return next((word for word in operands if not word.text.startswith("-")), None)


def _fits(word: Word, wanted: str, is_argument: bool = False) -> bool:
    """A lone `*` as an argument stands for the files that are there, and is left to `doubt`."""
    is_glob = word.pattern and not word.is_computed and not (is_argument and word.pattern == "*")
    return fnmatchcase(word.text, wanted) or bool(is_glob and fnmatchcase(wanted, word.pattern or ""))


def _with_single_flags(words: Sequence[Word]) -> Iterator[Word]:
    """So `rm -rf` also denies `rm -fr` and `rm -r -f`."""
    for word in words:
        yield word
        if re.fullmatch(r"-[A-Za-z]{2,}", word.text):
            yield from (Word(f"-{letter}") for letter in word.text[1:])


def _is_letter(flag: str) -> bool:
    return bool(re.fullmatch(r"-[A-Za-z]", flag))


def _may_be(run: list[Word], wanted: list[str]) -> bool:
    """Whether the words that are only known later could make it the denied command."""
    program, arguments = run[0], run[1:]
    has_a_plain_name = "/" in program.text and not re.search(r"[$`\\*?\[]", name_of(program))
    is_open = program.pattern and (program.may_split or not has_a_plain_name)
    if is_open or not fnmatchcase(name_of(program), wanted[0]):
        return bool(is_open)
    operands = [word for word in wanted[1:] if not word.startswith("-")]
    if wanted[0] == "git" and operands and (subcommand := _git_subcommand(run)):
        is_known = fnmatchcase(subcommand.text, operands[0]) or re.fullmatch(_GIT_COMMANDS, subcommand.text)
        if not is_known:  # It may be an alias.
            return True
    if not operands or any(fnmatchcase(word.text, operands[0]) for word in arguments):
        return any(word.is_computed and (word.may_split or word.text[0] in "$`-") for word in arguments)
    for before, word in zip([program, *arguments], arguments, strict=False):  # As far as the subcommand.
        is_value = bool(re.fullmatch(_OPTION_WITH_A_VALUE, before.text))
        if word.pattern and before.text != "-C" and (word.may_split or fnmatchcase(operands[0], word.pattern)):
            return True
        if not (is_value or word.text.startswith("-")):
            break
    return False


def _texts_that_may_be_run(reading: Reading) -> Iterator[str]:
    """Any program could be a wrapper or an interpreter, unless it is known not to be."""
    active = [(command, words) for command, words in reading.programs if not takes_text(words)]
    written = {name_of(file) for command in reading.commands for file in command.writes}
    is_fed = any(each.is_piped or each.reads or written & set(map(name_of, words)) for each, words in active)
    for command, words in reading.programs if is_fed else active:
        arguments = words[2:] if re.fullmatch(_HAS_SUBCOMMANDS, name_of(words[0])) else words[1:]
        yield " ".join(word.text for word in (*arguments, *command.input))
    yield from (" ".join(word.text for word in command.assignments) for command in reading.commands)


def takes_text(words: list[Word]) -> bool:
    name, texts = name_of(words[0]), [word.text for word in words[1:]]
    if name == "git":
        return not any(re.fullmatch(_GIT_RUNS_ARGUMENTS, text) for text in texts)
    return bool(re.fullmatch(_TAKES_TEXT, name)) or [name, *texts[:1]] == ["command", "-v"]


def _mentions(words: list[str], wanted: list[str]) -> bool:
    """Also as an alias of git, which has no `git` in it."""
    rest = map(posixpath.basename, words)
    if wanted[0] == "git" and wanted[1:] and any(word.startswith("alias.") for word in words):
        wanted = wanted[1:]
    return all(any(fnmatchcase(word, each) for word in rest) for each in wanted)
