"""The fetcher's settings, and the check of which addresses a fetch may reach. Nothing here uses the network."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, Field

from seamline import Grants, PluginConfig

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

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


def parse_allow_rule(entry: str) -> AllowRule:
    """Parse one entry of the `allow` setting. Raises `ValueError`."""
    try:
        if not (found := _HOST.fullmatch(entry.strip().lower())):
            return AllowRule(ip_network(entry.strip(), strict=False))
        target = found["name"] or ip_network(found["v4"] or found["v6"])
        return AllowRule(target, int(found["port"]) if found["port"] else None)
    except ValueError:
        examples = "10.0.0.0/8, localhost:3000 or *.corp.example"
        raise ValueError(f"this must be a network or a host, such as {examples}") from None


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


def _validate_allow_rule(entry: str) -> str:
    parse_allow_rule(entry)
    return entry


class Config(PluginConfig):
    allow: Annotated[list[Annotated[str, AfterValidator(_validate_allow_rule)]], Grants()] = Field(
        [], description="Non-public networks and hosts that may be fetched, such as localhost:3000."
    )
    max_bytes: int = Field(10_000_000, gt=0, description="The largest body, both before and after decompression.")
    timeout: float = Field(
        30, gt=0, allow_inf_nan=False, description="Seconds for a fetch, with its redirects and conversion."
    )
