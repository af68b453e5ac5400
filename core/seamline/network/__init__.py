"""Proxies, certificates and the errors of failed connections, for every client that Seamline makes."""

from seamline.network.certificates import tls_context
from seamline.network.clients import make_client
from seamline.network.failures import explain_failure
from seamline.network.proxies import proxy_for
from seamline.network.sockets import open_socket

__all__ = ["explain_failure", "make_client", "open_socket", "proxy_for", "tls_context"]
