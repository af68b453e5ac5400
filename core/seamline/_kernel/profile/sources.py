"""Finds profile files and orders them as layers. The files that a profile extends come before the profile."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from seamline._kernel import packages
from seamline._kernel.profile.yaml_nodes import MAX_BYTES, MAX_DEPTH, Node, Origin, Problems, parse
from seamline._util import variables
from seamline._util.errors import SeamlineError, suggest
from seamline._util.home import seamline_home

_PACKAGE = Path(__file__).resolve().parents[2]
SHIPPED = _PACKAGE / "profiles" if (_PACKAGE / "profiles").is_dir() else _PACKAGE.parent.parent / "profiles"
HOME_FILE = "config.yaml"
_HOME = Origin("$SEAMLINE_HOME")
_PROJECT = "the project's profile"
_RESERVED_LABEL = r"[~$-]|shipped/|[^./]*$"
KEYS = ("extends", "requires", "plugins")


class Change(NamedTuple):
    """One setting that is applied after all the files, as `--set` is."""

    path: list[str]  # A row's id, and then the keys inside the row's config.
    node: Node
    hint: str = ""  # The advice to give if the profile lacks the row.
    is_optional: bool = False  # The change deletes a setting that the row need not have.


class Files:
    """Where a profile's files are read. `seamline diff` has a subclass that reads them from git."""

    def resolve(self, path: Path) -> Path:
        """Follow the path's links."""
        return path.resolve()

    def locate(self, path: Path) -> Path:
        """Return the file that has the path's content."""
        return path


class Overrides(NamedTuple):
    """What a caller asks the kernel to compose: a profile, and the layers and changes to put on top of it."""

    profile: str
    overlays: Sequence[str]  # Added by a command. They go under config.yaml and the patches.
    patches: Sequence[str]
    changes: Callable[[Problems], Iterable[Change]]
    base: Path  # The profile whose rows are only defaults. A default never replaces an existing row.
    saved_defaults: Path | None  # A file of the user's, which is read right after `base` if the file exists.
    hint_if_incomplete: Callable[[Collection[str]], str]  # Takes the ids of the rows. Empty if they can run alone.
    folder: Path  # Where the caller's relative paths start.
    moved: tuple[Path, Path] | None  # A folder and its copy. Paths in settings are redirected to the copy.
    is_embedded: bool  # The caller is a program, so config.yaml may loosen nothing.
    only_row: str | None  # If given, no other row's plugin is imported, except for shipped plugins.
    projects: Sequence[Path]  # A project's profiles. They go under config.yaml.
    faces: Collection[Path]  # The shipped profiles that have a face.
    is_optional_row: Callable[[str], bool]  # Whether a project's profile may change a row that this run lacks.
    reads_home: bool  # If false, config.yaml is left out, and no profile in the home hides a shipped profile.
    files: Files


class Layer(NamedTuple):
    """The rows of one profile file."""

    rows: list[Node]
    file: Path
    flag: str  # The flag that added the layer, such as "--patch read-only". Empty for a command's own overlay.
    top: Path  # The file that the flag names. That file is `file`, or extends `file`.
    is_home: bool  # The file applies to all profiles, so a change to a missing row is skipped and is not an error.
    only_adds: bool  # The rows are defaults, which never replace an existing row.
    is_project: bool  # The file is a project's profile, or a profile that the project's profile extends.


def is_path(reference: str) -> bool:
    return "/" in reference or reference.lower().endswith((".yaml", ".yml", ".json"))


def find(name: str, beside: Path | None = None) -> Path | None:
    """Return the user's or the shipped profile `name`, other than `beside`. The working directory is not searched."""
    folders = [SHIPPED] if beside and beside.parent == SHIPPED else [seamline_home() / "profiles", SHIPPED]
    candidates = (folder / f"{name}{suffix}" for folder in folders for suffix in (".yaml", ".yml"))
    return next((file for file in candidates if os.path.exists(file) and file.resolve() != beside), None)


def known_profiles() -> list[str]:
    files = (file for folder in (SHIPPED, seamline_home() / "profiles") for file in folder.glob("*.y*ml"))
    return sorted({*(file.stem for file in files), *packages.installed(packages.PROFILES)})


def text_of(node: Node, what: str, problems: Problems) -> str:
    """Return the text of a value such as an id, with variables expanded. On an error, report it and return ""."""
    try:
        if isinstance(node.value, str) and (text := variables.expand(node.value)):
            return text
        problems.add(node.origin, f"{what} must be text, and not empty.")
    except variables.VariableError as error:
        problems.add(node.origin, f"{what}: {error}")
    return ""


def items_of(node: Node | None) -> list[Node]:
    """Return a list's items. A single value counts as a list of one item."""
    if node is None or node.value is None:
        return []
    return node.value if isinstance(node.value, list) else [node]


class Sources:
    """The layers of a run, and every file that they name."""

    def __init__(self, overrides: Overrides, problems: Problems) -> None:
        self.problems = problems
        self.base, self.folder, self.moved = overrides.base, overrides.folder, overrides.moved
        self.locate, self._overrides = overrides.files.locate, overrides
        self.layers: list[Layer] = []
        self.packaged: list[metadata.EntryPoint] = []  # The profiles that came from packages.
        self.named: list[Path] = []  # The files that settings, flags and `extends` name. Links are not followed.
        self.named_by_project: dict[Path, bool] = {}  # The paths in a project's settings, and which are inputs.
        self.copies: dict[str, str] = {}  # The paths that `locate` gave to settings, with the paths that they replace.
        self.policies: dict[str, tuple[str, str]] = {}  # The flag and the path of each policy, by its label.
        self.left_out = Problems()  # Warnings about the profiles that a project's profile cannot extend.
        self.requires: list[Node] = []  # The items of each layer's `requires`.
        self.extends: list[Node] = []  # The items of each layer's `extends`.
        self.unknown: list[str] = []  # The profile names that were not found.
        self.complete = True  # False if a file is unreadable. Errors that would follow from that are not reported.
        self._by_label: dict[str, Layer] = {}

    def read_layers(self) -> None:
        overrides = self._overrides
        self._add(overrides.profile, Origin("--profile"), f"--profile {overrides.profile}")
        for overlay in overrides.overlays:
            self._add(overlay, Origin("the command"), "")
        for file in overrides.projects:
            self._add(str(file), Origin(_PROJECT), _PROJECT)
        if overrides.reads_home and (shared := seamline_home() / HOME_FILE).exists():
            self._add(str(shared), _HOME, HOME_FILE)
        for patch in overrides.patches:
            self._add(patch, Origin("--patch"), f"--patch {patch}")

    @property
    def standalone_profile(self) -> Origin | None:
        """The file that --profile names, unless the run builds on the base profile."""
        if any(layer.file == self.base for layer in self.layers):
            return None
        return next((Origin(self.label(each.top)) for each in self.layers if each.flag.startswith("--profile")), None)

    def is_home(self, origin: Origin) -> bool:
        return origin.source in self._by_label and self._by_label[origin.source].is_home

    def is_project(self, origin: Origin) -> bool:
        return origin.source in self._by_label and self._by_label[origin.source].is_project

    def is_base(self, origin: Origin) -> bool:
        return origin.source == self.label(self.base)

    def is_named_profile(self, file: Path) -> bool:
        """Whether a profile is shipped, or comes from a package or from the user's home."""
        packaged = (packages.profile_file(entry).resolve() for entry in self.packaged)
        return file.parent in (SHIPPED, (seamline_home() / "profiles").resolve()) or file in packaged

    def is_shipped(self, origin: Origin) -> bool:
        return origin.source in self._by_label and self._by_label[origin.source].file.parent == SHIPPED

    def flag_that_added(self, origin: Origin | None) -> tuple[str | None, str | None]:
        """Return the flag that added a value and the profile that the flag names. A shipped default has neither."""
        if origin and origin.source in self.policies:
            return self.policies[origin.source]
        if origin is None or (layer := self._by_label.get(origin.source)) is None:
            return origin.source.partition(" ")[0] if origin else None, None
        return (None, None) if layer.only_adds else (layer.flag, str(layer.top))

    def _add(self, reference: str, origin: Origin, flag: str, chain: tuple[Path, ...] = ()) -> None:
        """Add a profile as a layer, after the profiles that it extends. `chain` has the files that extend it."""
        try:
            found = self._find(reference, chain[-1] if chain else None)
        except SeamlineError as error:
            return self._fail(origin, error.message)
        try:
            file = self._overrides.files.resolve(found)
            with self.locate(found).open("rb") as stream:
                content = stream.read(MAX_BYTES + 1)
        except (OSError, RuntimeError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            return self._fail(origin, f"cannot read {self.label(found)}: {cause}. Check the path.")
        if file in chain:
            circle = " → ".join(map(self.label, (*chain[chain.index(file) :], file)))
            return self._fail(origin, f"profiles extend each other in a circle: {circle}. Remove one extends.")
        if len(chain) > MAX_DEPTH:
            return self._fail(origin, f"extends goes more than {MAX_DEPTH} files deep. Flatten it.")
        if chain and any(layer.file == file for layer in self.layers):
            return None  # Reading a shared parent again would undo the layers in between.

        if flag == _PROJECT and file in self._overrides.faces:
            return self.left_out.add(origin, f"{reference} is left out, since a project's profile serves every face.")

        self.named.append(found)
        entries = self._entries(content, self.label(file))
        self.requires += items_of(entries.get("requires"))
        self.extends += (parents := items_of(entries.get("extends")))
        for parent in parents:
            if name := text_of(parent, "extends", self.problems):
                self._add(name, parent.origin, flag, (*chain, file))
        if not is_path(reference) and self._overrides.reads_home:
            self._check_shadowing(reference, file)
        is_home = flag == HOME_FILE or origin == _HOME
        rows, top = items_of(entries.get("plugins")), chain[0] if chain else file
        only_adds = file == self.base or not flag
        self.layers.append(Layer(rows, file, flag, top, is_home, only_adds, is_project=flag == _PROJECT))
        self._by_label[self.label(file)] = self.layers[-1]
        if file == self.base and (saved := self._overrides.saved_defaults) and os.path.exists(saved):
            self._add(str(saved), _HOME, flag, (*chain, file))
        return None

    def label(self, file: Path) -> str:
        """Return the short name under which a file appears in messages and dumps."""
        for folder, name in ((SHIPPED, "shipped/"), (self.folder, ""), (Path.home(), "~/")):
            if file.is_relative_to(folder):
                inner = str(file.relative_to(folder))
                # A label identifies a layer, so a project's file must not pass for another file or for a flag.
                return f"{name or './' * bool(re.match(_RESERVED_LABEL, inner))}{inner}"
        return str(file)

    def absolute(self, path: str, origin: Origin, *, is_input: bool = False) -> str:
        """Resolve a path from the folder of the file that has it. A flag's path starts at the working directory.

        With `is_input`, the file's content is a part of the profile, unlike that of a file which the agent may use.
        """
        layer = self._by_label.get(origin.source)
        found = Path(os.path.abspath((layer.file.parent if layer else self.folder) / os.path.expanduser(path)))
        if self.is_project(origin):
            self.named_by_project[found] = is_input or self.named_by_project.get(found, False)
        if self.moved and found.is_relative_to(self.moved[0]):
            found = self.moved[1] / found.relative_to(self.moved[0])
        self.named.append(found)
        if is_input and (copy := self.locate(found)) not in (found, Path(os.path.realpath(found))):
            self.copies[str(copy)] = str(found)
            return str(copy)
        return str(found)

    def _check_shadowing(self, name: str, file: Path) -> None:
        """Refuse a home profile that replaces another profile of the same name, because a guard could be lost."""
        if file == (shipped := SHIPPED / f"{name}.yaml") or not find(name):
            return
        packaged = [] if shipped.exists() else packages.installed(packages.PROFILES).get(name, [])
        hidden = [shipped] if shipped.exists() else [packages.profile_file(entry).resolve() for entry in packaged]
        if hidden and file not in hidden and not any(layer.file in hidden for layer in self.layers):
            whose = "a package's" if packaged else "the shipped"
            advice = f'To build on that profile, add "extends: {name}" to this file. Otherwise rename this file.'
            self._fail(Origin(self.label(file)), f'this file hides {whose} profile "{name}". {advice}')

    def _find(self, name: str, beside: Path | None) -> Path:
        """Find a profile by its path or its name. Packages come last, so an install cannot change what a name means."""
        if is_path(name):
            return (beside.parent if beside else self.folder) / os.path.expanduser(name)
        if not self._overrides.reads_home and (shipped := SHIPPED / f"{name}.yaml").exists():
            return shipped
        if file := find(name, beside):
            return file
        if name in (installed := packages.installed(packages.PROFILES)):
            self.packaged.append(packages.only(installed[name], "profile"))
            return packages.profile_file(self.packaged[-1])
        self.unknown.append(name)
        advice = f"{suggest(name, known_profiles())} For a file, give its path, such as ./{name}.yaml."
        if name in packages.installed(packages.PLUGINS):
            advice = f'That is a plugin. Put "plugins: [{{name: {name}}}]" in a file, and give its path.'
        raise SeamlineError("USAGE", f'there is no profile named "{name}". {advice}')

    def _entries(self, content: bytes, source: str) -> dict[str, Node]:
        before = len(self.problems)
        document = parse(content, source, self.problems)
        if document is None:
            self.complete &= len(self.problems) == before
            return {}
        if not isinstance(document.value, dict):
            self._fail(document.origin, 'a profile is a mapping. Put its rows in a list under "plugins:".')
            return {}
        for key, node in document.value.items():
            if key.endswith("+") and key[:-1] in KEYS:
                self.problems.add(node.origin, f'"{key[:-1]}" adds up from layer to layer. Remove the "+".')
            elif key not in KEYS:
                self.problems.add(node.origin, f"a profile has no key {key!r}. {suggest(key, KEYS)}")
        return document.value

    def _fail(self, origin: Origin, message: str) -> None:
        self.problems.add(origin, message)
        self.complete = False
