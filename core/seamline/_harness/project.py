"""Finds a project's profile, and records that the user trusts the profile and the files that it names."""

import hashlib
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from seamline._kernel.profile.rows import Profile, Row
from seamline._kernel.profile.yaml_nodes import Origin
from seamline._kernel.registry import Entry
from seamline._kernel.tree import Tree, UntrustedProject
from seamline._util.errors import SeamlineError
from seamline._util.home import seamline_home
from seamline._util.storage import digest_of, write_privately
from seamline.text import from_json, to_json

FILE = ".seamline/profile.yaml"
FORMAT = 1
ADVICE = "To review it and trust it, run: seamline trust. To go without it, add --no-project."


class Untrusted(Exception):
    """Stops a composition before it imports a file that the user has not trusted."""

    def __init__(self, profile: Path, reason: str) -> None:
        super().__init__(reason)
        self.profile = profile


class Project:
    """The project profiles that apply to a workspace, outermost first."""

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        has_records = os.path.isdir(seamline_home() / "trusted")
        self.files: list[Path] = []
        self.gone: list[Path] = []  # Trusted profiles that no longer exist. Their guards must not vanish unnoticed.
        for folders in _folders_by_repository(workspace):
            self.top = folders[-1]
            files = [Path(folder, FILE) for folder in reversed(folders)]
            self.files = [file for file in files if os.path.lexists(file)]
            if misnamed := next(filter(os.path.lexists, (file.with_suffix(".yml") for file in files)), None):
                advice = "Rename it to profile.yaml. To go without it, add --no-project."
                raise SeamlineError("USAGE", f"{misnamed} would be ignored. {advice}")
            self.gone = [
                file for file in files if has_records and file not in self.files and _record_path(file).exists()
            ]
            if self.files or self.gone:
                break

    def __bool__(self) -> bool:
        return bool(self.files or self.gone)

    def check(self, named: Iterable[Path] = ()) -> None:
        """Raise `Untrusted` unless each recorded file is unchanged, and each of `named` is recorded."""
        if self.gone:
            raise Untrusted(self.gone[0], "is gone, although you trusted it")
        recorded: dict[str, str | None] = {}
        for file in self.files:
            if not (record := _read_record(file)):
                raise Untrusted(file, "is not trusted yet")
            recorded |= record
        changed = next((Path(path) for path, digest in recorded.items() if state_of(Path(path)) != digest), None)
        if changed and changed in self.files:
            raise Untrusted(changed, "has changed since you trusted it")
        if path := changed or next((each for each in named if str(each) not in recorded and state_of(each)), None):
            news = "has changed since you trusted it" if changed else "you have not trusted yet"
            raise Untrusted(self.files[-1], f"names {os.path.relpath(path, self.workspace)}, which {news}")

    def trust(self, digests: dict[Path, str | None]) -> None:
        """Record these files. If no recorded file has changed, the others stay: a run elsewhere may name them."""
        for file in self.files:
            old = _read_record(file)
            is_current = all(state_of(Path(path)) == digest for path, digest in old.items())
            files = (old if is_current else {}) | {str(path): digest for path, digest in digests.items()}
            record = {"format": FORMAT, "profile": str(file), "files": files}
            write_privately(_record_path(file), to_json(record) + b"\n")
        self.forget(self.gone)

    def forget(self, files: Iterable[Path]) -> None:
        for file in files:
            _record_path(file).unlink(missing_ok=True)

    def named_in(self, profile: Profile) -> list[Path]:
        """Return the profiles and plugin files that the project names. These are known before any import."""
        sources = profile.sources
        layers = [
            layer.file for layer in sources.layers if layer.is_project and not sources.is_named_profile(layer.file)
        ]
        rows = (row for row in profile.rows.values() if sources.is_project(row.origin))
        return [*self.files, *layers, *(Path(row.name) for row in rows if row.name and row.name.startswith("/"))]

    def named_by_settings(self, tree: Tree) -> list[Path]:
        """Return the project's files and links that its settings name, and the scripts that its rows run."""
        sources, top = tree.profile.sources, self.top
        origins = {row: [row.origin, *(edit.origin for edit in row.edits)] for row in tree.plugins}
        rows = [row for row in origins if any(map(sources.is_project, origins[row]))]
        inputs = [file for file, is_input in sources.named_by_project.items() if is_input]
        scripts = [script for row in rows for script in tree.scripts.get(row, ())]
        files = [Path(os.path.normpath(each)) for each in (*inputs, *scripts)]
        # A link decides what a path grants, such as a folder that the sandbox may read.
        links = [each for path in sources.named_by_project for each in (path, *path.parents) if os.path.islink(each)]
        return [
            each for each in (*files, *links) if each.is_relative_to(top) and (each in links or not os.path.isdir(each))
        ]

    def report(self, reason: Untrusted, profile: Profile) -> UntrustedProject:
        label = os.path.relpath(reason.profile, self.workspace)
        untrusted = UntrustedProject(f"This project's profile, {label}, {reason}.", not profile.problems)
        profile.problems.clear()  # The lack of the project's rows may have caused them.
        profile.problems.add(Origin(label), f"this project's profile {reason}. {ADVICE}")
        return untrusted


def state_of(path: Path) -> str | None:
    """Return what the record holds for a path: the digest of its content, and where it leads if it is a link."""
    return f"{digest_of(path)} {os.path.realpath(path)}" if os.path.islink(path) else digest_of(path)


def check_workspaces(tree: Tree, composed: Project | None) -> None:
    """Refuse a turn in a folder whose project profile this run lacks, as when an editor opens another folder."""
    known = {digest_of(file) for file in composed.files} if composed else set()

    async def check(turn: Any, next: Callable[[Any], Awaitable[Any]]) -> Any:
        session = turn.session
        is_checked = turn.has_begun or session.ancestors or (composed is not None and session.cwd == composed.workspace)
        for file in () if is_checked else Project(session.cwd).files:
            if digest_of(file) not in known:
                advice = f"Start Seamline in {session.cwd}, after seamline trust. To go without it, add --no-project."
                raise SeamlineError("USAGE", f"this session's project has {file}, and this run does not. {advice}")
        return await next(turn)

    for registry in tree.registries.values():
        if registry.key == "agent":  # No row owns this check, so that no layer can remove it.
            registry.middleware.setdefault("turn", []).insert(0, Entry(check, Row("project", Origin(FILE))))


def _folders_by_repository(workspace: str) -> Iterator[list[Path]]:
    """Yield the folders from the workspace up to its repository's root, then those up to each outer repository's."""
    start, home = Path(workspace), Path(os.path.realpath(os.path.expanduser("~")))
    yield_alone, folders = True, []
    for folder in (start, *start.parents):
        if folder != start and home.is_relative_to(folder):
            break
        folders.append(folder)
        if os.path.lexists(folder / ".git"):
            yield folders
            yield_alone, folders = False, []
    if yield_alone:
        yield [start]


def _record_path(profile: Path) -> Path:
    return seamline_home() / "trusted" / f"{hashlib.sha256(bytes(profile)).hexdigest()[:32]}.json"


def _read_record(profile: Path) -> dict[str, str | None]:
    """Return the digest of each trusted file. A damaged record trusts nothing."""
    try:
        stored = from_json(_record_path(profile).read_bytes())
        is_later, files = stored["format"] > FORMAT, dict(stored["files"])
    except (OSError, ValueError, LookupError, TypeError):
        return {}
    if is_later:
        raise SeamlineError("USAGE", f"a later Seamline wrote {_record_path(profile)}. Upgrade Seamline.")
    return files
