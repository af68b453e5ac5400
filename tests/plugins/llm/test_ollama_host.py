from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import failure, llm_of, run
from seamline_plugins.llm.openai_chat.ollama_host import ollama_url

FORMS = {
    "": "http://localhost:11434",
    "1.2.3.4": "http://1.2.3.4:11434",
    ":1234": "http://localhost:1234",
    "example.com:1234": "http://example.com:1234",
    "0.0.0.0": "http://127.0.0.1:11434",
    "[::]:1234": "http://[::1]:1234",
    "::1": "http://[::1]:11434",
    "[::1]": "http://[::1]:11434",
    ' " 1.2.3.4 " ': "http://1.2.3.4:11434",
    "'1.2.3.4'": "http://1.2.3.4:11434",
    "http://1.2.3.4": "http://1.2.3.4:80",
    "https://example.com/": "https://example.com:443",
    "https://example.com:4321/ollama/": "https://example.com:4321/ollama",
    "example.com/ollama": "http://example.com:11434/ollama",
    "http://example.com:11434/v1": "http://example.com:11434",
    "ollama.com": "https://ollama.com:443",
}


@pytest.mark.parametrize(("value", "url"), FORMS.items())
def test_each_form_of_ollamas_own_client_is_understood(monkeypatch, value, url):
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert llm_of().describe("ollama").base_url == f"{url}/v1"


async def test_the_route_follows_the_variable_unless_it_has_a_url_of_its_own(model, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", model.url.removeprefix("http://").removesuffix("/v1"))
    assert (await run(model="ollama/m")).text == "done"
    monkeypatch.setenv("OLLAMA_HOST", "no address")
    assert (await run(model="ollama/m", set={"openai-chat.routes.ollama.base_url": model.url})).text == "done"


@pytest.mark.parametrize("value", [":66000", "localhost:port", "ftp://localhost", "no address", "[::z]"])
async def test_a_value_that_is_no_address_is_an_error_that_names_the_variable(monkeypatch, value):
    monkeypatch.setenv("OLLAMA_HOST", value)
    assert "set OLLAMA_HOST to an address" in (await failure(model="ollama/m")).message


@given(st.lists(st.sampled_from(["http", "https", "://", ":", "::", "[", "]", "/", "80", "a", ".", " ", '"'])))
def test_any_value_gives_a_url_that_reads_the_same_or_the_error(pieces):
    with suppress(ValueError):
        url = ollama_url("".join(pieces))
        assert url.startswith(("http://", "https://")) and ollama_url(url + "/") == url
