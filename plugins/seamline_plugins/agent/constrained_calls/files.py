"""Looks at the workspace for a constrained model. It opens only the files that `read` could show with no approval."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import aclosing, suppress

from seamline.fs import Fs
from seamline.machine import encoding_of
from seamline.sessions import Session
from seamline.tools import Call
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins.agent.constrained_calls.text_edits import PARSERS, new_syntax_error

MAX_FILES = 8
MAX_BYTES = 16_000
MAX_NAMES = 100
MAX_LISTED = 2000
MAX_COMPARED_BYTES = 1 << 20

_IMPORT = r"(?m)^.*\b(?:import|require|include|source)\b.*"


async def find_named_files(fs: Fs, session: Session, task: str, *, with_imports: bool) -> list[str]:
    """Return the words of `task` that may be paths, and then the paths of the files that those files import."""
    by_name, by_stem = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for path in await _list_files(fs, session):
        by_name[name := posixpath.basename(path)].append(path)
        by_stem[name.partition(".")[0]].append(path)
    paths: list[str] = []
    for word in dict.fromkeys(word.rstrip(".") for word in re.findall(r"[\w./+-]{3,200}", task[:20_000])):
        matches = by_name[word] or (by_stem[word] if word.isupper() else [])  # "README" means README.md.
        paths += matches if len(matches) == 1 else [posixpath.normpath(word)] * ("." in word or "/" in word)
    if not with_imports:
        return paths
    named = await read_small_files(fs, session, paths)
    imported = re.findall(r"\w+", " ".join(re.findall(_IMPORT, "\n".join(named.values()))))
    return [*named, *(by_stem[stem][0] for stem in imported if len(by_stem[stem]) == 1)]


async def read_small_files(fs: Fs, session: Session, paths: Iterable[str]) -> dict[str, str]:
    """Return the text of the first files that may be read unasked, and that together fit in one tool result."""
    room, texts = max_result_characters(session, MAX_BYTES), dict[str, str]()
    for path in list(dict.fromkeys(paths))[:MAX_NAMES]:
        if len(texts) < MAX_FILES and (text := await _read_unasked(fs, session, path, room)):
            texts[path] = text
            room -= len(text)
    return texts


async def exists(fs: Fs, session: Session, path: str) -> bool:
    with suppress(OSError, ValueError):
        place = await fs.resolve(session, path)
        return await session.allows(place.permit("read")) and bool(await fs.stat(session, place.path))
    return False


async def _list_files(fs: Fs, session: Session) -> list[str]:
    listed: list[str] = []
    with suppress(OSError):
        async with aclosing(fs.walk(session, (await fs.resolve(session, ".")).path)) as paths:
            async for path in paths:
                listed.append(path)
                if len(listed) == MAX_LISTED:
                    break
    return listed


async def _read_unasked(fs: Fs, session: Session, path: str, max_bytes: int) -> str | None:
    """Return the text of a file that may be read without approval, or None if the file is larger or is not text."""
    with suppress(OSError, ValueError):
        place = await fs.resolve(session, path)
        info = await fs.stat(session, place.path) if await session.allows(place.permit("read")) else None
        if info and info.kind == "file" and info.size <= max_bytes:
            data = await fs.read(session, place.path, 0, info.size)
            text = data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
            return None if "\0" in text else text
    return None


async def explain_loss(fs: Fs, call: Call) -> str | None:
    """Return why a `write` must not run, which is that its content lacks one of the file's lines."""
    if call.name != "write":
        return None
    path, content = (str(call.input.get(name, "")) for name in ("path", "content"))
    old = await _read_unasked(fs, call.session, path, MAX_COMPARED_BYTES) or ""
    if {*map(str.strip, old.splitlines())} <= {"", *map(str.strip, content.splitlines())}:
        return None
    return f"{path} was not written, since it exists and its lines would be lost. Use edit to change a part of it."


async def explain_bad_syntax(fs: Fs, call: Call) -> str | None:
    """Return why an `edit` or a `write` must not run, which is that the file could no longer be parsed."""
    path, old, new, whole = (str(call.input.get(name, "")) for name in ("path", "old", "new", "content"))
    if call.name not in ("edit", "write") or not path.endswith(tuple(PARSERS)):
        return None
    if not (content := await _read_unasked(fs, call.session, path, MAX_COMPARED_BYTES)):
        return None
    content = content.replace("\r\n", "\n")
    if call.name == "edit" and not (old and (call.input.get("replace_all") or content.count(old) == 1)):
        return None  # The tool has a better error, or finds a loose match.
    error = new_syntax_error(path, content, whole if call.name == "write" else content.replace(old, new))
    return error and f"{path} would get a syntax error ({error}). Make a change that keeps the file valid."
