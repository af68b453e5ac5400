"""Chooses the proxy for a URL, from the usual variables."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from seamline.network.errors import ConnectionFailure
from seamline.network.no_proxy import as_address, parse_no_proxy

_PORTS = {"http": 80, "https": 443, "socks5": 1080, "socks5h": 1080, "socks": 1080}
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1", "0.0.0.0", "::")
# The last "@" ends the login, since people do not escape the "@", "/" or "#" in a password.
_PROXY = re.compile(
    r"(?:(?P<scheme>[a-z][a-z\d+.-]{0,15})://)?(?:(?P<login>.*)@)?"
    r"(?:(?P<host>[\w.-]+)|\[(?P<v6>[\da-f:.]+)\])(?::(?P<port>\d{1,5}))?(?P<path>/.*)?",
    re.IGNORECASE | re.ASCII,
)


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int

    @classmethod
    def of(cls, url: str) -> "Origin":
        """Raises `ValueError`. A WebSocket counts as the HTTP request that opens it."""
        parts = urlsplit(url)
        scheme = {"ws": "http", "wss": "https"}.get(parts.scheme, parts.scheme)
        return cls(scheme, parts.hostname or "", parts.port or _PORTS.get(scheme, 0))

    def __str__(self) -> str:
        return host_and_port(self.host, self.port).removesuffix(f":{_PORTS.get(self.scheme)}")


@dataclass(frozen=True)
class Proxy:
    """A proxy. As a string it is a phrase for a message, and has no password."""

    variable: str
    scheme: str  # http, https or socks5h. A SOCKS proxy always gets names, since this machine may not know them.
    host: str
    port: int
    login: tuple[str, str] | None = field(default=None, repr=False)

    @property
    def is_socks(self) -> bool:
        return self.scheme == "socks5h"

    @property
    def url(self) -> str:
        """The URL without the login."""
        return f"{self.scheme}://{host_and_port(self.host, self.port)}"

    @property
    def url_with_login(self) -> str:
        login = ":".join(quote(part, safe="") for part in self.login) + "@" if self.login else ""
        return self.url.replace("://", f"://{login}")

    def __str__(self) -> str:
        return f"the proxy {host_and_port(self.host, self.port)} in {self.variable}"


def proxy_for(url: str, addresses: Sequence[str] = ()) -> Proxy | None:
    """Return the proxy for `url`, or None to connect directly. Raises `LlmError` if that proxy cannot be used.

    `addresses` are those of the host, if the caller has looked them up. One of them may be exempt, too.
    """
    scheme, host, port = Origin.of(url)
    hosts = host, *addresses
    if any(str(as_address(each) or each.removesuffix(".")) in _THIS_MACHINE for each in hosts):
        return None  # A proxy cannot reach our loopback.
    if not (setting := proxy_setting(scheme, host)):
        return None
    entries, _ = parse_no_proxy(no_proxy())
    is_exempt = any(entry.matches(scheme, each, port) for entry in entries.values() for each in hosts)
    return None if is_exempt else parse_proxy(*setting)


def proxy_setting(scheme: str, host: str = "") -> tuple[str, str] | None:
    """Return the name and the value of the variable that gives the proxy for `scheme`."""
    variables = _variables()
    for wanted in (f"{scheme}_proxy", "all_proxy"):
        # Lower case wins, even when it is empty.
        name = max((name for name in variables if name.lower() == wanted), default=None)
        if name and variables[name]:
            return name, variables[name]
    if sys.platform in ("darwin", "win32") and not any(variables.values()):
        from urllib.request import getproxies, proxy_bypass

        if (value := getproxies().get(scheme)) and not (host and proxy_bypass(host)):
            return "the system's settings", value
    return None


def no_proxy() -> str:
    return ",".join(value for name, value in _variables().items() if name.lower() == "no_proxy" and value)


def parse_proxy(variable: str, value: str) -> Proxy:
    examples = "Write it as http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT."
    found = _PROXY.fullmatch(value)
    if not found or not 0 < int(found["port"] or 1) < 1 << 16 or (found["v6"] and not as_address(found["v6"])):
        raise ConnectionFailure(f"cannot set up a connection: {variable} is not the URL of a proxy. {examples}")
    if (found["path"] or "").lower().endswith((".pac", "/wpad.dat")):
        problem = f"{variable} names a PAC script, which Seamline does not run. Give a proxy that the script names."
        raise ConnectionFailure(f"cannot set up a connection: {problem} {examples}")
    if (scheme := (found["scheme"] or "http").lower()) not in _PORTS:
        problem = f"{variable} names a {scheme} proxy, and that kind is not supported."
        raise ConnectionFailure(f"cannot set up a connection: {problem} {examples}")
    user, _, password = (found["login"] or "").partition(":")
    return Proxy(
        variable,
        "socks5h" if scheme.startswith("socks") else scheme,
        (found["host"] or found["v6"]).lower(),
        int(found["port"] or _PORTS[scheme]),
        (unquote(user), unquote(password)) if user or password else None,
    )


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _variables() -> dict[str, str]:
    """Docker's --env-file leaves the quotes in a value. Under CGI, a client's header can set HTTP_PROXY."""
    ignored = "HTTP_PROXY" if "REQUEST_METHOD" in os.environ else None
    names = (name for name in os.environ if name.lower().endswith("_proxy") and name != ignored)
    return {name: os.environ[name].strip(" \t\r\n\"'") for name in names}
