"""Looks at the workspace for a constrained model. It opens only the files that `read` could show with no approval."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import aclosing, suppress

from seamline.fs import Fs, Write
from seamline.machine import encoding_of
from seamline.sessions import Session
from seamline.tools import Call, Tools
from seamline_plugins._shared.result_size import max_result_characters
from seamline_plugins._shared.shown_unasked import may_use
from seamline_plugins.agent.constrained_calls.progress import REFUSED, TASK_CHARACTERS, relative_path
from seamline_plugins.agent.constrained_calls.text_edits import find_overwritten_setting, find_parser, new_syntax_error

MAX_FILES = 8
MAX_BYTES = 16_000
MAX_NAMES = 100
MAX_LISTED = 2000
MAX_COMPARED_BYTES = 1 << 20
MAX_PARSED_BYTES = 200_000  # Parsing holds up the event loop, for about a second for each MB of Python.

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
            text = _decode(await fs.read(session, place.path, 0, info.size))
            return None if "\0" in text else text
    return None


async def explain_loss(fs: Fs, call: Call) -> str | None:
    """Return why a `write` or an `edit` must not run, which is that it would drop a line by accident."""
    return _explain_lost_setting(call) if call.name == "edit" else await _explain_lost_lines(fs, call)


def _explain_lost_setting(call: Call) -> str | None:
    path, old, new = (str(call.input.get(name, "")) for name in ("path", "old", "new"))
    task = "\n".join(each.text[:TASK_CHARACTERS] for each in call.session.history.asked)
    key = find_overwritten_setting(task, old, new)
    return key and f"{REFUSED} {path} would lose {key}, which the user did not mention. Keep that line."


async def _explain_lost_lines(fs: Fs, call: Call) -> str | None:
    path, content = (str(call.input.get(name, "")) for name in ("path", "content"))
    old = await _read_unasked(fs, call.session, path, MAX_COMPARED_BYTES) or ""
    if {*map(str.strip, old.splitlines())} <= {"", *map(str.strip, content.splitlines())}:
        return None
    return f"{path} was not written, since it exists and its lines would be lost. Use edit to change a part of it."


async def explain_bad_syntax(fs: Fs, tools: Tools, call: Call, write: Write, originals: dict[str, str]) -> str | None:
    """Return why a call's write must not happen, which is that the file could no longer be parsed.

    A change may take several calls, so only a reply's last call for a file is judged, against the file in `originals`.
    """
    session, path = write.session, relative_path(write.session.history, call.input)
    if not find_parser(write.path) or len(write.content) > MAX_PARSED_BYTES:
        return None
    if write.path not in originals:
        originals[write.path] = await _read_unasked(fs, session, write.path, MAX_PARSED_BYTES) or ""
    reply = next((each.tool_calls for each in reversed(session.history.messages) if each.tool_calls), [])
    changes = [e.id for e in reply if e.name in ("edit", "write") and relative_path(session.history, e.input) == path]
    if call.id in changes[:-1] or not originals[write.path]:
        return None
    if not (error := new_syntax_error(write.path, originals[write.path], _decode(write.content))):
        return None
    detail = f" ({error})" * await may_use(tools, session, "read")  # A parser's error may quote the file.
    return f"{path} would get a syntax error{detail}. Make a change that keeps the file valid."


def _decode(data: bytes) -> str:
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")
