"""Goes along the shelves, side by side, and finds the skills and what is wrong with the rest."""

import asyncio
import posixpath
from collections.abc import Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from seamline import Finding
from seamline.sessions import Session
from seamline.skills import INSTRUCTIONS, Skill
from seamline_plugins.skills.folders.flaw import Flaw, as_flaw
from seamline_plugins.skills.folders.folder import Folder
from seamline_plugins.skills.folders.shelves import Shelf

MAX_ON_A_SHELF = 500

_Found = tuple[Skill, Folder] | Finding | None


class Survey(NamedTuple):
    skills: dict[Skill, Folder]
    findings: list[Finding]


async def take_stock(session: Session, shelves: Sequence[Shelf]) -> Survey:
    """Of two skills with one name, that on the earlier shelf counts."""
    named: dict[str, tuple[Skill, Folder]] = {}
    findings = []
    for listing in await asyncio.gather(*(_on_shelf(session, shelf) for shelf in shelves)):
        for found in filter(None, listing):
            if isinstance(found, Finding):
                findings.append(found)
                continue
            skill, folder = found
            first, its_folder = named.setdefault(skill.name.casefold(), found)  # Case may not tell folders apart.
            if its_folder.place.path != folder.place.path:
                text = f'{skill.origin} is not used, since {first.origin} is also called "{first.name}".'
                findings.append(Finding("warning", text, "To have both, rename one."))
    return Survey(dict(named.values()), findings)


async def _on_shelf(session: Session, shelf: Shelf) -> list[_Found]:
    try:
        with as_flaw():
            place, info = await shelf.look(shelf.path)
            names = await _names(shelf, place.path) if info and info.kind == "folder" else []
    except Flaw as flaw:
        return [_left_out(shelf.path, flaw)]
    found = await asyncio.gather(*(_in_entry(session, shelf, place.path, name) for name in names[:MAX_ON_A_SHELF]))
    if len(names) > MAX_ON_A_SHELF:
        text = f'{shelf.path} has over {MAX_ON_A_SHELF} entries, so those from "{names[-1]}" on are left out.'
        found.append(Finding("problem", text, "Move some of them elsewhere."))
    return found


async def _names(shelf: Shelf, root: str) -> list[str]:
    """Up to one too many."""
    names: list[str] = []
    async with aclosing(shelf.entries(root)) as entries:
        async for path, state in entries:
            name = posixpath.basename(path.rstrip("/"))
            # People have git ignore their personal skills.
            is_wanted = state == "listed" or (state == "ignored" and await _has_instructions(shelf, root, name))
            if is_wanted and not name.startswith("."):
                names.append(name)
            if len(names) > MAX_ON_A_SHELF:
                break
    return names


async def _has_instructions(shelf: Shelf, root: str, name: str) -> bool:
    with suppress(OSError):
        return bool((await shelf.look(root, f"{name}/{INSTRUCTIONS}"))[1])
    return False


async def _in_entry(session: Session, shelf: Shelf, root: str, name: str) -> _Found:
    path = posixpath.join(shelf.path, name)
    if name == INSTRUCTIONS:
        return _left_out(path, Flaw("it has no folder of its own", "Move it into one that is named after the skill."))
    try:
        with as_flaw():
            place, info = await shelf.look(root, name)
            if info is None:
                return _left_out(path, Flaw(f"it links to {place.path}, which is not there", "Mend the link."))
            if info.kind != "folder":
                return None
            folder = Folder(shelf, session, place._replace(requested=path))
            if skill := await folder.skill():
                return skill, folder
    except Flaw as flaw:
        return _left_out(f"{path}/{INSTRUCTIONS}", flaw)
    return Finding("warning", f"{path} has no {INSTRUCTIONS}.", "If it is a skill, add one, named just so.")


def _left_out(path: str, flaw: Flaw) -> Finding:
    return Finding("problem", f"{path} is left out, since {flaw.cause}.", flaw.fix)
