"""Who can call the server, for `seamline reach`."""

from collections.abc import Iterator, Sequence

from seamline import Power
from seamline.serving import ListenConfig
from seamline_plugins._shared.listening import listening_powers


def server_powers(config: ListenConfig, hosts: Sequence[str]) -> Iterator[Power]:
    yield from listening_powers(config)
    for index, host in enumerate(hosts):
        yield Power("code", f"a server for pages of {host}", setting=("hosts", index))
