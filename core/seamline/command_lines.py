"""Splits a shell command line into its commands, so that rules can check the line before it runs."""

import re
from collections.abc import Iterator

from seamline._util.shell_lines import read_line
from seamline._util.shell_lines.parser import KEYWORDS

__all__ = ["every_command", "plain_commands"]

_WORD = r"""(?: [^\s;&|<>()`$'"\\] | '[^']*+' | "(?:[^"`$\\]|\\.)*+" | \\. )++"""
# This long pattern is compiled on first use, since most runs have no rule for commands.
_PLAIN_TOKEN = rf"""(?xsa)
         (?P<skip> [ \t]++ | \\\n | \#[^\n]*+
                 | (?: [12]?>&[12] | (?:[12&]?>>?|<) [ \t]*+ /dev/null ) (?=[ \t\n;&|]|\Z) )
       | (?P<separator> && | \|\| | \|& | &(?!>) | [;|\n] )
       | (?P<word> {_WORD} ) (?![<>])"""
_QUOTING = re.compile(r"""\$?'([^']*)'|"((?:[^"\\]|\\.)*+)"|\\(.)""", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(?:\+?=|\[)")  # In bash, a word with `name[` continues up to the `]`.
_BRACES = re.compile(r"(?s)\A[^{]*+\{[^,]*+,.*\}|\{[\w+-]++\.\.[\w+.-]++\}")  # As in {a,b} and {1..9}.
_SUBSTITUTION = re.compile(r"\$\(|`")


def plain_commands(line: str) -> list[list[str]] | None:
    """Return the words of each command, or None unless the line is so simple that those commands are all that it runs.

    A substitution, a variable, a list in braces, a group or a redirection to a file makes the result None. This
    function accepts only syntax that it knows, so use it to allow a line. To deny a line, use `every_command`.
    """
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(line):
        if not (token := re.compile(_PLAIN_TOKEN).match(line, position)):
            return None
        if token["separator"]:
            commands.append([])
        elif token["word"]:
            if not _is_plain(token["word"], may_be_first=KEYWORDS.issuperset(commands[-1][:1])):
                return None
            commands[-1].append(_unquote(token["word"]))
        position = token.end()
    return [command for command in commands if command]


def every_command(line: str, depth: int = 0) -> Iterator[list[str]]:
    """Yield the words of everything that looks like a command, even in a substitution, after `sudo` or in `sh -c`."""
    return ([word.text for word in words] for words in read_line(line, depth).runs)


def _is_plain(written: str, may_be_first: bool) -> bool:
    word, bare = _unquote(written), _QUOTING.sub(lambda quoted: "" if quoted[0] == "\\\n" else "'", written)
    # A quoted substitution counts too, since `test -v` and `printf -v` run one that looks like an array's index.
    if word == "{" or _SUBSTITUTION.search(word):
        return False
    return not (_BRACES.search(bare) or (may_be_first and _ASSIGNMENT.match(bare)))


def _unquote(word: str) -> str:
    def content(quoted: re.Match[str]) -> str:
        single, double, escaped = quoted.groups()
        if double is not None:
            return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", double)
        return single if single is not None else escaped.strip("\n")

    return _QUOTING.sub(content, word)
