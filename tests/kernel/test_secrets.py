import base64
import json
import string
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rig.agent import dumped, patch, problems
from seamline import Secrets

KEY = "sk-ant-api03-Zq7Lm2Xv9Rt4Bn8Kd3Wp6Hs1Jf5Gc0Ya"
PEM_LINES = [base64.b64encode(bytes(range(start, start + 48))).decode() for start in (0, 60, 120)] + ["Zm9vYg=="]
PEM = "\n".join(["-----BEGIN RSA PRIVATE KEY-----", *PEM_LINES, "-----END RSA PRIVATE KEY-----"])


def knowing(*values):
    secrets = Secrets()
    secrets.add(values)
    return secrets


@given(st.text(string.ascii_letters + string.digits, min_size=8, max_size=60), st.data())
def test_no_long_piece_of_a_secret_survives_a_cut(random, data):
    secret = f"7q{random}Z9"
    start = data.draw(st.integers(0, len(secret) - 12))
    piece = secret[start : data.draw(st.integers(start + 12, len(secret)))]
    before, after = (data.draw(st.text(" .é\n", max_size=9)) for _ in range(2))
    masked = knowing(secret).masked(before + piece + after)
    assert masked == f"{before}<masked>{after}" or (len(piece) < 20 and piece.rstrip(string.digits).isalpha())


@pytest.mark.parametrize("cut", ["\n", "…\n…", "\n[9 bytes are left out here.]\n"])
def test_a_short_secret_that_is_split_in_two_shows_neither_half(cut):
    assert knowing("x9Kq2mZ7pL4w").masked(f"a x9Kq2m{cut}Z7pL4w b") == f"a <masked>{cut}<masked> b"


@pytest.mark.parametrize(
    "secret", ["hunter22", "x9$Kq2m!", "short-secret", "sk-1a2b3c4d", "correct horse battery", "k" * 20]
)
def test_a_short_secret_is_masked(secret):
    assert knowing(secret).masked(f"it is {secret}.") == "it is <masked>."


@pytest.mark.parametrize(
    "dummy", ["ollama", "EMPTY", "sk-none", "lm-studio", "not-needed", "sk-no-key-required", "token-abc123", "postgres"]
)
def test_a_dummy_key_is_left_in_the_users_code(dummy):
    assert knowing(dummy).masked(code := f'OpenAI(api_key="{dummy}")') == code


def test_what_a_secret_shares_with_ordinary_text_is_left():
    secrets = knowing(KEY, "postgresql://app:x9Kq2mZ7pL4w@db.example.com/orders", "/home/me/.config/cloud/key.json")
    code = 'key.startswith("sk-ant-api03-"), postgresql://db.example.com/orders, /home/me/.config/cloud/'
    assert secrets.masked(f"{code} x9Kq2mZ7pL4w") == f"{code} <masked>"


@pytest.mark.parametrize("encode", [json.dumps, quote, lambda text: base64.b64encode(f"me:{text}".encode()).decode()])
def test_a_secret_is_masked_in_json_in_a_url_and_in_base64(encode):
    encoded = encode(secret := 'x9"Kq 2m\\Z7/pL 4w"R8')
    assert encoded[8:-4] not in knowing(secret).masked(encoded) != encoded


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
    ],
)
def test_the_dump_masks_a_secret_argument_and_refuses_to_load_the_mask(args):
    dump = dumped(patch=servers(args=args))
    assert "hidden" not in dump and "was masked by --dump-config" in problems(profile=patch(dump))


def test_the_dump_shows_ordinary_arguments():
    args = ["--max-tokens", "500", "--token-file", "/run/t", "--key", "name", "--auth", "oauth", "-e", "GITHUB_TOKEN"]
    assert "<masked>" not in dumped(patch=servers(args=[*args, "--user", "1000:1000", "--token=${HOME}"]))
