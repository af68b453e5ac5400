"""Masks secrets. `detection` decides which values are secrets, and `matching` finds those values in text."""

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
MAX_FOUND = 500  # How many of the secrets found during a run are kept. The oldest are dropped first.
_AUTH_SCHEME = r"(?i)(bearer|basic|token)?\W?"
_MASKED = rf"\A{MASK}(\Z|\$)|[}}=]{MASK}|:{MASK}@|/{MASK}|:-{MASK}\}}"

_tree_secrets: WeakSet[Secrets] = WeakSet()
_build_matcher = lru_cache(16)(Matcher)  # Sessions in one workspace have the same secrets, and share a matcher.


class Secrets:
    """A set of secret values to mask. `ctx.secrets` has the run's secrets, and `session.secrets` adds the session's.

    Use `Secrets({NAME: value})` for the output of one program. It masks only the given values, each as `$NAME`.
    """

    masks_sessions: bool  # Whether sessions' logs and requests are masked. The row `mask-keys` sets it.

    def __init__(self, named: Mapping[str, str] | None = None) -> None:
        self.masks_sessions = False
        self._parent: Secrets | None = None
        self._hidden_variables: set[str] = set()  # Commands do not inherit these environment variables,
        self._hidden_values: set[str] = set()  # or any variable that has one of these values.
        self._finds_private_keys = named is None
        self._permanent = {Secret(value, name) for name, value in (named or {}).items() if len(value) >= MIN_LENGTH}
        self._found: dict[Secret, None] = {}  # An ordered set, oldest first.
        self._revealed: set[str] = set()
        self._sources: object = None  # The environment and auth.json as `_refresh` last read them.
        self._version = 0
        self._cached: tuple[object, Matcher] | None = None

    def masked(self, value: Value, mark: str | None = None) -> Value:
        """Return text or JSON with `mark` for each secret or long piece of a secret. Unchanged parts are not copied."""
        matcher = self._matcher()
        if not (isinstance(value, str) or matcher.find("\n".join(_collect_strings(value)))):
            return value  # Most JSON holds no secret, so one search is usually enough.
        return cast(Value, _mask_value(value, matcher, mark or MASK, mark is None))

    def add(self, values: Iterable[str]) -> None:
        """Mask these values from now on. A placeholder, such as "ollama", is skipped."""
        self._add_found(secret for value in values for secret in _split_credential(value))

    def add_settings(self, settings: Mapping[str, Any]) -> None:
        """Mask the secrets in settings that came from outside a profile, and hide those secrets from commands."""
        self._add_setting(settings, ())

    def add_text(self, text: str, *, is_private: bool = False) -> None:
        """Mask the secrets in `NAME=value` lines and URLs. With `is_private`, as for .env, more values count."""
        self._add_found(detection.find_in_private_file(text) if is_private else detection.find_in_public_text(text))

    def reveal(self, text: str) -> None:
        """Stop masking the secrets in a file that the user lets a session read. The run's secrets stay masked."""
        self._revealed |= {secret.value for secret in detection.find_in_private_file(text)}
        self._revealed |= {secret.value for secret in self._found if secret.value in text}
        self._version += 1

    @classmethod
    def _for_tree(cls) -> Secrets:
        _tree_secrets.add(secrets := cls())
        return secrets

    def _for_session(self) -> Secrets:
        self._refresh()
        child = Secrets()
        child._parent, child.masks_sessions = self, self.masks_sessions
        return child

    def _copy_run_secrets(self) -> Secrets:
        """Return only the run's secrets. A model can influence what a session finds, and can make up a private key."""
        copy = Secrets({})
        copy._parent = self._parent
        return copy

    def _add_found(self, secrets: Iterable[Secret]) -> None:
        given = dict.fromkeys(islice(secrets, MAX_FOUND))
        if not given.keys() <= self._found.keys():
            self._version += 1
        if given:
            self._found = dict.fromkeys([*(each for each in self._found if each not in given), *given][-MAX_FOUND:])

    def _hide_value(self, value: str) -> None:
        self._hidden_values.add(value)
        self._permanent = self._permanent.union(_split_credential(value))
        self._version += 1

    def _add_setting(self, value: object, path: Sequence[str | int]) -> None:
        """Find the secrets in a setting by the names of its keys, so that the field need not be a `SecretStr`."""
        if isinstance(value, str):
            found = [value] if is_secret_setting(path, value) else []
            is_prose = " " in value and not _is_key_value_list(value) and path[-1] not in ARGUMENT_SETTINGS
            if not (found or is_prose):
                found = [*(secret for _, secret in detection.find_in_urls(value)), *detection.find_in_text(value)]
            if secrets := list(filter(is_distinctive, found)):
                self._hidden_values.add(value)
                for secret in secrets:
                    self._hide_value(secret)
        elif isinstance(value, Mapping):
            for key, item in value.items():
                self._add_setting(item, (*path, key))
        elif isinstance(value, list):
            arguments = list(map(str, value)) if path and path[-1] in ARGUMENT_SETTINGS else []
            for _, secret in detection.find_in_arguments(arguments):
                if is_distinctive(secret):
                    self._hide_value(secret)
            for at, item in enumerate(value):
                self._add_setting(item, (*path, at))

    def _refresh(self) -> None:
        """Add the secrets that the environment and auth.json hold now."""
        if self._parent:
            self._parent._refresh()
            return
        stored = b""
        with suppress(OSError), open(f"{seamline_home()}/auth.json", "rb", buffering=0) as file:
            stored = file.read()
        environment = dict(os.environ)
        if self._sources != (sources := (environment, stored, len(self._hidden_variables))):
            keys = map(_split_credential, _find_stored_keys(stored))
            self._permanent = self._permanent.union(*keys, _find_in_environment(environment, self._hidden_variables))
            self._sources, self._version = sources, self._version + 1

    def _command_environment(self) -> dict[str, str]:
        """Return this process's environment without the variables that hold a credential, whatever their names."""
        values = self._hidden_values | {os.environ[name] for name in self._hidden_variables if name in os.environ}
        return {
            name: value
            for name, value in os.environ.items()
            if name not in self._hidden_variables and not (len(value) >= MIN_LENGTH and value in values)
        }

    def _matcher(self) -> Matcher:
        version = self._version, self._parent and self._parent._version
        if not self._cached or self._cached[0] != version:
            own = (secret for secret in (*self._permanent, *self._found) if secret.value not in self._revealed)
            inherited = (*self._parent._permanent, *self._parent._found) if self._parent else ()
            self._cached = version, _build_matcher(frozenset([*own, *inherited]), self._finds_private_keys)
        return self._cached[1]


def register_credentials(*values: str | None) -> None:
    """Mask these credentials in every tree of this process. Code that has a `ctx` uses `ctx.secrets.add`."""
    for secrets in list(_tree_secrets):
        secrets.add(filter(None, values))


def without_secrets(text: str) -> str:
    """Return the text with the secrets of every tree of this process masked."""
    for secrets in list(_tree_secrets):
        secrets._refresh()
        text = secrets.masked(text)
    return text


def is_secret_setting(path: Sequence[str | int], value: str) -> bool:
    """Whether a setting's path marks its value as a secret, as `api_key` and `env.GITHUB_TOKEN` do."""
    *_, parent, name = "", "", *(key for key in path if isinstance(key, str))
    if isinstance(path[-1], str) and parent in ("api_keys", "secrets", "passwords"):
        return True
    is_under_secret_key = parent in ("env", "headers") or detection.classify_name(parent) not in ("unknown", "harmless")
    return detection.is_secret(name, value, by_randomness=is_under_secret_key)


def mask_setting(text: str) -> str:
    """Mask a secret setting for a dump. A `${VARIABLE}` stays as written, since its name is not secret."""
    if not variables.names(text):
        return MASK
    return variables.replace_literals(text, lambda literal: literal if re.fullmatch(_AUTH_SCHEME, literal) else MASK)


def mask_in_url(text: str) -> str:
    for before, value in reversed([*detection.find_in_url_paths(text)]):
        text = text.replace(before + value, before + MASK)
    for before, value in sorted(detection.find_in_urls(text), key=lambda found: -len(found[1])):
        text = text.replace(before + value, before + MASK)
    return text


def is_masked(text: str) -> bool:
    """Whether a setting was copied from a dump, and has the mask in place of its secret."""
    return MASK in text and bool(re.search(_MASKED, text))


def _collect_strings(value: object) -> list[str]:
    texts, items = [], [value]
    for item in items:
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, dict):
            items += () if "media_type" in item and "data" in item else item.values()
        elif isinstance(item, (list, tuple)):
            items += item
    return texts


def _mask_value(value: object, matcher: Matcher, mark: str, by_name: bool) -> object:
    if isinstance(value, str):
        return matcher.masked(value, mark, by_name=by_name)
    if isinstance(value, dict):
        if "media_type" in value and "data" in value:  # An image or a recording.
            return value
        entries = {key: _mask_value(item, matcher, mark, by_name) for key, item in value.items()}
        return value if entries == value else entries
    if isinstance(value, list | tuple):
        items = [_mask_value(item, matcher, mark, by_name) for item in value]
        return value if items == list(value) else items
    return value


@lru_cache(MAX_FOUND)
def _split_credential(value: str) -> Sequence[Secret]:
    """Return the secrets in a credential. Some parts of a URL, a header or a connection string are not secret."""
    value = re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
    if not is_distinctive(value):
        return ()
    if not ("://" in value or "\n" in value or _is_key_value_list(value)):
        return [Secret(value)]
    random = filter(detection.looks_random, re.findall(r"[\w+.~-]+", value))
    parts = filter(is_distinctive, [*detection.find_in_text(value), *random])
    return [Secret(value, is_exact=True), *_find_url_secrets(value), *map(Secret, parts)]


def _is_key_value_list(value: str) -> bool:
    """Whether the value looks like JSON or a connection string, and not like base64 that ends in "="."""
    return value.startswith("{") or ("=" in value and bool(re.match(r"[\w-]+=[^=]", value)))


def _find_url_secrets(text: str) -> Iterator[Secret]:
    return (secret for found in detection.find_in_urls(text) for secret in detection.make_secret(*found))


def _find_in_environment(environment: Mapping[str, str], hidden: set[str]) -> Iterator[Secret]:
    for name, value in environment.items():
        if name.lower().endswith("_proxy"):
            yield from detection.find_in_proxy(value)
        if name in hidden:
            yield from _split_credential(value)
        elif not detection.is_secret(name, value):
            yield from _find_url_secrets(value)
        elif is_distinctive(value) and detection.is_plain_words(value):
            yield Secret(value, after=f"{name}=")
        else:
            yield from _split_credential(value)


def _find_stored_keys(content: bytes) -> list[str]:
    """Return the keys in auth.json. A regular expression finds them even if the file is damaged."""
    keys = []
    for text in (
        re.findall(rb'"(?:api_key|\w+_token|\w+_secret)"\s*:\s*("(?!!)(?:[^"\\]|\\.)*")', content) if content else ()
    ):
        with suppress(ValueError):
            keys.append(json.loads(text))
    return keys
