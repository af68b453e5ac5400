"""Parses a line of sh or bash into simple commands, including the commands in substitutions. It runs nothing."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

MAX_DEPTH = 32
MAX_ALTERNATIVES = 256  # How many words the braces in one word may expand to.
KEYWORDS = frozenset(["!", "if", "then", "elif", "else", "while", "until", "do", "coproc"])  # A command may follow.

# While a word is parsed, control characters replace its unquoted special characters, to tell them from quoted ones.
_SPECIAL, _MARKS = "*?[]{},", "\x01\x02\x03\x04\x05\x06\x07"  # So in the patterns below, \x01 is `*` and \x07 is `,`.
_TO_MARKS, _FROM_MARKS = str.maketrans(_SPECIAL, _MARKS), str.maketrans(_MARKS, _SPECIAL)
_EXPANSION = "\x0e{}\x0f"  # These marks enclose a variable or a substitution.
_BARE = re.compile(r"""[^ \t\n;&|<>()`$'"\\]+""")
_BLANK = re.compile(r"(?:[ \t]+|\\\n|#[^\n]*)*")
_REDIRECT = re.compile(r"(?:\d+|\{\w+\})?(<<<|<<-?|<[&>]|>[&>|]|[<>](?!\())|(&>>?)")
_SEPARATOR = re.compile(r";;&?|;&|&&|\|\||\|&|[;&|\n()]")
_VARIABLE = re.compile(r"\$(?:[A-Za-z_]\w*|[\d@*!-])")
_NUMERIC_VARIABLE = re.compile(r"\$[$?#]")  # A number cannot name a program or a guarded file.
_ASSIGNMENT = re.compile(r"(?s)[A-Za-z_]\w*(?:\[.*\])?\+?=")
_INDEXED = re.compile(r"[A-Za-z_]\w*\[[^\]]{0,200}\]")  # In bash, a word with `name[` continues up to the `]`.
_BRACE_LIST = re.compile("\x05([^\x05\x06\x07]*\x07[^\x05\x06]*)\x06")
_BRACE_RANGE = re.compile("\x05[\\w+-]+\\.\\.[\\w+.-]+\x06")


class Word(NamedTuple):
    """One word of a command, and what the shell may replace the word with."""

    text: str  # Without its quotes. A variable or a substitution stays as it was written.
    pattern: str | None = None  # If the shell will replace the word: an fnmatch pattern for the possible results.
    is_computed: bool = False  # The word has a variable or a substitution.
    may_split: bool = False  # The variable or substitution is unquoted, so the word may become several words.


@dataclass
class Command:
    """A simple command: the program and its arguments, with its `NAME=value` assignments and its redirections."""

    words: list[Word] = field(default_factory=list)
    assignments: list[Word] = field(default_factory=list)
    reads: list[Word] = field(default_factory=list)  # The files that redirections read.
    writes: list[Word] = field(default_factory=list)
    input: list[Word] = field(default_factory=list)  # Here-documents and here-strings.
    is_piped: bool = False


@dataclass
class Line:
    commands: list[Command]
    is_sure: bool  # Whether the parser understood all of the line.


def parse(text: str) -> Line:
    line = Line([], is_sure=not re.search("[\x00-\x07\x0e\x0f]", text))
    _Parser(text, line, 0).parse_commands("")
    return line


class _Parser:
    def __init__(self, text: str, line: Line, depth: int) -> None:
        self.text, self.at, self.line, self.depth = text, 0, line, depth
        self.here_documents: list[tuple[Command, str, bool, bool]] = []  # Command, delimiter, strips tabs, is quoted.
        self.may_split = False

    def parse_commands(self, closer: str) -> None:
        command, groups, cases, redirected = self.start_command(), 0, 0, None
        keyword = ""  # The first word of `command` as it was written, unless something comes before that word.
        is_data = False  # In the patterns of a `case`, or in an array.
        while self.consume(_BLANK) and self.at < len(self.text):
            is_test = keyword == "[[" and bool(command.words) and command.words[-1].text != "]]"
            if not command.words and not is_data and self.parse_arithmetic("(("):
                continue
            if not is_test and (redirect := self.consume(_REDIRECT)):
                self.parse_redirect(redirected := command, redirect[1] or redirect[2])
            elif separator := self.consume(_SEPARATOR):
                if separator[0] == "\n":
                    self.parse_here_documents()
                if is_test and separator[0] != ";":
                    continue
                if is_data:
                    is_data = separator[0] != ")"
                elif separator[0] == "(" and self.text[self.at - 2 : self.at] == "=(":
                    is_data = True
                elif separator[0] == ")" and closer and not groups:
                    return
                else:
                    groups += {"(": 1, ")": -1}.get(separator[0], 0)
                    is_data = cases > 0 and separator[0].startswith((";;", ";&"))
                    is_piped = separator[0] in ("|", "|&") or (command.is_piped and not command.words)
                    command = self.start_command(is_piped)
            else:
                start, words = self.at, self.parse_word(is_first=not command.words and not is_data)
                written = self.text[start : self.at].replace("\\\n", "")
                if written == "esac" and cases and not command.words:
                    cases, is_data = cases - 1, False
                elif is_data or (written == "{" and not command.words):
                    pass
                elif written == "in" and len(command.words) == 2 and keyword == "case":
                    command, cases, is_data = self.start_command(), cases + 1, True
                elif command.words and (keyword, written) in (("function", "{"), ("for", "do")):
                    command = self.start_command(command.is_piped)
                elif not command.words and _ASSIGNMENT.match(written):
                    command.assignments += words
                elif command.words or written not in (*KEYWORDS, "fi", "done", "}"):
                    if not command.words:
                        keyword = "" if command is redirected or command.assignments else written
                    command.words += words
        self.line.is_sure &= not (closer or is_data or groups)

    def start_command(self, is_piped: bool = False) -> Command:
        self.line.commands.append(Command(is_piped=is_piped))
        return self.line.commands[-1]

    def consume(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.at):
            self.at = found.end()
        return found

    def parse_redirect(self, command: Command, operator: str) -> None:
        self.consume(_BLANK)
        if self.at == len(self.text) or _SEPARATOR.match(self.text, self.at):
            self.line.is_sure = False
            return
        start, words = self.at, self.parse_word()
        if operator == "<<<":
            command.input += words
        elif operator.startswith("<<"):
            is_quoted = bool(re.search(r"""['"\\]""", self.text[start : self.at]))
            self.here_documents.append((command, "".join(word.text for word in words), operator == "<<-", is_quoted))
        elif not (operator.endswith("&") and re.fullmatch(r"\d*-?", self.text[start : self.at])):
            (command.writes if ">" in operator else command.reads).extend(words)

    def parse_here_documents(self) -> None:
        for command, delimiter, strips_tabs, is_quoted in self.here_documents:
            indent = r"\t*" if strips_tabs else ""
            end = re.compile(f"(?m)^{indent}{re.escape(delimiter)}$").search(self.text, self.at)
            self.line.is_sure &= bool(end)
            body, self.at = self.text[self.at : end.start() if end else None], end.end() if end else len(self.text)
            if is_quoted:
                command.input.append(Word(body))
            else:
                command.input += _expand_braces(self.subparser(body).parse_quoted_text(""), may_split=False)
        self.here_documents = []

    def parse_word(self, is_first: bool = False) -> list[Word]:
        """Parse the next word. A word with a list in braces expands to several words."""
        start, pieces, self.may_split = self.at, [], False
        if is_first and (indexed := self.consume(_INDEXED)):
            pieces.append(self.subparser(indexed[0]).parse_quoted_text("").translate(_TO_MARKS))
        while self.at < len(self.text):
            character = self.text[self.at]
            if bare := self.consume(_BARE):
                pieces.append(bare[0].translate(_TO_MARKS))
            elif character == "'":
                pieces.append(self.parse_quote(r"'([^']*)'"))
            elif character == '"' or self.text.startswith('$"', self.at):
                self.at += 1 + (character == "$")
                pieces.append(self.parse_quoted_text('"'))
            elif self.text.startswith("$'", self.at):
                content = self.parse_quote(r"(?s)\$'((?:[^'\\]|\\.)*+)'")
                pieces.append(_EXPANSION.format(content) if "\\" in content else content)
            elif character == "\\":
                pieces.append(self.text[self.at + 1 : self.at + 2].strip("\n"))
                self.at += 2
            elif character in "$`" or self.text.startswith(("<(", ">("), self.at):
                pieces.append(self.parse_expansion())
                self.may_split = self.may_split or pieces[-1].startswith("\x0e")
            else:
                break
        self.at = min(max(self.at, start + 1), len(self.text))
        marked, may_split = "".join(pieces), self.may_split
        # `printf -v` and `test -v` run a substitution that looks like an array's index, even in quotes.
        if "\x0e" not in marked and (index := re.search(r"(?s)\w\[(?=[^\]]{0,200}(\$\(|`))(.*)", marked)):
            self.subparser(index[2]).parse_quoted_text("")
        return _expand_braces(marked, may_split)

    def parse_quote(self, pattern: str) -> str:
        """Return the content of a quote. If the quote is not closed, parsing continues after its first character."""
        if found := self.consume(re.compile(pattern)):
            return found[1]
        self.line.is_sure, self.at = False, self.at + 1
        return ""

    def parse_quoted_text(self, closer: str) -> str:
        """Parse text in which only variables and substitutions are special, up to `closer` or else to the end."""
        pieces: list[str] = []
        while self.at < len(self.text):
            character = self.text[self.at]
            if character == closer:
                self.at += 1
                return "".join(pieces)
            if character in "$`":
                pieces.append(self.parse_expansion())
            elif closer == "}" and character in "'\"":  # Whether a quote counts here depends on the operator.
                self.at += 1
                self.parse_nested(character)
            elif character == "\\" and (escaped := self.text[self.at + 1 : self.at + 2]) in f"$`\\\n{closer}":
                pieces.append(escaped.strip("\n"))
                self.at += 2
            else:
                pieces.append(character)
                self.at += 1
        self.line.is_sure &= not closer
        return "".join(pieces)

    def parse_expansion(self) -> str:
        start, may_split = self.at, self.may_split
        if self.text[start] == "`":
            script = re.sub(r"\\([$`\\])", r"\1", self.parse_quote(r"(?s)`((?:[^`\\]|\\.)*+)`"))
            self.subparser(script).parse_commands("")
        elif self.parse_arithmetic("$(("):
            pass
        elif self.text.startswith(("(", "{"), start + 1):
            self.at += 2
            self.line.is_sure &= not re.match(r"\{[\s|]", self.text[start + 1 : self.at + 1])  # `${ command; }`
            self.parse_nested(")" if self.text[start + 1] == "(" else "}")
        elif number := self.consume(_NUMERIC_VARIABLE):
            return number[0]
        elif not self.consume(_VARIABLE):
            self.at += 1
            return "$"
        self.may_split = may_split
        return _EXPANSION.format(self.text[start : self.at][:200])

    def parse_arithmetic(self, opener: str) -> bool:
        """Parse arithmetic, or return False. With no `))` to close it, the shell reads `((` as two nested groups."""
        if not self.text.startswith(opener, self.at):
            return False
        start, depth = self.at + len(opener), 0
        for bracket in re.compile("[()]").finditer(self.text, start, start + 1000):
            if (depth := depth + (1 if bracket[0] == "(" else -1)) < 0:
                if is_closed := self.text.startswith("))", bracket.start()):
                    self.subparser(self.text[start : bracket.start()]).parse_quoted_text("")
                    self.at = bracket.end() + 1
                return is_closed
        return False

    def parse_nested(self, closer: str) -> None:
        if self.depth >= MAX_DEPTH:
            self.line.is_sure = False
            return
        self.depth += 1
        if closer == ")":
            self.parse_commands(closer)
        else:
            self.parse_quoted_text(closer)
        self.depth -= 1

    def subparser(self, text: str) -> "_Parser":
        """Return a parser for other text, which adds the commands that it finds to the same line."""
        self.line.is_sure &= self.depth < MAX_DEPTH
        return _Parser(text if self.depth < MAX_DEPTH else "", self.line, self.depth + 1)


def _expand_braces(marked: str, may_split: bool) -> list[Word]:
    done, pending = list[Word](), [marked]
    while pending:
        if len(done) + len(pending) > MAX_ALTERNATIVES or (len(marked) > 4096 and "\x07" in marked):
            return [Word(marked.translate(_FROM_MARKS), "*", is_computed=True, may_split=True)]
        text = pending.pop()
        if found := _BRACE_LIST.search(text):
            pending += (text[: found.start()] + item + text[found.end() :] for item in found[1].split("\x07")[::-1])
        elif text or text == marked:
            done.append(_make_word(text, may_split))
    return done


def _make_word(marked: str, may_split: bool) -> Word:
    text, is_computed = re.sub("[\x0e\x0f]", "", marked).translate(_FROM_MARKS), "\x0e" in marked
    pattern = re.sub("\x0e[^\x0f]*\x0f", "\x01", _BRACE_RANGE.sub("\x01", marked))
    if not (re.search("[\x01\x02]", pattern) or 0 <= pattern.find("\x03") < pattern.rfind("\x04")):
        return Word(text)
    pattern = re.sub("\x03.*\x04", "\x01", pattern) if "\x03\x03" in pattern else pattern  # As in [[:alpha:]].
    pattern = re.sub(r"[*?\[]", r"[\g<0>]", pattern).replace("\x03^", "\x03!")
    return Word(text, pattern.translate(_FROM_MARKS), is_computed, may_split)
