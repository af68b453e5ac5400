"""Parses a package in pip's syntax, and compares it with what is installed. No package is imported."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion

from seamline._kernel.packages import direct_url, normalize, without_login

SEAMLINE = "seamline"
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+]*://|file:")
_PATH = re.compile(r"[.~/]|[^@;]*/|[^@;]*\.(whl|zip|tar\.gz)(\[.*\])?$")
_FORMS = 'Write NAME, NAME==VERSION, "NAME @ ./PATH" or "NAME @ git+https://HOST/REPOSITORY@COMMIT".'


class SpecError(ValueError):
    """The text is not in pip's syntax. The message does not quote the text, which may hold a credential."""


class Source(NamedTuple):
    """The parts of a URL that say which code it leads to."""

    place: str
    subdirectory: str
    revision: str
    sha256: str

    @classmethod
    def of(cls, url: str) -> Source:
        parts = urlsplit(url)
        vcs, _, scheme = parts.scheme.rpartition("+")
        path, _, revision = parts.path.rpartition("@") if vcs and "@" in parts.path else (parts.path, "", "")
        host = "" if scheme == "file" else parts.netloc.rpartition("@")[2].lower()
        path = os.path.realpath(unquote(path)) if scheme == "file" else unquote(path).rstrip("/").removesuffix(".git")
        fragment = dict(parse_qsl(parts.fragment))
        subdirectory = os.path.normpath(fragment.get("subdirectory", ""))
        return cls(f"{vcs}+{host}{path}", subdirectory, unquote(revision), fragment.get("sha256", "").lower())

    def provided(self, package: metadata.Distribution) -> bool:
        """Tell whether the package was installed from here. A branch or a tag is compared by its name."""
        record = direct_url(package)
        if "url" not in record:
            return False
        vcs = record.get("vcs_info", {})
        found = Source.of(f"{vcs['vcs']}+{record['url']}@" if vcs else record["url"])
        subdirectory = os.path.normpath(record.get("subdirectory", found.subdirectory))
        sha256 = record.get("archive_info", {}).get("hashes", {}).get("sha256", found.sha256)
        is_commit = len(self.revision) >= 7 and vcs.get("commit_id", "").startswith(self.revision.lower())
        return (
            (self.place, self.subdirectory) == (found.place, subdirectory)
            and (is_commit or self.revision in ("", vcs.get("requested_revision")))
            and (self.sha256 in ("", sha256) or not sha256)  # uv checks a hash as it installs, but may record none.
        )


class Spec(NamedTuple):
    """A package to install or to require."""

    name: str  # Normalized. Empty for a bare path or URL, whose name is known only after the install.
    extras: frozenset[str] = frozenset()
    versions: SpecifierSet = SpecifierSet()
    url: str = ""  # A path is held as a file: URL.
    applies: bool = True  # False if a marker leaves this machine out.
    is_editable: bool = False

    def __str__(self) -> str:
        return without_login(self.argument())

    def argument(self) -> str:
        """Return the spec for pip or uv. It starts with a name, a scheme or "/", so it is never read as a flag."""
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        if self.name:
            return f"{self.name}{extras} @ {self.url}" if self.url else f"{self.name}{extras}{self.versions}"
        return f"{self.path}{extras}" if extras else self.url  # pip takes extras after a path, but not after a URL.

    @property
    def path(self) -> str:
        """The local file or folder, or an empty string."""
        return unquote(urlsplit(self.url).path) if self.url.startswith("file:") else ""

    def find(self) -> metadata.Distribution | None:
        """Return the installed package of this name, in any version. A spec with no name is found by its URL."""
        if self.name:
            return next(iter(metadata.distributions(name=self.name)), None)
        return next(filter(Source.of(self.url).provided, metadata.distributions()), None)

    def mismatch(self) -> str:
        """Say how the installed package differs in version or source. Return an empty string if it does not."""
        if not (package := self.find()):
            return "it is not installed"
        if not _allows(self.versions, package.version):
            return f"version {package.version} is installed"
        if self.url and not Source.of(self.url).provided(package):
            return f"version {package.version} is installed from another source or commit"
        return ""

    def why_unmet(self, seen: frozenset[tuple[str, str]] = frozenset()) -> str:
        """Like `mismatch`, but also check what the extras need. `seen` ends a circle of extras."""
        if (reason := self.mismatch()) or not (package := self.find()):
            return reason
        for extra in sorted(extra for extra in self.extras if (self.name, extra) not in seen):
            if extra not in extras_of(package):
                return f'version {package.version} has no extra "{extra}"'
            for needed in dependencies(package, [extra]):
                if needed.why_unmet(seen | {(self.name, extra)}):
                    return f'its extra "{extra}" needs {needed}'
        return ""

    def contradicts(self, other: Spec) -> bool:
        """Tell whether no install can meet both, because they have different sources or one has an exact version."""
        if self.name != other.name:
            return False
        if self.url and other.url:
            first, second = Source.of(self.url), Source.of(other.url)
            # A tag and a commit may be the same code, so only two commits are known to differ.
            commits = [each.revision[:7] for each in (first, second) if re.fullmatch("[0-9a-f]{7,}", each.revision)]
            return (first.place, first.subdirectory) != (second.place, second.subdirectory) or len({*commits}) > 1
        both = self.versions & other.versions
        pins = [each.version for each in both if each.operator == "==" and "*" not in each.version]
        return bool(pins) and not any(_allows(both, pin) for pin in pins)


def parse(text: str, folder: Path) -> Spec:
    """Parse a requirement, a path or a URL. A relative path starts at `folder`."""
    text = text.strip()
    if text.startswith("-") or not text.isprintable():
        raise SpecError(f"a package cannot start with a dash or hold a control character. {_FORMS}")
    if _URL.match(text) or _PATH.match(text):
        is_local = text.startswith("file:") or not _URL.match(text)
        found = re.fullmatch(r"(.+)\[([\w\s,.-]*)\]", text) if is_local else None
        location, extras = (found[1], re.findall(r"[\w.-]+", found[2])) if found else (text, [])
        return Spec("", frozenset(map(normalize, extras)), url=_absolute_url(location, folder))
    try:
        wanted = Requirement(text)
        applies = _holds(wanted.marker, "")
    except InvalidRequirement as error:
        cause = without_login(str(error).partition("\n")[0])
        raise SpecError(f"this is not pip's syntax ({cause}). {_FORMS}") from None
    except (UndefinedComparison, UndefinedEnvironmentName, InvalidVersion, KeyError):
        raise SpecError('the marker after ";" cannot be evaluated. Write one like python_version >= "3.12".') from None
    return _spec_of(wanted)._replace(url=_absolute_url(wanted.url, folder) if wanted.url else "", applies=applies)


def extras_of(package: metadata.Distribution) -> set[str]:
    return set(map(normalize, package.metadata.get_all("Provides-Extra") or []))


def dependencies(package: metadata.Distribution, extras: Iterable[str] = ()) -> Iterator[Spec]:
    """Yield what a package needs on this machine with these extras. A line that cannot be parsed is skipped."""
    for line in package.requires or []:
        with suppress(ValueError, KeyError):
            wanted = Requirement(line)
            if any(_holds(wanted.marker, extra) for extra in ("", *extras)):
                yield _spec_of(wanted)


def _spec_of(wanted: Requirement) -> Spec:
    return Spec(normalize(wanted.name), frozenset(map(normalize, wanted.extras)), wanted.specifier)


def _holds(marker: Marker | None, extra: str) -> bool:
    return marker is None or marker.evaluate({"extra": extra})


def _allows(versions: SpecifierSet, version: str) -> bool:
    """A pre-release counts, as it does for pip once the pre-release is installed."""
    try:
        return not versions or versions.contains(version, prereleases=True)
    except InvalidVersion:
        return False


def _absolute_url(location: str, folder: Path) -> str:
    if not _URL.match(location):
        if re.match(r"[^/]*:", location):  # As in git@host:repository, which neither pip nor uv reads.
            raise SpecError("this is neither a path nor a URL. For ssh, write git+ssh://git@HOST/REPOSITORY.")
        return Path(os.path.abspath(folder / os.path.expanduser(location))).as_uri()
    try:
        parts = urlsplit(location)
        _ = parts.port  # Reading the port checks it. A password with a "/" in it fails here.
    except ValueError:
        raise SpecError("the URL's host or port is malformed. In a password, write / as %2F and # as %23.") from None
    if parts.scheme.endswith("file") and parts.netloc not in ("", "localhost"):
        raise SpecError("a file URL has three slashes and a full path. Otherwise write the path alone, as in ./acme.")
    if parts.scheme == "file":
        url = Path(os.path.abspath(folder / unquote(parts.path))).as_uri()
        return f"{url}#{parts.fragment}" if parts.fragment else url
    is_repository = "+" not in parts.scheme and re.search(r"\.git(@|$)", parts.path)
    return f"git+{location}" if is_repository else location
