"""The variables for proxies, as people write them. Nothing here connects."""

from ipaddress import ip_network
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fuzz.mutations import examples
from seamline.llm import LlmError
from seamline.network import proxy_for

PROXY = "proxy.corp.test:3128"
junk = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=30)
near_misses = st.lists(st.sampled_from([*"[]:/.%-@9aé", "::", "http://", "fd00", "10.", "/8", ":80"])).map("".join)
labels = st.from_regex(r"[a-z][a-z0-9]{0,5}", fullmatch=True)


@pytest.fixture
def is_direct(monkeypatch):
    def is_direct(no_proxy, url, variable="NO_PROXY"):
        monkeypatch.setenv("ALL_PROXY", PROXY)
        monkeypatch.setenv(variable, no_proxy)
        return proxy_for(url if "://" in url else f"https://{url}") is None

    return is_direct


@pytest.mark.parametrize("variable", ["NO_PROXY", "no_proxy"])
@pytest.mark.parametrize(
    ("entries", "direct", "proxied"),
    [
        ("corp.test .corp.test *.corp.test CORP.Test corp.test.", "corp.test a.b.Corp.test corp.test.", "xcorp.test"),
        ("corp.test:8443 .corp.test:8443", "a.corp.test:8443", "a.corp.test corp.test:843"),
        ("corp.test:443", "corp.test wss://corp.test", "http://corp.test"),
        ("http://corp.test http://corp.test:80/", "http://corp.test ws://corp.test", "corp.test:80"),
        ("fd00::1 [fd00::1] FD00:0::1 fd00::1%eth0", "[fd00::1] [fd00:0:0::1]:81", "[fd00::2] [fd00::1:81]"),
        ("[fd00::1]:81", "[fd00::1]:81", "[fd00::1]"),
        ("fd00::/8 [fd00::]/8 [fd00::/8] fd00::7/8", "[fd12::3]", "[fe00::1] 10.0.0.1 fd00.test"),
        ("10.0.0.0/8 10.1.2.3/8 10/8 10.0.0.0/255.0.0.0 10.* 10.*.*.*", "10.9.8.7:81", "110.0.0.1 10.evil.test"),
        ("10.0.0.1", "10.0.0.1 [::ffff:10.0.0.1]", "10.0.0.10 110.0.0.1 10.0.0.1.evil.test"),
        ("0.1 .0.1", "localhost 127.0.0.1 [::1] 0.0.0.0", "10.0.0.1 127.0.0.2"),
        ("bücher.test xn--bcher-kva.test", "bücher.test xn--bcher-kva.test", "bucher.test"),
        ("<local>", "wiki", "wiki.test [fd00::1]"),
        ("* a,*", "a.test 10.0.0.1 [fd00::1]", ""),
        (". , *. : / [] 10.0.0.0/33 @ http://", "", "a.test 10.0.0.1 [fd00::1]"),
    ],
)
def test_each_spelling_of_an_entry_exempts_its_hosts_and_no_others(is_direct, variable, entries, direct, proxied):
    for entry in entries.split():
        found = [host for host in f"{direct} {proxied}".split() if is_direct(entry, host, variable)]
        assert found == direct.split(), entry


@examples(60)
@given(st.ip_addresses(), st.data())
def test_a_range_exempts_just_its_addresses(is_direct, inside, data):
    network = ip_network((inside, data.draw(st.integers(0, inside.max_prefixlen))), strict=False)
    for address in inside, network[-1], data.draw(st.ip_addresses()):
        if not (address.is_loopback or address.is_unspecified or getattr(address, "ipv4_mapped", None)):
            assert is_direct(str(network), f"[{address}]" if address.version == 6 else str(address)) == (
                address in network
            )


@examples(100)
@given(st.lists(junk | near_misses), st.sampled_from([",", " , ", " ", ";", "\r\n", ",,"]), labels, st.data())
def test_an_entry_holds_whatever_surrounds_it(is_direct, others, separator, name, data):
    others = [each.replace("*", "") for each in others]
    entries = data.draw(st.permutations([*others, f".{name}.inside-test"]))
    assert is_direct(separator.join(entries), f"www.{name}.inside-test")
    assert not is_direct(separator.join(entries), f"www.{name}.outside-test")


@examples(100)
@given(st.sampled_from(["", "http://", "SOCKS5://", "socks4://"]), junk, junk | near_misses)
def test_any_value_is_a_proxy_or_an_error_and_never_shows_its_password(monkeypatch, scheme, password, rest):
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}me:hidden{password}hidden@{rest}")
    try:
        shown = f"{(proxy := proxy_for('https://a.test'))} {proxy!r} {proxy.url}"
    except LlmError as error:
        shown = error.message
    assert "HTTPS_PROXY" in shown and "hidden" not in shown


@examples(50)
@given(labels, junk)
def test_a_login_survives_its_escaping(monkeypatch, user, password):
    monkeypatch.setenv("HTTPS_PROXY", url := f"http://{user}:{quote(password, safe='')}@{PROXY}")
    proxy = proxy_for("https://a.test")
    assert (proxy.login, proxy.url_with_login) == ((user, password), url)


@pytest.mark.parametrize(
    ("value", "url"),
    [
        ("Proxy.test", "http://proxy.test:80"),
        (' "http://proxy.test:3128/"\r', "http://proxy.test:3128"),
        ("HTTPS://proxy.test", "https://proxy.test:443"),
        ("socks://[fd00::1]", "socks5h://[fd00::1]:1080"),
    ],
)
def test_a_proxys_url_is_completed(monkeypatch, value, url):
    monkeypatch.setenv("HTTPS_PROXY", value)
    assert proxy_for("https://a.test").url == url


@pytest.mark.parametrize(
    ("value", "words"), [("http://p.test/proxy.pac", "PAC script"), ("p.test:99999", "not the URL")]
)
def test_a_value_that_is_no_proxy_is_refused(monkeypatch, value, words):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(LlmError, match=words):
        proxy_for("https://a.test")


def test_the_most_specific_variable_wins_and_then_lower_case(monkeypatch):
    for name in ("ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy"):
        monkeypatch.setenv(name, PROXY)
        assert proxy_for("https://a.test").variable == name
    assert proxy_for("http://a.test").variable == "all_proxy"
    monkeypatch.setenv("all_proxy", "")
    assert proxy_for("http://a.test") is None


def test_macos_falls_back_to_the_systems_settings(monkeypatch):
    monkeypatch.setattr("urllib.request.getproxies", lambda: {"https": f"http://{PROXY}"})
    monkeypatch.setattr("urllib.request.proxy_bypass", lambda host: host == "inside.test")
    monkeypatch.setattr("sys.platform", "darwin")
    assert str(proxy_for("https://a.test")) == f"the proxy {PROXY} in the system's settings"
    assert proxy_for("https://inside.test") is None
