"""Reads `NO_PROXY`. The variable has no standard, so this takes the spellings of curl, Go, Java, macOS and Windows."""

import re
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple

_ENTRY = re.compile(r"(?:(?P<scheme>https?)://|all://)?(?P<host>.+?)(?::(?P<port>\d{1,5}))?/?", re.ASCII)
_NAME = re.compile(r"[\w*-]+(\.[\w*-]+)*", re.ASCII)
_DOTLESS = "<local>"


class Exemption(NamedTuple):
    """One entry: the hosts that are reached without a proxy."""

    target: IPv4Network | IPv6Network | str  # A string is a domain, which may have wildcards.
    port: int | None = None
    scheme: str | None = None

    def matches(self, scheme: str, host: str, port: int) -> bool:
        """A name is never looked up, so a range matches only a host that is written as an address."""
        if self.port not in (None, port) or self.scheme not in (None, scheme):
            return False
        target, address = self.target, as_address(host)
        if not isinstance(target, str):
            return address is not None and address in target
        if target == "*":
            return True
        if re.fullmatch(r"[\d.*]+", target):  # Such as 10.*, which must not match 10.example.com.
            return address is not None and fnmatchcase(str(address), target)
        if address is not None:
            return False
        name = _ascii(host)
        return "." not in name if target == _DOTLESS else fnmatchcase(name, target) or fnmatchcase(name, f"*.{target}")


@lru_cache(8)
def parse_no_proxy(text: str) -> tuple[dict[str, Exemption], list[str]]:
    """Return the entries by their words, and the words that are not entries."""
    parsed = {word: _parse_entry(word.lower()) for word in re.findall(r"""[^\s,;|"']+""", text)}
    entries = {word: entry for word, entry in parsed.items() if entry}
    return entries, [word for word in parsed if word not in entries]


def as_address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _parse_entry(word: str) -> Exemption | None:
    if word == _DOTLESS:
        return Exemption(word)
    if network := _parse_network(word):  # First, since the end of an IPv6 address looks like a port.
        return Exemption(network)
    if not (found := _ENTRY.fullmatch(word)):
        return None
    name = _ascii(re.sub(r"^\*?\.", "", found["host"]))
    target = _parse_network(found["host"]) or (name if _NAME.fullmatch(name) else None)
    return Exemption(target, int(found["port"]) if found["port"] else None, found["scheme"]) if target else None


def _parse_network(text: str) -> IPv4Network | IPv6Network | None:
    if found := re.fullmatch(r"\[([^\]]+)\](/\d+)?", text):
        text = found[1] + (found[2] or "")
    host, slash, bits = text.partition("/")
    if slash and re.fullmatch(r"\d+(\.\d+){0,2}", host):  # macOS writes 169.254/16.
        host += ".0" * (3 - host.count("."))
    try:
        return ip_network(f"{host.partition('%')[0]}/{bits}" if slash else as_address(host) or "", strict=False)
    except ValueError:
        return None


def _ascii(name: str) -> str:
    if not name.isascii():
        with suppress(UnicodeError):
            name = name.encode("idna").decode()
    return name.lower().removesuffix(".")
