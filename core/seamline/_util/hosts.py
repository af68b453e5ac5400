"""Lists of hosts, and the check of which addresses are public. Nothing here uses the network."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated, Any, NamedTuple

from pydantic import ValidationError, ValidatorFunctionWrapHandler, WrapValidator

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

BEHIND_PROXY = "any address that the proxy finds"  # What `proxy_resolves` opens, in the words of `seamline reach`.

# Listed here, since what `ipaddress` calls global differs between releases of Python, and includes multicast.
_NOT_PUBLIC = {
    ip_network(network): kind
    for kind, networks in {
        "loopback": "127.0.0.0/8 ::1",
        "unspecified": "0.0.0.0/8 ::",
        "private": "10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 100.64.0.0/10 fc00::/7 fec0::/10",
        "link-local": "169.254.0.0/16 fe80::/10",
        "multicast": "224.0.0.0/4 ff00::/8",
        "cloud-internal": "168.63.129.16",  # Azure's, which lies in a public range.
        "reserved": "192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4"
        " 2001::/23 2001:db8::/32 3fff::/20 ::/3 4000::/2 8000::/1",  # The last three cover everything but 2000::/3.
    }.items()
    for network in networks.split()
}
_NAT64 = IPv6Network("64:ff9b::/96")
_HOST = re.compile(
    r"(?: (?P<name> (\*\.)? ([\w-]+\.)* [a-z][\w-]* )\.? | (?P<v4> [\d.]+ ) | \[ (?P<v6> [\da-f:.]+ ) \] )"
    r"(?: : (?P<port> \d{1,5} ) )?",
    re.VERBOSE | re.ASCII,
)


class AllowRule(NamedTuple):
    target: Network | str  # A string is a host name, which may start with "*.".
    port: int | None = None

    def matches(self, host: str, port: int, address: Address) -> bool:
        if self.port not in (None, port):
            return False
        if isinstance(self.target, str):
            return fnmatchcase(host.lower().removesuffix("."), self.target)
        return address in self.target or _destination(address) in self.target

    def covers(self, other: "AllowRule") -> bool:
        """Whether this rule matches all that `other` matches. A name never covers an address, or the reverse."""
        mine, theirs = self.target, other.target
        if self.port not in (None, other.port):
            return False
        if isinstance(mine, str) or isinstance(theirs, str):
            return isinstance(mine, str) and isinstance(theirs, str) and fnmatchcase(theirs, mine)
        return theirs[0] in mine and theirs[-1] in mine

    @property
    def private_kind(self) -> str | None:
        """The kind of address, such as "loopback", if the rule itself names any address that is not public."""
        if isinstance(self.target, str):
            return "loopback" if f".{self.target}".endswith(".localhost") else None
        if self.target.num_addresses == 1:
            return blocked_reason("", 0, str(self.target[0]))
        return next((kind for network, kind in _NOT_PUBLIC.items() if network.overlaps(self.target)), None)


def parse_allow_rule(entry: str) -> AllowRule:
    """Parse one entry of a list of hosts. Raises `ValueError`."""
    try:
        if not (found := _HOST.fullmatch(entry.strip().lower())):
            return AllowRule(ip_network(entry.strip(), strict=False))
        target = found["name"] or ip_network(found["v4"] or found["v6"])
        return AllowRule(target, int(found["port"]) if found["port"] else None)
    except ValueError:
        examples = "10.0.0.0/8, localhost:3000 or *.corp.example"
        raise ValueError(f"this must be a network or a host, such as {examples}") from None


def is_listed(host: str, entries: Iterable[str]) -> bool:
    """Whether an entry covers `host`, which is in the form of an entry too. Text that is no host is not listed."""
    try:
        return any(parse_allow_rule(entry).covers(parse_allow_rule(host)) for entry in entries)
    except ValueError:
        return False


def blocked_reason(host: str, port: int, resolved: str, allowed: Iterable[AllowRule] = ()) -> str | None:
    """Return the kind of address, such as "private", if `resolved` is blocked. `host` is the name that led to it."""
    address = ip_address(resolved.partition("%")[0])
    if any(each.matches(host, port, address) for each in allowed):
        return None
    destination = _destination(address)
    return next((kind for network, kind in _NOT_PUBLIC.items() if destination in network), None)


def _destination(address: Address) -> Address:
    """Return the IPv4 address that is embedded in an IPv6 address, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _validate_network(value: Any, validate: ValidatorFunctionWrapHandler) -> bool | list[str]:
    examples = 'such as [pypi.org, "*.example.com", "localhost:3000"]'
    try:
        network: bool | list[str] = validate(value)
    except ValidationError:
        raise ValueError(f"this is true, false, or a list of hosts {examples}") from None
    for number, entry in enumerate(network if isinstance(network, list) else (), 1):
        with suppress(ValueError):
            if (port := parse_allow_rule(entry).port) is None or 0 < port < 1 << 16:
                continue
        raise ValueError(f"entry {number} is no host. Write hosts with no scheme or path, {examples}")
    return (
        [re.sub(r"\.(?=:|$)", "", entry.strip().lower()) for entry in network] if isinstance(network, list) else network
    )


NetworkSetting = Annotated[bool | list[str], WrapValidator(_validate_network)]
