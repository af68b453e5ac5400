import pytest

from rig.proxies import Authority


@pytest.fixture
def company(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def trusted(company, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", company.file)
    return company
