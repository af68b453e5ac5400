"""Which certificates are trusted."""

import ssl
from pathlib import Path

import certifi
import httpx
import pytest

from rig.proxies import Authority, Site
from seamline.llm import LlmError
from seamline.network import certificates, make_client, tls_context

VARIABLES = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"]


def answer(authority):
    """Return the page of a server that has a certificate from `authority`, or else the error."""
    with Site(authority.server()) as site, make_client(httpx.Client) as client:
        try:
            return client.get(site.url).text
        except httpx.ConnectError as error:
            return str(error)


@pytest.fixture(autouse=True)
def system(tmp_path, monkeypatch):
    """The one root in the system's store."""
    root = Authority(tmp_path, "system")
    paths = ssl.get_default_verify_paths()._replace(openssl_cafile="/missing", openssl_capath="/missing")
    monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: paths)
    monkeypatch.setattr(certificates, "_SYSTEM_BUNDLES", ["/missing", root.file])
    monkeypatch.setattr("sys.platform", "linux")
    certificates._load_trust.cache_clear()
    yield root
    certificates._load_trust.cache_clear()


def test_the_systems_store_is_trusted_and_is_named_when_it_does_not_do(system, company):
    assert answer(system) == "hello"
    assert f"Trusted now: the system's store ({system.file})" in answer(company)


def test_with_no_systems_store_certifi_is_trusted(system, company, monkeypatch):
    Path(system.file).unlink()
    monkeypatch.setattr(certifi, "where", lambda: company.file)
    assert answer(company) == "hello" and "certifi's bundle" in answer(system)


def test_macos_asks_truststore_and_adds_the_variables(company, monkeypatch):
    import truststore

    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", company.file)
    monkeypatch.setattr("sys.platform", "darwin")
    assert type(tls_context()) is truststore.SSLContext and answer(company) == "hello"


@pytest.mark.parametrize("variable", VARIABLES)
def test_openssls_variable_replaces_the_store_and_the_others_add_to_it(system, company, monkeypatch, variable):
    monkeypatch.setenv(variable, company.file)
    assert answer(company) == "hello" and (answer(system) == "hello") == (variable != "SSL_CERT_FILE")
    assert tls_context() is tls_context() and not tls_context().verify_flags & ssl.VERIFY_X509_STRICT


@pytest.mark.parametrize(
    "save",
    [
        lambda pem: f"# Société\n{pem}".replace("\n", "\r\n").encode("utf-8-sig"),
        lambda pem: pem.replace("\n", "\r\n").encode("utf-16"),
        lambda pem: pem.replace("\n", "\n  ").encode(),
        ssl.PEM_cert_to_DER_cert,
    ],
)
def test_a_bundle_is_read_however_it_was_saved(box, company, monkeypatch, save):
    (box.home / "root.cer").write_bytes(save(Path(company.file).read_text()))
    monkeypatch.setenv("SSL_CERT_FILE", "~/root.cer")
    assert answer(company) == "hello"


@pytest.mark.parametrize("is_hashed", [False, pytest.param(True, marks=pytest.mark.needs("openssl"))])
def test_a_folder_is_trusted_with_or_without_hashed_names(box, company, monkeypatch, is_hashed):
    box.write("roots/company.crt", Path(company.file).read_bytes())
    box.write("roots/README", "Our roots.")
    if is_hashed:
        box.run("rehash", "roots", program="openssl")
    monkeypatch.setenv("SSL_CERT_DIR", "missing:roots")
    assert answer(company) == "hello"


@pytest.mark.parametrize(
    ("content", "fault"), [(None, "cannot be read"), ("<html>", "holds no valid"), ("", "holds no")]
)
@pytest.mark.parametrize("variable", VARIABLES[:2])
def test_a_bad_bundle_is_named_and_never_widens_the_trust(box, system, company, monkeypatch, variable, content, fault):
    monkeypatch.setenv(variable, str(box.work / "none.pem" if content is None else box.write("bad.pem", content)))
    assert f"{variable} names {box.work}" in (text := answer(company)) and fault in text
    assert (answer(system) == "hello") == (variable != "SSL_CERT_FILE")
    if variable == "SSL_CERT_FILE":
        with pytest.raises(LlmError) as caught:
            tls_context()
        assert not caught.value.retryable
        with Site() as plain, make_client(httpx.Client) as client:
            assert client.get(plain.url).text == "hello"
