"""Finds the paths in a command line, and what the line's programs may do with each path."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Literal, NamedTuple

from seamline._util.shell_lines import Reading
from seamline._util.shell_lines.parser import Word
from seamline_plugins.user.approvals.commands import base_name

MAX_FOLDERS = 16  # How many possible working folders are tracked through a line's `cd` commands.

# These four patterns match a program's name, or "git SUBCOMMAND".
_ONLY_READS = r"""(?x) echo|printf|cat|head|tail|wc|ls|[ef]?grep|rg|diff|cmp|cut|nl|od|stat|file|du|jq|test|\[|cd|pushd
    | \w+sum|realpath|git\ (diff|log|show|status|blame|grep|ls-files|add|commit)"""
_WRITES = r"tee|cp|mv|rm|ln|dd|touch|truncate|install|shred|unlink|git (checkout|restore|rm|mv|clean)"
_SEARCHES = r"[ef]?grep|rg|ag|ack|git grep"
_ALWAYS_RECURSIVE = r"rg|ag|ack|git grep|tar|zip|rsync|mv|7z"
_RECURSIVE_FLAG = r"-[A-Za-z]*[rRa][A-Za-z]*|--(dereference-)?recursive|--archive|(--directories=)?recurse"
_SEARCH_OPTION_WITH_A_VALUE = r"-[A-Za-z]*[ABCDMTdefgjmt]|--(?!fixed|ignore-case|line-number|recursive)[\w-]+"
_SHOWS_HIDDEN = r"-\w*[u.]|--(hid|unr|no-)"
_GIT_OPTION_WITH_TEXT = r"-a?m|-[SG]|--(message|grep|author|format|pretty)"

Action = Literal["read", "write"]


class PathUse(NamedTuple):
    path: str
    actions: tuple[Action, ...]  # What the program may do with the path.
    is_glob: bool = False
    is_written: bool = False  # The program is known to write to its arguments.
    is_recursive: bool = False  # The program uses every file in the folder,
    includes: tuple[str, ...] = ()  # or only the files whose names match these globs,
    skips_hidden: bool = False  # and it may skip the files whose names start with a dot.
    changes: tuple[str, ...] = ()  # If set, the paths are the changed files that git shows for these arguments.

    def includes_file(self, path: str) -> bool:
        name = posixpath.basename(path)
        is_included = not self.includes or any(fnmatchcase(name, each) for each in self.includes)
        return is_included and not (self.skips_hidden and name.startswith("."))


def possible_folders(reading: Reading, before: Iterable[str]) -> set[str]:
    """Return every folder that the line may run in. An unknown folder becomes "/", which is outside any workspace."""
    folders = set(before)
    for program, *arguments in reading.runs:
        if program.text in ("cd", "pushd", "popd"):
            target = next((word for word in arguments if not word.text.startswith("-")), None)
            path = target.text if target and not target.pattern else "/"
            folders |= {posixpath.normpath(join_path(folder, path)) for folder in folders}
            folders = folders if len(folders) <= MAX_FOLDERS else {"/"}
    return folders


def find_paths(reading: Reading, trusted: Iterable[str] = ()) -> Iterator[PathUse]:
    """Yield everything in the line that may be a path. Skip the `trusted` paths, which the user's own rule names."""
    trusted = set(trusted)
    for command in reading.commands:
        reads = [*command.reads, *(Word(word.text.partition("=")[2]) for word in command.assignments)]
        yield from (PathUse(word.text, ("read",), bool(word.pattern)) for word in reads if word.text)
        yield from (PathUse(word.text, ("write",), bool(word.pattern), is_written=True) for word in command.writes)
    for program, *arguments in (*(words for _, words in reading.programs), *_wrapper_words(reading)):
        yield from (use for use in _find_program_paths(base_name(program), arguments) if use.path not in trusted)


def join_path(folder: str, path: str) -> str:
    return path if path.startswith("~") else posixpath.join(folder, path)


def _wrapper_words(reading: Reading) -> Iterator[list[Word]]:
    """Yield each wrapper's own words, such as `time -o FILE`, without the command that the wrapper runs."""
    programs = {id(words) for _, words in reading.programs}
    for words, inner in pairwise([*reading.runs, []]):
        if id(words) not in programs:
            own = (at for at, word in enumerate(words) if at and inner and word is inner[0])
            yield words[: next(own, None)]


def _find_program_paths(name: str, arguments: list[Word]) -> Iterator[PathUse]:
    if name == "git" and arguments and not arguments[0].text.startswith("-"):
        name, arguments = f"git {arguments[0].text}", arguments[1:]
    texts = [word.text for word in arguments]
    in_place = name in ("sed", "perl") and any(re.match(r"-\w*i|--in-place", text) for text in texts)
    default_use = PathUse(
        ".",
        ("read",) if re.fullmatch(_ONLY_READS, name) else ("read", "write"),
        is_written=in_place or bool(re.fullmatch(_WRITES, name)),
        is_recursive=_is_recursive(name, texts),
        includes=tuple(text.removeprefix("--include=") for text in texts if text.startswith("--include=")),
        skips_hidden=name in ("rg", "git grep") and not any(re.match(_SHOWS_HIDDEN, text) for text in texts),
    )
    if _shows_changes(name, texts):
        operands = (text for text in texts if text in ("--", "--cached", "--staged", "--all") or text[:1] != "-")
        yield PathUse(".", ("read",), changes=(name.removeprefix("git "), *operands))
    words, has_a_path = _path_candidates(name, arguments)
    if not has_a_path:
        yield default_use._replace(path="~" if name == "cd" else ".")
    for before, word in pairwise([Word(""), *words]):
        is_output = before.text.startswith("--out") or word.text.startswith("--out")
        use = PathUse("", ("write",), is_written=True) if is_output else default_use
        for path in _extract_paths(word.text):
            expands = bool(word.pattern) or name.startswith(("git", "find"))
            yield use._replace(path=path, is_glob=expands and bool(re.search(r"[*?\[]", path)))


def _path_candidates(name: str, arguments: list[Word]) -> tuple[list[Word], bool]:
    """Return the arguments that may be paths, and False if the program has no path and so uses a default folder."""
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
        return kept, bool(operands) or not _is_recursive(name, [word.text for word in arguments])
    if name == "sed":  # A sed script may name a file after the command r or w.
        script = next((word for word in arguments if not word.text.startswith("-")), None)
        is_script = not any(re.match(r"-\w*f|--file", word.text) for word in arguments)
        named = (Word(path) for word in arguments for path in re.findall(r"(?<![A-Za-z])[rRwW] +(\S+)", word.text))
        return [*(word for word in arguments if not (is_script and word is script)), *named], True
    if name.startswith("git"):
        kept = [word for before, word in pairs if not re.fullmatch(_GIT_OPTION_WITH_TEXT, before.text)]
        return [word for word in kept if base_name(word) != "HEAD"], True
    return arguments, True


def _shows_changes(name: str, texts: list[str]) -> bool:
    has_patch = any(re.match(r"-[puU]|--(patch|word-diff|unified)", text) for text in texts)
    only_names = any(re.match(r"--(\w*stat|name-|quiet|no-patch)|-s$|[^-]*:", text) for text in texts)
    return (has_patch or (name != "git log" and not only_names)) and name in ("git diff", "git show", "git log")


def _is_recursive(name: str, texts: list[str]) -> bool:
    if name == "git diff":  # Given a path outside the repository, git compares ordinary folders.
        return any(text == "--no-index" or text.startswith(("../", "/", "~")) or text == ".." for text in texts)
    if name == "find":
        return any(text.startswith(("-exec", "-ok", "-delete")) for text in texts)
    has_flag = any(re.fullmatch(_RECURSIVE_FLAG, text) for text in texts)
    takes_the_flag = re.fullmatch(r"[ef]?grep|diff|cp|rm|scp|chmod|chown", name)
    return bool(re.fullmatch(_ALWAYS_RECURSIVE, name) or (takes_the_flag and has_flag))


def _extract_paths(text: str) -> set[str]:
    """Return the paths in words such as `--output=FILE`, `-oFILE`, `if=FILE`, `HEAD:FILE`, `@FILE` or a file URL."""
    if len(text) > 4096 or re.match(r"(?!file:)[a-z][a-z\d+.-]*://", text):
        return set()
    parts = {text, *re.split(r"[=:@,]", text)[:20], text.partition("=")[2], text.partition(":")[2]}
    if letters := re.match(r"-([A-Za-z]{1,10})", text):
        parts |= {text[at:] for at in range(2, letters.end() + 1)}
    return {part for part in parts if part and "\0" not in part}
