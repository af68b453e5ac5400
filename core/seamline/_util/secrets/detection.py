"""Tells a secret from an ordinary value, by its name, its place and its look.

Patterns stay text until `re` first needs them, since most runs meet few of them.
"""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

MIN_LENGTH = 8  # A shorter value could stand in innocent text by chance.
MIN_PHRASE_LENGTH = 12  # The same, for a value that is made of plain words.
LONG = 20

_IN_URL = r"""(?xi) (?P<before> ://[^/\s:@\[]*: | https?://(?=[^/\s:@]+@) ) (?!\$\{)
      (?P<password> [^/\s]{1,4000} | (?<=:) (?!\d*/|[${<]) [^\s@"',]{1,200} ) (?=@)
    | (?P<parameter> [?&](?P<name>[\w-]{0,40}(?:key|token|secret|password|sig)\w{0,40})= )
      (?!\$\{) (?P<value>[^&\s]+)"""
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAMED = r"""(?xi) (?<![\w-]) (?P<name>[\w-]++) (?P<sign> \\?["']?\ ?[:=]\ * | \ + )
    (?= (?:\\?["'])? (?:(?:bearer|basic|token)\ +)?+
        (?P<value> (?<=")[^"\\]{1,999} | (?<=')[^']{1,999} | [^\s"']{1,4000} ))"""
_ASSIGNMENT = r"""(?xm) ^ (?:[^\s=]+:)? [-+ ]{0,2} (?:\#\ ?)? (?:export\ +)? (?P<name>\w+) (?P<sign>\ *=\ *)
    (?: "(?P<double>[^"\n]*)" | '(?P<single>[^'\n]*)' | (?P<bare>[^\s"'](?:\ ?[^\s])*?) ) (?:[ \t]+\#.*|[ \t\r]*) $"""
_VENDOR_PREFIX = r"sk-|[sr]k_(live|test)_|whsec_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AIza|hf_|gsk_|npm_|SG\."
_HINTS = ("key", "token", "secret", "pass", "pwd", "auth", "cookie", "credential", "bearer")

_SECRET_ENDINGS = "secret password passwd passphrase token apikey authorization cookie bearer"
_KINDS_OF_KEY = "api secret access private auth master license signing encryption app client admin subscription"
_VAGUE_ENDINGS = "key pass pwd pat auth credential credentials salt webhook"
_HARMLESS_ENDINGS = "env var file path dir id ids name url uri host endpoint header sha hash commit version model arn"
_HARMLESS_BEGINNINGS = """no max per eos bos pad unk stop page sort cache partition primary public publishable
    first second single multi"""
_STOCK_PASSWORDS = "password passwd pass secret postgres mysql root admin guest user test example changeme token-abc"
_PLACEHOLDER_WORDS = """sk api key no not none needed required empty dummy fake test local your here change me this in
    production placeholder example goes to be set lm studio ollama any anything unused true false null"""


class Secret(NamedTuple):
    value: str
    name: str = ""  # If it has one, `$NAME` stands for it.
    after: str = ""  # If so, it may be innocent anywhere but after this text.
    is_whole: bool = False  # Its pieces are not secret, as with a URL.


def is_phrase(text: str) -> bool:
    """Whether it is made of plain words and numbers, as a name in code is."""
    word = r"([A-Za-z][a-z]{0,10}([A-Z][a-z]{3,10})*|[A-Z]{1,11})\d{0,2}|\d{0,11}"
    return all(re.fullmatch(word, each) for each in re.split(r"[-_. ]", text))


def is_plain_words(text: str) -> bool:
    """As `is_phrase`, but a long word such as "elasticsearch" counts too, if it can be spoken."""

    def is_spoken(word: str) -> bool:
        is_odd = re.search("[^aeiouy]{5}|[jqxz].*[jqxz]|q[^ul]", word)
        return len(word) <= 24 and len(re.findall("[aeiouy]", word)) * 4 > len(word) and not is_odd

    return is_phrase(re.sub("[a-z]{11,}", lambda word: "word" if is_spoken(word[0]) else word[0], text))


def is_placeholder(value: str) -> bool:
    """Such as the dummy key that a local server takes, or what a sample file has in place of a password."""
    text = value.lower()
    if text.rstrip("0123456789!") in _STOCK_PASSWORDS.split() or text.startswith(("your-", "your_", "<", "${")):
        return True
    words = (word for word in re.split(r"[-_. ]", text) if len(set(word)) > 1 or len(text) >= LONG)  # Not "xxxx".
    return all(word in _PLACEHOLDER_WORDS.split() for word in words)


def is_distinctive(value: str) -> bool:
    """Whether it can be masked wherever it stands, with no harm to innocent text."""
    if len(value) < MIN_LENGTH or is_placeholder(value) or _is_path(value):
        return False
    has_both = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return len(value) >= MIN_PHRASE_LENGTH or bool(has_both) or not is_phrase(value)


def looks_random(value: str) -> bool:
    if not re.fullmatch(r"[\w+/=.~-]{20,}", value) or _is_path(value):
        return False
    return any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[A-Za-z0-9]{16,}", value))


@lru_cache(1024)
def classify_name(name: str) -> Literal["secret", "likely", "possible", "unknown", "harmless"]:
    """What the name of a setting, a variable or a flag says of its value."""
    words = re.findall("[a-z]+", (name if name.islower() else re.sub("(?<=[a-z])(?=[A-Z])", "_", name)).lower())
    *_, before, last = "", "", *words
    if last in _HARMLESS_ENDINGS.split() or before in _HARMLESS_BEGINNINGS.split() or "public" in words:
        return "harmless"
    if last.endswith(tuple(_SECRET_ENDINGS.split())) or (last in ("key", "keys") and before in _KINDS_OF_KEY.split()):
        return "secret"
    if last in _VAGUE_ENDINGS.split():
        return "secret" if name in ("KEY", "PASS") or (before and last in ("pass", "pwd")) else "likely"
    return "possible" if any(hint in word for hint in _HINTS for word in words) else "unknown"


def is_secret(name: str, value: str, *, by_look: bool = False) -> bool:
    """With `by_look`, a value that looks random needs no telling name. That suits `env`, `headers` and `.env`."""
    match classify_name(name):
        case "secret":
            return bool(value)
        case "likely":
            return is_distinctive(value) and not is_phrase(value) and "://" not in value
        case "possible":
            return looks_random(value)
        case "unknown":
            return by_look and looks_random(value)
    return False


def find_in_urls(text: str) -> Iterator[tuple[str, str]]:
    """Each password or key in a URL, after the text that leads up to it."""
    for found in re.finditer(_IN_URL, text) if "://" in text and ("@" in text or "=" in text) else ():
        name, value = found["name"], (found["password"] or found["value"]).rstrip("\"'`,;)")
        is_signature = name and re.search(r"(?i)(\b|_)sig(nature)?$", name)
        if value and (
            not name or is_signature or classify_name(name) in ("secret", "likely") or is_secret(name, value)
        ):
            yield found["before"] or found["parameter"], value


def find_in_url_paths(text: str) -> Iterator[tuple[str, str]]:
    """Each random part of a path, after its URL so far. It may be a key, as in a webhook, or a mere id."""
    for url in re.findall(r"\b(?:http|ws)s?://[^\s\"'?#]{1,2000}", text) if "://" in text else ():
        parts = url.split("/")
        for at, part in enumerate(parts[3:], 3):
            if (looks_random(part) and not re.match(r"[0-9a-f]{40}\b", part)) or re.fullmatch(_UUID, part):
                yield "/".join(parts[:at]) + "/", part


def find_in_text(text: str, *, is_argument: bool = False) -> Iterator[str]:
    """The secrets in `password=X`, `--token X`, `"apiKey": "X"` and the like, and keys with a vendor's prefix."""
    if _is_vendors_key(last := text.rpartition("=")[2]):
        yield last
    if ("=" in text or ":" in text or " " in text) and any(map(text.lower().__contains__, _HINTS)):
        for found in re.finditer(_NAMED, text):
            name, sign, value = found.group("name", "sign", "value")
            value = re.split(r"[;,&](?=[\w ]+=|$)", value)[0]
            if (sign.strip() or name.startswith("-")) and is_secret(name, value) and not _is_reference(value):
                is_prose = not is_argument and sign.strip() in (":", "") and is_phrase(value)
                yield from () if is_prose else [value]


def find_in_arguments(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The secrets on a command line, each with the position of its word."""
    for at, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        is_value = before.startswith("-") and "=" not in before and not word.startswith("-")
        if is_value and is_secret(before, word, by_look=len(before) == 2):  # One letter, as in -k, tells nothing.
            yield at, word
        elif before in ("-u", "--user") and re.fullmatch(r"[^:]+:.*\D.*", word) and "$" not in word:
            yield at, word.partition(":")[2]
        yield from ((at, value) for value in find_in_text(word, is_argument=True))


def find_in_private_file(text: str) -> Iterator[Secret]:
    """In the forms of .env, .npmrc, JSON, .netrc and .pgpass, and a key that is alone on its line."""
    for name, sign, value in _assignments(text):
        if is_secret(name, value) or _is_vendors_key(value):
            yield from make_secret(name + sign, value)
        elif is_secret(name, value, by_look=True):  # It may as well be a public id.
            yield Secret(value, after=name + sign)
    found = [
        *find_in_urls(text),
        *re.findall(r"(:_(?:authToken|auth|password)=)([^\s$]+)", text),
        *re.findall(r"(?m)^[-+]?[ \t]*(?:(?:machine|default|login) .*?)?(\bpassword[ \t]+)([^\s=]\S*)", text),
        *re.findall(r"(?m)^([^:\s]+:(?:\d+|\*):[^:\s]+:[^:\s]+:)(\S+)$", text),
    ]
    for before, value in found:
        yield from make_secret(before, value)
    yield from (Secret(value, after=before) for before, value in find_in_url_paths(text))
    alone = filter(looks_random, re.findall(r"(?m)^[-+]?([^\s=]+=*)$", text))
    for value in (*find_in_text(text), *alone):
        yield from make_secret("", value)


def find_in_public_text(text: str) -> Iterator[Secret]:
    """Source code is full of telling names, so only values that look random count."""
    for name, _, value in _assignments(text):
        if looks_random(value) and is_secret(name, value):
            yield Secret(value)
    for before, value in find_in_urls(text):
        is_password = before.endswith(":") and re.fullmatch(r"(?=.*\d)[\w+/=.~!%-]+", value)
        if is_password or looks_random(value):
            yield from make_secret("", value)


def make_secret(before: str, value: str) -> Iterator[Secret]:
    """A value that could stand in innocent text is a secret only where it follows `before`."""
    if is_distinctive(value) and not is_plain_words(value):
        yield Secret(value, is_whole="://" in value)
    elif before and len(value) > 3 and not is_placeholder(value):
        yield Secret(value, after=before)


def _assignments(text: str) -> Iterator[tuple[str, str, str]]:
    """The `NAME=value` lines, also within a diff or a search's output."""
    for found in re.finditer(_ASSIGNMENT, text):
        if not _is_reference(value := found["double"] or found["single"] or found["bare"] or ""):
            yield found["name"], found["sign"], value


def _is_vendors_key(value: str) -> bool:
    return len(value) >= LONG and bool(re.match(_VENDOR_PREFIX, value)) and looks_random(value)


def _is_reference(value: str) -> bool:
    return bool(re.fullmatch(r"\$\{\w+(:-)?\}|\$[A-Z_]+", value))


def _is_path(value: str) -> bool:
    """A key in base64 may begin with a slash too, but it has no dot."""
    return value.startswith(("/", "./", "../", "~/")) and ("." in value or os.path.exists(value) or value.islower())
