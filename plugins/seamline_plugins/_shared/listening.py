"""Who can call a face that listens on a port, for `seamline reach`."""

from collections.abc import Iterator

from seamline import Power
from seamline._util.fingerprint import fingerprint
from seamline.serving import ListenConfig
from seamline.wire import LOOPBACK


def listening_powers(config: ListenConfig, setting: str = "") -> Iterator[Power]:
    """`setting` is the one that makes the face listen, if any. The port is left out, since it admits nobody new."""
    yield Power("code", "a server for this machine", setting=setting or ())
    if config.host not in LOOPBACK:
        yield Power("code", "a server for other machines", setting="host", where=f"on {config.host}")
    if config.token:
        digest = fingerprint(config.token.get_secret_value())
        yield Power("code", "a server with a fixed token", setting="token", fingerprint=digest)
