"""Says why a connection failed: whether the proxy, a certificate or the server is at fault, and what to do."""

import errno
import os
import re
import socket
import ssl
from collections.abc import Iterator
from typing import Literal

from seamline._util.errors import LlmError
from seamline.network.certificates import Bundle, current_trust
from seamline.network.errors import ConnectionFailure
from seamline.network.proxies import Origin, Proxy, proxy_for
from seamline.text import one_line

# How far a connection has come: to the proxy, asking the proxy for the server, to the server, or done.
Stage = Literal["proxy", "tunnel", "server", "open"]


def explain_failure(error: BaseException, url: str) -> LlmError:
    """Return the `TRANSPORT` error for an exception from a request to `url`. `retryable` says if a retry can help.

    The exception may be any library's, and may wrap the real cause or be a group.
    """
    if explained := next((each for each in causes(error) if isinstance(each, ConnectionFailure)), None):
        return explained
    try:
        origin, proxy = Origin.of(url), proxy_for(url)
    except ConnectionFailure as failure:
        return failure
    except ValueError:
        return ConnectionFailure("the server's URL is not valid. Check its host and its port.")
    stage: Stage = "open"
    if any(isinstance(each, ssl.SSLCertVerificationError) for each in causes(error)):
        stage = "server"
    elif any(map(_is_failure_to_connect, causes(error))):
        stage = "proxy" if proxy else "server"
    return failure_at(stage, error, origin, proxy)


def failure_at(
    stage: Stage, error: BaseException, origin: Origin, proxy: Proxy | None, bundle: Bundle | None = None
) -> ConnectionFailure:
    cause, through = _describe(error), f" through {proxy}" if proxy else ""
    for each in causes(error):
        if isinstance(each, ssl.SSLCertVerificationError):
            return _bad_certificate(
                each, str(proxy) if stage == "proxy" else f"{origin}{through}", None if stage == "proxy" else bundle
            )
    is_not_tls = any(word in cause for word in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"))
    if proxy and stage == "proxy":
        if is_not_tls:
            return ConnectionFailure(f"{proxy} does not speak TLS. Start its URL with http://, and not https://.")
        fix = f"Check that the proxy runs there, or add {origin.host} to NO_PROXY."
        return ConnectionFailure(f"cannot connect to {proxy} ({cause}). {fix}", retryable=True)
    if proxy and stage == "tunnel":
        if any(type(each).__name__ == "ProxyError" for each in causes(error)):
            return proxy_refusal(cause, origin, proxy)
        kind = "a SOCKS5" if proxy.is_socks else "an HTTP"
        fix = f"Check that it is {kind} proxy, and that it can reach that host."
        return ConnectionFailure(f"{proxy} opened no connection to {origin} ({cause}). {fix}", retryable=True)
    if stage == "open":
        return ConnectionFailure(f"the connection to {origin}{through} failed ({cause}).", retryable=True)
    if is_not_tls:
        return ConnectionFailure(f"{origin}{through} does not speak TLS. Check its port, or try http:// in its URL.")
    fix = "Check that the server runs there."
    if not proxy and origin.scheme == "https" and not any(isinstance(each, ConnectionError) for each in causes(error)):
        fix += " If this network needs a proxy, set HTTPS_PROXY."
    return ConnectionFailure(f"cannot connect to {origin}{through} ({cause}). {fix}", retryable=True)


def proxy_refusal(answer: str, origin: Origin, proxy: Proxy, if_refused: str = "") -> ConnectionFailure:
    """`answer` is an HTTP status with its phrase, or a library's words for a SOCKS reply."""
    if re.search(r"(?i)^40[17]\b|password|authentication|acceptable methods", answer):
        form = f"Write the login in {proxy.variable} as USER:PASSWORD@ before the host."
        if proxy.login:
            return ConnectionFailure(f"{proxy} refused the login ({answer}). {form} Only a plain password can be sent.")
        return ConnectionFailure(f"{proxy} wants a login ({answer}). {form}")
    direct = f"If the host needs no proxy, add {origin.host} to NO_PROXY."
    if re.search(r"(?i)^(3\d\d|4(?!08|29)\d\d|501|511)\b|not allowed|not supported", answer):
        fix = f"Ask its owner to allow the host. {direct} {if_refused}".rstrip()
        return ConnectionFailure(f"{proxy} refuses {origin} ({answer}). {fix}")
    fix = f"Check that the server runs there. {direct}"
    return ConnectionFailure(f"{proxy} cannot reach {origin} ({answer}). {fix}", retryable=True)


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield the error and all that it wraps, from the outside in."""
    found = [error]
    for each in found:
        yield each
        inner = *getattr(each, "exceptions", ()), each.__cause__ or each.__context__, *each.args
        found += [one for one in dict.fromkeys(x for x in inner if isinstance(x, BaseException)) if one not in found]


def _bad_certificate(error: ssl.SSLCertVerificationError, owner: str, bundle: Bundle | None) -> ConnectionFailure:
    """OpenSSL, macOS and Windows have different codes, but use the same words."""
    reason = one_line(getattr(error, "verify_message", None) or str(error)).rstrip(".")
    if re.search(r"(?i)expired|not yet valid|validity period", reason):
        fault, fix = "is out of date", "Check this machine's clock, or ask the owner to renew the certificate."
    elif re.search(r"(?i)mismatch|not match", reason):
        fault, fix = "is for another name", "Use the name that is on the certificate."
    elif bundle:
        fault, fix = "is not trusted", f"Add the root certificate that signs it to the file in {bundle[0]}."
    else:
        trust = current_trust()
        fault = "is not trusted"
        fix = (
            "If your company signs it, add the company's root certificate to the system's store, or name that file in"
            f" SSL_CERT_FILE or NODE_EXTRA_CA_CERTS. Trusted now: {', '.join(trust.sources)}."
        ) + "".join(f" {problem}" for problem in trust.problems)
    return ConnectionFailure(f"the certificate of {owner} {fault} ({reason}). {fix}")


def _is_failure_to_connect(error: BaseException) -> bool:
    return (
        isinstance(error, ConnectionRefusedError | socket.gaierror)
        or getattr(error, "errno", None) in (errno.ENETUNREACH, errno.EHOSTUNREACH)
        or type(error).__name__ in ("ConnectError", "ConnectTimeout", "ConnectTimeoutError")
    )


def _describe(error: BaseException) -> str:
    """Prefer the system's own words, which libraries hide behind such as "All connection attempts failed"."""
    found = [each for each in causes(error) if not isinstance(each, BaseExceptionGroup)]
    for each in found:
        if isinstance(each, ssl.SSLError) and getattr(each, "reason", None):
            return str(each.reason)
        if isinstance(each, OSError) and each.errno and not isinstance(each, ssl.SSLError):
            return str(each.strerror) if each.errno < 0 else os.strerror(each.errno)
    if "Timeout" in type(found[0]).__name__:
        return "timed out"
    return one_line(str(found[0])).rstrip(".") or type(found[0]).__name__
