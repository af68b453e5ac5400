"""What `seamline doctor` says of the proxies and the certificates in use."""

from collections.abc import Iterator
from typing import Literal

from seamline.network.certificates import current_trust
from seamline.network.errors import ConnectionFailure
from seamline.network.no_proxy import parse_no_proxy
from seamline.network.proxies import no_proxy, parse_proxy, proxy_setting
from seamline.text import one_line


def describe_network() -> Iterator[tuple[Literal["ok", "warning"], str]]:
    """A bad setting is only a warning here. If the profile needs the setting, the check of its own row fails."""
    settings = {scheme: setting for scheme in ("https", "http") if (setting := proxy_setting(scheme))}
    for scheme, setting in settings.items():
        try:
            proxy = parse_proxy(*setting)
            yield "ok", f"{scheme} goes through {proxy.url} ({proxy.variable}){', with a login' * bool(proxy.login)}"
        except ConnectionFailure as failure:
            yield "warning", f"{scheme} {failure.message}"
    if direct := [scheme for scheme in ("https", "http") if scheme not in settings]:
        yield "ok", f"no proxy is set for {' or '.join(direct)}"
    if settings:
        entries, junk = parse_no_proxy(no_proxy())
        yield "ok", f"no proxy is used for {one_line(', '.join(['this machine', *entries]), 1000)}"
        if junk:
            yield "warning", f"these entries of NO_PROXY are no hosts or ranges: {one_line(', '.join(junk))}"
    try:
        trust = current_trust()
    except ConnectionFailure as failure:
        yield "warning", f"https {failure.message}"
        return
    yield "ok", f"certificates are checked against {' and '.join(trust.sources)}"
    yield from (("warning", f"{problem} It is passed over.") for problem in trust.problems)
