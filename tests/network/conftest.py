import socket

import pytest

from rig.box import eventually
from rig.proxies import Authority, DeadPort


@pytest.fixture
def company(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def trusted(company, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", company.file)
    return company


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.needs(name)) for name in ("tinyproxy", "microsocks")])
def real_proxy(request, box):
    """The URL of a real proxy, whose login is me:right."""
    with DeadPort() as free:
        port = free.port
    if request.param == "tinyproxy":
        settings = box.write(
            "../tinyproxy.conf", f"Port {port}\nListen 127.0.0.1\nBasicAuth me right\nLogLevel Error\n"
        )
        box.start("-d", "-c", settings, program="tinyproxy")
    else:
        box.start("-i", "127.0.0.1", "-p", str(port), "-u", "me", "-P", "right", program="microsocks")

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(is_listening)
    return f"{'http' if request.param == 'tinyproxy' else 'socks5'}://127.0.0.1:{port}"
