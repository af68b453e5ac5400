"""Decides whether a value is a secret, from the value's name, its context and how random it looks."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

MIN_LENGTH = 8  # A shorter value could appear in ordinary text by chance.
MIN_PHRASE_LENGTH = 12  # The same limit, for a value that is made of plain words.
KEY_LENGTH = 20  # A text of this length is long enough to be a key.

# The patterns are not compiled here, since most runs use few of them.
_SECRET_IN_URL = r"""(?xi) (?P<before> ://[^/\s:@\[]*: | https?://(?=[^/\s:@]+@) ) (?!\$\{)
      (?P<password> [^/\s]{1,4000} | (?<=:) (?!\d*/|[${<]) [^\s@"',]{1,200} ) (?=@)
    | (?P<parameter> [?&](?P<name>[\w-]{0,40}(?:key|token|secret|password|sig)\w{0,40})= )
      (?!\$\{) (?P<value>[^&\s]+)"""
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NAME_AND_VALUE = r"""(?xi) (?<![\w-]) (?P<name>[\w-]++) (?P<sign> \\?["']?\ ?[:=]\ * | \ + )
    (?= (?:\\?["'])? (?:(?:bearer|basic|token)\ +)?+
        (?P<value> (?<=")[^"\\]{1,999} | (?<=')[^']{1,999} | [^\s"']{1,4000} ))"""
_ASSIGNMENT = r"""(?xm) ^ (?:[^\s=]+:)? [-+ ]{0,2} (?:\#\ ?)? (?:export\ +)? (?P<name>\w+) (?P<sign>\ *=\ *)
    (?: "(?P<double>[^"\n]*)" | '(?P<single>[^'\n]*)' | (?P<bare>[^\s"'](?:\ ?[^\s])*?) ) (?:[ \t]+\#.*|[ \t\r]*) $"""
_VENDOR_PREFIX = r"sk-|[sr]k_(live|test)_|whsec_|gh[opsu]_|github_pat_|glpat-|xox[abp]-|AIza|hf_|gsk_|npm_|SG\."
_SECRET_WORDS = ("key", "token", "secret", "pass", "pwd", "auth", "cookie", "credential", "bearer")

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
    name: str = ""  # If set, the secret is masked as `$NAME`.
    after: str = ""  # If set, the value is masked only where it follows this text.
    is_exact: bool = False  # Only the complete value is masked. The pieces of a URL, for example, are not secret.


def is_phrase(text: str) -> bool:
    """Whether the text is made of plain words and numbers, like an identifier in code."""
    word = r"([A-Za-z][a-z]{0,10}([A-Z][a-z]{3,10})*|[A-Z]{1,11})\d{0,2}|\d{0,11}"
    return all(re.fullmatch(word, each) for each in re.split(r"[-_. ]", text))


def is_plain_words(text: str) -> bool:
    """Like `is_phrase`, but also accepts a long word that can be pronounced, such as "elasticsearch"."""

    def is_pronounceable(word: str) -> bool:
        is_odd = re.search("[^aeiouy]{5}|[jqxz].*[jqxz]|q[^ul]", word)
        return len(word) <= 24 and len(re.findall("[aeiouy]", word)) * 4 > len(word) and not is_odd

    return is_phrase(re.sub("[a-z]{11,}", lambda word: "word" if is_pronounceable(word[0]) else word[0], text))


def is_placeholder(value: str) -> bool:
    """Whether the value is a dummy, such as the key for a local server or the password in a sample file."""
    text = value.lower()
    if text.rstrip("0123456789!") in _STOCK_PASSWORDS.split() or text.startswith(("your-", "your_", "<", "${")):
        return True
    words = (word for word in re.split(r"[-_. ]", text) if len(set(word)) > 1 or len(text) >= KEY_LENGTH)  # Not "xxxx".
    return all(word in _PLACEHOLDER_WORDS.split() for word in words)


def is_distinctive(value: str) -> bool:
    """Whether the value can be masked everywhere without damaging ordinary text."""
    if len(value) < MIN_LENGTH or is_placeholder(value) or _is_path(value):
        return False
    has_digit_and_letter = re.search(r"\d", value) and re.search("[A-Za-z]", value)
    return len(value) >= MIN_PHRASE_LENGTH or bool(has_digit_and_letter) or not is_phrase(value)


def looks_random(value: str) -> bool:
    if not re.fullmatch(r"[\w+/=.~-]{20,}", value) or _is_path(value):
        return False
    return any(not (run.isalpha() or run.isdigit()) for run in re.findall(r"[A-Za-z0-9]{16,}", value))


@lru_cache(1024)
def classify_name(name: str) -> Literal["secret", "likely", "possible", "unknown", "harmless"]:
    """Return how likely a setting, a variable or a flag with this name is to hold a secret."""
    words = re.findall("[a-z]+", (name if name.islower() else re.sub("(?<=[a-z])(?=[A-Z])", "_", name)).lower())
    *_, before, last = "", "", *words
    if last in _HARMLESS_ENDINGS.split() or before in _HARMLESS_BEGINNINGS.split() or "public" in words:
        return "harmless"
    if last.endswith(tuple(_SECRET_ENDINGS.split())) or (last in ("key", "keys") and before in _KINDS_OF_KEY.split()):
        return "secret"
    if last in _VAGUE_ENDINGS.split():
        return "secret" if name in ("KEY", "PASS") or (before and last in ("pass", "pwd")) else "likely"
    return "possible" if any(hint in word for hint in _SECRET_WORDS for word in words) else "unknown"


def is_secret(name: str, value: str, *, by_randomness: bool = False) -> bool:
    """Whether a named value is a secret. With `by_randomness`, a random value counts even if its name has no hint."""
    match classify_name(name):
        case "secret":
            return bool(value)
        case "likely":
            return is_distinctive(value) and not is_phrase(value) and "://" not in value
        case "possible":
            return looks_random(value)
        case "unknown":
            return by_randomness and looks_random(value)
    return False


def find_in_urls(text: str) -> Iterator[tuple[str, str]]:
    """Yield each password or key in a URL, as a pair of the preceding text and the value."""
    for found in re.finditer(_SECRET_IN_URL, text) if "://" in text and ("@" in text or "=" in text) else ():
        name, value = found["name"], (found["password"] or found["value"]).rstrip("\"'`,;)")
        is_signature = name and re.search(r"(?i)(\b|_)sig(nature)?$", name)
        is_key = not name or is_signature or classify_name(name) in ("secret", "likely") or is_secret(name, value)
        if value and is_key:
            yield found["before"] or found["parameter"], value


def find_in_proxy(value: str) -> Iterator[Secret]:
    """Yield the forms of the password in a proxy variable, which need not be a valid URL or have a scheme."""
    user, _, password = re.sub(r"^[\s\"']*(\w+://)?", "", value).rpartition("@")[0].partition(":")
    if password:
        from base64 import b64encode
        from urllib.parse import unquote

        yield from make_secret(f"{user}:", password)
        yield from make_secret(f"{unquote(user)}:", unquote(password))
        yield Secret(b64encode(os.fsencode(unquote(f"{user}:{password}"))).decode(), after="Basic ")  # curl -v has it.


def find_in_url_paths(text: str) -> Iterator[tuple[str, str]]:
    """Yield (URL so far, segment) for each random path segment. It may be a key, as in a webhook, or just an id."""
    for url in re.findall(r"\b(?:http|ws)s?://[^\s\"'?#]{1,2000}", text) if "://" in text else ():
        parts = url.split("/")
        for at, part in enumerate(parts[3:], 3):
            if (looks_random(part) and not re.match(r"[0-9a-f]{40}\b", part)) or re.fullmatch(_UUID, part):
                yield "/".join(parts[:at]) + "/", part


def find_in_text(text: str, *, is_argument: bool = False) -> Iterator[str]:
    """Yield the secrets in text such as `password=X`, `--token X` or `"apiKey": "X"`, and keys with a vendor prefix."""
    if _is_vendor_key(last := text.rpartition("=")[2]):
        yield last
    if ("=" in text or ":" in text or " " in text) and any(map(text.lower().__contains__, _SECRET_WORDS)):
        for found in re.finditer(_NAME_AND_VALUE, text):
            name, sign, value = found.group("name", "sign", "value")
            value = re.split(r"[;,&](?=[\w ]+=|$)", value)[0]
            if (sign.strip() or name.startswith("-")) and is_secret(name, value) and not _is_variable(value):
                is_prose = not is_argument and sign.strip() in (":", "") and is_phrase(value)
                yield from () if is_prose else [value]


def find_in_arguments(words: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Yield (index of the word, secret) for each secret on a command line."""
    for at, (before, word) in enumerate(zip(["", *words], words, strict=False)):
        is_value = before.startswith("-") and "=" not in before and not word.startswith("-")
        if is_value and is_secret(before, word, by_randomness=len(before) == 2):  # A flag such as -k gives no hint.
            yield at, word
        elif before in ("-u", "--user") and re.fullmatch(r"[^:]+:.*\D.*", word) and "$" not in word:
            yield at, word.partition(":")[2]
        yield from ((at, value) for value in find_in_text(word, is_argument=True))


def find_in_private_file(text: str) -> Iterator[Secret]:
    """Yield the secrets in the formats of .env, .npmrc, JSON, .netrc and .pgpass, and keys alone on a line."""
    for name, sign, value in _find_assignments(text):
        if is_secret(name, value) or _is_vendor_key(value):
            yield from make_secret(name + sign, value)
        elif is_secret(name, value, by_randomness=True):  # The value could also be a public id.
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
    """Yield the secrets in any text. Only random values count, since source code is full of names such as `token`."""
    for name, _, value in _find_assignments(text):
        if looks_random(value) and is_secret(name, value):
            yield Secret(value)
    for before, value in find_in_urls(text):
        is_password = before.endswith(":") and re.fullmatch(r"(?=.*\d)[\w+/=.~!%-]+", value)
        if is_password or looks_random(value):
            yield from make_secret("", value)


def make_secret(before: str, value: str) -> Iterator[Secret]:
    """Yield at most one secret. A value that could be ordinary text is masked only where it follows `before`."""
    if is_distinctive(value) and not is_plain_words(value):
        yield Secret(value, is_exact="://" in value)
    elif before and len(value) > 3 and not is_placeholder(value):
        yield Secret(value, after=before)


def _find_assignments(text: str) -> Iterator[tuple[str, str, str]]:
    """Yield (name, sign, value) for each `NAME=value` line, even inside a diff or the output of grep."""
    for found in re.finditer(_ASSIGNMENT, text):
        if not _is_variable(value := found["double"] or found["single"] or found["bare"] or ""):
            yield found["name"], found["sign"], value


def _is_vendor_key(value: str) -> bool:
    return len(value) >= KEY_LENGTH and bool(re.match(_VENDOR_PREFIX, value)) and looks_random(value)


def _is_variable(value: str) -> bool:
    return bool(re.fullmatch(r"\$\{\w+(:-)?\}|\$[A-Z_]+", value))


def _is_path(value: str) -> bool:
    """Whether the value is a file path. A key in base64 may also start with a slash, but never contains a dot."""
    return value.startswith(("/", "./", "../", "~/")) and ("." in value or os.path.exists(value) or value.islower())
