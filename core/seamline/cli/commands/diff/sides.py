"""Works out which compositions a diff compares. An overlay needs a profile under it, and may serve several faces."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from seamline._harness.flags import Flags
from seamline._harness.project import FILE
from seamline._util.errors import SeamlineError
from seamline.cli.commands.diff.git_files import GitFiles

# An overlay can give `headless` what `chat` has already, and can change rows that only `chat` has.
_BASES = "headless", "chat"
PLAIN = Flags(reads_home=False, default_model="skipped")


class Sides(NamedTuple):
    old: Flags
    new: Flags
    workspace: str


def of_two(old: str, new: str, base: str | None) -> Iterator[Sides]:
    flags = [PLAIN._replace(profile=name) for name in (old, new)]
    overlays = list(map(_overlay_file, flags))
    whole = [name for name, file in zip((old, new), overlays, strict=True) if not file]
    for under in [base] if base else whole[:1] or _BASES:
        first, second = (
            _over(each, under, [file]) if file else each for each, file in zip(flags, overlays, strict=True)
        )
        yield Sides(first, second, os.getcwd())


def of_file(name: str, past: GitFiles, base: str | None) -> Iterator[Sides]:
    """Compare a file with its past. A file that the change adds or deletes counts as an empty profile or overlay."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    flags = PLAIN._replace(profile=str(path), files=past), PLAIN._replace(profile=str(path))
    exists = [os.path.exists(each.files.locate(path)) for each in flags]
    if not any(exists):
        raise SeamlineError("USAGE", f"there is no {name}, now or at that commit. Check the path.")
    if path.match(FILE):
        yield from _of_project(path.parents[1], past, base)
        return
    is_overlay = [is_there and bool(_overlay_file(each)) for each, is_there in zip(flags, exists, strict=True)]
    for under in [base] if base else _BASES if any(is_overlay) else _BASES[:1]:
        old, new = (
            _over(each, under, [path] * is_there) if overlay or not is_there else each
            for each, is_there, overlay in zip(flags, exists, is_overlay, strict=True)
        )
        yield Sides(old, new, os.getcwd())


def of_repository(past: GitFiles, base: str | None) -> Iterator[Sides]:
    """Compare each project profile of the repository with its past."""
    marker = f"/{Path(FILE).parent}/"  # The folder itself may be a link.
    folders = {f"{name}/".rpartition(marker)[0] for name in past.names() if marker in f"{name}/"}
    files = (folder / FILE for folder in sorted(map(Path, folders)))
    if not (found := [file for file in files if os.path.exists(file) or os.path.exists(past.locate(file))]):
        advice = "Name the profile to compare, as in: seamline diff team.yaml --from main"
        raise SeamlineError("USAGE", f"this repository has no {FILE}, now or at that commit. {advice}")
    for file in found:
        yield from _of_project(file.parents[1], past, base)


def _of_project(folder: Path, past: GitFiles, base: str | None) -> Iterator[Sides]:
    """As in a run, the profiles of the folders above go under the folder's own."""
    above = (each for each in reversed(folder.parents) if each.is_relative_to(past.top))
    files = [each / FILE for each in (*above, folder)]
    for under in [base] if base else _BASES:
        old, new = (
            _over(flags, under, [file for file in files if os.path.exists(flags.files.locate(file))])
            for flags in (PLAIN._replace(files=past), PLAIN)
        )
        yield Sides(old, new, str(folder))


def _over(flags: Flags, base: str, overlays: list[Path]) -> Flags:
    return flags._replace(profile=base, projects=overlays)


def _overlay_file(flags: Flags) -> Path | None:
    """Return the profile's file if it is an overlay. A profile that cannot be read is left to report that."""
    profile = flags.read()
    if not profile.sources.complete:
        return None
    file = profile.sources.layers[-1].file
    return file if "agent-loop" not in profile.rows or Path(flags.profile).match(FILE) else None
