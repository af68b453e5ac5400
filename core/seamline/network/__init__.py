"""Proxies, certificates and the errors of failed connections, for every client that Seamline makes."""

from seamline.network.certificates import tls_context
from seamline.network.clients import make_client
from seamline.network.failures import explain_failure
from seamline.network.proxies import proxy_for

__all__ = ["explain_failure", "make_client", "proxy_for", "tls_context"]
