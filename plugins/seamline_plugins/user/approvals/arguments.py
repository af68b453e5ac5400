"""Which words of a command line are paths, and what their program may do with each."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Literal, NamedTuple

from seamline.command_lines import Reading, Word
from seamline_plugins.user.approvals.commands import name_of

MAX_FOLDERS = 16  # That a line may have moved to with `cd`.

# A program, or git with its subcommand.
_ONLY_READS = r"""(?x) echo|printf|cat|head|tail|wc|ls|[ef]?grep|rg|diff|cmp|cut|nl|od|stat|file|du|jq|test|\[|cd|pushd
    | \w+sum|realpath|git\ (diff|log|show|status|blame|grep|ls-files|add|commit)"""
_WRITES = r"tee|cp|mv|rm|ln|dd|touch|truncate|install|shred|unlink|git (checkout|restore|rm|mv|clean)"
_SEARCHES = r"[ef]?grep|rg|ag|ack|git grep"
_ALWAYS_DESCENDS = r"rg|ag|ack|git grep|tar|zip|rsync|mv|7z"
_RECURSIVE_FLAG = r"-[A-Za-z]*[rRa][A-Za-z]*|--(dereference-)?recursive|--archive|(--directories=)?recurse"
_SEARCH_OPTION_WITH_A_VALUE = r"-[A-Za-z]*[ABCDMTdefgjmt]|--(?!fixed|ignore-case|line-number|recursive)[\w-]+"
_GIT_OPTION_WITH_TEXT = r"-a?m|-[SG]|--(message|grep|author|format|pretty)"

Action = Literal["read", "write"]


class Named(NamedTuple):
    path: str
    actions: tuple[Action, ...]  # What the program may do with it.
    is_glob: bool = False
    is_written: bool = False  # Its program is known to write its arguments.
    is_deep: bool = False  # All in the folder is used,
    includes: tuple[str, ...] = ()  # or only the files with such a name,
    skips_hidden: bool = False  # or none whose name starts with a dot.
    changes: tuple[str, ...] = ()  # In place of a path: the files that git shows, given these arguments.

    def searches(self, path: str) -> bool:
        name = posixpath.basename(path)
        is_included = not self.includes or any(fnmatchcase(name, each) for each in self.includes)
        return is_included and not (self.skips_hidden and name.startswith("."))


def folders_entered(reading: Reading, before: Iterable[str] = ("",)) -> set[str]:
    """Every folder that the line may be in. One that cannot be told stands as "/", which is outside any workspace."""
    folders = set(before)
    for program, *arguments in reading.runs:
        if program.text in ("cd", "pushd", "popd"):
            target = next((word for word in arguments if not word.text.startswith("-")), None)
            path = target.text if target and not target.pattern else "/"
            folders |= {posixpath.normpath(joined(folder, path)) for folder in folders}
            folders = folders if len(folders) <= MAX_FOLDERS else {"/"}
    return folders


def names_in(reading: Reading, trusted: Iterable[str] = ()) -> Iterator[Named]:
    """Any word may be a path, or hold one. `trusted` words are those that the user's own rule spells out."""
    trusted = set(trusted)
    for command in reading.commands:
        values = (Word(word.text.partition("=")[2]) for word in command.assignments)
        yield from (Named(word.text, ("read",), bool(word.pattern)) for word in (*command.reads, *values) if word.text)
        yield from (Named(word.text, ("write",), bool(word.pattern), is_written=True) for word in command.writes)
    for program, *arguments in (*(words for _, words in reading.programs), *_wrappers(reading)):
        yield from (named for named in _of_program(name_of(program), arguments) if named.path not in trusted)


def joined(folder: str, path: str) -> str:
    return path if path.startswith("~") else posixpath.join(folder, path)


def _wrappers(reading: Reading) -> Iterator[list[Word]]:
    """Each with only its own words, such as the file of `time -o FILE`, and not those of the command that it runs."""
    programs = {id(words) for _, words in reading.programs}
    for words, inner in pairwise([*reading.runs, []]):
        if id(words) not in programs:
            own = (at for at, word in enumerate(words) if at and inner and word is inner[0])
            yield words[: next(own, None)]


def _of_program(name: str, arguments: list[Word]) -> Iterator[Named]:
    if name == "git" and arguments and not arguments[0].text.startswith("-"):
        name, arguments = f"git {arguments[0].text}", arguments[1:]
    texts = [word.text for word in arguments]
    in_place = name in ("sed", "perl") and any(re.match(r"-\w*i|--in-place", text) for text in texts)
    usual = Named(
        ".",
        ("read",) if re.fullmatch(_ONLY_READS, name) else ("read", "write"),
        is_written=in_place or bool(re.fullmatch(_WRITES, name)),
        is_deep=_descends(name, texts),
        includes=tuple(text.removeprefix("--include=") for text in texts if text.startswith("--include=")),
        skips_hidden=name in ("rg", "git grep") and not any(re.match(r"-\w*[u.]|--(hid|unr|no-)", it) for it in texts),
    )
    if _shows_changes(name, texts):
        operands = (text for text in texts if text in ("--", "--cached", "--staged", "--all") or text[:1] != "-")
        yield Named(".", ("read",), changes=(name.removeprefix("git "), *operands))
    words, has_a_path = _possible_paths(name, arguments)
    if not has_a_path:
        yield usual._replace(path="~" if name == "cd" else ".")
    for before, word in pairwise([Word(""), *words]):
        is_output = before.text.startswith("--out") or word.text.startswith("--out")
        use = Named("", ("write",), is_written=True) if is_output else usual
        for path in _paths_in(word.text):
            expands = bool(word.pattern) or name.startswith(("git", "find"))
            yield use._replace(path=path, is_glob=expands and bool(re.search(r"[*?\[]", path)))


def _possible_paths(name: str, arguments: list[Word]) -> tuple[list[Word], bool]:
    """Less the words that are known to be text. Also whether the program is given the path that it needs."""
    pairs = list(pairwise([Word(""), *arguments]))
    if name in ("echo", "printf"):
        return [word for word in arguments if word.pattern and not word.is_computed], True
    if name == "cd":
        return arguments, any(not word.text.startswith("-") for word in arguments)
    if name == "find":
        return arguments, bool(arguments) and not arguments[0].text.startswith(("-", "(", "!"))
    if re.fullmatch(_SEARCHES, name):
        values = {id(word) for before, word in pairs if re.fullmatch(_SEARCH_OPTION_WITH_A_VALUE, before.text)}
        operands = [word for word in arguments if id(word) not in values and not word.text.startswith("-")]
        texts = [word for before, word in pairs if re.fullmatch(r"-[A-Za-z]*e|--regexp", before.text)]
        if not any(re.match(r"-[A-Za-z]*[ef]|--(regexp|file)\b", word.text) for word in arguments):
            is_sure = not any(word.text.startswith("--") and "=" not in word.text for word in arguments)
            texts, operands = operands[:1] if is_sure else [], operands[1:]
        kept = [word for word in arguments if word.pattern or not any(word is text for text in texts)]
        return kept, bool(operands) or not _descends(name, [word.text for word in arguments])
    if name == "sed":  # Its script may name a file after the command r or w.
        script = next((word for word in arguments if not word.text.startswith("-")), None)
        is_script = not any(re.match(r"-\w*f|--file", word.text) for word in arguments)
        named = (Word(path) for word in arguments for path in re.findall(r"(?<![A-Za-z])[rRwW] +(\S+)", word.text))
        return [*(word for word in arguments if not (is_script and word is script)), *named], True
    if name.startswith("git"):
        kept = [word for before, word in pairs if not re.fullmatch(_GIT_OPTION_WITH_TEXT, before.text)]
        return [word for word in kept if name_of(word) != "HEAD"], True
    return arguments, True


def _shows_changes(name: str, texts: list[str]) -> bool:
    has_patch = any(re.match(r"-[puU]|--(patch|word-diff|unified)", text) for text in texts)
    only_names = any(re.match(r"--(\w*stat|name-|quiet|no-patch)|-s$|[^-]*:", text) for text in texts)
    return (has_patch or (name != "git log" and not only_names)) and name in ("git diff", "git show", "git log")


def _descends(name: str, texts: list[str]) -> bool:
    if name == "git diff":  # A path that seems to be outside the repository makes it compare plain folders.
        return any(text == "--no-index" or text.startswith(("../", "/", "~")) or text == ".." for text in texts)
    if name == "find":
        return any(text.startswith(("-exec", "-ok", "-delete")) for text in texts)
    is_recursive = any(re.fullmatch(_RECURSIVE_FLAG, text) for text in texts)
    takes_the_flag = re.fullmatch(r"[ef]?grep|diff|cp|rm|scp|chmod|chown", name)
    return bool(re.fullmatch(_ALWAYS_DESCENDS, name) or (takes_the_flag and is_recursive))


def _paths_in(text: str) -> set[str]:
    """As in `--output=FILE`, `-oFILE`, `if=FILE`, `HEAD:FILE`, `@FILE` and `file:///FILE`."""
    if len(text) > 4096 or re.match(r"(?!file:)[a-z][a-z\d+.-]*://", text):
        return set()
    parts = {text, *re.split(r"[=:@,]", text)[:20], text.partition("=")[2], text.partition(":")[2]}
    if letters := re.match(r"-([A-Za-z]{1,10})", text):
        parts |= {text[at:] for at in range(2, letters.end() + 1)}
    return {part for part in parts if part and "\0" not in part}
