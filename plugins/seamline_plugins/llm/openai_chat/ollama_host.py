"""Reads `OLLAMA_HOST` as Ollama's own client does."""

import ipaddress
import re

_PORTS = {"": "11434", "http": "80", "https": "443"}
_NAME_AND_PORT = r"(?P<host>\[[^]]*\]|[^:\s@?#\[\]]*)(:(?P<port>[0-9]{0,5}))?"


def ollama_url(text: str) -> str:
    """Return the server's URL, without `/v1`. The scheme, host, port and path are all optional. Raises `ValueError`."""
    text = text.strip().strip("\"'").strip()
    if "://" not in text:
        text = f"https://{text}" if text == "ollama.com" else f"://{text}"
    scheme, _, rest = text.partition("://")
    address, _, path = rest.partition("/")
    if address.count(":") > 1 and not address.startswith("["):  # An IPv6 address with no port.
        address = f"[{address}]"
    parts = re.fullmatch(_NAME_AND_PORT, address)
    try:
        if not parts or scheme not in _PORTS or not 0 < int(port := parts["port"] or _PORTS[scheme]) < 65536:
            raise ValueError
        host = parts["host"]
        # The variable also tells the server where to listen, and "every address" is no address to connect to.
        if host.startswith("[") and ipaddress.IPv6Address(host[1:-1]).is_unspecified:
            host = "[::1]"
    except ValueError:
        raise ValueError("set OLLAMA_HOST to an address such as 127.0.0.1:11434 or https://example.com") from None
    host = {"": "localhost", "0.0.0.0": "127.0.0.1"}.get(host, host)
    return f"{scheme or 'http'}://{host}:{port}/{path}".rstrip("/").removesuffix("/v1")
