"""Decides which certificates are trusted, and keeps the one TLS context that every client shares."""

import codecs
import os
import re
import ssl
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from seamline._util import logger
from seamline.network.errors import ConnectionFailure
from seamline.text import one_line

REPLACING = ("SSL_CERT_FILE", "SSL_CERT_DIR")  # As in OpenSSL, these take the place of the system's store.
ADDING = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")  # Set for other programs, so they only add.
MAX_BUNDLE_BYTES = 16 << 20
# A Python from conda or uv has its own OpenSSL, which does not know where the distribution keeps its store.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)
_HASHED_NAME = re.compile(r"[\da-f]{8}\.\d+")
_PEM = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z\d+/=]+-----END CERTIFICATE-----", re.ASCII)


Bundle = tuple[str, str]  # The name of a setting, and the path that the setting holds.
Identity = str | tuple[str, str]  # The file of a client's certificate, or that file and the file of the key.


@dataclass
class Trust:
    context: ssl.SSLContext
    sources: list[str] = field(default_factory=list)  # As phrases for a message.
    paths: list[Path] = field(default_factory=list)  # The files and folders that were loaded.
    problems: list[str] = field(default_factory=list)  # A sentence for each variable that was passed over.


def tls_context() -> ssl.SSLContext:
    """Return the shared context, which always verifies. Do not change it. Raises `LlmError` for a bad bundle."""
    return current_trust().context


def current_trust(bundle: Bundle | None = None, identity: Identity | None = None) -> Trust:
    """A `bundle` takes the place of the system's store and of the usual variables."""
    values = ((name, os.environ.get(name, "").strip(" \t\r\n\"'")) for name in (*REPLACING, *ADDING))
    parts = [(name, part) for name, value in values for part in (value.split(os.pathsep) if "DIR" in name else [value])]
    named = (
        (name, Path(os.path.expanduser(part)).absolute()) for name, part in ([bundle] if bundle else parts) if part
    )
    return _load_trust(tuple(named), identity)


@lru_cache(8)
def _load_trust(named: tuple[tuple[str, Path], ...], identity: Identity | None) -> Trust:
    is_replaced = any(name not in ADDING for name, _ in named)
    trust = Trust(_new_context(ssl.SSLContext)) if is_replaced else _system_trust()
    for name, path in named:
        try:
            _add(trust, path)
            trust.sources.append(f"{name} ({one_line(str(path))})")
        except (ssl.SSLError, ValueError):
            trust.problems.append(f"{name} names {one_line(str(path))}, which holds no valid certificates.")
        except OSError as error:
            trust.problems.append(f"{name} names {one_line(str(path))}, which cannot be read ({error.strerror}).")
    if is_replaced and all(source.startswith(ADDING) for source in trust.sources):
        fix = "Give it a file of PEM certificates, or unset it to use the system's store."
        raise ConnectionFailure(f"cannot set up a connection: {trust.problems[0]} {fix}")
    if identity:
        files = (identity, identity) if isinstance(identity, str) else identity
        try:
            trust.context.load_cert_chain(*files, password="")  # With no password, OpenSSL would ask the terminal.
        except OSError as error:
            shown = one_line(" and ".join(dict.fromkeys(files)))
            cause = f"the client certificate in {shown} cannot be used ({error.strerror})"
            raise ConnectionFailure(f"cannot set up a connection: {cause}. Give PEM files, with no password.") from None
    for problem in trust.problems:
        logger.warning("%s It is passed over.", problem)
    return trust


def _system_trust() -> Trust:
    if sys.platform in ("darwin", "win32"):
        import truststore

        trust = Trust(_new_context(truststore.SSLContext), ["the system's store"])
    else:  # Here truststore only finds OpenSSL's files, and it would parse them again for every connection.
        trust, defaults = Trust(_new_context(ssl.SSLContext)), ssl.get_default_verify_paths()
        bundle = next(filter(os.path.isfile, _SYSTEM_BUNDLES), None)
        for path in filter(None, (bundle, defaults.openssl_cafile, defaults.openssl_capath)):
            with suppress(OSError, ValueError):
                if os.path.isfile(path) or _is_hashed(Path(path)):
                    _add(trust, Path(path))
        trust.sources += [f"the system's store ({path})" for path in trust.paths[:1]]
    if not trust.sources:
        import certifi

        _add(trust, Path(certifi.where()))
        trust.sources.append("certifi's bundle")
    return trust


def _new_context(kind: type[ssl.SSLContext]) -> ssl.SSLContext:
    """`create_default_context` is strict from Python 3.13 on, and refuses the roots that many companies have made."""
    context = kind(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # A company may hand out only its intermediate certificate.
    if key_log := os.environ.get("SSLKEYLOGFILE"):
        context.keylog_filename = key_log
    return context


def _add(trust: Trust, path: Path) -> None:
    """Load a file or a folder, unless it is loaded already. Several variables often name one large bundle."""
    if (path := Path(os.path.realpath(path))) in trust.paths:
        return
    if not path.is_dir():
        _load_file(trust.context, path)
    elif _is_hashed(path):
        trust.context.load_verify_locations(capath=path)
    else:  # OpenSSL would find nothing in a folder that "openssl rehash" has not prepared.
        trust.context.load_verify_locations(cadata=read_pem(path))
    trust.paths.append(path)


def _load_file(context: ssl.SSLContext, path: Path) -> None:
    try:
        context.load_verify_locations(cafile=path)
    except ssl.SSLError:
        context.load_verify_locations(cadata=read_pem(path))


def read_pem(path: Path) -> str:
    """Return the certificates of a file or a folder as plain PEM. Windows exports them as DER or in UTF-16."""
    if path.is_dir():
        return "".join(read_pem(each) for each in sorted(path.iterdir()) if each.is_file())
    with path.open("rb") as file:
        data = file.read(MAX_BUNDLE_BYTES)
    if data.startswith(b"\x30\x82"):
        with suppress(ssl.SSLError):  # A private key starts in the same way.
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=data)
            return ssl.DER_cert_to_PEM_cert(data)
    text = data.decode("utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "ascii", "replace")
    return "".join("\n".join(map(str.strip, block.splitlines())) + "\n" for block in _PEM.findall(text))


def _is_hashed(folder: Path) -> bool:
    return any(map(_HASHED_NAME.fullmatch, os.listdir(folder)))
