"""Splits a command line into its commands, for rules to judge. It reads no further than it can be sure of."""

import posixpath
import re
from collections.abc import Iterator
from itertools import chain

__all__ = ["every_command", "plain_commands"]

_WORD = r"""(?: [^\s;&|<>()`$'"\\] | '[^']*+' | "(?:[^"`$\\]|\\.)*+" | \\. )++"""
# The two long ones are compiled on first use, since most runs have no rule for commands.
_PLAIN_TOKEN = rf"""(?xsa)
         (?P<skip> [ \t]++ | \\\n | \#[^\n]*+
                 | (?: [12]?>&[12] | (?:[12&]?>>?|<) [ \t]*+ /dev/null ) (?=[ \t\n;&|]|\Z) )
       | (?P<separator> && | \|\| | \|& | &(?!>) | [;|\n] )
       | (?P<word> {_WORD} ) (?![<>])"""
_QUOTING = re.compile(r"""\$?'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
_ANY_TOKEN = r"""(?xsa)
        (?P<redirect> \d*+[<>]++&?(?!\() | &>++ ) | (?P<separator> [;&|()`\n] | [$<>]\( )
      | (?P<word> (?: '[^']*+' | "(?:[^"\\]|\\.)*+" | \\. | \$(?!\() | [^\s;&|<>()`$] )++ )"""
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\[.*\])?\+?=")
_NO_PROGRAM = re.compile(r"[A-Za-z_]\w*(?:\+?=|\[)")  # After `name[`, bash takes all up to `]` as part of the word.
_BRACES = re.compile(r"(?s)\A[^{]*+\{[^,]*+,.*\}|\{[\w+-]++\.\.[\w+.-]++\}")  # As in {a,b} and {1..9}.
_SUBSTITUTION = re.compile(r"\$\(|`")
_KEYWORDS = frozenset(["!", "if", "then", "elif", "else", "while", "until", "do", "coproc"])
_SHELLS = frozenset(["bash", "sh", "zsh", "dash", "eval", "ssh", "su", "watch", "trap", "pwsh", "iex"])
_WRAPPERS = _SHELLS | {"sudo", "doas", "env", "xargs", "find", "nohup", "nice", "time", "timeout", "setsid", "stdbuf"}
_WRAPPERS |= {"command", "builtin", "exec", "busybox"}
_DEEPEST = 4
_WIDEST = 64  # How far after a wrapper the command that it runs may start.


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
    # An apostrophe in a comment or a here-document would seem to quote the lines after it, so each is also read alone.
    readings = {line, *line.split("\n"), re.sub("[{,}]", " ", line) if _BRACES.search(line) else line}
    for command in plain_commands(line) or chain.from_iterable(map(_rough_commands, readings)):
        while command and (command[0] in _KEYWORDS or _ASSIGNMENT.match(command[0])):
            yield from _inside(command.pop(0), depth)
        program = posixpath.basename(command[0]) if command else ""
        starts = min(len(command), _WIDEST if program in _WRAPPERS else 1)
        yield from (command[start:] for start in range(starts))
        runs_text = program in _WRAPPERS and not _SHELLS.isdisjoint(map(posixpath.basename, command))
        for word in command:
            yield from _inside(word, depth, runs_text)


def _is_plain(written: str, may_be_first: bool) -> bool:
    word, bare = _unquoted(written), _QUOTING.sub(lambda quoted: "" if quoted[0] == "\\\n" else "'", written)
    # Even in quotes: `test -v` and `printf -v` run a substitution in what they take for an array's index.
    if word == "{" or _SUBSTITUTION.search(word):
        return False
    return not (_BRACES.search(bare) or (may_be_first and _NO_PROGRAM.match(bare)))


def _inside(word: str, depth: int, is_script: bool = False) -> Iterator[list[str]]:
    if depth < _DEEPEST and (_SUBSTITUTION.search(word) or (is_script and not word.isalnum())):
        yield from every_command(word, depth + 1)


def _rough_commands(line: str) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    is_target = False
    for token in re.finditer(_ANY_TOKEN, line):
        if token["separator"] or token["word"] == "{":
            commands.append([])
        elif token["word"] and is_target:
            commands.insert(-1, [":", _unquoted(token["word"])])  # No argument, but it may hold a substitution.
        elif token["word"] and (word := _unquoted(token["word"])):
            commands[-1].append(word)
        is_target = bool(token["redirect"])
    return commands


def _unquoted(word: str) -> str:
    def content(quoted: re.Match[str]) -> str:
        single, double, escaped = quoted.groups()
        if double is not None:
            return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double)
        return single if single is not None else escaped.strip("\n")

    return _QUOTING.sub(content, word)
