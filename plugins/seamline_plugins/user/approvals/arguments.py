"""The files that a command line names, looked up in the world where the line would run."""

import asyncio
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NamedTuple

from seamline import Context
from seamline.command_lines import Reading, Word
from seamline.fs import Fs, Place, is_private
from seamline.sessions import Permit, Session
from seamline.subprocess import Subprocess
from seamline_plugins.user.approvals.commands import name_of

MAX_FOLDERS = 16  # That a line may have moved to with `cd`.
MAX_NAMES = 20_000
MAX_WRITTEN = 200  # Each is compared with git's config.
MAX_LISTING_BYTES = 16 << 20
MAX_SCRIPT_BYTES = 1 << 20

_ONLY_READS = r"cat|head|tail|wc|ls|[ef]?grep|rg|diff|cmp|cut|nl|od|stat|file|du|jq|test|\[|cd|pushd|\w+sum|realpath"
_GIT_ONLY_READS = r"diff|log|show|status|blame|grep|ls-files|add"
_ALWAYS_DESCENDS = r"rg|ag|ack|tar|zip|rsync|mv|7z"
_SEARCHES = r"[ef]?grep|rg|ag|ack|find"
_OPTION_WITH_A_VALUE = r"-[A-Za-z]*[ABCDMTdgjmt]|--[\w-]+"
_RECURSIVE_FLAG = r"-[A-Za-z]*[rRa][A-Za-z]*|--(dereference-)?recursive|--archive|(--directories=)?recurse"
_DEVICES = ("/dev/null", "/dev/stdin", "/dev/stdout", "/dev/stderr", "/dev/zero", "/dev/urandom")
# With no IFS, an unquoted variable is matched against files and is not split.
_LIST = r"""IFS=; how=$1; shift; for glob; do for path in $glob; do [ -e "$path" ] || [ -L "$path" ] || continue
if [ "$how" = deep ]; then find -H "$path" -name .git -prune -o -print0; else printf '%s\0' "$path"; fi; done; done"""

Action = Literal["read", "write"]


class Unknown(Exception):
    """The files cannot be told. Its message says why."""


class Named(NamedTuple):
    path: str
    actions: tuple[Action, ...]
    is_glob: bool = False
    is_deep: bool = False  # All in the folder is used.


def folders_entered(reading: Reading, before: Iterable[str] = ("",)) -> set[str]:
    """Every folder that the line may be in. One that cannot be told stands as "/", which is outside any workspace."""
    folders = set(before)
    for program, *arguments in reading.runs:
        if program.text in ("cd", "pushd", "popd"):
            target = next((word for word in arguments if not word.text.startswith("-")), None)
            path = target.text if target and not target.pattern else "/"
            folders |= {posixpath.normpath(_joined(folder, path)) for folder in folders}
            folders = folders if len(folders) <= MAX_FOLDERS else {"/"}
    return folders


def names_in(reading: Reading, trusted: Iterable[str] = ()) -> Iterator[Named]:
    """Any word may be a path, or hold one. `trusted` words are those that the user's own rule spells out."""
    trusted = set(trusted)
    for command in reading.commands:
        yield from (Named(word.text, ("read",), bool(word.pattern)) for word in command.reads)
        yield from (Named(word.text, ("write",), bool(word.pattern)) for word in command.writes)
    for program, *arguments in reading.runs:
        name, texts = name_of(program), [word.text for word in arguments]
        if name in ("echo", "printf"):
            continue
        if name == "cd" and all(text.startswith("-") for text in texts):
            yield Named("~", ("read",))
        pattern, subject = (_GIT_ONLY_READS, "".join(texts[:1])) if name == "git" else (_ONLY_READS, name)
        actions: tuple[Action, ...] = ("read",) if re.fullmatch(pattern, subject) else ("read", "write")
        is_deep = _descends(name, texts)
        for before, word in zip(["", *texts], arguments, strict=False):
            is_output = before.startswith("--out") or word.text.startswith("--out")
            for path in _paths_in(word.text) if word.text not in trusted else ():
                is_glob = bool(re.search(r"[*?\[]", path)) and (bool(word.pattern) or name in ("git", "find"))
                yield Named(path, ("read", "write") if is_output else actions, is_glob, is_deep)
        if is_deep and re.fullmatch(_SEARCHES, subject) and not _has_a_folder_to_search(name, texts):
            yield Named(".", actions, is_deep=True)


class Files:
    """Those of the world that a permit is for."""

    def __init__(self, ctx: Context, permit: Permit, folders: Iterable[str]) -> None:
        assert permit.session
        self.session: Session = permit.session
        self.folders = sorted(folders)
        self.fs: Fs | None = ctx.service("fs", permit.world)
        self.subprocess: Subprocess | None = ctx.service("subprocess", permit.world)

    async def permits(self, names: Iterable[Named], has_rules: bool) -> list[Permit]:
        """What a file tool would have to ask, to use those files."""
        wanted: dict[tuple[str, Action], bool] = {}  # To whether the line names the file itself.
        for named in dict.fromkeys(names):
            paths = [_joined(folder, named.path) for folder in self.folders]
            matched = await self._listed("flat", paths) if named.is_glob else []
            wanted |= {(path, action): True for path in (*paths, *matched) for action in named.actions}
            if named.is_deep:
                inner = await self._listed("deep", [re.sub(r"[*?\[\\]", r"\\\g<0>", each) for each in paths + matched])
                inner = inner if has_rules else [path for path in inner if is_private(f"/{path}")]
                wanted = {(path, action): False for path in inner for action in named.actions} | wanted
            if len(wanted) > MAX_NAMES:
                raise Unknown("it names too many files to check")
        if sum(is_named and action == "write" for (_, action), is_named in wanted.items()) > MAX_WRITTEN:
            raise Unknown("it names too many files to check")
        permits, items = list[Permit](), list(wanted.items())
        for start in range(0, len(items), 128):  # Side by side, since on another machine each is a round trip.
            permits += await asyncio.gather(
                *(self._permit(*key, is_named) for key, is_named in items[start : start + 128])
            )
        return permits

    async def contents(self, file: Word) -> list[bytes]:
        """The start of each file that this word may name."""
        found = []
        for folder in self.folders if self.fs and not file.pattern else ():
            with suppress(OSError, Unknown):
                place = await self._resolve(_joined(folder, file.text))
                assert self.fs
                found.append(await self.fs.read(self.session, place.path, 0, MAX_SCRIPT_BYTES))
        return found

    async def _permit(self, path: str, action: Action, is_named: bool) -> Permit:
        place = await self._resolve(path)
        assert self.fs
        if place.requested in _DEVICES:
            return replace(place.permit(action), concern=None)
        return await self.fs.permit_for(self.session, action, place) if is_named else place.permit(action)

    async def _resolve(self, path: str) -> Place:
        if not self.fs or re.match(r"~[-+\d]", path):
            raise Unknown(f"there is no telling where {path} leads")
        try:
            return await self.fs.resolve(self.session, path)
        except OSError as error:
            raise Unknown(f"there is no telling where {path} leads ({error.strerror})") from None

    async def _listed(self, how: Literal["flat", "deep"], globs: list[str]) -> list[str]:
        """By a shell there, since `fs.walk` leaves out what git ignores, as it often does `.env`."""
        if not self.subprocess:
            raise Unknown("its files cannot be listed")
        home = (await self._resolve("~")).path
        globs = [re.sub(r"^~(?=/|$)", lambda _: home, each).replace("[^", "[!") for each in globs]
        globs = [each if each.startswith("/") else f"./{each}" for each in globs]
        process, listing = (
            await self.subprocess.spawn(self.session, ["sh", "-c", _LIST, "sh", how, *globs]),
            bytearray(),
        )
        try:
            while len(listing) <= MAX_LISTING_BYTES and (data := await process.stdout.read(1 << 16)):
                listing += data
        finally:
            await process.kill()
        if len(listing) > MAX_LISTING_BYTES:
            raise Unknown("it names too many files to check")
        return listing.decode(errors="surrogateescape").split("\0")[:-1]


def _descends(name: str, texts: list[str]) -> bool:
    if name == "git":
        return texts[:1] == ["grep"] or "--no-index" in texts
    if name == "find":
        return any(text.startswith(("-exec", "-ok", "-delete")) for text in texts)
    takes_the_flag = re.fullmatch(r"[ef]?grep|diff|cp|rm|scp|chmod|chown", name)
    return bool(re.fullmatch(_ALWAYS_DESCENDS, name) or (takes_the_flag and any(map(_is_recursive, texts))))


def _has_a_folder_to_search(name: str, texts: list[str]) -> bool:
    """Otherwise the program searches the folder that it is in."""
    if name == "find":
        return not texts[0].startswith(("-", "(", "!"))
    pairs = zip(["", *texts], texts, strict=False)
    operands = [text for before, text in pairs if not (text[:1] == "-" or re.fullmatch(_OPTION_WITH_A_VALUE, before))]
    return len(operands) > 1 + (name == "git")


def _is_recursive(text: str) -> bool:
    return bool(re.fullmatch(_RECURSIVE_FLAG, text))


def _paths_in(text: str) -> set[str]:
    """As in `--output=FILE`, `-oFILE`, `if=FILE`, `HEAD:FILE`, `@FILE` and `file:///FILE`."""
    if len(text) > 4096 or re.match(r"(?!file:)[a-z][a-z\d+.-]*://", text):
        return set()
    parts = {text, *re.split(r"[=:@,]", text)[:20], text.partition("=")[2], text.partition(":")[2]}
    if letters := re.match(r"-([A-Za-z]{1,10})", text):
        parts |= {text[at:] for at in range(2, letters.end() + 1)}
    return {part for part in parts if part and "\0" not in part}


def _joined(folder: str, path: str) -> str:
    return path if path.startswith("~") else posixpath.join(folder, path)
