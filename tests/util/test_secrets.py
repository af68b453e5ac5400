import base64
import json
import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import dump_config, patch, problems
from seamline import Secrets

KEY = "sk-ant-api03-Zq7Lm2Xv9Rt4Bn8Kd3Wp6Hs1Jf5Gc0Ya"
PEM_LINES = [base64.b64encode(bytes(range(start, start + 48))).decode() for start in (0, 60, 120)] + ["Zm9vYg=="]
PEM = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *PEM_LINES, "-----END RSA PRIVATE KEY-----"])


def secrets_with(*values):
    secrets = Secrets()
    secrets.add(values)
    return secrets


@given(st.text(string.ascii_letters + string.digits, min_size=8, max_size=60), st.data())
def test_no_long_piece_of_a_secret_survives_a_cut(random, data):
    secret = f"7q{random}Z9"
    start = data.draw(st.integers(0, len(secret) - 12))
    piece = secret[start : data.draw(st.integers(start + 12, len(secret)))]
    before, after = (data.draw(st.text(" .é\n", max_size=9)) for _ in range(2))
    masked = secrets_with(secret).masked(before + piece + after)
    assert masked == f"{before}<masked>{after}" or (len(piece) < 20 and piece.rstrip(string.digits).isalpha())


@pytest.mark.parametrize("cut", ["\n", "…\n…", "\n[9 bytes are left out here.]\n"])
def test_a_short_secret_that_is_split_in_two_shows_neither_half(cut):
    assert secrets_with("x9Kq2mZ7pL4w").masked(f"a x9Kq2m{cut}Z7pL4w b") == f"a <masked>{cut}<masked> b"


@pytest.mark.parametrize(
    "secret", ["hunter22", "x9$Kq2m!", "short-secret", "sk-1a2b3c4d", "correct horse battery", "k" * 20]
)
def test_a_short_secret_is_masked(secret):
    assert secrets_with(secret).masked(f"it is {secret}.") == "it is <masked>."


@pytest.mark.parametrize(
    "dummy", ["ollama", "EMPTY", "sk-none", "lm-studio", "not-needed", "sk-no-key-required", "token-abc123", "postgres"]
)
def test_a_dummy_key_is_left_in_the_users_code(dummy):
    assert secrets_with(dummy).masked(code := f'OpenAI(api_key="{dummy}")') == code


def test_what_a_secret_shares_with_ordinary_text_is_left():
    secrets = secrets_with(
        KEY, "postgresql://app:x9Kq2mZ7pL4w@db.example.com/orders", "/home/me/.config/cloud/key.json"
    )
    code = 'key.startswith("sk-ant-api03-"), postgresql://db.example.com/orders, /home/me/.config/cloud/'
    assert secrets.masked(f"{code} x9Kq2mZ7pL4w") == f"{code} <masked>"


@pytest.mark.parametrize("encode", [json.dumps, quote, lambda text: base64.b64encode(f"me:{text}".encode()).decode()])
def test_a_secret_is_masked_in_json_in_a_url_and_in_base64(encode):
    encoded = encode(secret := 'x9"Kq 2m\\Z7/pL 4w"R8')
    assert encoded[8:-4] not in secrets_with(secret).masked(encoded) != encoded


@pytest.mark.parametrize(
    "text",
    [
        PEM,
        json.dumps({"private_key": PEM}),
        PEM.partition("\n")[2],
        PEM.rpartition("\n")[0] + "\n",
        *("".join(f"{start}{line}\r\n" for line in PEM.split("\n")) for start in ("+", "-", "    ", "a/b.txt:12:")),
        PEM.replace("\n", "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n", 1),
    ],
)
def test_a_private_key_is_masked_though_nobody_knew_it(text):
    assert not any(line[:20] in Secrets().masked(text) for line in PEM_LINES[:3])


def test_code_that_handles_private_keys_is_left():
    code = 'HEAD = "-----BEGIN PRIVATE KEY-----"\nsome_rather_long_identifier = 1\nFOOT = "-----END PRIVATE KEY-----"\n'
    assert Secrets().masked(code) == code


@pytest.mark.parametrize("lines", ["return\npass\n", "load_pkcs8_private_key_v2 = 1\nfoo\nx2y\nelse\n"])
def test_plain_lines_between_the_markers_of_a_key_are_left(lines):
    code = f'HEAD = "-----BEGIN PRIVATE KEY-----"\n{lines}-----END PRIVATE KEY-----'
    assert Secrets().masked(code) == code


@given(st.lists(st.tuples(st.integers(0, len(KEY)), st.sampled_from(["\n", "\r\n", "\x1b[01;31m\x1b[K"])), max_size=9))
def test_colors_and_wrapped_lines_do_not_hide_a_secret(gaps):
    text = KEY
    for at, gap in sorted(gaps, reverse=True):
        text = text[:at] + gap + text[at:]
    left = secrets_with(KEY).masked(f"a\n. {text} .\nb").replace("<masked>", "")
    assert left == "a\n. " + "".join(gap for _, gap in sorted(gaps)) + " .\nb"


@pytest.mark.parametrize(
    "line",
    [
        "https://a.example/items?sort_key=created_at_desc&page_token=next_page_token&design=material_design_3",
        "https://a.example/items?design=Zq7Lm2Xv9Rt4Bn8Kd3Wp6Hs1&api_key=the_users_api_key",
        "CSRF_COOKIE=csrf_token_name",
        "postgres://app:inventory_service@db/x",
    ],
)
def test_what_only_has_a_telling_name_in_source_code_is_no_secret(line):
    secrets = Secrets()
    secrets.add_text(line)
    assert secrets.masked(line) == line


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("POSTGRES_PASSWORD={}", "inventory_service"),
        ("ES_PASSWORD='{}'", "elasticsearch"),
        ("REFRESH_TOKEN={}", "refresh_token"),
        ("DB_PASS={}", "development1"),
        ("DATABASE_URL=postgres://app:{}@db/x", "inventory_service"),
        ("STRIPE_PRICE={}", "price_1MoBy5LkdIwHu7ixZhnattbh"),
        ("CONTRACT_ADDRESS={}", "0x5FbDB2315678afecb367f032d93F642f64180aa3"),
        ("SHEET=https://docs.example/d/{}", "Zq7Lm2Xv9Rt4Bn8Kd3Wp6Hs1"),
    ],
)
def test_plain_words_and_ids_of_a_private_file_are_masked_only_in_their_place(line, value):
    secrets = Secrets()
    secrets.add_text(line.format(value), is_private=True)
    assert secrets.masked(f"{line.format(value)}\nimport {value}") == f"{line.format('<masked>')}\nimport {value}"


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("KEY={}", "dummy-secret-0123456789abcdef"),
        ("SMTP_PASSWORD={}", "xkqjzhwpvmtrbnfd"),
        ("STRIPE={}", "sk_live_dummyA1b2C3d4E5f6G7h8"),
        ("url = https://me:{}@example.invalid/r.git", "p4ss/w0rdx9"),
    ],
)
def test_other_secrets_of_a_private_file_are_masked_everywhere(line, value):
    secrets = Secrets()
    secrets.add_text(line.format(value), is_private=True)
    assert secrets.masked(f"it is {value}.") == "it is <masked>."


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("REQUIRE_PASSWORD=true", "REQUIRE_PASSWORD=true"),
        ("# The password used by the app", "the password used here"),
        ("url = https://acme-corp@dev.example/r.git", "https://acme-corp.example"),
        ("JWT_TOKEN=eyJhbGciOiJIUzI1NiJ9.eyJhIjoxfQ.x9Kq2mZ7pL4w", "eyJhbGciOiJIUzI1NiJ9.other.token"),
    ],
)
def test_what_code_shares_with_a_private_file_is_left(line, code):
    secrets = Secrets()
    secrets.add_text(line, is_private=True)
    assert secrets.masked(code) == code


def servers(**server):
    return patch(
        json.dumps({"plugins": [{"name": "mcp-client", "config": {"servers": {"a": {"command": "x", **server}}}}]})
    )


@pytest.mark.parametrize(
    "args",
    [
        ["--secret-key", "hidden"],
        ["--password=hidden"],
        ["-e", "AWS_SECRET_ACCESS_KEY=hidden"],
        ["-H", "Authorization: Bearer hidden"],
        ["--header", "X-Api-Key:hidden"],
        ["--config", '{"a": 1, "apiKey": "hidden"}'],
        ["host=db user=me password=hidden dbname=x"],
        ["Server=db;Password=hidden;Port=1"],
        ["-c", "server --access-token hidden --port 1"],
        ["--key", "hidden0A1b2C3"],
        ["-u", "me:hidden"],
        ["ghp_hidden0123456789ABCDEFabcdef"],
        ["postgresql://me:hidden@db/x"],
        ["postgresql://me:a/hidden@db/x"],
        ["--bearer", "hidden"],
        ["-k", "hidden0123456789ABCDEF"],
        ["https://a.example/mcp/s/hidden0123456789ABCDEF/sse"],
    ],
)
def test_the_dump_masks_a_secret_argument_and_refuses_to_load_the_mask(args):
    dump = dump_config(patch=servers(args=args))
    assert "hidden" not in dump and "was masked by --dump-config" in problems(profile=patch(dump))


def test_the_dump_shows_ordinary_arguments():
    args = ["--max-tokens", "500", "--token-file", "/run/t", "--key", "name", "--auth", "oauth", "-e", "GITHUB_TOKEN"]
    args += ["-p", "8080", "http://localhost:4873/@scope/name", "https://a.example/?sort_key=name&design=flat"]
    assert "<masked>" not in dump_config(patch=servers(args=[*args, "--user", "1000:1000"]))


def test_the_dump_keeps_a_variable_in_an_argument_and_its_reach_masks_the_value(monkeypatch):
    monkeypatch.setenv("MINE", "hunter2hunter2")
    dump = dump_config(patch=servers(args=["--token=${MINE}"]))
    assert "--token=${MINE}" in dump and "hunter2" not in dump and dump.count("<masked>") == 1


def test_the_dump_masks_a_plugins_short_password_its_pin_and_its_keys(box):
    box.write(
        "mine.py",
        """
        from seamline import PluginConfig, hookimpl

        class Config(PluginConfig):
            db_pass: str
            pin_password: int
            keys: dict[str, str]
            max_tokens: int

        @hookimpl
        def apply(ctx): ...
        """,
    )
    keys = {"prod": "Ff6dummyGg7Hh8Ii9Jj0", "quit": "ctrl-q"}
    config = {"db_pass": "sunflower", "pin_password": 84736251, "keys": keys, "max_tokens": 64123}
    dump = dump_config(patch=patch(json.dumps({"plugins": [{"name": "./mine.py", "config": config}]})))
    values = "sunflower", "84736251", *keys.values(), "64123"
    assert [value for value in values if value in dump] == ["ctrl-q", "64123"]


@pytest.mark.parametrize("start", ["", "http://", ' "socks5://'])
@pytest.mark.parametrize("password", ["Zq7xT9pLm2Vw", "sunshine", "sun shine", "p@ss/w#rd", "Zq7x%40T9pLm2Vw"])
def test_a_proxys_password_is_masked_however_the_variable_is_written(monkeypatch, start, password):
    monkeypatch.setenv("https_proxy", f"{start}me:{password}@proxy.test:3128")
    header = base64.b64encode(f"me:{password}".replace("%40", "@").encode()).decode()
    shown = Secrets()._for_session().masked(f"{start}me:{password}@proxy.test:3128, Basic {header}")
    assert shown == f"{start}me:<masked>@proxy.test:3128, Basic <masked>"
