"""Finds the commands, programs and files of any shell line, for deny rules. `parser` reads the syntax."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from seamline._util.shell_lines.parser import Command, Word, parse

_SHELLS = frozenset(["ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "pwsh", "rbash", "sh", "tcsh", "zsh"])
# These programs pass their arguments to a shell.
_SHELL_CALLERS = frozenset(["eval", "iex", "parallel", "runuser", "script", "sg", "ssh", "su", "trap", "watch"])
# A wrapper runs another program. Each wrapper maps to the letters of its options that take a value.
_WRAPPERS = {"caffeinate": "tw", "chrt": "DPT", "doas": "Cu", "env": "CSau", "exec": "a", "fakeroot": "bfils"}
_WRAPPERS |= {"flock": "Ew", "ionice": "Pcnpu", "ltrace": "AFXaelnopsux", "nice": "n", "nsenter": "GSt"}
_WRAPPERS |= {"stdbuf": "eio", "strace": "EIOPSXabeopsu", "sudo": "CDRTUghprtu", "time": "fo", "timeout": "ks"}
_WRAPPERS |= {"unshare": "GRSw", "xargs": "EILPadns"}
_WRAPPERS |= dict.fromkeys(["builtin", "busybox", "chroot", "command", "ld.so", "nohup", "prlimit", "setarch"], "")
_WRAPPERS |= dict.fromkeys(["setpriv", "setsid", "taskset", "toybox", "unbuffer"], "")
_OPERAND_FIRST = frozenset(["chroot", "chrt", "flock", "setarch", "taskset", "timeout"])  # As in `timeout 5 ls`.
_SCRIPT = re.compile(r"\.(sh|bash|zsh|fish|ps1|py|[cm]?[jt]s|rb|pl|php|lua|jq|awk)$")
_INTERPRETER = re.compile(r"(python|node|deno|bun|ruby|perl|php|lua)[\d.]*|source|\.")
_MODULE = re.compile(r"\b(?:python[\d.]*|uv run) (?:\S+ ){0,8}?-m (\w[\w.]*)")
_UNKNOWN_WORDS = Word("$@", "*", is_computed=True, may_split=True)
_MAX_DEPTH = 8
_MAX_OFFSET = 16  # The command that a program such as ssh runs must start within this many words.
_MAX_PASSES = 8  # Limits the work on a line, with its inner scripts and wrappers, to this many times its length.


@dataclass
class Reading:
    """Everything that a command line may run, as `read_line` found it."""

    commands: list[Command] = field(default_factory=list)  # As written, including those inside `sh -c '...'`.
    runs: list[list[Word]] = field(default_factory=list)  # `sudo rm a` has two runs: itself, and `rm a`.
    programs: list[tuple[Command, list[Word]]] = field(default_factory=list)  # The runs that are not wrappers.
    files: list[Word] = field(default_factory=list)  # The script files that a shell will read.
    doubt: str | None = None  # If set, why the line may run commands that are not listed here.


def read_line(line: str, depth: int = 0) -> Reading:
    """Find everything that a line of sh or bash may run. Nothing is run or expanded, and bad syntax sets `doubt`."""
    return _LineAnalyzer(line, depth).reading


def script_files(line: str) -> list[str]:
    """Return the words of a line that seem to be the path of a program or a script."""
    found = []
    for run in read_line(line).runs:
        program, *arguments = (word.text for word in run)
        operands = [word for word in arguments if not word.startswith("-")]
        name = posixpath.basename(program)
        found += [program] * ("/" in program) + [word for word in operands if _SCRIPT.search(word)]
        found += operands[:1] if name in _SHELLS or _INTERPRETER.fullmatch(name) else []
        for module in _MODULE.findall(" ".join([program, *arguments])):  # Python tries the working directory first.
            found += [module.replace(".", "/") + ending for ending in (".py", "/__main__.py")]
    return list(dict.fromkeys(found))


class _LineAnalyzer:
    def __init__(self, line: str, depth: int) -> None:
        self.reading, self.seen, self.budget = Reading(), set[str](), _MAX_PASSES * len(line) + 10_000
        self.read(line, depth)

    def spend_budget(self, work: int, depth: int) -> bool:
        self.budget -= work
        if not (is_within := self.budget >= 0 and depth <= _MAX_DEPTH):
            self.reading.doubt = "it is nested too deeply"
        return is_within

    def read(self, text: str, depth: int) -> None:
        if text in self.seen or not self.spend_budget(len(text), depth):
            return
        self.seen.add(text)
        line, reading = parse(text), self.reading
        if not line.is_sure:
            reading.doubt = "its syntax is not understood"
        reading.commands += line.commands
        commands, scripts, reads_stdin = [command for command in line.commands if command.words], list[Word](), False
        for command in commands:
            for words in self.find_runs(command, command.words, 0):
                if (given := _find_scripts(words, reading)) is not None:
                    scripts += given
                elif command.input and not (command.is_piped or command.reads):
                    scripts += command.input
                else:
                    reads_stdin = reads_stdin or len(line.commands) > 1 or bool(command.reads)
        for name, _, value in (word.text.partition("=") for each in line.commands for word in each.assignments):
            reading.files += [Word(value)] if name == "BASH_ENV" and value else []
        if reads_stdin:
            reading.doubt = "a shell reads its commands from a pipe or a file"
            scripts += (script for each in commands for script in (*_printed_text(each.words), *each.input))
        for script in scripts:
            if script.is_computed:
                reading.doubt = "a shell is given text that is only known once the line runs"
            self.read(script.text, depth + 1)

    def find_runs(self, command: Command, words: list[Word], depth: int) -> Iterator[list[Word]]:
        """Yield the command's words, and then the words of each command that it may start."""
        if not self.spend_budget(len(words), depth):
            return
        self.reading.runs.append(words)
        yield words
        name, started = _program_name(words[0]), list[list[Word]]()
        if name == "find":
            words = [_UNKNOWN_WORDS if "{}" in word.text else word for word in words]
            starts = [at + 1 for at, word in enumerate(words[:-1]) if re.fullmatch("-(exec|ok)(dir)?", word.text)]
            started = [words[start:end] for start, end in pairwise([*starts, None])]
        elif name in _WRAPPERS and [word.text for word in words[:2]] != ["command", "-v"]:
            words = _add_xargs_input(words) if name == "xargs" else words
            starts = list(islice(_find_program_indexes(name, words), _MAX_OFFSET))
            started = [words[start:] for start in starts]
            command.assignments += (word for word in words[: max(starts, default=0)] if re.match(r"\w+=", word.text))
        else:
            self.reading.programs.append((command, words))
            if name in _SHELL_CALLERS - {"eval"}:  # Their options vary, so any plain word may be the program.
                starts = [at for at, word in enumerate(words[:_MAX_OFFSET]) if at and not word.pattern]
                self.reading.runs += (words[start:] for start in starts)
        for each in started:
            yield from self.find_runs(command, each, depth + 1)


def _add_xargs_input(words: list[Word]) -> list[Word]:
    """Add the unknown words that xargs reads. They go at the end, or replace a placeholder such as `{}`."""
    options = " ".join(word.text for word in words)
    if not (replacing := re.search(r" (?:-\w*?I ?|(?:-i|--replace=?)(?=\S))(\S+)| (?:-i|--replace) ", options)):
        return [*words, _UNKNOWN_WORDS]
    mark = replacing[1] or "{}"
    first = next((at for at, word in enumerate(words) if replacing[1] and mark in word.text), 0)
    filled = [Word(word.text, "*", is_computed=True) if mark in word.text else word for word in words[first + 1 :]]
    return [*words[: first + 1], *filled]


def _find_program_indexes(wrapper: str, words: list[Word]) -> Iterator[int]:
    """Yield each index where the wrapped program may be. There can be several, as a long option may take a value."""
    operands, is_value, may_be_value = int(wrapper in _OPERAND_FIRST), False, False
    for at, word in enumerate(words[1:], 1):
        is_setting = wrapper in ("env", "sudo") and re.match(r"\w+=", word.text)
        if is_setting or (word.text.startswith("-") and not is_value):
            letters = re.match(r"-([A-Za-z\d]*)", word.text)
            value_letters = [letter for letter in letters[1] if letter in _WRAPPERS[wrapper]] if letters else []
            is_value = bool(value_letters) and word.text.index(value_letters[0]) == len(word.text) - 1
            may_be_value = bool(re.fullmatch(r"--[\w-]+", word.text))
            continue
        if may_be_value and operands:
            yield from range(at + 1, min(at + 3, len(words)))
        elif not (is_value or may_be_value) and operands:
            operands -= 1
        elif not is_value:
            yield at
            if not may_be_value:
                return
        is_value = may_be_value = False


def _find_scripts(words: list[Word], reading: Reading) -> Sequence[Word] | None:
    """Return the texts that this command passes to a shell, or None if the shell reads its commands from stdin."""
    name, arguments = _program_name(words[0]), words[1:]
    options = [word.text for word in arguments if word.text.startswith("-")]
    has_script_option = name in ("env", "flock") and any(re.match(r"-\w*[cS]|--(sp|com)", each) for each in options)
    if name in _SHELL_CALLERS or has_script_option:
        joined = Word(" ".join(word.text for word in arguments), is_computed=any(w.is_computed for w in arguments))
        return [joined, *(word for word in arguments if name != "eval" and not word.text.isalnum())]
    if name not in (*_SHELLS, "source", ".") or options == ["--version"]:
        return None if name in ("sudo", "doas") and {"-s", "-i"} & {word.text for word in arguments[-1:]} else ()
    takes_a_value = re.compile(r"[-+]\w*[oO]|--rcfile|--init-file")
    pairs = [(before, word) for before, word in pairwise(words) if not re.match("[-+]", word.text)]
    operands = [word for before, word in pairs if not takes_a_value.fullmatch(before.text)]
    given = [word.text for word in arguments[: arguments.index(operands[0]) if operands else None]]
    if any(re.fullmatch(r"-[A-Za-z]*c[A-Za-z]*|--?(?i:command)", option) for option in given):
        return operands[:1]
    if not operands or any(re.fullmatch(r"-[A-Za-z]*s[A-Za-z]*", option) for option in given):
        return None
    if operands[0].text.startswith(("/dev/", "/proc/", "<(")):
        return None
    reading.files.append(operands[0])
    return ()


def _printed_text(words: list[Word]) -> list[Word]:
    if _program_name(words[0]) not in ("echo", "printf"):
        return []
    texts = [word.text.replace("\\n", "\n") for word in words[1:]]
    return [Word(" ".join(texts)), *map(Word, texts)]


def _program_name(word: Word) -> str:
    return re.sub(r"^ld-(linux|musl).*", "ld.so", posixpath.basename(word.text))
