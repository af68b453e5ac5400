"""Helpers for `ctx.declare_powers`."""

from urllib.parse import urlsplit

from seamline._util.globs import escape_path
from seamline._util.powers import LOCAL, PATHS, Power, Region

__all__ = ["Power", "Region", "escape_path", "file_powers", "host_of", "unconfined_powers"]

_LOOPBACK = "localhost", "127.0.0.1", "::1"


def file_powers(where: str = "") -> list[Power]:
    """Return the powers of an `fs` provider that has all of a machine's files. `Place.permit` sets the gates."""
    powers = [Power("write", Region.PROTECTED, "asks")]
    for kind in PATHS:
        powers += [Power(kind, Region.WORKSPACE), Power(kind, Region.OUTSIDE, "asks")]
        powers.append(Power(kind, Region.PRIVATE, "asks", has_private=True))
    return [power._replace(where=where, through="fs") for power in powers]


def unconfined_powers(where: str = LOCAL) -> list[Power]:
    """Return the powers of a `subprocess` provider whose programs have a machine's files and network."""
    reach = [Power("read", has_private=True), Power("write", has_private=True), Power("network")]
    placed = [Power("command", where=where), *(each._replace(where=where * (where != LOCAL)) for each in reach)]
    return [power._replace(through="subprocess") for power in placed]


def host_of(url: str) -> str:
    """Return a URL's host and port, without any password. Unencrypted traffic to another machine keeps "http://"."""
    parts = urlsplit(url)
    is_exposed = parts.scheme in ("http", "ws") and parts.hostname not in _LOOPBACK
    return "http://" * is_exposed + parts.netloc.rpartition("@")[2].lower()
