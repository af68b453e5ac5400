"""Splits a command line into its commands, for rules to judge. It reads no further than it can be sure of."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from seamline.shell_syntax import Command, Word, parse

__all__ = ["Command", "Reading", "Word", "every_command", "plain_commands", "read_line", "script_files"]

_WORD = r"""(?: [^\s;&|<>()`$'"\\] | '[^']*+' | "(?:[^"`$\\]|\\.)*+" | \\. )++"""
# The two long ones are compiled on first use, since most runs have no rule for commands.
_PLAIN_TOKEN = rf"""(?xsa)
         (?P<skip> [ \t]++ | \\\n | \#[^\n]*+
                 | (?: [12]?>&[12] | (?:[12&]?>>?|<) [ \t]*+ /dev/null ) (?=[ \t\n;&|]|\Z) )
       | (?P<separator> && | \|\| | \|& | &(?!>) | [;|\n] )
       | (?P<word> {_WORD} ) (?![<>])"""
_QUOTING = re.compile(r"""\$?'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
_NO_PROGRAM = re.compile(r"[A-Za-z_]\w*(?:\+?=|\[)")  # After `name[`, bash takes all up to `]` as part of the word.
_BRACES = re.compile(r"(?s)\A[^{]*+\{[^,]*+,.*\}|\{[\w+-]++\.\.[\w+.-]++\}")  # As in {a,b} and {1..9}.
_SUBSTITUTION = re.compile(r"\$\(|`")
_KEYWORDS = frozenset(["!", "if", "then", "elif", "else", "while", "until", "do", "coproc"])
_SHELLS = frozenset(["ash", "bash", "csh", "dash", "fish", "ksh", "mksh", "pwsh", "rbash", "sh", "tcsh", "zsh"])
# These give their arguments to a shell.
_RUN_TEXT = frozenset(["eval", "iex", "parallel", "runuser", "script", "sg", "ssh", "su", "trap", "watch"])
# Each wrapper, with the letters of its options that take a value.
_WRAPPERS = {"caffeinate": "tw", "chrt": "DPT", "doas": "Cu", "env": "CSau", "exec": "a", "fakeroot": "bfils"}
_WRAPPERS |= {"flock": "Ew", "ionice": "Pcnpu", "ltrace": "AFXaelnopsux", "nice": "n", "nsenter": "GSt"}
_WRAPPERS |= {"stdbuf": "eio", "strace": "EIOPSXabeopsu", "sudo": "CDRTUghprtu", "time": "fo", "timeout": "ks"}
_WRAPPERS |= {"unshare": "GRSw", "xargs": "EILPadns"}
_WRAPPERS |= dict.fromkeys(["builtin", "busybox", "chroot", "command", "ld.so", "nohup", "prlimit", "setarch"], "")
_WRAPPERS |= dict.fromkeys(["setpriv", "setsid", "taskset", "toybox", "unbuffer"], "")
_OPERAND_FIRST = frozenset(["chroot", "chrt", "flock", "setarch", "taskset", "timeout"])  # Then comes the program.
_SCRIPT = re.compile(r"\.(sh|bash|zsh|fish|ps1|py|[cm]?[jt]s|rb|pl|php|lua|jq|awk)$")
_INTERPRETER = re.compile(r"(python|node|deno|bun|ruby|perl|php|lua)[\d.]*|source|\.")
_ANYTHING = Word("$@", "*", is_computed=True, may_split=True)
_DEEPEST = 8
_WIDEST = 16  # How far after a program such as ssh the command that it runs may start.
_REREADINGS = 8  # How many times the length of a line may be read, with all the scripts and wrappers in it.


@dataclass
class Reading:
    """What a line may run."""

    commands: list[Command] = field(default_factory=list)  # As written, with those of the scripts in the line.
    runs: list[list[Word]] = field(default_factory=list)  # Each program with its arguments, also behind wrappers.
    programs: list[tuple[Command, list[Word]]] = field(default_factory=list)  # The runs that are no wrappers.
    files: list[Word] = field(default_factory=list)  # Scripts that a shell is to read.
    doubt: str | None = None  # Why it may run more than that.


def plain_commands(line: str) -> list[list[str]] | None:
    """The words of each command. None for a substitution, a variable, a list in braces, a group or a redirection."""
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(line):
        if not (token := re.compile(_PLAIN_TOKEN).match(line, position)):
            return None
        if token["separator"]:
            commands.append([])
        elif token["word"]:
            if not _is_plain(token["word"], may_be_first=_KEYWORDS.issuperset(commands[-1][:1])):
                return None
            commands[-1].append(_unquoted(token["word"]))
        position = token.end()
    return [command for command in commands if command]


def every_command(line: str, depth: int = 0) -> Iterator[list[str]]:
    """All that looks like a command: inside substitutions, after `sudo` or `xargs`, in `sh -c '...'`, and so on."""
    return ([word.text for word in words] for words in _Reader(line, depth).reading.runs)


def read_line(line: str) -> Reading:
    return _Reader(line, 0).reading


def script_files(line: str) -> list[str]:
    """The words of a line that seem to name a program or a script by its path."""
    found = []
    for program, *arguments in every_command(line):
        operands = [word for word in arguments if not word.startswith("-")]
        name = posixpath.basename(program)
        found += [program] * ("/" in program) + [word for word in operands if _SCRIPT.search(word)]
        found += operands[:1] if name in _SHELLS or _INTERPRETER.fullmatch(name) else []
    return list(dict.fromkeys(found))


class _Reader:
    def __init__(self, line: str, depth: int) -> None:
        self.reading, self.seen, self.budget = Reading(), set[str](), _REREADINGS * len(line) + 10_000
        self.read(line, depth)

    def can_afford(self, work: int, depth: int) -> bool:
        self.budget -= work
        if not (is_within := self.budget >= 0 and depth <= _DEEPEST):
            self.reading.doubt = "it is nested too deeply"
        return is_within

    def read(self, text: str, depth: int) -> None:
        if text in self.seen or not self.can_afford(len(text), depth):
            return
        self.seen.add(text)
        line, reading = parse(text), self.reading
        if not line.is_sure:
            reading.doubt = "its syntax is not understood"
        reading.commands += line.commands
        commands, scripts, is_fed = [command for command in line.commands if command.words], list[Word](), False
        for command in commands:
            for words in self.runs(command, command.words, 0):
                if (given := _scripts_of(words, reading)) is not None:
                    scripts += given
                elif command.input and not (command.is_piped or command.reads):
                    scripts += command.input
                else:
                    is_fed = is_fed or len(line.commands) > 1 or bool(command.reads)
        for name, _, value in (word.text.partition("=") for each in line.commands for word in each.assignments):
            reading.files += [Word(value)] if name == "BASH_ENV" and value else []
        if is_fed:
            reading.doubt = "a shell reads its commands from a pipe or a file"
            scripts += (script for each in commands for script in (*_printed(each.words), *each.input))
        for script in scripts:
            if script.is_computed:
                reading.doubt = "a shell is given text that is only known once the line runs"
            self.read(script.text, depth + 1)

    def runs(self, command: Command, words: list[Word], depth: int) -> Iterator[list[Word]]:
        """The command itself, and each that it may start."""
        if not self.can_afford(len(words), depth):
            return
        self.reading.runs.append(words)
        yield words
        name, started = _name(words[0]), list[list[Word]]()
        if name == "find":
            words = [_ANYTHING if "{}" in word.text else word for word in words]
            starts = [at + 1 for at, word in enumerate(words[:-1]) if re.fullmatch("-(exec|ok)(dir)?", word.text)]
            started = [words[start:end] for start, end in pairwise([*starts, None])]
        elif name in _WRAPPERS and [word.text for word in words[:2]] != ["command", "-v"]:
            words = _with_input(words) if name == "xargs" else words
            starts = list(islice(_places_of_the_program(name, words), _WIDEST))
            started = [words[start:] for start in starts]
            command.assignments += (word for word in words[: max(starts, default=0)] if re.match(r"\w+=", word.text))
        else:
            self.reading.programs.append((command, words))
            if name in _RUN_TEXT - {"eval"}:  # Their options differ, so any plain word may be the program.
                self.reading.runs += (words[at:] for at, word in enumerate(words[:_WIDEST]) if at and not word.pattern)
        for each in started:
            yield from self.runs(command, each, depth + 1)


def _with_input(words: list[Word]) -> list[Word]:
    """xargs adds words at the end, or puts them in place of a mark."""
    options = " ".join(word.text for word in words)
    if not (replacing := re.search(r" (?:-\w*?I ?|(?:-i|--replace=?)(?=\S))(\S+)| (?:-i|--replace) ", options)):
        return [*words, _ANYTHING]
    mark = replacing[1] or "{}"
    first = next((at for at, word in enumerate(words) if replacing[1] and mark in word.text), 0)
    filled = [Word(word.text, "*", is_computed=True) if mark in word.text else word for word in words[first + 1 :]]
    return [*words[: first + 1], *filled]


def _places_of_the_program(wrapper: str, words: list[Word]) -> Iterator[int]:
    """A long option may take the next word or not, so there can be several places."""
    operands, is_value, may_be_value = int(wrapper in _OPERAND_FIRST), False, False
    for at, word in enumerate(words[1:], 1):
        is_setting = wrapper in ("env", "sudo") and re.match(r"\w+=", word.text)
        if is_setting or (word.text.startswith("-") and not is_value):
            letters = re.match(r"-([A-Za-z\d]*)", word.text)
            taking = [letter for letter in letters[1] if letter in _WRAPPERS[wrapper]] if letters else []
            is_value = bool(taking) and word.text.index(taking[0]) == len(word.text) - 1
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


def _scripts_of(words: list[Word], reading: Reading) -> Sequence[Word] | None:
    """The text that this command has a shell run. None if that shell reads its input."""
    name, arguments = _name(words[0]), words[1:]
    options = [word.text for word in arguments if word.text.startswith("-")]
    if name in _RUN_TEXT or (name in ("env", "flock") and any(re.match(r"-\w*[cS]|--(sp|com)", it) for it in options)):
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


def _printed(words: list[Word]) -> list[Word]:
    if _name(words[0]) not in ("echo", "printf"):
        return []
    texts = [word.text.replace("\\n", "\n") for word in words[1:]]
    return [Word(" ".join(texts)), *map(Word, texts)]


def _name(word: Word) -> str:
    return re.sub(r"^ld-(linux|musl).*", "ld.so", posixpath.basename(word.text))


def _is_plain(written: str, may_be_first: bool) -> bool:
    word, bare = _unquoted(written), _QUOTING.sub(lambda quoted: "" if quoted[0] == "\\\n" else "'", written)
    # Even in quotes: `test -v` and `printf -v` run a substitution in what they take for an array's index.
    if word == "{" or _SUBSTITUTION.search(word):
        return False
    return not (_BRACES.search(bare) or (may_be_first and _NO_PROGRAM.match(bare)))


def _unquoted(word: str) -> str:
    def content(quoted: re.Match[str]) -> str:
        single, double, escaped = quoted.groups()
        if double is not None:
            return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double)
        return single if single is not None else escaped.strip("\n")

    return _QUOTING.sub(content, word)
