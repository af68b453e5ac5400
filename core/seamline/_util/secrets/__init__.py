"""All masking of secrets. `detection` tells which values are secrets, and `matching` finds them in text."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, TypeVar, cast
from weakref import WeakSet

from seamline._util import variables
from seamline._util.home import seamline_home
from seamline._util.secrets import detection
from seamline._util.secrets.detection import MIN_LENGTH, Secret, is_distinctive
from seamline._util.secrets.matching import Matcher

Value = TypeVar("Value")

MASK = "<masked>"
SESSION_MASK = "<masked credential>"
ARGUMENT_SETTINGS = ("args", "extra_args", "command")
MAX_FOUND = 500  # Of secrets that turn up during a run. The oldest make way.
_HARMLESS = r"(?i)(bearer|basic|token)?\W?"
_MASKED = rf"\A{MASK}(\Z|\$)|[}}=]{MASK}|:{MASK}@|/{MASK}|:-{MASK}\}}"

_of_trees: WeakSet[Secrets] = WeakSet()


class Secrets:
    """Secret values, and the masking of them. `ctx.secrets` has the run's. `session.secrets` adds a session's own.

    `Secrets({NAME: value})` is for what one program may quote. It masks just those values, each as `$NAME`.
    """

    masks_sessions: bool  # Whether sessions' logs and requests are masked. The row `mask-keys` sets it.

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        self.masks_sessions = False
        self._parent: Secrets | None = None
        self._variables: set[str] = set()  # Commands get neither these variables,
        self._values: set[str] = set()  # nor any other that has one of these values.
        self._finds_private_keys = named is None
        self._fixed = {Secret(value, name) for name, value in (named or {}).items() if len(value) >= MIN_LENGTH}
        self._found: dict[Secret, None] = {}
        self._revealed: set[str] = set()
        self._sources: object = None  # What the environment and auth.json were when they were last read.
        self._version = 0
        self._cached: tuple[object, Matcher] | None = None

    def masked(self, value: Value, mark: str | None = None) -> Value:
        """Text or JSON, with `mark` for each secret and for each long piece of one. Unchanged parts are not copied."""
        matcher = self._matcher()
        if not (isinstance(value, str) or matcher.finds_any("\n".join(_texts_in(value)))):  # One search, as a rule.
            return value
        return cast(Value, _masked(value, matcher, mark or MASK, mark is None))

    def add(self, values: Iterable[str]) -> None:
        """Mask these from here on. A dummy, such as "ollama", is passed over."""
        self._add_found(secret for value in values for secret in _secrets_of(value))

    def add_settings(self, settings: Mapping[str, Any]) -> None:
        """Mask the secrets in settings that no profile gave, and keep them from commands, as with a profile's."""
        self._add_setting(settings, ())

    def add_text(self, text: str, *, is_private: bool = False) -> None:
        """Mask the secrets in `NAME=value` lines and in URLs. In a file that `is_private`, more values count."""
        self._add_found(detection.find_in_private_file(text) if is_private else detection.find_in_public_text(text))

    def reveal(self, text: str) -> None:
        """Undo `add_text` for good, for a file that the user lets a session read. The run's stay masked."""
        self._revealed |= {secret.value for secret in detection.find_in_private_file(text)}
        self._revealed |= {secret.value for secret in self._found if secret.value in text}
        self._version += 1

    @classmethod
    def _for_tree(cls) -> Secrets:
        _of_trees.add(secrets := cls())
        return secrets

    def _for_session(self) -> Secrets:
        self._refresh()
        child = Secrets()
        child._parent, child.masks_sessions = self, self.masks_sessions
        return child

    def _of_the_run(self) -> Secrets:
        """Without what a session has found, and without private keys. A model has a say in both."""
        only = Secrets({})
        only._parent = self._parent
        return only

    def _add_found(self, secrets: Iterable[Secret]) -> None:
        given = dict.fromkeys(islice(secrets, MAX_FOUND))
        if not given.keys() <= self._found.keys():
            self._version += 1
        if given:
            self._found = dict.fromkeys([*(each for each in self._found if each not in given), *given][-MAX_FOUND:])

    def _withhold(self, value: str) -> None:
        self._values.add(value)
        self._fixed = self._fixed.union(_secrets_of(value))
        self._version += 1

    def _add_setting(self, value: object, path: Sequence[str | int]) -> None:
        """Goes by names, so it needs no `SecretStr`."""
        if isinstance(value, str):
            found = [value] if is_secret_setting(path, value) else []
            if not found and (" " not in value or _is_pairs(value) or path[-1] in ARGUMENT_SETTINGS):  # Not a prompt.
                found = [*(secret for _, secret in detection.find_in_urls(value)), *detection.find_in_text(value)]
            if secrets := list(filter(is_distinctive, found)):
                self._values.add(value)
                for secret in secrets:
                    self._withhold(secret)
        elif isinstance(value, Mapping):
            for key, item in value.items():
                self._add_setting(item, (*path, key))
        elif isinstance(value, list):
            arguments = (
                detection.find_in_arguments(list(map(str, value))) if path and path[-1] in ARGUMENT_SETTINGS else ()
            )
            for _, secret in arguments:
                if is_distinctive(secret):
                    self._withhold(secret)
            for at, item in enumerate(value):
                self._add_setting(item, (*path, at))

    def _refresh(self) -> None:
        """Take in the environment and auth.json as they are now."""
        if self._parent:
            self._parent._refresh()
            return
        stored = b""
        with suppress(OSError), open(f"{seamline_home()}/auth.json", "rb", buffering=0) as file:
            stored = file.read()
        environment = dict(os.environ)
        if self._sources != (sources := (environment, stored, len(self._variables))):
            keys = map(_secrets_of, _stored_keys(stored))
            self._fixed = self._fixed.union(*keys, _in_environment(environment, self._variables))
            self._sources, self._version = sources, self._version + 1

    def _environment(self) -> dict[str, str]:
        """This process's environment, less every credential, under whatever name it is held."""
        values = self._values | {os.environ[name] for name in self._variables if name in os.environ}
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self._variables and not (len(value) >= MIN_LENGTH and value in values)
        }

    def _matcher(self) -> Matcher:
        version = self._version, self._parent and self._parent._version
        if not self._cached or self._cached[0] != version:
            own = (secret for secret in (*self._fixed, *self._found) if secret.value not in self._revealed)
            inherited = (*self._parent._fixed, *self._parent._found) if self._parent else ()
            self._cached = version, _shared_matcher(frozenset([*own, *inherited]), self._finds_private_keys)
        return self._cached[1]


def remember(*values: str | None) -> None:
    """For a credential that is looked up or made where no row is at hand. Every tree of this process masks it."""
    for secrets in list(_of_trees):
        secrets.add(filter(None, values))


def without_secrets(text: str) -> str:
    """Less the secrets of every tree of this process."""
    for secrets in list(_of_trees):
        secrets._refresh()
        text = secrets.masked(text)
    return text


def is_secret_setting(path: Sequence[str | int], value: str) -> bool:
    """Whether the keys that lead to a text say that it is a secret, as `api_key` and `env.GITHUB_TOKEN` do."""
    *_, holder, name = "", "", *(key for key in path if isinstance(key, str))
    if isinstance(path[-1], str) and holder in ("api_keys", "secrets", "passwords"):
        return True
    is_of_secrets = holder in ("env", "headers") or detection.classify_name(holder) not in ("unknown", "harmless")
    return detection.is_secret(name, value, by_look=is_of_secrets)


def mask_setting(text: str) -> str:
    """A secret setting as a dump shows it. A variable stays as written, since its name is no secret."""
    if not variables.names(text):
        return MASK
    return variables.replace_literals(text, lambda literal: literal if re.fullmatch(_HARMLESS, literal) else MASK)


def mask_in_url(text: str) -> str:
    for before, value in reversed([*detection.find_in_url_paths(text)]):
        text = text.replace(before + value, before + MASK)
    for before, value in sorted(detection.find_in_urls(text), key=lambda found: -len(found[1])):
        text = text.replace(before + value, before + MASK)
    return text


def is_masked(text: str) -> bool:
    return MASK in text and bool(re.search(_MASKED, text))


@lru_cache(16)
def _shared_matcher(secrets: frozenset[Secret], finds_private_keys: bool) -> Matcher:
    """Sessions in one workspace know the same secrets."""
    return Matcher(secrets, finds_private_keys=finds_private_keys)


def _texts_in(value: object) -> list[str]:
    texts, items = [], [value]
    for item in items:
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, dict):
            items += () if "media_type" in item and "data" in item else item.values()
        elif isinstance(item, (list, tuple)):
            items += item
    return texts


def _masked(value: object, matcher: Matcher, mark: str, by_name: bool) -> object:
    if isinstance(value, str):
        return matcher.masked(value, mark, by_name=by_name)
    if isinstance(value, dict):
        if "media_type" in value and "data" in value:  # An image or a recording.
            return value
        entries = {key: _masked(item, matcher, mark, by_name) for key, item in value.items()}
        return value if entries == value else entries
    if isinstance(value, list | tuple):
        items = [_masked(item, matcher, mark, by_name) for item in value]
        return value if items == list(value) else items
    return value


@lru_cache(MAX_FOUND)
def _secrets_of(value: str) -> Sequence[Secret]:
    """A URL, a header or a list of pairs holds secrets, and the rest of it may stand anywhere."""
    value = re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
    if not is_distinctive(value):
        return ()
    if not ("://" in value or "\n" in value or _is_pairs(value)):
        return [Secret(value)]
    random = filter(detection.looks_random, re.findall(r"[\w+.~-]+", value))
    parts = filter(is_distinctive, [*detection.find_in_text(value), *random])
    return [Secret(value, is_whole=True), *_in_urls(value), *map(Secret, parts)]


def _is_pairs(value: str) -> bool:
    """As JSON and a connection string are. Base64 ends in "=" too."""
    return value.startswith("{") or ("=" in value and bool(re.match(r"[\w-]+=[^=]", value)))


def _in_urls(text: str) -> Iterator[Secret]:
    return (secret for found in detection.find_in_urls(text) for secret in detection.make_secret(*found))


def _in_environment(environment: Mapping[str, str], hidden: set[str]) -> Iterator[Secret]:
    for name, value in environment.items():
        if name in hidden:
            yield from _secrets_of(value)
        elif not detection.is_secret(name, value):
            yield from _in_urls(value)
        elif is_distinctive(value) and detection.is_plain_words(value):
            yield Secret(value, after=f"{name}=")
        else:
            yield from _secrets_of(value)


def _stored_keys(content: bytes) -> list[str]:
    """By pattern, so that the keys of a damaged file are known too."""
    keys = []
    for text in re.findall(rb'"(?:api_key|\w+_token)"\s*:\s*("(?!!)(?:[^"\\]|\\.)*")', content) if content else ():
        with suppress(ValueError):
            keys.append(json.loads(text))
    return keys
