"""Syncs git's config: decides which settings a command may change, and which settings the sandbox may see."""

import os
import re
from collections.abc import Callable, Mapping

from seamline_plugins.worlds.sandbox.linux.git.runner import Git, GitError
from seamline_plugins.worlds.sandbox.policy import quote_config_value

Settings = dict[str, list[str]]

_NAME = r"\w[\w./-]*"
_URL = r"(?!-|.*::).*"  # A URL with "::" names a helper program.
# For each key, the values that make git neither run a program nor destroy anything.
_HARMLESS = {
    r"(remote|submodule)\..+\.url": _URL,
    r"remote\..+\.fetch": r"\+?refs/[^:]+:refs/(remotes|tags)/.+",
    r"remote\..+\.tagopt": r".*",
    r"branch\..+\.remote": rf"\.|{_NAME}",
    r"branch\..+\.(merge|rebase|description)": r".*",
    r"submodule\.(.+\.)?(active|branch|ignore|shallow)": r".*",
    r"submodule\..+\.update": r"checkout|rebase|merge|none",
    r"core\.sparsecheckout(cone)?|index\.sparse": r".*",
    r"extensions\.worktreeconfig": r"true",  # `git sparse-checkout` sets these two.
    r"core\.repositoryformatversion": r"1",
}
# These are harmless in a new repository, but a command may not change them in the user's repository.
_HARMLESS_IF_NEW = {
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)": r".*",
    r"core\.(autocrlf|eol|quotepath)|extensions\.\w+|user\.(name|email)|init\.defaultbranch": r".*",
    r"(commit|tag)\.gpgsign|pull\.(rebase|ff)|push\.(default|autosetupremote)|gc\.auto|(advice|color)\..+": r".*",
    r"remote\..+\.(fetch|mirror|promisor|partialclonefilter)|lfs\.repositoryformatversion": r".*",
}
_DESTINATION = re.compile(r"(remote|submodule)\..+\.url|branch\..+\.remote")
_VERSION = "core.repositoryformatversion"
_NEEDS_NO_QUOTES = re.compile(r"[-+*:@/.A-Za-z0-9]+")
_LOGIN = re.compile(r"(?i)(?<=://)[^/@\s]*:(?!\d+/)[^@\s]*@|(?<=https://)[^/\s]+@")
_SECRET_KEY = re.compile(r".*\.(extraheader|\w*(pass|password|token|secret|apikey))")


class SharedConfig:
    """The config of a repository that has a copy. A change that is not harmless stays inside the sandbox."""

    def __init__(self, git: Git, content: bytes, *, shows_secrets: bool) -> None:
        self.git, self.shows_secrets = git, shows_secrets
        self.real = parse(git, content)
        self._parsed = content
        # A command must not redirect the user's pushes.
        self._destinations = _find_destinations(self.real, known={})
        self._inside: Settings = {}
        self._exporting: Settings = {}

    def for_sandbox(self, content: bytes, *, is_main: bool) -> bytes:
        settings = self.real if content == self._parsed else parse(self.git, content)
        visible = self._visible_settings(settings)
        if is_main:
            self._destinations |= _find_destinations(settings, known=self.real)
            self.real, self._parsed, self._inside = settings, content, visible
        return content if visible == settings else serialize(visible)

    def from_sandbox(self, inside: bytes, real: bytes, notify: Callable[[str], None]) -> bytes:
        self._exporting = parse(self.git, inside)
        if _VERSION in self._inside.keys() - self._exporting.keys():
            raise GitError("it is damaged")
        return _apply_changes(self.git, real, self._harmless_changes(self._inside, self._exporting, notify))

    def worktree_from_sandbox(self, inside: bytes, real: bytes, notify: Callable[[str], None]) -> bytes:
        """Like `from_sandbox`, for a `config.worktree` that has not changed outside."""
        before = self._visible_settings(parse(self.git, real))
        return _apply_changes(self.git, real, self._harmless_changes(before, parse(self.git, inside), notify))

    def mark_exported(self, real: bytes) -> None:
        self.real, self._parsed, self._inside = parse(self.git, real), real, self._exporting

    def _visible_settings(self, settings: Settings) -> Settings:
        visible = dict(settings) if self.shows_secrets else _without_secrets(settings)
        visible.pop("extensions.refstorage", None)
        if "core.sparsecheckout" in visible:  # Without this, git would clear the skip-worktree flags of hidden files.
            visible["sparse.expectfilesoutsideofpatterns"] = ["true"]
        return visible

    def _harmless_changes(self, before: Settings, after: Settings, notify: Callable[[str], None]) -> Settings:
        if any("." not in key for key in after):
            raise GitError("it is damaged")
        # A remote that is renamed gets its password back.
        originals = {_without_login(value): value for values in self.real.values() for value in values}
        changes, private = {}, []
        for key in {**before, **after}:
            if after.get(key) != before.get(key):
                values = [originals.get(value, value) for value in after.get(key, [])]
                if is_harmless(key, values) and not (values and values != self._destinations.get(key, values)):
                    changes[key] = values
                else:
                    private.append(key)
        if private:
            notify(f"the change to {', '.join(private[:10])} in the config holds only inside the sandbox.")
        return changes


def parse(git: Git, content: bytes) -> Settings:
    settings: Settings = {}
    listed = git("config", "--file", "-", "--no-includes", "--null", "--list", input=content) if content else b""
    for entry in os.fsdecode(listed).split("\0")[:-1]:
        key, has_value, value = entry.partition("\n")
        settings.setdefault(key, []).append(value if has_value else "true")
    return settings


def serialize(settings: Mapping[str, list[str]]) -> bytes:
    lines, last = [], None
    for key, values in settings.items():
        header, _, name = key.rpartition(".")
        section, has_subsection, subsection = header.partition(".")
        if header != last:
            lines.append(f"[{section} {quote_config_value(subsection)}]" if has_subsection else f"[{section}]")
        for value in values:
            lines.append(f"\t{name} = {value if _NEEDS_NO_QUOTES.fullmatch(value) else quote_config_value(value)}")
        last = header
    return os.fsencode("".join(f"{line}\n" for line in lines))


def is_harmless(key: str, values: list[str], *, is_new_repository: bool = False) -> bool:
    rules = [*_HARMLESS.items(), *(_HARMLESS_IF_NEW.items() if is_new_repository else ())]
    allowed = [pattern for keys, pattern in rules if re.fullmatch(keys, key)]
    return bool(allowed) and all(any(re.fullmatch(each, value, re.DOTALL) for each in allowed) for value in values)


def _find_destinations(settings: Settings, known: Settings) -> Settings:
    return {key: each for key, each in settings.items() if _DESTINATION.fullmatch(key) and each != known.get(key)}


def _without_login(text: str) -> str:
    return _LOGIN.sub("", text)


def _without_secrets(settings: Settings) -> Settings:
    return {
        _without_login(key): [_without_login(value) for value in values if "password=" not in value]
        for key, values in settings.items()
        if not _SECRET_KEY.fullmatch(key)
    }


def _apply_changes(git: Git, content: bytes, changes: Settings) -> bytes:
    """Let git make the changes, so that comments and order survive. A key with no values is removed."""
    present = parse(git, content)
    (file := git.scratch / "config").write_bytes(content)
    for key, values in changes.items():
        if key in present:
            git("config", "--file", file, "--unset-all", key)
        for value in values:
            git("config", "--file", file, "--add", key, value)
    return file.read_bytes()
